//! Takes our variables back out of the environment, so that the program sees only what it was given.

use core::ffi::c_char;
use jtrace_protocol::SESSION_VARIABLE;
use jtrace_shim::loader;
use jtrace_shim::text::{Builder, List, bytes_at, value_of};

unsafe extern "C" {
    static environ: *mut *const c_char;
}

/// The arguments and the environment. We may be running before glibc has set `environ`.
pub fn initial() -> Option<(List<'static>, *mut *const c_char)> {
    // SAFETY: `_dl_argv` points to the arguments, which the kernel put right before the environment.
    unsafe {
        let Some(arguments) = loader::glibc::<*const *mut *const c_char>("_dl_argv") else {
            return if environ.is_null() { None } else { Some((List::at(core::ptr::null()), environ)) };
        };
        let list = List::at(*arguments);
        Some((list, if environ.is_null() { (*arguments).add(list.pointers().len() + 1) } else { environ }))
    }
}

/// Removes the session variable and our part of `LD_PRELOAD`. Copies the session's value into `buffer` and
/// returns its length, or `None` if there is no session yet.
///
/// # Safety
/// `environment` must come from [`initial`], and this must be the only thread.
pub unsafe fn take_session(
    environment: *mut *const c_char,
    library: &[u8],
    buffer: &mut [u8],
) -> Option<usize> {
    // SAFETY: the caller's promise, and the list is not used after the loop begins to change it.
    let list = unsafe { List::at(environment) };
    let length = Builder::new(buffer).push(list.variable(SESSION_VARIABLE)?).bytes().len();
    let count = list.pointers().len();
    let mut kept = 0;
    for at in 0..count {
        // SAFETY: both places are within the list, whose strings are on the writable initial stack.
        unsafe {
            let entry = environment.add(at).replace(core::ptr::null());
            if value_of(bytes_at(entry), SESSION_VARIABLE).is_none()
                && restore_preload(entry.cast_mut(), library)
            {
                environment.add(kept).write(entry);
                kept += 1;
            }
        }
    }
    Some(length)
}

/// Cuts `library:` out of an `LD_PRELOAD` entry. Returns false if the whole entry is ours.
///
/// # Safety
/// `entry` must be a writable C string.
unsafe fn restore_preload(entry: *mut c_char, library: &[u8]) -> bool {
    // SAFETY: the caller's promise.
    let text = unsafe { bytes_at(entry) };
    let length = text.len();
    let start = "LD_PRELOAD=".len();
    let theirs = match value_of(text, "LD_PRELOAD").and_then(|value| value.strip_prefix(library)) {
        Some([]) => return false,
        Some([b':', theirs @ ..]) => theirs.len(),
        _ => return true,
    };
    // SAFETY: all within the string.
    unsafe {
        entry.add(length - theirs).copy_to(entry.add(start), theirs);
        entry.add(start + theirs).write_bytes(0, length - start - theirs);
    }
    true
}
