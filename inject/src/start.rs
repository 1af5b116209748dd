//! Start-up in stages: find ourselves, find or make a session, and arrange to hear of the end.

use crate::{by_hand, environment};
use core::ffi::{CStr, c_void};
use core::sync::atomic::Ordering::Relaxed;
use jtrace_protocol::layout::{Control, sealed_cookie};
use jtrace_protocol::record::MAX_TEXT;
use jtrace_shim::loader::{self, Object};
use jtrace_shim::session::Session;
use jtrace_shim::text::{Builder, List, parse_number};
use jtrace_shim::{Unshared, sys, thread};

/// Static, because start-up may run on a small stack.
struct Buffers {
    variable: [u8; 64],
    /// The library's path, and right behind it the command, so that both are usually in one page.
    texts: [u8; 2 * MAX_TEXT],
    spare: [u8; MAX_TEXT],
}

#[unsafe(link_section = ".bss.large")]
static BUFFERS: Unshared<Buffers> = Unshared::new(Buffers { variable: [0; _], texts: [0; _], spare: [0; _] });

pub fn start() -> Option<Session> {
    // SAFETY: nothing else touches it, and the shim calls this once.
    let buffers = unsafe { &mut *BUFFERS.get() };
    let ours = first_copy().filter(|object| object.is_ours())?;
    let (library, rest) = absolute(ours.path(), &mut buffers.texts, &mut buffers.spare)?;
    let (arguments, environment) = environment::initial()?;

    // SAFETY: a second thread can come only from a hooked call, and those all start the session first.
    let inherited = unsafe { environment::take_session(environment, ours.path(), &mut buffers.variable) };
    let length = inherited.or_else(|| {
        // SAFETY: nothing changes the environment during start-up.
        let environment = unsafe { List::at(environment) };
        by_hand::start_collector(library, environment, &mut buffers.variable, &mut buffers.spare)
    })?;
    let variable = buffers.variable.get(..length)?;
    let control = attach(variable)?;

    if loader::is_glibc() {
        watch_exit();
        by_hand::catch_deaths_of_root(control);
    }
    let mut command = Builder::new(rest.get_mut(..MAX_TEXT)?);
    for argument in arguments.strings() {
        command.push(argument).push(b"\0");
    }
    let length = command.bytes().len();
    Some(Session { control, variable, library, command: rest.get(..length)? })
}

fn first_copy() -> Option<&'static Object> {
    loader::objects().find(|object| object.definition(b"jtrace_preloaded", b"").is_some())
}

/// A relative path would stop working for children after a `chdir`.
fn absolute(
    path: &[u8],
    buffer: &'static mut [u8],
    spare: &mut [u8],
) -> Option<(&'static CStr, &'static mut [u8])> {
    let length = if path.starts_with(b"/") { None } else { sys::getcwd(spare) };
    let directory = length.and_then(|length| spare.get(..length));
    let fits_in_preload = |directory: &&[u8]| !directory.iter().any(|byte| b" :".contains(byte));
    let mut whole = Builder::new(buffer);
    if let Some(directory) = directory.filter(fits_in_preload) {
        whole.push(directory).push(b"/");
    }
    whole.push(path);
    whole.split()
}

/// Fails quietly when the run is over and its segment gone or reused.
fn attach(variable: &[u8]) -> Option<&'static Control> {
    let mut numbers = variable.split(|byte| *byte == b':').map(parse_number);
    let segment = numbers.next()??;
    let cookie = numbers.next()??;
    // SAFETY: the control block is all atomics.
    let control = unsafe { sys::attach::<Control>(segment as i32) }?;
    if control.cookie.load(Relaxed) == sealed_cookie(cookie, jtrace_table::FINGERPRINT) {
        return Some(control);
    }
    // SAFETY: nothing else has seen the attachment. Keeping it would make another run wait for us.
    unsafe { sys::raw(libc::SYS_shmdt, [&raw const *control as usize]) };
    None
}

/// Handlers run in reverse order, so ours, registered before all others, runs after every destructor.
fn watch_exit() {
    type OnExit = unsafe extern "C" fn(extern "C" fn(i32, *mut c_void), usize) -> i32;
    extern "C" fn last_handler(status: i32, _: *mut c_void) {
        by_hand::flush_streams();
        ending((status & 0xff) << 8);
    }
    // SAFETY: the type is the function's own.
    unsafe { loader::glibc::<OnExit>("on_exit").map(|on_exit| on_exit(last_handler, 0)) };
    jtrace_shim::watch_quick_exit();
}

pub fn ending(status: i32) {
    let thread = thread::current();
    if let Some(session) = thread.session() {
        thread.report_end(true);
        by_hand::wait_for_summaries(session, status);
    }
}
