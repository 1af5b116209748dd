//! One watched thread: all that is learnt of it, and the events that this gives.

use super::cpu::{CpuShares, Rest, TimedStack};
use super::member::Member;
use super::place::{Holder, LockOwner};
use super::sighting;
use super::timeline::{Blocking, Timeline};
use super::usage::{self, Usage};
use super::waits::{self, Detail, WaitShares};
use crate::clock::Clock;
use crate::cost::Effort;
use crate::facts::{EndedThread, Load, Origin, What};
use crate::processes::Process;
use crate::sources::perf::{CopiedStack, FAULTS_PER_SAMPLE, Switch};
use crate::sources::procfs::{self, Scheduling};
use crate::threads::{Context, Run, unwind_sample};
use jtrace_trace::{Account, FunctionId, OpenWait, Standing, ThreadEnd, ThreadId};
use std::ops::Range;
use std::sync::Arc;

const MOST_WEIGHT_NS: u64 = 50_000_000;

pub struct WatchedThread {
    pub id: ThreadId,
    pub tid: u32,
    /// As its process sees it.
    pub inner_tid: u32,
    pub process: Arc<Process>,
    pub name: String,
    python_name: Option<String>,
    pub start: u64,
    pub end: Option<u64>,
    pub timeline: Timeline,
    pub looked_at: u64,
    /// When its Python frames were last read, or it was last known not to run.
    pub python_read_at: u64,
    /// The kernel's totals at its start.
    at_start: Usage,
    /// What they had grown by at the last reading.
    read: Usage,
    /// A thread that has ended cannot be read, so perf events tell the rest.
    running_at_reading_ns: u64,
    fault_samples_since_reading: u64,
    fault_samples: u64,
    /// How often it had run when its open wait was seen.
    times_run: u64,
    /// Without switches: when it was last known to be alive.
    pub alive_at: u64,
    /// Its waits are passed on one by one.
    pub follows_loops: bool,
    /// Its waits have stacks.
    is_readable: bool,
    /// It has run since it was last settled.
    is_active: bool,
    cpu: CpuShares,
    waits: WaitShares,
    effort: Effort,
    reported: Load,
}

#[derive(PartialEq, Eq)]
enum WaitState {
    /// The thread is still in the wait in which it was last seen.
    Lasts,
    NotSeen,
}

pub struct ThreadStart {
    pub tid: u32,
    pub name: String,
    pub time: u64,
    pub usage: Usage,
    pub timeline: Timeline,
}

impl WatchedThread {
    pub fn new(
        id: ThreadId,
        ThreadStart { tid, name, time, usage, timeline }: ThreadStart,
        member: &Member,
    ) -> Self {
        Self {
            id,
            tid,
            inner_tid: if member.is_contained { procfs::inner_id(tid) } else { tid },
            process: member.process.clone(),
            name,
            python_name: None,
            start: time,
            end: None,
            timeline,
            looked_at: 0,
            python_read_at: time,
            at_start: usage,
            read: Usage::default(),
            running_at_reading_ns: 0,
            fault_samples_since_reading: 0,
            fault_samples: 0,
            times_run: 0,
            alive_at: time,
            follows_loops: true,
            is_readable: member.is_readable,
            is_active: true,
            cpu: CpuShares::default(),
            waits: WaitShares::default(),
            effort: Effort::default(),
            reported: Load::default(),
        }
    }

    /// `process` is a copy of its own, so that the thread itself can still be changed.
    pub fn context<'job>(&self, process: &'job Process, run: &'job Run, clock: Clock) -> Context<'job> {
        Context::new(run, clock, self.id, self.tid, process, u64::MAX)
    }

    pub fn add_switch(&mut self, switch: Switch, time: u64) {
        self.is_active = true;
        self.effort.switches += 1;
        self.timeline.add_switch(switch, time);
    }

    pub fn add_sample(&mut self, stack: &CopiedStack, is_fault: bool, time: u64, context: &mut Context) {
        self.is_active = true;
        self.effort.interruptions += 1;
        self.fault_samples_since_reading += u64::from(is_fault);
        self.fault_samples += u64::from(is_fault);
        self.timeline.know_running(time);
        let seen = TimedStack { time, stack: unwind_sample(stack, time, context).id(context), weight: 1 };
        if is_fault {
            self.cpu.fault_samples.push(seen);
        } else {
            self.cpu.samples.push(seen);
        }
    }

    /// Finds out where it is blocked, if it is.
    pub fn look(&mut self, member: &mut Member, context: &mut Context) {
        self.looked_at = context.clock.now();
        if !self.timeline.has_switches() && self.check_wait(context) == WaitState::Lasts {
            return;
        }
        if let Some(sighting) = sighting::look(self.inner_tid, member, context) {
            self.times_run = sighting.scheduling.times_run;
            let used = self.usage_by(sighting.scheduling);
            self.timeline.add_sighting(sighting.place, self.start..sighting.time.max(self.start), used);
        }
    }

