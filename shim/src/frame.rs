//! The stack frame that a stub shares with its hooks.

use crate::arch::REGISTER_ARGUMENTS;
use crate::entry::Entry;

pub const SCRATCH_WORDS: usize = 28;

/// A stub fills in only `args`, `entry` and the last two; a pre hook must set whatever else its post
/// hook reads.
#[repr(C)]
pub struct Frame {
    /// Where x86-64 passes the real function its seventh argument.
    stack_argument: usize,
    /// The stub loads them again for the real function, so a pre hook may change them.
    pub args: [usize; 7],
    pub entry: &'static Entry,
    /// The enter record's token, or 0 if the call is not being recorded.
    pub token: u64,
    /// When a recorded call began.
    pub start: u64,
    /// Whatever a pre hook leaves for its post hook.
    pub kept: [usize; 5],
    /// The variadic stub saves all argument registers here, as `va_list` wants them.
    pub scratch: [usize; SCRATCH_WORDS],
    /// The caller's frame pointer.
    pub frame_pointer: usize,
    pub return_address: usize,
}

const _: () =
    assert!(size_of::<Frame>().is_multiple_of(16) && core::mem::offset_of!(Frame, scratch) % 16 == 0);

impl Frame {
    #[inline(always)]
    pub fn arg(&self, position: u8) -> usize {
        self.args.get(position as usize).copied().unwrap_or(0)
    }

    pub fn set_arg(&mut self, position: u8, value: usize) {
        if let Some(place) = self.args.get_mut(position as usize) {
            *place = value;
        }
    }

    /// The caller's arguments that did not fit in registers.
    pub fn stack_arguments(&self) -> *const usize {
        (&raw const *self as usize + size_of::<Self>()) as *const usize
    }

    /// # Safety
    /// The call must have come through the variadic stub, with more than `position` integer arguments.
    pub unsafe fn variadic_arg(&self, position: usize) -> usize {
        match position.checked_sub(REGISTER_ARGUMENTS) {
            None => self.scratch[position],
            // SAFETY: the caller's promise.
            Some(on_stack) => unsafe { self.stack_arguments().add(on_stack).read() },
        }
    }

    /// Passes a seventh argument on.
    pub fn forward_seventh(&mut self) {
        if REGISTER_ARGUMENTS < 7 {
            // SAFETY: the real function is about to read the same word of the caller's stack.
            self.stack_argument = unsafe { self.stack_arguments().read() };
        }
    }
}
