//! Leads each of a thread's messages, and each input from another source, to its tracker.

use super::account::{Account, Reading};
use super::allocations::{self, AllocatorCall};
use super::calls::{CallTracker, Caller, ReturnStack};
use super::chosen_cost::PARTS_PER_NS;
use super::context::{Context, Run};
use super::counts::Counts;
use super::inbox::Input;
use super::meetings::{Detail, Futex};
use super::python::PythonFrames;
use super::samples::{take_cpu_sample, take_fault_sample, unwind_copy, unwind_sample};
use super::stack_memory::{OuterCopy, StackCopy};
use super::unwind::{Start, Unwound};
use crate::cost::Effort;
use crate::facts::{EventTimes, GpuFact, LockFact, MemoryFact, NvtxFact, Origin, What};
use crate::processes::Edge;
use crate::settings::Sampling;
use crate::sources::perf::RecordBody;
use crate::sources::procfs;
use jtrace_protocol::message::{
    CallStack, DescriptorsClosing, GpuTimed, Message, Registers, ThreadEnding, TimerSample, TimerTakesOver,
    WaitReason, Waited,
};
use jtrace_protocol::record::Text;
use jtrace_trace::{Stall, readable};

/// A timer sample that stands for this many periods could not be delivered in time.
const LEAST_HELD_BACK: u32 = 5;

/// What a thread has said about itself.
#[derive(Default)]
pub struct ThreadInfo {
    pub origin: Origin,
    pub name: String,
    pub is_ending: bool,
    /// It works for jtrace, so all that it does is a cost of tracing.
    pub is_helper: bool,
    pub own_timer: Option<TimerTakesOver>,
    pub first_cpu_ns: u64,
    pub effort: Effort,
    pub reply_ns: u64,
    pub stall_ns: u64,
}

pub struct Trackers {
    pub calls: CallTracker,
    pub account: Account,
    pub counts: Counts,
    pub python: PythonFrames,
    pub outer_stack: Option<OuterCopy>,
    pub info: ThreadInfo,
}

fn gpu_fact(message: &Message, text: Vec<u8>, context: &Context) -> GpuFact {
    let ns = |ticks| context.clock.to_ns(ticks);
    let mut fact = GpuFact { message: *message, text, instant: 0, event_times: EventTimes::default() };
    match message {
        Message::GpuTimed(GpuTimed { anchor_ticks, launch, .. }) => {
            fact.instant = ns(*anchor_ticks);
            fact.event_times = EventTimes {
                began: ns(launch.began),
                launched: ns(launch.launched),
                ended: ns(launch.ended),
            };
        }
        Message::GpuCollected(collected) => fact.instant = ns(collected.until_ticks),
        _ => {}
    }
    fact
}

impl Trackers {
    pub fn sampling(&self, run: &Run) -> Sampling {
        if self.info.own_timer.is_some() { run.sampling.by_timer_alone() } else { run.sampling }
    }

