//! The second stage: the work on one thread's records, which any thread of the pool can do.
//!
//! It reads what the first stage has published, and gives events for the sinks and facts for the last stage.

mod account;
mod allocations;
mod calls;
mod chosen;
pub mod chosen_cost;
mod context;
mod counts;
mod gpu_steps;
mod inbox;
mod inspector;
mod lock_calls;
mod meetings;
mod messages;
mod missing_registers;
mod open_calls;
pub mod python;
mod samples;
mod sites;
mod stack_memory;
mod standing;
mod steps;
mod unwind;

use crate::clock::{Clock, is_after_cutoff};
use crate::emitted::Emitted;
use crate::facts::{EndedThread, Load, Origin, What};
use crate::processes::{Ending, Moment, NewThread};
use crate::settings::Sampling;
use crate::sources::rings;
pub use account::FAULT_COST_RANGE;
use account::{Account, Reading};
use calls::BATCH;
pub use calls::kind_of_wait;
#[cfg(test)]
pub use context::testing;
pub use context::{Context, Output, Run};
pub use inbox::{Inbox, Input};
use inspector::{HANGING_NS, Inspector};
pub use inspector::{MUTEX_OWNER_OFFSET, number_of_system_call};
use jtrace_protocol::record::{Decoded, Leaving, Record};
use jtrace_protocol::ring::{Cursor, Damaged};
use jtrace_trace::{Calls, Digester, ThreadEnd, ThreadId};
pub use lock_calls::{LOCKED_WITH_WAITERS, PYTHON_LOCK, name_at};
use messages::{ThreadInfo, Trackers};
pub use samples::unwind_sample;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
pub use unwind::{Unwound, unwind_blocked};

/// A smaller batch is not worth a digest, and packs better with the events around it.
const LEAST_DIGESTED: usize = 512;

/// How far the first stage has got.
#[derive(Clone, Copy)]
pub struct Round {
    pub clock: Clock,
    /// All of the thread's records before this time have been read.
    pub since: u64,
    pub cutoff: Moment,
}

pub struct ThreadWork {
    thread: NewThread,
    /// The part of the run that `--delay` and `--duration` leave.
    window: Range<u64>,
    pub inbox: Inbox,
    trackers: Trackers,
    inspector: Inspector,
    /// The position up to which its ring has been read.
    read_until: u64,
    /// The time of its latest record or sample.
    latest: u64,
    is_active: bool,
    /// It is a helper, and the sink has been told so.
    is_hidden: bool,
    reported: Load,
    /// When it last said how it stands.
    stood_at: u64,
}

impl ThreadWork {
    pub fn new(thread: NewThread, window: Range<u64>, is_recording: bool, run: &Run) -> Self {
        let first =
            is_recording.then_some(Reading { time: thread.start.max(window.start), usage: thread.usage });
        let trackers = Trackers {
            calls: Default::default(),
            account: Account::new(run.sampling, first),
            counts: Default::default(),
            python: Default::default(),
            outer_stack: None,
            info: ThreadInfo { first_cpu_ns: thread.usage.cpu_ns, ..ThreadInfo::default() },
        };
        Self {
            inspector: Inspector::new(thread.start),
            latest: thread.start,
            stood_at: thread.start,
            thread,
            window,
            inbox: Inbox::default(),
            trackers,
            read_until: 0,
            is_active: true,
            is_hidden: false,
            reported: Load::default(),
        }
    }

    pub fn thread(&self) -> ThreadId {
        self.thread.id
    }

    pub fn has_own_timer(&self) -> bool {
        self.trackers.info.own_timer.is_some()
    }

    /// Once it has run with an ending, it must not run again.
    pub fn has_ended(&self) -> bool {
        self.inbox.ending.is_some()
    }

    /// Some of its records are from after the cutoff.
    pub fn has_backlog(&self) -> bool {
        !self.inbox.stretches.is_empty()
    }

