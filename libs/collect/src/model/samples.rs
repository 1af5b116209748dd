//! Turns stacks from calls, the timer and perf events into samples.

use super::Model;
use super::account::Taken;
use super::calls::Open;
use super::live_stack::{LiveStack, word_in};
use super::stacks::Unwound;
use super::thread::{Thread, ThreadRef};
use crate::catalog::Info;
use crate::perf::CpuSample;
use crate::procfs;
use crate::untraceable::{Obstacle, obstacle};
use jtrace_protocol::ring::Record;
use jtrace_symbols::Registers;
use jtrace_table::{Class, Effect};
use jtrace_trace::{Call, Sample, Wait};

const DEEP_STACKS_LAST_NS: u64 = 100_000_000;

fn kind_of_wait(info: &Info, open: &Open) -> Wait {
    match info.class {
        _ if super::locks::is_file_lock(info, open) => Wait::Lock,
        Class::Io if info.effect == Effect::Reads && open.file.brings_work => Wait::Idle,
        Class::Io => Wait::Io,
        Class::Lock => Wait::Lock,
        Class::Sleep => Wait::Sleep,
        Class::Idle => Wait::Idle,
        Class::Other => Wait::Other,
    }
}

impl Model<'_> {
    fn unwind_copy(
        &mut self,
        thread: &Thread,
        start: Registers,
        copied: impl Fn(u64) -> Option<u64>,
    ) -> Unwound {
        // Tid 0 reads nothing.
        let live = LiveStack::of(if thread.is_visible() { thread.tid } else { 0 });
        let read = |address| live.word_beyond(start.sp, address, copied(address));
        let unwound = self.unwind(&mut thread.process.borrow_mut(), start, &read);
        if live.was_read() {
            self.deep_stacks_until = self.clock.now() + DEEP_STACKS_LAST_NS;
        }
        unwound
    }

    /// Whether stacks have lately been deeper than their copies.
    pub fn has_deep_stacks(&self, now: u64) -> bool {
        now < self.deep_stacks_until
    }

    pub(super) fn stack_in(&mut self, thread: &Thread, record: &Record, interrupted: bool) -> Unwound {
        let [pc, sp, fp, lr] = [0, 1, 2, 3].map(|index| record.word(index));
        let copied = |address: u64| record.text_word((address.checked_sub(sp)? / 8) as usize);
        self.work.stacks += 1;
        self.unwind_copy(thread, Registers { pc, sp, fp, lr, interrupted }, copied)
    }

    pub(super) fn call_stack(&mut self, thread: &mut Thread, record: &Record, time: u64) {
        let weight_ns =
            Some((record.word(6) as f64 * self.clock.tick_ns()) as u64).filter(|weight| *weight != 0);
        let stack = if record.value == 0 { 0 } else { self.stack_in(thread, record, false).id };
        thread.taken =
            Some(Taken { stack, time, cpu_ns: record.word(4), switches: record.word(5), weight_ns });
    }

    pub(super) fn sample_call(
        &mut self,
        thread: &mut Thread,
        info: &Info,
        open: &Open,
        call: &Call,
        taken: &Taken,
    ) {
        // Calls made from a signal handler or a callback have accounted for their own time.
        let own_ns = if open.left_at == 0 {
            call.duration
        } else {
            call.duration.min(thread.account.window_ns(taken))
        };
        let (cpu_ns, wait_ns) = thread.account.split(taken, own_ns, info.class);
        let (stack, wait) = (taken.stack, kind_of_wait(info, open).into());
        let (thread, time, function) = (thread.id, call.end(), call.function);
        self.output.emit(Sample { thread, time, stack, function, cpu_ns, wait_ns, wait, unfinished: false });
    }

    pub(super) fn sample_unfinished(&mut self, thread: &Thread, info: &Info, open: &Open, call: &Call) {
        if info.class != Class::Other && self.sample_period_ns != 0 {
            let (stack, wait, wait_ns) = (call.caller, kind_of_wait(info, open).into(), call.duration);
            let (thread, time, function) = (thread.id, call.end(), call.function);
            self.output.emit(Sample {
                thread,
                time,
                stack,
                function,
                cpu_ns: 0,
                wait_ns,
                wait,
                unfinished: true,
            });
        }
    }

    pub(super) fn timer_sample(&mut self, thread: &mut Thread, record: &Record, time: u64) {
        let unwound = self.stack_in(thread, record, true);
        self.work.samples += 1;
        thread.account.saw_cpu(record.word(4));
        self.sample_cpu(thread, &unwound, time, record.word(5).saturating_mul(self.sample_period_ns));
    }

    fn sample_cpu(&mut self, thread: &mut Thread, unwound: &Unwound, time: u64, cpu_ns: u64) {
        thread.latest = thread.latest.max(time);
        let is_in_cuda = thread.open.iter().any(|open| self.catalog.info(open.number()).is_cuda);
        if !unwound.is_in_call && !unwound.is_in_jtrace && !is_in_cuda {
            thread.account.share_out(cpu_ns);
            self.output.emit(Sample {
                thread: thread.id,
                time,
                stack: unwound.id,
                cpu_ns,
                ..Sample::default()
            });
        }
    }

    pub fn perf_sample(&mut self, sample: &CpuSample) {
        let time = self.clock.since_start(sample.monotonic_ns);
        self.work.samples += 1;
        let Some(thread) = self.is_recorded(time).then(|| self.sampled_thread(sample, time)).flatten() else {
            return;
        };
        let (thread, sp) = (&mut *thread.borrow_mut(), sample.registers.sp);
        let unwound =
            self.unwind_copy(thread, sample.registers, |address| word_in(sp, &sample.stack, address));
        self.sample_cpu(thread, &unwound, time, self.sample_period_ns);
    }

    /// Threads and whole programs without the library are met for the first time in a sample.
    fn sampled_thread(&mut self, sample: &CpuSample, time: u64) -> Option<ThreadRef> {
        let (task, began) =
            ((self.tasks.own_namespace, sample.pid), time.saturating_sub(self.sample_period_ns));
        if let Some(process) = self.tasks.by_pid.get(&task).cloned() {
            let known = self.tasks.threads.get(&(process.borrow().id, sample.tid));
            let open = known.and_then(|thread| thread.borrow().open.last().copied());
            if !open.is_some_and(|open| self.catalog.info(open.number()).is_exec) {
                let is_over = known.is_none() && process.borrow().ending_at.is_some();
                return (!is_over).then(|| self.thread_of(&process, sample.tid, began, 0));
            }
        }
        // Otherwise this is the dynamic linker at work, and the program is about to announce itself.
        (obstacle(format!("/proc/{}/exe", sample.pid).as_ref()) == Some(Obstacle::Static)).then_some(())?;
        let process = self.tasks.new_process(0, task);
        process.borrow_mut().command = procfs::command_of(sample.pid);
        self.begin_image(&process, (0, 0), began, 0);
        Some(self.thread_of(&process, sample.tid, began, 0))
    }
}