    fn usage_by(&self, scheduling: Scheduling) -> Usage {
        let totals = Usage { cpu_ns: scheduling.cpu_ns, queued_ns: scheduling.queued_ns, ..Usage::default() };
        Usage { kernel_ns: self.read.kernel_ns, faults: self.read.faults, ..totals.since(self.at_start) }
    }

    /// For a thread without switches. Lengthens its open wait, or ends that if the thread has run since.
    fn check_wait(&mut self, context: &Context) -> WaitState {
        let Some(scheduling) = usage::scheduling(context.process.pid, self.tid) else {
            return WaitState::NotSeen;
        };
        let used = self.usage_by(scheduling);
        let has_run = scheduling.times_run != self.times_run || used.cpu_ns != self.read.cpu_ns;
        self.read = used;
        if has_run || self.timeline.open.is_some() {
            self.alive_at = self.looked_at;
        }
        match &mut self.timeline.open {
            Some(open) if !has_run => {
                open.times.end = self.looked_at;
                WaitState::Lasts
            }
            _ => {
                self.is_active = true;
                self.timeline.end_wait();
                WaitState::NotSeen
            }
        }
    }

    /// The frames change as they are read, so only a chain that is whole counts.
    pub fn read_running_python(&mut self, member: &mut Member, context: &mut Context) {
        let time = context.clock.now();
        // Looks come at uneven times, so each stands for the time since the one before.
        let previous = std::mem::replace(&mut self.python_read_at, time);
        let weight = time.saturating_sub(previous).min(MOST_WEIGHT_NS) as u32;
        let stack =
            member.python.as_mut().and_then(|python| python.stack_of(self.inner_tid, &member.tids, context));
        let locations =
            stack.filter(|stack| stack.is_whole).map(|stack| stack.locations()).unwrap_or_default();
        if !locations.is_empty() && procfs::blocked(context.process.pid, self.tid).is_none() {
            self.cpu.python_looks.push(TimedStack {
                time,
                stack: context.tables().stacks.id(&locations, false),
                weight,
            });
        }
    }

    /// Reads again what may have changed: the kernel's totals, its name, and the owner of a lock that it waits for.
    pub fn refresh(&mut self, member: &Member, context: &Context) {
        if !self.timeline.has_switches() {
            self.looked_at = context.clock.now();
            self.check_wait(context);
        }
        let place = self.timeline.open.as_mut().and_then(|open| open.place.as_mut());
        if let Some(owner) = place.and_then(|place| place.lock.as_mut()?.owner.as_mut()) {
            *owner = LockOwner::read(owner.address, context);
        }
        let is_running = self.timeline.open.is_none();
        if !std::mem::take(&mut self.is_active) && !is_running {
            return;
        }
        let pid = context.process.pid;
        if let Some(scheduling) = usage::scheduling(pid, self.tid)
            && let Some(status) = procfs::thread_status(pid, self.tid)
        {
            self.read = Usage::new(scheduling, &status).since(self.at_start);
            self.running_at_reading_ns =
                self.timeline.running_and_preempted_ns().map_or(0, |(running_ns, _)| running_ns);
            self.fault_samples_since_reading = 0;
            self.name = status.comm;
        }
        if let Some(name) = member.python.as_ref().and_then(|python| python.name_of(self.inner_tid, context))
        {
            self.python_name = Some(name);
        }
    }

    /// What it was doing at `time`, as the holder of a lock that another waited for during `times`.
    pub fn as_holder(&self, time: u64, times: &Range<u64>) -> Holder {
        let blocked = |wait: &Blocking| wait.place.as_ref().map(|place| (place.stack, place.function));
        let running = || self.cpu.stack_near(time, times).map(|stack| (stack, FunctionId::NONE));
        // Where that instant was not seen, another one in the same wait stands in for it.
        let earlier = || {
            let ended =
                &self.timeline.ended[..self.timeline.ended.partition_point(|wait| wait.times.end <= time)];
            ended.iter().rev().take_while(|wait| wait.times.start >= times.start).find_map(blocked)
        };
        let doing = match self.timeline.wait_at(time) {
            Some(wait) => blocked(wait).or_else(earlier).or_else(running),
            None => running().or_else(earlier),
        };
        let (stack, function) = doing.unwrap_or_default();
        Holder { thread: self.id, stack, function }
    }

    /// Since its start. The switches count what the kernel does not, such as the time that a hypervisor has taken.
    fn used(&self) -> Usage {
        let Some((running_ns, preempted_ns)) = self.timeline.running_and_preempted_ns() else {
            return self.read;
        };
        let by_kernel_ns = self.read.cpu_ns + (running_ns - self.running_at_reading_ns);
        let cpu_ns = by_kernel_ns.min(running_ns).max(self.cpu.given_ns());
        // The first samples after a reading stand for faults that it has counted already.
        let sampled_faults = (self.fault_samples * FAULTS_PER_SAMPLE).saturating_sub(self.read.faults);
        let faults =
            self.read.faults + sampled_faults.min(self.fault_samples_since_reading * FAULTS_PER_SAMPLE);
        Usage { cpu_ns, queued_ns: preempted_ns + self.waits.waking_ns, faults, ..self.read }
    }