    pub fn run(&mut self, round: &Round, run: &Run, mut digester: Option<&mut Digester>) -> Output {
        let process = self.thread.process.clone();
        let context =
            &mut Context::new(run, round.clock, self.thread.id, self.thread.tid, &process, self.latest);
        context.sampling = self.trackers.sampling(run);
        let is_probe = std::mem::take(&mut self.inbox.is_probe);
        let has_news = self.inbox.ring_bytes() != 0 || !self.inbox.inputs.is_empty();
        self.is_active |= has_news;
        if is_probe && self.can_inspect(context) && std::mem::take(&mut self.is_active) {
            self.inspector.read_scheduling(round.clock.now(), &mut self.trackers.account, context);
        }
        self.read_ring(round, &mut digester, context);
        self.take_inputs_until(u64::MAX, context);
        self.trackers.calls.announce_open_call(&self.trackers.account, context);
        if (is_probe || self.inbox.ending.is_some())
            && let Some(slot) = self.inbox.slot
        {
            let time = self.inbox.ending.map_or(round.cutoff.ns, |ending| ending.time);
            let Trackers { counts, calls, .. } = &mut self.trackers;
            counts.pass_on(slot, self.read_until, time, &mut calls.sites, context);
        }
        match self.inbox.ending {
            Some(ending) => self.finish(ending, round, &mut digester, context),
            None if is_probe => self.probe(round, &mut digester, context),
            None if has_news => self.report_load(round.since..round.cutoff.ns, context),
            None => {}
        }
        if self.trackers.info.is_helper {
            self.hide_helper(context);
        }
        std::mem::take(&mut context.out)
    }

    /// Keeps only what it has said of the GPU, and its cost.
    fn hide_helper(&mut self, context: &mut Context) {
        context.out.events.clear();
        context.out.steps.clear();
        context.out.facts.retain(|fact| matches!(fact.what, What::Gpu(_) | What::Load(_)));
        for fact in &mut context.out.facts {
            if let What::Load(load) = &mut fact.what {
                *load = Load { since: load.since, collector_ns: load.cpu_ns, ..Load::default() };
            }
        }
        if !std::mem::replace(&mut self.is_hidden, true) {
            let thread = self.thread.id.0;
            context.emit(ThreadEnd { thread, time: self.latest, is_helper: true, ..ThreadEnd::default() });
        }
    }

    fn read_ring(&mut self, round: &Round, digester: &mut Option<&mut Digester>, context: &mut Context) {
        while let Some(mut records) = self.inbox.stretches.pop_front() {
            if self.read_stretch(&mut records, round, digester, context).is_err() {
                context.tables().notes.say_damaged();
                records.skip_rest();
            }
            self.give_room(records.position());
            if records.bytes_left() != 0 {
                return self.inbox.stretches.push_front(records);
            }
        }
    }

    fn give_room(&mut self, position: u64) {
        self.read_until = position;
        if let Some(slot) = self.inbox.slot {
            rings::give_room(slot, position);
        }
    }