    pub fn take_message(
        &mut self,
        message: &Message,
        text: Text,
        ticks: u64,
        time: u64,
        context: &mut Context,
    ) {
        let effort = &mut self.info.effort;
        effort.messages += 1;
        let bytes = || Vec::from_iter(text.bytes());
        match message {
            Message::ThreadStarted(started) => {
                effort.threads = 1;
                self.info.reply_ns += context.clock.length_ns(started.joining_ticks).min(time);
            }
            Message::ProgramLoaded(program) => {
                effort.programs = 1;
                self.calls.steps.begin_process(program.parent_pid, time, &self.account, context);
            }
            Message::Forked(forked) => {
                effort.forks = 1;
                self.calls.steps.begin_process(forked.parent_pid, time, &self.account, context);
                self.info.origin = Origin::Fork { parent_process: forked.parent_process };
            }
            Message::ModuleMapped(module) => {
                effort.modules += 1;
                if module.is_program {
                    self.info.origin = Origin::Program { inode: module.inode };
                }
            }
            Message::StartFunction(start) => {
                self.calls.steps.begin_thread(start, time, &self.account, context);
                if let Some(mapped) = context.layout.find(start.address) {
                    self.info.is_helper = mapped.module.binary.name().starts_with("libcupti");
                    let function = mapped.module.function(mapped.in_file(start.address), context.tables());
                    self.info.origin = Origin::StartFunction(function);
                }
            }
            Message::ThreadEnding(ending) => self.take_ending(ending, text, time, context),
            Message::Waited(waited) => self.take_wait(waited, time, context),

            Message::DescriptorChanged(change) => {
                if let Some(call) = self.calls.open.innermost()
                    && call.site.function() == change.function
                {
                    call.file = context.descriptors(ticks).changed_file(change);
                }
            }
            Message::PathGiven(_) => {
                if let Some(call) = self.calls.open.innermost()
                    && let Some(file) =
                        context.descriptors(ticks).given_file(call.info(), call.subject, &bytes())
                {
                    call.file = file.usage;
                }
            }
            Message::DescriptorsClosing(closing) => self.take_closing(closing, ticks, time, context),
            Message::CopiesFrom(source) => {
                let (file, _) = context.descriptors(ticks).usage(source.descriptor);
                self.calls.next.get_or_insert_default().copied_file = Some(file);
            }
            Message::StartsThread(starts) => self.next_detail().thread_token = Some(starts.token),
            Message::AwaitsCondition(condition) => self.next_detail().condition = condition.address,
            Message::UsesFutex(futex) => self.next_detail().futex = Futex::decode(futex),
            Message::Expired(expired) => {
                if let Some(call) = self.calls.open.innermost() {
                    let asked_ns = if expired.is_deadline {
                        context.clock.time_of_deadline(expired.ns).saturating_sub(call.start)
                    } else if expired.ns == 0 {
                        time.saturating_sub(call.start)
                    } else {
                        expired.ns
                    };
                    call.detail.expired_after_ns = Some(asked_ns);
                }
            }
            Message::LocksFile(request) => self.calls.next.get_or_insert_default().file_lock = Some(*request),
            Message::TallyBound(bound) => self.counts.bind(bound, ticks, &mut self.calls.sites, context),

            Message::HolderStack(holder) => {
                let unwound = self.unwind_call(holder.registers, text, time, context);
                self.calls.next.get_or_insert_default().stack = unwound.map(|unwound| unwound.id(context));
            }
            Message::CallerStack(caller) => {
                self.take_stack_of_open_call(caller.registers, text, time, context)
            }
            Message::CallStack(taken) => self.take_call_stack(taken, text, time, context),
            Message::TimerSample(sample) => self.take_timer_sample(sample, text, time, context),
            Message::OuterStack(outer) => {
                effort.stack_bytes += text.length() as u64;
                self.outer_stack = Some(OuterCopy { sp: outer.sp, start: outer.start, bytes: bytes() });
            }
            Message::TimerTakesOver(timer) => {
                self.info.own_timer = Some(*timer);
                context.sampling = self.sampling(context.run);
                if timer.is_for_depth {
                    context.tables().notes.say("a stack was too deep for perf events, so the timer sampled its thread, whose page faults have no function. --sample perf avoids that.");
                }
            }
            Message::PythonText(part) => self.python.take_text(part, &bytes()),
            Message::PythonCode(code) => self.python.take_code(code, bytes()),
            Message::PythonStack(stack) => {
                effort.python_frames += self.python.take_stack(stack, text, context)
            }

            Message::Allocated(block) => {
                effort.allocator_calls += allocations::calls_behind(block);
                let stack = self.unwind_call(block.registers, text, time, context);
                allocations::take_allocated(block, &AllocatorCall { ticks, time, stack }, context);
            }
            Message::Remapped(moved) => {
                let stack = self.unwind_call(moved.registers, text, time, context);
                allocations::take_remapped(moved, &AllocatorCall { ticks, time, stack }, context);
            }
            Message::Freed(freed) => context.tell(time, What::Memory(MemoryFact::Freed(*freed))),
            Message::ExitBegan(exit) => allocations::take_exit(exit, time, context),

            Message::Nvtx(nvtx) => {
                let fact = NvtxFact {
                    message: *nvtx,
                    text: bytes(),
                    sampled: self.account.sampled(),
                    is_recorded: self.account.is_recording(),
                };
                context.tell(time, What::Nvtx(Box::new(fact)));
            }
            Message::HelperThread(_) => self.info.is_helper = true,
            Message::GpuOrdered(ordered) => {
                if let Some(call) = self.calls.open.innermost() {
                    call.detail.gpu_order = Some(*ordered);
                }
            }
            Message::EventsRecorded(recorded) => {
                let ns = context.clock.length_ns(recorded.ticks).min(time);
                effort.cuda_ns = effort.cuda_ns.saturating_add(ns);
                if let Some(call) = self.calls.open.innermost() {
                    call.detail.in_events_ns = ns;
                }
            }
            Message::UsingCupti(_)
            | Message::CuptiYielded(_)
            | Message::KernelNamed(_)
            | Message::KernelAliased(_)
            | Message::CuptiClock(_)
            | Message::GpuActivity(_)
            | Message::EventGap(_)
            | Message::GpuTimed(_)
            | Message::GpuEstimated(_)
            | Message::GpuCollected(_)
            | Message::GpuUntimed(_)
            | Message::GpuFlushed(_) => {
                context.tell(time, What::Gpu(Box::new(gpu_fact(message, bytes(), context))))
            }
            // The first stage has dealt with the rest.
            _ => {}
        }
    }

