//! Turns one thread's calls into steps, from which reports work out who woke whom.
//!
//! A thread can signal millions of times a second with nobody waiting. So quick calls that repeat a recent step are
//! folded into the next one, and only their amounts are kept.

use super::account::Account;
use super::context::Context;
use super::gpu_steps::{self, Polling};
use super::lock_calls::name_at;
use super::meetings::{self, Circumstances, LEAST_SYSTEM_CALL_NS, PartialStep, QUICK_NS};
use super::open_calls::OpenCall;
use super::sites::site_id;
use crate::processes::file_names::FileUse;
use crate::settings::Sampling;
use crate::sources::procfs;
use crate::tables::catalog::Info;
use jtrace_protocol::cuda::Purpose;
use jtrace_protocol::message::StartFunction;
use jtrace_protocol::record::CallSite;
use jtrace_table::Effect;
use jtrace_trace::{Action, Call, FunctionId, Medium, PYTHON_JOIN, StackId, Step, TextId, UNKNOWN_AMOUNT};
use rustc_hash::FxHashMap;

const FOLDED_FOR_NS: u64 = 100_000;
const RECENT: usize = 8;
/// A longer stretch of work is cut by a mark.
const MARK_EVERY_NS: u64 = 20_000_000;
const MOST_KNOWN: usize = 256;

#[derive(Clone, Copy, Default)]
struct Recent {
    what: (Action, Medium, u64),
    time: u64,
    folded_amount: u64,
    /// The site and subject of the call, if each such call has an amount of 1.
    call: (CallSite, u64),
}

/// One of the recent steps, into which quick repeats of its call are folded.
#[derive(Clone, Copy)]
pub struct Fold {
    index: usize,
    until: u64,
}

impl Fold {
    #[inline(always)]
    pub fn takes(self, start: u64, duration: u64) -> bool {
        duration < QUICK_NS && start < self.until
    }
}

/// What is known of the calls from one site on one object.
#[derive(Clone, Copy, Default)]
struct Known {
    stack: Option<StackId>,
    name: Option<TextId>,
}

#[derive(Default)]
pub struct StepTracker {
    last_time: u64,
    /// The account's figures at the last step.
    preempted_ns: u64,
    faults: u64,
    recent: [Recent; RECENT],
    known: FxHashMap<(CallSite, u64), Known>,
    /// Its latest write was to a server that is not traced.
    awaits_reply: bool,
    affinity: u64,
    polling: Polling,
}

impl StepTracker {
    pub fn push(&mut self, step: Step, account: &Account, context: &mut Context) {
        if context.sampling == Sampling::Off {
            return;
        }
        // A signal handler may have made steps inside this one.
        let time = step.time.max(self.last_time);
        let duration = step.duration.min(time - self.last_time);
        let preempted_ns = account.preempted_ns(time).max(self.preempted_ns);
        context.out.steps.push(Step {
            time,
            duration,
            thread: context.thread.0,
            pid: context.process.pid,
            queued_ns: preempted_ns - self.preempted_ns,
            faults: account.faults().saturating_sub(self.faults) as u32,
            ..step
        });
        self.last_time = time;
        self.preempted_ns = preempted_ns;
        self.faults = account.faults();
    }

    pub fn begin_thread(
        &mut self,
        start: &StartFunction,
        time: u64,
        account: &Account,
        context: &mut Context,
    ) {
        let site = site_id(CallSite::new(0, start.address));
        let step = Step { time, site, action: Action::Begins, medium: Medium::Thread, ..Step::default() };
        self.push(Step { object: start.token, amount: start.handle, ..step }, account, context);
    }

    pub fn begin_process(&mut self, parent_pid: u32, time: u64, account: &Account, context: &mut Context) {
        let step = Step { time, action: Action::Begins, medium: Medium::Process, ..Step::default() };
        self.push(Step { object: parent_pid.into(), ..step }, account, context);
    }

    /// `is_pythons` is for a thread that `threading` started.
    pub fn end(
        &mut self,
        ends_process: bool,
        is_pythons: bool,
        time: u64,
        account: &Account,
        context: &mut Context,
    ) {
        let medium = if ends_process { Medium::Process } else { Medium::Thread };
        if account.is_recording() {
            let amount = if is_pythons { PYTHON_JOIN } else { 0 };
            let step = Step { time, action: Action::Ends, medium, amount, ..Step::default() };
            self.push(step, account, context);
        }
    }

    pub fn take_departure(&mut self, time: u64, account: &Account, context: &mut Context) {
        self.push(Step { time, action: Action::IsGone, ..Step::default() }, account, context);
    }

    /// Call it after a sample, outside calls.
    pub fn mark(&mut self, time: u64, account: &Account, context: &mut Context) {
        if time >= self.last_time + MARK_EVERY_NS && !self.polling.is_under_way(time) {
            self.push(Step { time, object: self.affinity, ..Step::default() }, account, context);
        }
    }