    fn read_stretch(
        &mut self,
        records: &mut Cursor,
        round: &Round,
        digester: &mut Option<&mut Digester>,
        context: &mut Context,
    ) -> Result<(), Damaged> {
        while let Some(record) = records.peek()? {
            if is_after_cutoff(record.time, round.cutoff.ticks) && self.inbox.ending.is_none() {
                break;
            }
            let time = context.clock.to_ns(record.time).min(round.cutoff.ns);
            self.take_inputs_until(time, context);
            context.move_to(time);
            let Trackers { calls, account, .. } = &mut self.trackers;
            calls.sites.follow_layout(context);
            let until =
                self.inbox.inputs.front().map_or(round.cutoff.ns, Input::time).min(context.layout_until);
            let may_be_plain =
                records.peek_call().is_some() && calls.is_between_calls() && context.python.is_none();
            let plain_calls =
                if may_be_plain { calls.take_plain_calls(records, until, account, context) } else { 0 };
            if plain_calls == 0 {
                records.advance(&record);
                self.take_record(&record, time, context)?;
            }
            self.latest = self.latest.max(time);
            if self.trackers.calls.ended.len() >= BATCH {
                self.give_room(records.position());
                self.flush_calls(digester, context);
            } else if records.position().wrapping_sub(self.read_until) >= jtrace_protocol::ring::WAKE_AT / 2 {
                self.give_room(records.position());
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn take_inputs_until(&mut self, time: u64, context: &mut Context) {
        while let Some(input) = self.inbox.inputs.pop_front_if(|input| input.time() <= time) {
            context.move_to(input.time());
            self.trackers.take_input(input, context);
        }
    }

    #[inline(always)]
    fn take_record(&mut self, record: &Record, time: u64, context: &mut Context) -> Result<(), Damaged> {
        let Trackers { calls, account, info, .. } = &mut self.trackers;
        match record.decode().ok_or(Damaged)? {
            Decoded::Enter(enter) => {
                let cuda_ns = context.cuda_call_ns(enter.site.function());
                info.effort.cuda_ns = info.effort.cuda_ns.saturating_add(cuda_ns);
                calls.enter(&enter, record.time, time, account, context);
            }
            Decoded::Exit(exit) => calls.exit(&exit, time, account, context),
            Decoded::EnterChosen(entry) => {
                let caller = calls.sites.stack_at_thunk(entry.thunk, context);
                calls.chosen.enter(&entry, caller, time, &mut calls.ended, context);
            }
            Decoded::Leave { how, stack_pointer } => match how {
                Leaving::Returned => calls.chosen.returned(stack_pointer, time, &mut calls.ended, context),
                Leaving::Unwound => calls.chosen.unwound(time, &mut calls.ended, context),
                Leaving::CallUnwound => _ = calls.leave_innermost(time, account, context),
                Leaving::Jumped => {
                    while calls.leave_innermost(time, account, context) {}
                    calls.chosen.jumped(stack_pointer, time, &mut calls.ended, context);
                }
            },
            Decoded::Message(envelope) => {
                let message = envelope.open().ok_or(Damaged)?;
                self.trackers.take_message(&message, envelope.text, record.time, time, context);
            }
        }
        Ok(())
    }

    fn flush_calls(&mut self, digester: &mut Option<&mut Digester>, context: &mut Context) {
        let ended = &mut self.trackers.calls.ended;
        let Some(last) = ended.last() else { return };
        self.latest = self.latest.max(last.end());
        self.trackers.info.effort.timed_calls += ended.len() as u64;
        let mut batch = Calls { thread: self.thread.id.0, calls: std::mem::take(ended) };
        // One jump can end more calls than an event may hold.
        while batch.calls.len() > jtrace_trace::MAX_BATCH {
            let later = batch.calls.split_off(jtrace_trace::MAX_BATCH);
            let calls = std::mem::replace(&mut batch.calls, later);
            context.out.events.push(Emitted::Calls(Calls { calls, ..batch }));
        }
        let digester = digester.as_mut().filter(|_| batch.calls.len() >= LEAST_DIGESTED);
        let definition = |id| context.tables().functions.definition(id);
        match digester.and_then(|digester| digester.digest(&batch, definition)) {
            Some(digest) => {
                context.out.events.push(Emitted::Digest(Box::new(digest)));
                batch.calls.clear();
                *ended = batch.calls;
            }
            None => context.out.events.push(Emitted::Calls(batch)),
        }
    }

    fn can_inspect(&self, context: &Context) -> bool {
        context.sampling != Sampling::Off
            && context.process.is_visible
            && !self.trackers.info.is_ending
            && self.inbox.ending.is_none()
    }

    fn probe(&mut self, round: &Round, digester: &mut Option<&mut Digester>, context: &mut Context) {
        if self.trackers.calls.ended.is_empty() {
            // A thread that has gone quiet need not keep its buffer.
            self.trackers.calls.ended = Vec::new();
        }
        self.flush_calls(digester, context);
        if self.can_inspect(context) {
            self.inspect(round.cutoff.ns, context);
        }
        let tracing_ns = context.run.costs.unsampled_ns(&self.effort());
        self.trackers.account.settle(tracing_ns, round.cutoff.ns, context);
        self.report_load(round.since..round.cutoff.ns, context);
        if self.stood_at < context.run.snapshot_time.load(Relaxed) {
            self.stood_at = round.cutoff.ns;
            standing::tell(&mut self.trackers, round.cutoff.ns, context);
        }
    }

    fn inspect(&mut self, now: u64, context: &mut Context) {
        if let Some(name) = self.inspector.read_name(now, context) {
            self.trackers.info.name = name;
            self.trackers.calls.steps.look_at_affinity(context);
        }
        let slot = self.inbox.slot;
        let read_until = self.read_until;
        let is_unchanged = || slot.is_none_or(|slot| slot.calls.committed() == read_until);
        let Trackers { calls, account, python, .. } = &mut self.trackers;
        context.move_to(now);
        match calls.open.innermost() {
            Some(call) => {
                if now >= call.start + HANGING_NS
                    && is_unchanged()
                    && let Some(slot) = slot
                {
                    let frame = slot.open_frame.0.load(Relaxed);
                    inspector::inspect_hanging_call(call, frame, now, &is_unchanged, python, context);
                }
                self.inspector.skip_search(now);
            }
            None if account.is_recording()
                && account.may_be_blocked()
                && is_unchanged()
                && !context.process.stops.is_stopped() =>
            {
                self.inspector.search_for_blocking(now, &is_unchanged, python, account, context)
            }
            None => self.inspector.skip_search(now),
        }
    }

    fn effort(&self) -> crate::cost::Effort {
        let Trackers { calls, counts, info, .. } = &self.trackers;
        crate::cost::Effort {
            timed_calls: info.effort.timed_calls + calls.ended.len() as u64,
            counted_calls: counts.all_calls,
            ..info.effort
        }
    }

    /// Passes on what has been added since the last report.
    fn report_load(&mut self, times: Range<u64>, context: &mut Context) {
        let info = &self.trackers.info;
        // Perf events do not say when a thread has gone.
        let running_until = if info.is_ending { 0 } else { times.end };
        let so_far = Load {
            cpu_ns: self.trackers.account.cpu_used_ns(running_until).max(self.reported.cpu_ns),
            overhead_ns: context.run.costs.total_ns(&self.effort()).max(self.reported.overhead_ns),
            reply_ns: info.reply_ns,
            stall_ns: info.stall_ns,
            ..Load::default()
        };
        let before = std::mem::replace(&mut self.reported, so_far);
        if so_far != before {
            let load = Load {
                since: times.start.min(times.end),
                cpu_ns: so_far.cpu_ns - before.cpu_ns,
                overhead_ns: so_far.overhead_ns - before.overhead_ns,
                reply_ns: so_far.reply_ns - before.reply_ns,
                stall_ns: so_far.stall_ns - before.stall_ns,
                collector_ns: 0,
            };
            context.tell(times.end, What::Load(load));
        }
    }

    fn finish(
        &mut self,
        ending: Ending,
        round: &Round,
        digester: &mut Option<&mut Digester>,
        context: &mut Context,
    ) {
        let latest_call = self.trackers.calls.ended.last().map_or(0, jtrace_trace::Call::end);
        let time = ending.time.max(self.latest).max(latest_call);
        let Trackers { calls, account, .. } = &mut self.trackers;
        if let Some(usage) = ending.usage_after_exec
            && calls.complete_exec(time, account)
        {
            account.add_reading(Reading { time, usage }, context);
        }
        let recorded_until = time.min(self.window.end);
        calls.abandon_all(recorded_until, account, context);
        calls.steps.take_departure(recorded_until, account, context);
        calls.chosen.park_all(recorded_until, context);
        let tracing_ns = context.run.costs.unsampled_ns(&self.effort());
        let totals = self.trackers.account.finish(tracing_ns, time, context);
        self.flush_calls(digester, context);
        self.report_load(round.since..time, context);

        let start = self.thread.start.clamp(self.window.start, self.window.end);
        let end = time.clamp(self.window.start, self.window.end);
        let unrecorded_ns = (end - start).saturating_sub(totals.recorded_ns);
        let origin = self.trackers.info.origin;
        let name = std::mem::take(&mut self.trackers.info.name);
        let end = ThreadEnd {
            thread: self.thread.id.0,
            // The thread's clock and ours are read a moment apart, which may leave its life that much too short.
            time: end.max(start + unrecorded_ns + totals.owned_ns),
            cpu_ns: totals.cpu_ns,
            name: self.trackers.python.thread_name.take().unwrap_or(name),
            account: (context.sampling != Sampling::Off)
                .then_some(jtrace_trace::Account { unrecorded_ns, ..totals.parts }),
            start_function: match origin {
                Origin::StartFunction(location) => context.tables().stacks.id(&[location], true).0,
                _ => 0,
            },
            is_helper: false,
        };
        let ended = EndedThread { end, tid: self.thread.tid, origin, unmet_claims: totals.unmet_claims };
        context.tell(time, What::ThreadEnded(Box::new(ended)));
    }
}