    fn next_detail(&mut self) -> &mut Detail {
        &mut self.calls.next.get_or_insert_default().detail
    }

    /// A window of the account cannot end inside a call, so there only the CPU time is taken.
    fn take_reading(&mut self, reading: Reading, context: &mut Context) {
        if self.calls.open.is_empty() {
            self.account.add_reading(reading, context);
        } else {
            self.account.know_cpu(reading.time, reading.usage.cpu_ns);
        }
    }

    fn take_ending(&mut self, ending: &ThreadEnding, name: Text, time: u64, context: &mut Context) {
        self.info.name = readable(&Vec::from_iter(name.bytes().take_while(|byte| *byte != 0)));
        self.info.is_ending = true;
        self.take_reading(Reading { time, usage: ending.usage }, context);
        let CallTracker { steps, chosen, ended, .. } = &mut self.calls;
        let is_pythons = self.python.thread_name.is_some();
        steps.end(ending.ends_process, is_pythons, time, &self.account, context);
        if !ending.ends_process {
            chosen.leave_start_function(ending.stack_pointer, time, ended, context);
        }
    }

    fn take_wait(&mut self, waited: &Waited, time: u64, context: &mut Context) {
        let start = context.clock.to_ns(waited.since_ticks).min(time);
        let duration = time - start;
        self.calls.chosen.add_nested(0, duration.wrapping_mul(PARTS_PER_NS));
        self.account.add_wait_for_jtrace(duration);
        match waited.reason {
            WaitReason::Reply => self.info.reply_ns = self.info.reply_ns.saturating_add(duration),
            WaitReason::RoomInRing => {
                self.info.stall_ns = self.info.stall_ns.saturating_add(duration);
                context.emit(Stall { thread: context.thread.0, start, duration });
            }
        }
    }

    fn take_closing(&mut self, closing: &DescriptorsClosing, ticks: u64, time: u64, context: &mut Context) {
        let descriptor = closing.first as i32;
        let file =
            context.descriptors(ticks).known(descriptor).map(|(file, _)| file).filter(|_| descriptor >= 0);
        self.calls.next.get_or_insert_default().closed_file = file;
        if let Some(file) = file {
            let closed = LockFact::FileClosed { file: file.text, pid: context.process.pid, descriptor };
            context.tell(time, What::Lock(closed));
        }
    }