    pub fn look_at_affinity(&mut self, context: &mut Context) {
        let affinity = procfs::affinity(context.tid);
        if std::mem::replace(&mut self.affinity, affinity) != affinity {
            let step = Step {
                time: self.last_time,
                thread: context.thread.0,
                pid: context.process.pid,
                ..Step::default()
            };
            context.out.steps.push(Step { object: affinity, ..step });
        }
    }

    #[inline(always)]
    pub fn note_file(&mut self, info: &Info, file: FileUse) {
        if file.is_stream && matches!(info.effect, Effect::Reads | Effect::Writes | Effect::Connects) {
            self.awaits_reply = info.effect != Effect::Reads && file.is_client;
        }
    }

    /// The recent step that such a call only repeats.
    #[inline(always)]
    fn fold_for(&self, site: CallSite, call: &Call) -> Option<Fold> {
        if call.failed {
            return None;
        }
        let mut folds =
            self.recent.iter().enumerate().filter(|(_, recent)| recent.call == (site, call.subject));
        folds.find_map(|(index, recent)| {
            Some(Fold { index, until: recent.time + FOLDED_FOR_NS })
                .filter(|fold| fold.takes(call.start, call.duration))
        })
    }

    pub fn add_folded(&mut self, fold: Fold, calls: usize) {
        self.recent[fold.index].folded_amount += calls as u64;
    }

    /// For a short call that came with no message. Returns the step that repeats of it would join.
    #[inline(never)]
    pub fn take_plain_call(
        &mut self,
        site: CallSite,
        file: FileUse,
        call: &Call,
        account: &Account,
        context: &mut Context,
    ) -> Option<Fold> {
        if let Some(fold) = self.fold_for(site, call) {
            self.add_folded(fold, 1);
            return Some(fold);
        }
        let mut open = OpenCall {
            site,
            file,
            function: FunctionId(call.function),
            start: call.start,
            subject: call.subject,
            stack: StackId(call.caller),
            ..OpenCall::default()
        };
        self.take_call(&mut open, call, 0, account, context);
        self.fold_for(site, call)
    }

    pub fn take_call(
        &mut self,
        open: &mut OpenCall,
        call: &Call,
        blocked_ns: u64,
        account: &Account,
        context: &mut Context,
    ) {
        if let Some(function) = context.tables().functions.cuda(open.site.function()) {
            return self.take_cuda_call(open, call, function.purpose, account, context);
        }
        // Nearly all calls on locks are of this kind, and some programs make millions.
        let is_on_lock = open.lock.is_some() || open.info().effect == Effect::ReleasesRwlock;
        if open.is_part_of_gil()
            || (is_on_lock && call.duration < LEAST_SYSTEM_CALL_NS && !open.has_own_stack)
        {
            return;
        }
        let ends = context.tables().channels.traced(open.file.ends);
        let wait = meetings::wait_of(
            open,
            call,
            Circumstances { ends, blocked_ns, awaits_reply: self.awaits_reply },
        );
        self.take_wake(open, Some(call), account, context);
        if ends.is_none() {
            self.note_file(open.info(), open.file);
        }
        let Some(wait) = wait else {
            if call.duration >= FOLDED_FOR_NS {
                self.mark(call.end(), account, context);
            }
            return;
        };
        if let Some(wait) = self.unless_folded(wait, open, call.end(), call.duration < QUICK_NS) {
            let step = self.step_of(wait, open, context);
            let duration = if step.is_wait() { call.duration } else { 0 };
            self.push(Step { time: call.end(), duration, ..step }, account, context);
        }
    }

    fn take_cuda_call(
        &mut self,
        open: &OpenCall,
        call: &Call,
        purpose: Purpose,
        account: &Account,
        context: &mut Context,
    ) {
        let whole = if purpose == Purpose::Polls { self.polling.take_poll(open, call) } else { Some(*call) };
        let Some(step) = whole.and_then(|whole| gpu_steps::step_of(open, &whole, purpose)) else { return };
        let in_hooks_ns = context.run.costs.cuda_call_ns(open.site.function(), purpose);
        let added_ns = in_hooks_ns.saturating_add(open.detail.in_events_ns);
        let tracing_ns = added_ns.min(call.duration).try_into().unwrap_or(u32::MAX);
        self.push(Step { tracing_ns, ..step }, account, context);
    }

    /// `ended` is `None` while the call is open.
    pub fn take_wake(
        &mut self,
        open: &mut OpenCall,
        ended: Option<&Call>,
        account: &Account,
        context: &mut Context,
    ) {
        if open.has_woken {
            return;
        }
        let ends = context.tables().channels.traced(open.file.ends);
        let Some(wake) = meetings::wake_of(open, ended, ends) else { return };
        open.has_woken = true;
        // A futex says how many it woke.
        let has_woken_waiter = |call: &Call| open.detail.futex.is_some() && call.result > 0;
        let is_quick = ended.is_some_and(|call| call.duration < QUICK_NS && !has_woken_waiter(call));
        if let Some(wake) = self.unless_folded(wake, open, open.start, is_quick && !open.has_own_stack) {
            let step = self.step_of(wake, open, context);
            self.push(Step { time: open.start, ..step }, account, context);
        }
    }

