//! Memory that lasts for one call, where the stack might be too small and the allocator is forbidden.

use crate::frame::Frame;
use crate::sys;
use crate::thread::{self, Mapping};

/// Maps room for `pointers` words and `text` bytes, all zero, which stay until [`release`].
pub fn acquire(
    frame: &mut Frame,
    pointers: usize,
    text: usize,
) -> Option<(&'static mut [usize], &'static mut [u8])> {
    let bytes = pointers * size_of::<usize>() + text;
    let address = sys::map(bytes)?;
    frame.kept[0] = address;
    frame.kept[1] = bytes;
    let thread = thread::current();
    if thread.is_borrowed() {
        thread.borrower_mapping.set(Mapping { address, bytes });
    }
    // SAFETY: two parts of a fresh mapping, which only the hook and the real function use.
    unsafe {
        let words = core::slice::from_raw_parts_mut(address as *mut usize, pointers);
        Some((words, core::slice::from_raw_parts_mut((address + bytes - text) as *mut u8, text)))
    }
}

/// Makes [`release`] do nothing unless [`acquire`] is called first.
pub fn reset(frame: &mut Frame) {
    frame.kept[0] = 0;
}

pub fn was_acquired(frame: &Frame) -> bool {
    frame.kept[0] != 0
}

/// # Safety
/// The pre hook must have called [`reset`], and the memory must be out of use.
pub unsafe fn release(frame: &Frame) {
    let thread = thread::current();
    let [address, bytes, ..] = frame.kept;
    if address != 0 {
        if thread.borrower_mapping.get().address == address {
            thread.borrower_mapping.take();
        }
        // SAFETY: the caller's promise, so it is from `acquire`.
        unsafe { sys::unmap(address, bytes) };
    }
}
