//! Looks at running threads from outside.

use super::Model;
use super::live_stack::LiveStack;
use super::thread::Thread;
use crate::procfs;
use jtrace_symbols::Registers;

/// A call that has been open this long has its stack read from outside, in case it never returns.
const HANGING_NS: u64 = 20_000_000;

impl Model<'_> {
    /// Learns from outside what a thread will not be able to say if it is killed.
    pub fn look_at(&mut self, thread: &mut Thread, open_frame: u64) {
        let (now, pid) = (self.clock.now(), thread.process.borrow().task.1);
        if !thread.is_visible() || thread.is_ending() || self.sample_period_ns == 0 {
            return;
        }
        if now >= thread.next_look.max(thread.start + HANGING_NS) {
            thread.name =
                procfs::thread_name(pid, thread.tid).unwrap_or_else(|| std::mem::take(&mut thread.name));
            thread.account.saw_cpu(procfs::thread_cpu_ns(pid, thread.tid).unwrap_or(0));
            thread.next_look = now + (now - thread.start) / 4;
        }
        let Some(open) = thread.open.last_mut().filter(|open| now >= open.start + HANGING_NS) else { return };
        let (was_inspected, mut open) = (std::mem::replace(&mut open.is_inspected, true), *open);
        self.find_owner(thread, &open);
        if was_inspected {
            return;
        }
        let live = LiveStack::of(thread.tid);
        let read = |address| live.word(address);
        if let (Some(fp), Some(pc)) =
            (read(open_frame), read(open_frame.wrapping_add(8)).filter(|pc| *pc == open.caller()))
        {
            let registers = Registers { pc, sp: open_frame + 16, fp, lr: 0, interrupted: false };
            open.stack = self.unwind(&mut thread.process.borrow_mut(), registers, &read).id;
            thread.open.pop();
            thread.open.push(open);
        }
    }
}
