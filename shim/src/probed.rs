//! Reads this process's memory without faulting, by asking the kernel about each page first.
//!
//! Python's interpreter publishes pointers before it has filled in what they point to, and unmaps frames that are still
//! current. A fault handler would not do, since the timer's handler blocks all signals.

use crate::sys;
use core::ops::Range;
use jtrace_python::Memory;

/// No processor has smaller pages.
const PAGE_BYTES: u64 = 4096;
const ADDRESSES: Range<u64> = PAGE_BYTES..1 << 56;

/// It serves one reading, since a page may be gone by the next.
pub struct Probed {
    readable_pages: [u64; 16],
    stack_in_use: Option<Range<usize>>,
}

/// The kernel reads the mask before it refuses the operation, so this changes nothing.
fn is_readable(address: u64) -> bool {
    const NO_SUCH_OPERATION: usize = usize::MAX;
    // SAFETY: only the kernel reads through the pointer.
    let result = unsafe { sys::raw(libc::SYS_rt_sigprocmask, [NO_SUCH_OPERATION, address as usize, 0, 8]) };
    result == -libc::EINVAL as isize
}

impl Probed {
    /// An emulator or a sandbox may check the arguments in another order.
    pub fn works() -> bool {
        let readable = 0_u64;
        !is_readable(8) && is_readable(&raw const readable as u64)
    }

    /// # Safety
    /// `stack_in_use` must stay readable for as long as the result is used.
    pub unsafe fn new(stack_in_use: Option<Range<usize>>) -> Self {
        Self { readable_pages: [0; _], stack_in_use }
    }

    fn has_page_of(&mut self, address: u64) -> bool {
        let page = address / PAGE_BYTES;
        let known = &mut self.readable_pages[page as usize % 16];
        if !ADDRESSES.contains(&address) {
            return false;
        }
        let is_on_stack =
            || self.stack_in_use.as_ref().is_some_and(|stack| stack.contains(&(address as usize)));
        if *known == page || is_on_stack() {
            return true;
        }
        let has_page = is_readable(page * PAGE_BYTES);
        if has_page {
            *known = page;
        }
        has_page
    }

    pub fn has_all(&mut self, start: u64, bytes: u64) -> bool {
        let Some(end) = start.checked_add(bytes) else { return false };
        bytes == 0
            || (start / PAGE_BYTES..end.div_ceil(PAGE_BYTES)).all(|page| self.has_page_of(page * PAGE_BYTES))
    }
}

impl Memory for Probed {
    #[inline(never)]
    fn aligned_word(&mut self, address: u64) -> Option<u64> {
        // SAFETY: the page was there a moment ago, and the word is aligned.
        self.has_page_of(address).then(|| unsafe { (address as *const u64).read_volatile() })
    }

    fn may_be_on_stack(&self, address: u64) -> bool {
        self.stack_in_use.as_ref().is_none_or(|stack| stack.contains(&(address as usize)))
    }
}