    /// Returns the step with the amounts that have been folded into it, or `None` if it is folded itself.
    fn unless_folded(
        &mut self,
        partial: PartialStep,
        open: &OpenCall,
        time: u64,
        is_quick: bool,
    ) -> Option<PartialStep> {
        let is_counted = matches!(partial.medium, Medium::Semaphore | Medium::Data)
            && matches!(partial.action, Action::Wakes | Action::Waits);
        let is_end_of_file = partial.medium == Medium::Data && partial.amount == 0;
        if matches!(partial.medium, Medium::Thread | Medium::Process | Medium::Barrier) || is_end_of_file {
            return Some(partial);
        }
        // Sleeps have no object, so only their sites tell them apart.
        let object = if partial.medium == Medium::Nothing { open.site.hash() } else { partial.object };
        let what = (partial.action, partial.medium, object);
        let same = self.recent.iter().position(|recent| recent.what == what);
        let oldest = || (0..RECENT).min_by_key(|index| self.recent[*index].time).unwrap_or(0);
        let recent = &mut self.recent[same.unwrap_or_else(oldest)];
        let earlier_amount = if same.is_some() && is_counted { recent.folded_amount } else { 0 };
        let amount = if is_counted {
            earlier_amount.saturating_add(partial.amount).min(UNKNOWN_AMOUNT)
        } else {
            partial.amount
        };
        if same.is_some() && is_quick && time < recent.time + FOLDED_FOR_NS {
            recent.folded_amount = amount;
            return None;
        }
        let is_simple = matches!(partial.medium, Medium::Semaphore | Medium::Condition);
        let call = if is_simple { (open.site, open.subject) } else { Default::default() };
        *recent = Recent { what, time, folded_amount: 0, call };
        Some(PartialStep { amount, ..partial })
    }

    fn step_of(
        &mut self,
        PartialStep { action, medium, object, amount }: PartialStep,
        open: &OpenCall,
        context: &Context,
    ) -> Step {
        if self.known.len() >= MOST_KNOWN {
            self.known.clear();
        }
        // Calls from inside the language's library share their site, and only their object tells them apart.
        let known = self.known.entry((open.site, object)).or_default();
        if open.has_own_stack {
            known.stack = Some(open.stack);
        }
        let is_wait = !matches!(action, Action::Wakes | Action::WakesAll);
        let name = match noun_of(medium) {
            Some(noun) if is_wait => *known.name.get_or_insert_with(|| variable_at(object, noun, context)),
            _ => open.file.text,
        };
        Step {
            action,
            medium,
            object,
            amount,
            stack: known.stack.unwrap_or(open.stack).0,
            function: open.function.0,
            site: site_id(open.site),
            name: name.0,
            ..Step::default()
        }
    }
}

fn noun_of(medium: Medium) -> Option<&'static str> {
    match medium {
        Medium::Lock => Some("lock"),
        Medium::Condition => Some("condition"),
        Medium::Semaphore => Some("semaphore"),
        Medium::Futex => Some("futex"),
        Medium::Barrier => Some("barrier"),
        _ => None,
    }
}

/// Objects on the heap come and go without end, so they get no name.
fn variable_at(address: u64, noun: &str, context: &Context) -> TextId {
    if context.layout.find(address).is_some() { name_at(address, noun, context) } else { TextId::NONE }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tables::catalog::number_of;
    use crate::threads::context::testing::context;

    #[test]
    fn a_flood_of_quick_posts_gives_few_steps_and_loses_no_post() {
        let context = &mut context(Sampling::by_timer(250, 1_000_000));
        let mut steps = StepTracker::default();
        let site = CallSite::new(number_of("sem_post"), 0x1000);
        for start in (0..=10_000).map(|post| post * 100) {
            let call = Call { start, duration: 20, subject: 0x2000, ..Call::default() };
            steps.take_plain_call(site, FileUse::default(), &call, &Account::default(), context);
        }
        let posts: u64 = context.out.steps.iter().map(|step| step.amount).sum();
        assert_eq!((context.out.steps.len(), posts), (11, 10_001));
    }

    #[test]
    fn a_late_rounds_quick_sleep_is_not_folded_into_a_sleep_from_elsewhere() {
        let mut steps = StepTracker::default();
        let sleep = PartialStep { action: Action::TimesOut, medium: Medium::Nothing, object: 0, amount: 0 };
        let mut is_kept = |return_address, time| {
            let site = CallSite::new(number_of("usleep"), return_address);
            steps.unless_folded(sleep, &OpenCall { site, ..OpenCall::default() }, time, true).is_some()
        };
        assert_eq!([is_kept(0x1000, 0), is_kept(0x2000, 50), is_kept(0x2000, 100)], [true, true, false]);
    }
}
