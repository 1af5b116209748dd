//! Plays out made-up lives of a thread, whose true division is known, and checks the account of them.

use super::*;
use crate::threads::context::testing::{context, samples};
use proptest::prelude::*;

const MS: u64 = 1_000_000;
const TIMER: Sampling = Sampling::Timer { period_ns: 4 * MS, tick_ns: 4 * MS };
const PERF: Sampling = Sampling::Perf { period_ns: 4 * MS, timer_period_ns: 4 * MS };
const COMPUTING: StackId = StackId(1001);
const CALLING: StackId = StackId(1002);
const UNTRACED: StackId = StackId(1003);

#[derive(Clone, Debug)]
enum Step {
    Compute(u64),
    Fault(u64),
    Preempted(u64),
    Call { cpu_ns: u64, blocked_ns: u64, preempted_ns: u64 },
    Handler { blocked_ns: u64, computes_ns: u64 },
    BlockUntraced { ns: u64, is_seen: bool },
    Unrecorded(u64),
}

struct Life {
    account: Account,
    context: Context<'static>,
    now: u64,
    usage: Usage,
    until_sample_ns: u64,
    unrecorded_cpu_ns: u64,
}

fn owner(stack: StackId, class: Class) -> Owner {
    Owner {
        stack,
        function: FunctionId(1),
        class,
        wait: Wait::Io,
        is_borrowed: false,
        is_unfinished: false,
        asked_ns: None,
    }
}

impl Life {
    fn new(sampling: Sampling, until_sample_ns: u64) -> Self {
        let usage = Usage { cpu_ns: 1, blocks: 1, ..Usage::default() };
        let account = Account::new(sampling, Some(Reading { time: 0, usage }));
        Self { account, context: context(sampling), now: 0, usage, until_sample_ns, unrecorded_cpu_ns: 0 }
    }

    fn reading(&self) -> Reading {
        Reading { time: self.now, usage: self.usage }
    }

    fn run(&mut self, ns: u64) {
        self.now += ns;
        self.usage.cpu_ns += ns;
    }

    fn run_in_kernel(&mut self, ns: u64) {
        self.run(ns);
        self.usage.system_ns += ns;
    }

    fn compute(&mut self, mut ns: u64, is_inside_call: bool) {
        while ns >= self.until_sample_ns {
            ns -= self.until_sample_ns;
            self.run(self.until_sample_ns);
            self.until_sample_ns = 4 * MS;
            match (self.context.sampling, is_inside_call) {
                (TIMER, true) => self.account.know_cpu(self.now, self.usage.cpu_ns),
                (TIMER, false) => self.account.add_reading(self.reading(), &mut self.context),
                _ => {}
            }
            self.account.add_cpu_sample(COMPUTING, 4 * MS, self.now, is_inside_call, &mut self.context);
        }
        self.until_sample_ns -= ns;
        self.run(ns);
    }

    fn leave_processor(&mut self, ns: u64, why: Switch, is_seen: bool) {
        if ns == 0 {
            return;
        }
        *(if why == Switch::Blocked { &mut self.usage.blocks } else { &mut self.usage.preemptions }) += 1;
        self.account.add_switch(self.now, why);
        if is_seen {
            let scheduling = Scheduling { cpu_ns: self.usage.cpu_ns, ..Scheduling::default() };
            self.account.add_sighting(
                owner(UNTRACED, Class::Sleep),
                20 * MS,
                self.now + ns / 2,
                scheduling,
                &mut self.context,
            );
        }
        self.now += ns;
        self.account.add_switch(self.now, Switch::Resumed);
    }

    fn end_call(&mut self, start: u64) {
        let interval = CallInterval { times: start..self.now, owner: owner(CALLING, Class::Io) };
        match self.now - start {
            ..50_000 => self.account.add_short_calls(self.now - start),
            50_000..100_000 => {
                self.account.end_sampled_short_call(interval, 100_000, self.reading(), &mut self.context)
            }
            _ => self.account.end_long_call(interval, self.reading(), &mut self.context),
        }
    }

    fn take(&mut self, step: &Step) {
        let start = self.now;
        match *step {
            Step::Compute(ns) => self.compute(ns, false),
            Step::Fault(ns) => {
                self.run_in_kernel(ns);
                self.usage.faults += ns / 2000;
            }
            Step::Preempted(ns) => self.leave_processor(ns, Switch::Preempted, false),
            Step::Call { cpu_ns, blocked_ns, preempted_ns } => {
                self.run_in_kernel(cpu_ns);
                self.leave_processor(blocked_ns, Switch::Blocked, false);
                self.leave_processor(preempted_ns, Switch::Preempted, false);
                self.end_call(start);
            }
            Step::Handler { blocked_ns, computes_ns } => {
                self.leave_processor(blocked_ns, Switch::Blocked, false);
                self.compute(computes_ns, true);
                self.end_call(start);
            }
            Step::BlockUntraced { ns, is_seen } => self.leave_processor(ns, Switch::Blocked, is_seen),
            Step::Unrecorded(ns) => {
                self.account.pause(self.now, Some(self.usage.cpu_ns), &mut self.context);
                self.run(ns);
                self.unrecorded_cpu_ns += ns;
                self.account.resume(self.now, Some(self.usage.cpu_ns), &mut self.context);
            }
        }
        self.account.settle(0, self.now, &mut self.context);
    }

