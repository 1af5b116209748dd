//! Memory that lasts for one call, where the stack might be too small and the allocator is forbidden.

use crate::frame::Frame;
use crate::{sys, thread};

/// Maps room for `pointers` words and `text` bytes, all zero, which stay until [`release`].
pub fn acquire(
    frame: &mut Frame,
    pointers: usize,
    text: usize,
) -> Option<(&'static mut [usize], &'static mut [u8])> {
    let bytes = pointers * size_of::<usize>() + text;
    let address = sys::map(bytes)?;
    (frame.kept[0], frame.kept[1]) = (address, bytes);
    let thread = thread::current();
    if thread.is_borrowed() {
        thread.borrower_mapping.set((address, bytes));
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

pub fn release(frame: &Frame) {
    let (thread, [address, bytes, ..]) = (thread::current(), frame.kept);
    if address != 0 {
        if thread.borrower_mapping.get().0 == address {
            thread.borrower_mapping.take();
        }
        // SAFETY: from `acquire`, and the real function has returned.
        unsafe { sys::unmap(address, bytes) };
    }
}