    fn copy_at<'ring>(&mut self, sp: u64, top: Text<'ring>) -> StackCopy<'ring> {
        StackCopy::InRing(top, self.outer_stack.take().filter(|outer| outer.sp == sp))
    }

    fn count_stack(&mut self, bytes: usize) {
        self.info.effort.stacks += 1;
        self.info.effort.stack_bytes += bytes as u64;
    }

    /// `None` if there was no room for it.
    fn unwind_call(
        &mut self,
        registers: Registers,
        stack: Text,
        time: u64,
        context: &mut Context,
    ) -> Option<Unwound> {
        self.count_stack(stack.length());
        let python = self.python.take_stack_at(registers.sp);
        let has_stack = stack.length() != 0;
        let copy = self.copy_at(registers.sp, stack);
        has_stack.then(|| unwind_copy(registers, Start::InCall, copy, python, time, context))
    }

    fn take_stack_of_open_call(
        &mut self,
        registers: Registers,
        stack: Text,
        time: u64,
        context: &mut Context,
    ) {
        self.calls.caller = self
            .unwind_call(registers, stack, time, context)
            .map(|unwound| Caller { stack: unwound.id(context), python_wait: unwound.python_wait });
    }

    fn take_call_stack(&mut self, taken: &CallStack, stack: Text, time: u64, context: &mut Context) {
        self.take_stack_of_open_call(taken.registers, stack, time, context);
        self.calls.return_stack = Some(ReturnStack {
            reading: Reading { time, usage: taken.usage },
            stands_for_ns: (taken.stands_for_ticks != 0)
                .then(|| context.clock.length_ns(taken.stands_for_ticks)),
        });
    }

    fn take_timer_sample(&mut self, sample: &TimerSample, stack: Text, time: u64, context: &mut Context) {
        self.count_stack(stack.length());
        self.info.effort.interruptions += 1;
        let python = self.python.take_stack_at(sample.registers.sp);
        let copy = self.copy_at(sample.registers.sp, stack);
        let is_left_to_perf = match context.sampling {
            Sampling::Perf { period_ns, .. } => {
                sample.usage.cpu_ns.saturating_sub(self.info.first_cpu_ns) > period_ns
            }
            _ => false,
        };
        if is_left_to_perf || !self.account.is_recording() {
            return;
        }
        self.take_reading(Reading { time, usage: sample.usage }, context);
        // A timer that counts kernel time is held back by any long system call, which its sample then stands for.
        let counts_kernel_time = self.info.own_timer.is_some_and(|timer| timer.counts_kernel_time);
        if sample.periods >= LEAST_HELD_BACK
            && !counts_kernel_time
            && matches!(context.sampling, Sampling::Timer { .. })
        {
            context.tables().notes.say("the timer's signal was held back, as it is in a handler on a small alternate stack, so some CPU time goes to the function that ran next. --sample perf avoids that.");
        }
        let unwound = unwind_copy(sample.registers, Start::Interrupted, copy, python, time, context);
        let ns = u64::from(sample.periods) * context.sampling.timer_period_ns();
        take_cpu_sample(&unwound, ns, time, &mut self.calls, &mut self.account, context);
    }

    pub fn take_input(&mut self, input: Input, context: &mut Context) {
        match input {
            Input::Perf { time, what } => self.take_perf_record(what, time, context),
            Input::Recording(edge) => self.take_edge(edge, context),
        }
    }

    fn take_perf_record(&mut self, what: RecordBody, time: u64, context: &mut Context) {
        // During an `exec`, the code is no longer that of this image.
        let is_in_exec = self.calls.open.innermost().is_some_and(|call| call.info().is_exec);
        let drops_samples = is_in_exec || self.info.own_timer.is_some() || !self.account.is_recording();
        match what {
            RecordBody::Switch(switch) => {
                self.info.effort.switches += 1;
                self.account.add_switch(time, switch);
            }
            RecordBody::CpuSample(_) | RecordBody::FaultSample(_) if drops_samples => {
                self.info.effort.interruptions += 1
            }
            RecordBody::CpuSample(stack) => {
                self.info.effort.interruptions += 1;
                let unwound = unwind_sample(&stack, time, context);
                let ns = context.sampling.period_ns();
                take_cpu_sample(&unwound, ns, time, &mut self.calls, &mut self.account, context);
            }
            RecordBody::FaultSample(stack) => {
                self.count_stack(stack.bytes.len());
                let unwound = unwind_sample(&stack, time, context);
                take_fault_sample(&unwound, time, &mut self.calls, &mut self.account, context);
            }
            // Only the events of an attached process give these.
            RecordBody::TaskChange(_) => {}
        }
    }

    fn take_edge(&mut self, Edge { time, is_on }: Edge, context: &mut Context) {
        let scheduling = context.process.visible_pid().and_then(|pid| procfs::scheduling(pid, context.tid));
        let cpu_ns = scheduling.map(|scheduling| scheduling.cpu_ns);
        self.calls.cut_innermost(time, &mut self.account);
        if is_on {
            self.account.resume(time, cpu_ns, context);
        } else {
            self.account.pause(time, cpu_ns, context);
        }
    }
}
