//! Asks the collector for patch plans and carries them out. See `jtrace_protocol::plan`.
//!
//! It runs before a new module's constructors, so no thread can be in the code that it changes.

use crate::entry::ENTRIES;
use crate::functions::{COUNT_ONLY, IN_USE};
use crate::hooks::allocator;
use crate::session::Session;
use crate::thread::Thread;
use crate::{HOST, arch, sys};
use core::sync::atomic::Ordering::*;
use jtrace_protocol::message::WantsPlan;
use jtrace_protocol::plan::{EMPTY_CALLS, LINK_FUNCTIONS, Step};
use jtrace_table::FUNCTIONS;

pub fn patch_new_modules(thread: &Thread, session: &Session) {
    let mut request = WantsPlan { failed_step: Step::End, failed_address: 0 };
    // SAFETY: the collector made these steps for this process, as it now stands.
    let apply = |plan: *const u8| unsafe { carry_out(thread, plan.cast()) };
    while let Some(next) = thread.ask(session, request, apply) {
        request = next;
    }
}

/// Returns the next request, which says how it went.
///
/// # Safety
/// `plan` must be steps that are right for this process.
unsafe fn carry_out(thread: &Thread, mut plan: *const u64) -> WantsPlan {
    // SAFETY: the caller's promise.
    unsafe {
        loop {
            let [number, address, length] = plan.cast::<[u64; 3]>().read();
            let step = Step::from_number(number).unwrap_or(Step::End);
            let bytes = plan.add(3);
            if step == Step::End || !take_step(thread, step, address as usize, length as usize, bytes.cast())
            {
                return WantsPlan { failed_step: step, failed_address: address };
            }
            plan = bytes.add(if step.has_bytes() { length.div_ceil(8) as usize } else { 0 });
        }
    }
}

/// The three words by which a trampoline leads to a stub or a wrapper.
#[repr(C)]
struct Link {
    /// Where the trampoline jumps.
    destination: usize,
    /// The `Entry` that it hands to a stub.
    entry: usize,
    /// The function with its displaced instructions. The collector has filled this one in.
    relocated: usize,
}

impl Link {
    /// `code` is a row of the table, or else has a meaning for the host.
    ///
    /// # Safety
    /// `relocated` must be the function that `code` names.
    unsafe fn fill(&mut self, code: usize) -> bool {
        if code >= FUNCTIONS.len() {
            // SAFETY: the caller's promise.
            let Some(wrapper) = (unsafe { (HOST.link)(code as u64, self.relocated) }) else { return false };
            self.destination = wrapper;
            return true;
        }
        let Some(entry) = ENTRIES.iter().find(|entry| usize::from(entry.function) == code) else {
            return false;
        };
        entry.real.store(self.relocated, Relaxed);
        self.destination = match entry.allocation {
            Some(allocation) => allocator::stub_for(allocation, entry.subject),
            None => arch::stub_jump(),
        };
        self.entry = &raw const *entry as usize;
        true
    }
}

/// # Safety
/// As for [`carry_out`].
unsafe fn take_step(thread: &Thread, step: Step, address: usize, length: usize, bytes: *const u8) -> bool {
    use libc::{MAP_ANONYMOUS, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE};
    // SAFETY: the caller's promise.
    unsafe {
        let protect = |access: i32| {
            sys::raw(libc::SYS_mprotect, [address, length, (PROT_READ | PROT_EXEC | access) as usize]) == 0
        };
        match step {
            Step::End => {}
            Step::Expect => {
                return core::slice::from_raw_parts(address as *const u8, length)
                    == core::slice::from_raw_parts(bytes, length);
            }
            Step::Map | Step::MapOver => {
                // Without the flag the address is a hint, which replaces nothing. Kernels before 4.17 have no safer way.
                let replaces = if step == Step::MapOver { libc::MAP_FIXED } else { 0 };
                let access = (PROT_READ | PROT_WRITE | PROT_EXEC) as usize;
                let flags = (MAP_PRIVATE | MAP_ANONYMOUS | replaces) as usize;
                let mapped = sys::raw(libc::SYS_mmap, [address, length, access, flags, usize::MAX]);
                if mapped > 0 && mapped as usize != address {
                    sys::unmap(mapped as usize, length);
                }
                return mapped as usize == address;
            }
            Step::Open => return protect(PROT_WRITE),
            Step::Close => _ = protect(0),
            Step::Write => {
                IN_USE.store(true, Relaxed);
                bytes.copy_to_nonoverlapping(address as *mut u8, length);
                arch::jtrace_sync_code(address, address + length);
            }
            Step::Link if length as u64 == LINK_FUNCTIONS => {
                (address as *mut usize).write(arch::function_enter())
            }
            Step::Link => return (*(address as *mut Link)).fill(length),
            Step::CountOnly => COUNT_ONLY.store(true, Relaxed),
            Step::Calibrate => {
                thread.while_ready(|| (0..EMPTY_CALLS).for_each(|_| arch::jtrace_empty_function()))
            }
        }
    }
    true
}