    fn play(&mut self, steps: &[Step], is_killed: bool) -> FinalAccount {
        steps.iter().for_each(|step| self.take(step));
        if !is_killed {
            self.account.add_reading(self.reading(), &mut self.context);
        }
        self.account.finish(0, self.now, &mut self.context)
    }

    /// The CPU time and the wait of a stack's samples.
    fn charged_ms(&self, stack: StackId) -> (u64, u64) {
        let samples = samples(&self.context).into_iter().filter(|sample| sample.stack == stack.0);
        let (cpu_ns, wait_ns) =
            samples.fold((0, 0), |(cpu, wait), sample| (cpu + sample.cpu_ns, wait + sample.wait_ns));
        (cpu_ns / MS, wait_ns / MS)
    }
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let ns = || prop_oneof![Just(0), 1..120_000_u64, 1..30 * MS];
    let step = prop_oneof![
        4 => ns().prop_map(Step::Compute),
        1 => ns().prop_map(Step::Fault),
        2 => ns().prop_map(Step::Preempted),
        4 => (ns(), ns(), ns()).prop_map(|(cpu_ns, blocked_ns, preempted_ns)| Step::Call { cpu_ns, blocked_ns, preempted_ns }),
        1 => (ns(), ns()).prop_map(|(blocked_ns, computes_ns)| Step::Handler { blocked_ns, computes_ns }),
        1 => (ns(), any::<bool>()).prop_map(|(ns, is_seen)| Step::BlockUntraced { ns, is_seen }),
        1 => ns().prop_map(Step::Unrecorded),
    ];
    prop::collection::vec(step, 0..60)
}

proptest! {
    #![proptest_config(crate::testing::seeded(400))]

    #[test]
    fn the_parts_fit_in_the_life_and_the_samples_in_the_cpu_time(
        steps in steps(),
        sampling in prop_oneof![Just(TIMER), Just(PERF)],
        first_sample_ns in 1..4 * MS,
        is_killed: bool,
    ) {
        let mut life = Life::new(sampling, first_sample_ns);
        let closed = life.play(&steps, is_killed);
        let true_cpu_ns = life.usage.cpu_ns - 1 - life.unrecorded_cpu_ns;
        let sampled_cpu_ns: u64 = samples(&life.context).iter().map(|sample| sample.cpu_ns).sum();
        let waits_ns: u64 = samples(&life.context).iter().map(|sample| sample.wait_ns).sum();
        let parts = closed.parts;
        prop_assert_eq!(sampled_cpu_ns + parts.tracing_cpu_ns + parts.untraced_kernel_ns + parts.not_sampled_ns, closed.cpu_ns);
        prop_assert!(closed.cpu_ns <= true_cpu_ns && (is_killed || closed.cpu_ns == true_cpu_ns));
        prop_assert_eq!(closed.cpu_ns + waits_ns + parts.queued_ns + parts.untraced_wait_ns, closed.owned_ns);
        prop_assert!(closed.owned_ns <= closed.recorded_ns);
        prop_assert_eq!(closed.recorded_ns, life.now - life.unrecorded_cpu_ns);
    }
}

fn played(sampling: Sampling, round: &[Step]) -> (Life, FinalAccount) {
    let mut life = Life::new(sampling, 4 * MS);
    let steps = Vec::from_iter(round.iter().cycle().take(50 * round.len()).cloned());
    let closed = life.play(&steps, false);
    (life, closed)
}

#[test]
fn preemption_inside_a_call_is_queued_time_and_nobodys_cpu_time() {
    for sampling in [TIMER, PERF] {
        let (life, closed) = played(
            sampling,
            &[Step::Compute(4 * MS), Step::Call { cpu_ns: MS, blocked_ns: 0, preempted_ns: 6 * MS }],
        );
        assert_eq!((life.charged_ms(CALLING), closed.parts.queued_ns), ((50, 0), 300 * MS));
    }
}

#[test]
fn a_handlers_time_is_its_own_and_not_the_interrupted_calls() {
    for sampling in [TIMER, PERF] {
        let (life, _) = played(sampling, &[Step::Handler { blocked_ns: 10 * MS, computes_ns: 8 * MS }]);
        assert_eq!([CALLING, COMPUTING].map(|stack| life.charged_ms(stack)), [(0, 500), (400, 0)]);
    }
}

#[test]
fn blocking_outside_calls_goes_to_where_it_was_seen_and_not_to_the_next_call() {
    for sampling in [TIMER, PERF] {
        let call = Step::Call { cpu_ns: 2 * MS, blocked_ns: 0, preempted_ns: 0 };
        let (life, _) = played(sampling, &[Step::BlockUntraced { ns: 30 * MS, is_seen: true }, call]);
        assert_eq!([UNTRACED, CALLING].map(|stack| life.charged_ms(stack)), [(0, 1500), (100, 0)]);
    }
}

#[test]
fn time_in_page_faults_is_not_charged_to_the_function_that_runs_next() {
    let (life, closed) = played(TIMER, &[Step::Fault(12 * MS), Step::Compute(4 * MS)]);
    assert_eq!(life.charged_ms(COMPUTING), (200, 0));
    assert!(closed.parts.untraced_kernel_ns + closed.parts.not_sampled_ns < 10 * MS, "{:?}", closed.parts);
}
