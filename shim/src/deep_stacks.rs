//! Keeps a stack whole although it is deeper than its copy.
//!
//! Such depth mostly comes from one function's huge locals, which the unwinder skips. So the thread also sends the
//! outer end of its stack. Perf events cannot do that, so a thread that stays deep is sampled by its timer.

use crate::session::Session;
use crate::thread::Thread;
use core::cell::Cell;
use core::sync::atomic::Ordering::Relaxed;
use jtrace_protocol::layout::OwnTimer;
use jtrace_protocol::message::{OuterStack, TimerTakesOver};
use jtrace_protocol::record::{Encoded, MAX_PERF_STACK, MAX_STACK};

const OUTER_BYTES: usize = 32 << 10;
/// One deep stack is not worth the loss of perf's samples of page faults.
const DEEP_IN_A_ROW: u32 = 3;

#[repr(C)]
pub(crate) struct DeepStacks {
    in_a_row: Cell<u32>,
}

impl Thread {
    /// Call it before the stack from `sp` on is sent. Returns the bytes that it has copied.
    ///
    /// # Safety
    /// As for [`Self::push_stack`].
    #[inline(always)]
    pub(crate) unsafe fn push_outer_stack(&self, session: &Session, sp: u64) -> usize {
        match self.stacks.in_use_from(sp as usize) {
            // SAFETY: the caller's promise.
            Some(in_use) if in_use.len() > MAX_PERF_STACK => unsafe {
                self.push_deep_stack(session, sp, in_use.end)
            },
            _ => {
                self.deep_stacks.in_a_row.set(0);
                0
            }
        }
    }

    /// # Safety
    /// The thread's stack must be in use from `sp` to `end`.
    #[cold]
    #[inline(never)]
    unsafe fn push_deep_stack(&self, session: &Session, sp: u64, end: usize) -> usize {
        let in_a_row = self.deep_stacks.in_a_row.get().saturating_add(1);
        self.deep_stacks.in_a_row.set(in_a_row);
        if self.may_leave_perf(session) {
            if in_a_row < DEEP_IN_A_ROW {
                // The thread may make no further call, so the timer has another look.
                self.timer.fire_again(session);
            } else {
                self.sample_by_timer(TimerTakesOver { counts_kernel_time: false, is_for_depth: true });
            }
        }
        let start = (sp as usize).saturating_add(MAX_STACK).max(end.saturating_sub(OUTER_BYTES));
        let bytes = end.saturating_sub(start) & !7;
        if bytes != 0 {
            let message = &mut Encoded::new(&OuterStack { sp, start: start as u64 });
            // SAFETY: a part of the stack that is in use.
            unsafe { self.push_unless_full(session, message, start as u64, bytes) };
        }
        bytes
    }

    fn may_leave_perf(&self, session: &Session) -> bool {
        let is_allowed = session.control.own_timer.load(Relaxed) != OwnTimer::Forbidden as u32;
        is_allowed && !self.is_borrowed() && self.timer.fires_once(session)
    }
}
