//! `--trace memory`: tells the collector of sampled blocks, of mappings and of CUDA's memory, and of their ends.
//!
//! The stubs in `arch/*/allocator.s` let nearly every call to the allocator go straight on. They stop an allocation
//! when the thread's `sampler` is due, and a `free` when its block may be among the `sampled_blocks`.

pub(crate) mod sampled_blocks;
pub(crate) mod sampler;

use crate::session::{self, Session};
use crate::thread::Thread;
use crate::{arch, python};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use jtrace_protocol::memory::{CERTAIN, Kind};
use jtrace_protocol::message::{Allocated, ExitBegan, Freed, Registers};
use jtrace_protocol::record::Encoded;

impl Session {
    pub fn traces_memory(&self) -> bool {
        self.control.memory_interval.load(Relaxed) != 0
    }
}

/// The session, if it traces memory.
#[inline(always)]
pub fn session() -> Option<&'static Session> {
    session::current().filter(|session| session.traces_memory())
}

impl Thread {
    /// The session, if a block that is allocated now would be the program's and is to be recorded.
    pub(crate) fn session_for_new_blocks(&self) -> Option<&'static Session> {
        session()?;
        self.unmuted_session().filter(|session| {
            session.is_open() && self.slot.get().is_some() && !self.is_borrowed() && !self.is_joining()
        })
    }

    /// Unlike other stacks it waits for room, since its block may be kept for the whole run. Returns its cost in bytes.
    ///
    /// # Safety
    /// `from` must be the registers of a live frame of this thread.
    pub(crate) unsafe fn send_with_stack(
        &self,
        session: &Session,
        message: &mut Encoded,
        from: Registers,
    ) -> usize {
        self.wait_for_stack_room(session);
        // SAFETY: the caller's promise.
        unsafe { self.push_stack(session, message, from.sp) }.unwrap_or_else(|| {
            self.push_message(message, b"");
            0
        })
    }

    /// Reports a block for certain, without sampling.
    #[inline(never)]
    pub fn report_allocation(&self, kind: Kind, address: u64, bytes: u64) {
        if let Some(session) = self.session_for_new_blocks() {
            let registers = arch::registers();
            let block = Allocated { registers, kind, address, bytes, mean_gap: CERTAIN };
            // SAFETY: the registers are this function's own.
            unsafe { self.send_with_stack(session, &mut Encoded::new(&block), registers) };
        }
    }

    #[inline(never)]
    pub fn report_free(&self, freed: Freed) {
        /// Python frees all that is left as it ends, which would hide who held it.
        static HAS_TOLD_OF_PYTHON: AtomicBool = AtomicBool::new(false);
        if self.session().is_none_or(|session| !session.traces_memory()) {
            return;
        }
        if python::is_finalizing() && !HAS_TOLD_OF_PYTHON.swap(true, Relaxed) {
            self.send(ExitBegan { is_only_python: true });
        }
        self.send(freed);
    }
}