    pub fn unsettled_cpu_ns(&self) -> u64 {
        self.used().cpu_ns.saturating_sub(self.reported.cpu_ns)
    }

    /// The kernel's totals, as well as they are known. An `exec` carries them over to the next program.
    pub fn totals(&self) -> Usage {
        let used = self.used();
        Usage {
            cpu_ns: self.at_start.cpu_ns + used.cpu_ns,
            queued_ns: self.at_start.queued_ns + used.queued_ns,
            kernel_ns: self.at_start.kernel_ns + used.kernel_ns,
            faults: self.at_start.faults + used.faults,
        }
    }

    /// Passes on all that is over. `samples_kernel` says that the sampler sees time in the kernel too.
    pub fn settle(&mut self, times: Range<u64>, samples_kernel: bool, context: &mut Context) {
        let has_switches = self.timeline.has_switches();
        let preempted_ns = self.timeline.running_and_preempted_ns().map(|(_, preempted_ns)| preempted_ns);
        let waking_ns =
            preempted_ns.map_or(0, |preempted_ns| self.read.queued_ns.saturating_sub(preempted_ns));
        let detail = if !self.follows_loops {
            Detail::Sums
        } else if has_switches && self.is_readable {
            Detail::Steps
        } else {
            Detail::Samples
        };
        self.waits.settle(&std::mem::take(&mut self.timeline.ended), waking_ns, detail, context);
        for time in std::mem::take(&mut self.timeline.gaps) {
            let gap = Blocking { times: time..time, place: None, preempted_ns: 0 };
            context.out.steps.push(waits::step(&gap, None, context));
        }
        let used = self.used();
        self.cpu.settle(used, has_switches && !samples_kernel, self.end.unwrap_or(times.end), context);
        let so_far = Load {
            cpu_ns: used.cpu_ns,
            overhead_ns: context.run.costs.total_ns(&self.effort),
            ..Load::default()
        };
        let before = std::mem::replace(&mut self.reported, so_far);
        if so_far != before {
            let cpu_ns = so_far.cpu_ns.saturating_sub(before.cpu_ns);
            let overhead_ns = so_far.overhead_ns.saturating_sub(before.overhead_ns);
            let load = Load { since: times.start, cpu_ns, overhead_ns, ..Load::default() };
            context.tell(times.end, What::Load(load));
        }
    }

    fn shown_name(&self) -> String {
        self.python_name.as_ref().unwrap_or(&self.name).clone()
    }

    fn open_wait(&self) -> Option<OpenWait> {
        let open = self.timeline.open.as_ref()?;
        if self.process.stops.is_stopped() {
            return None;
        }
        let place = open.place.as_ref()?;
        Some(OpenWait {
            since: open.times.start,
            stack: place.stack.0,
            function: place.function.0,
            wait: place.wait.into(),
            lock: place.lock.as_ref().map_or(0, |lock| lock.name.0),
            holder_thread: place.holder().thread.0,
            holder: place.holder().stack.0,
        })
    }

    pub fn standing(&self) -> Standing {
        let open_wait = self.open_wait();
        let Usage { cpu_ns, queued_ns, faults, .. } = self.used();
        Standing { thread: self.id.0, name: self.shown_name(), cpu_ns, queued_ns, faults, open_wait }
    }

    /// For one that has been settled, and has ended or is left.
    pub fn finish(mut self, now: u64, samples_kernel: bool, context: &mut Context) {
        if let Some(open) = self.timeline.open.take() {
            self.waits.leave_unfinished(open, context);
        }
        let used = self.used();
        let Rest { untraced_kernel_ns, not_sampled_ns } =
            self.cpu.rest(used, self.timeline.has_switches() && !samples_kernel);
        let WaitShares { placed_ns, unplaced_ns, stopped_ns, .. } = self.waits;
        let unqueued_ns = used.cpu_ns + placed_ns + unplaced_ns + stopped_ns;
        // The kernel's totals and our clock are read a moment apart.
        let time = self.end.unwrap_or(now).max(self.start + unqueued_ns);
        let account = Account {
            // The kernel counts a wait for a processor when it ends, so the first may have begun before we came.
            queued_ns: used.queued_ns.min(time - self.start - unqueued_ns),
            stopped_ns,
            untraced_kernel_ns,
            not_sampled_ns,
            untraced_wait_ns: unplaced_ns,
            faults: used.faults,
            ..Account::default()
        };
        let end = ThreadEnd {
            is_helper: false,
            thread: self.id.0,
            time,
            cpu_ns: used.cpu_ns,
            name: self.shown_name(),
            account: Some(account),
            start_function: 0,
        };
        let ended = EndedThread { end, tid: self.tid, origin: Origin::Unknown, unmet_claims: Vec::new() };
        context.tell(now, What::ThreadEnded(Box::new(ended)));
    }
}
