//! `exec` and `posix_spawn`: adds the preload and the session to the new program's environment, whatever
//! the caller put in it. The library in the new program takes both out again.

use super::{call_memory, timed};
use crate::entry::Entry;
use crate::frame::Frame;
use crate::session::Session;
use crate::text::{Builder, List, bytes_at, join, search_path, value_of};
use crate::{arch, sys, thread};
use core::ffi::{CStr, c_char};
use jtrace_protocol::SESSION_VARIABLE;
use jtrace_protocol::message::{LaunchFailed, Launching, Spawned};
use jtrace_protocol::record::MAX_TEXT;
use jtrace_table::Launch;

unsafe extern "C" {
    static environ: *const *const c_char;
}

pub fn own_environment() -> List<'static> {
    // SAFETY: the function being hooked reads it in the same way.
    unsafe { List::at(environ) }
}

/// Where a function's arguments are.
#[derive(Clone, Copy)]
pub struct Shape {
    program: Program,
    /// The real function's `envp`.
    environment: u8,
    /// The caller gave no `envp`.
    inherits: bool,
    /// The caller listed the arguments one by one.
    lists: bool,
}

#[derive(Clone, Copy)]
enum Program {
    Path(u8),
    Searched(u8),
    Descriptor,
}

const fn plain(program: Program, environment: u8) -> Shape {
    Shape { program, environment, inherits: false, lists: false }
}

pub const SYSCALL_EXECVE: Shape = plain(Program::Path(1), 3);

fn shape(launch: Launch) -> Shape {
    let exact = plain(Program::Path(0), 2);
    let searched = plain(Program::Searched(0), 2);
    match launch {
        Launch::Execve => exact,
        Launch::Execvpe => searched,
        Launch::Execv => Shape { inherits: true, ..exact },
        Launch::Execvp => Shape { inherits: true, ..searched },
        Launch::Execl => Shape { inherits: true, lists: true, ..exact },
        Launch::Execlp => Shape { inherits: true, lists: true, ..searched },
        Launch::Execle => Shape { lists: true, ..exact },
        Launch::Fexecve => plain(Program::Descriptor, 2),
        Launch::Execveat => plain(Program::Descriptor, 3),
        Launch::Spawn | Launch::PidfdSpawn => plain(Program::Path(1), 5),
        Launch::Spawnp | Launch::PidfdSpawnp => plain(Program::Searched(1), 5),
    }
}

/// The word of `Frame::kept` in which `posix_spawn` is to store the child's pid, if the program does not want it.
const SPAWNED_PID: usize = 2;

pub extern "C" fn pre(frame: &mut Frame, entry: &Entry) -> usize {
    let real = entry.real();
    if matches!(entry.launch, Launch::Spawn | Launch::Spawnp) && frame.args[0] == 0 {
        frame.args[0] = &raw mut frame.kept[SPAWNED_PID] as usize;
    }
    enter(frame, entry.function, shape(entry.launch));
    real
}

pub fn enter(frame: &mut Frame, function: u16, shape: Shape) {
    let thread = thread::current();
    call_memory::reset(frame);
    let program = prepare(frame, shape, thread.session().filter(|_| !super::seccomp::bars_tracing()));
    thread.enter(frame, function, |_| 0);
    if let Some(program) = program {
        thread.send_with_text(Launching { is_exec: frame.entry.launch.is_exec() }, program.to_bytes());
    }
}

pub extern "C" fn post(result: usize, frame: &mut Frame) -> usize {
    timed::post_result(result, frame);
    let launch = frame.entry.launch;
    if launch.is_exec() || result as i32 != 0 {
        thread::current().send(LaunchFailed {});
    // SAFETY: the real function has just stored it, unless it was given a null pointer.
    } else if let Some(&pid_or_descriptor) = unsafe { (frame.args[0] as *const u32).as_ref() } {
        let is_descriptor = matches!(launch, Launch::PidfdSpawn | Launch::PidfdSpawnp);
        thread::current().send(Spawned { pid_or_descriptor, is_descriptor });
    }
    // SAFETY: `enter` reset the frame, and the real function has returned.
    unsafe { call_memory::release(frame) };
    result
}

/// Rewrites the arguments for the real function, and returns the program's path if it could be found.
fn prepare(frame: &mut Frame, shape: Shape, session: Option<&Session>) -> Option<&'static CStr> {
    // SAFETY: a list ends with a null pointer, and `execle` has its environment after that.
    let listed = shape.lists.then(|| (1..).take_while(|at| unsafe { frame.variadic_arg(*at) } != 0).count());
    let given = match listed {
        // SAFETY: as in `own_environment`.
        _ if shape.inherits => unsafe { environ as usize },
        // SAFETY: see `listed`.
        Some(count) => unsafe { frame.variadic_arg(count + 2) },
        None => frame.arg(shape.environment),
    };
    frame.set_arg(shape.environment, given);
    // Shells try each directory of PATH in turn, and a wild pointer must come back as an error.
    let exists = match shape.program {
        Program::Path(at) => sys::access(frame.arg(at) as _, libc::F_OK),
        _ => true,
    };
    let session = session.filter(|_| exists);
    if session.is_none() && listed.is_none() {
        return None;
    }

    // SAFETY: the real function is about to read it.
    let given = unsafe { List::at(given as _) };
    let list_words = listed.map_or(0, |count| count + 1);
    let text_bytes = 3 * MAX_TEXT + given.variable("LD_PRELOAD").map_or(0, <[u8]>::len);
    // Our two variables and a null pointer come after the given ones.
    let all_words = list_words + given.pointers().len() + 3;
    let Some((words, text)) = call_memory::acquire(frame, all_words, text_bytes) else {
        if listed.is_some() {
            list_in_place(frame);
        }
        return None;
    };
    let (list, environment) = words.split_at_mut_checked(list_words)?;
    if listed.is_some() {
        // SAFETY: see `listed`.
        list.iter_mut().zip(1..).for_each(|(place, at)| *place = unsafe { frame.variadic_arg(at) });
        frame.args[1] = list.as_ptr() as usize;
    }
    let session = session?;
    let (path_buffer, text) = text.split_at_mut_checked(MAX_TEXT)?;
    let program = find_program(frame, shape.program, path_buffer);
    if can_preload(session, given) && !program.is_some_and(is_for_another_processor) {
        add_session(session, given, environment, text)?;
        frame.set_arg(shape.environment, environment.as_ptr() as usize);
    }
    program
}

/// With no memory to be had, a short list still fits in the frame; a long one makes the call fail.
fn list_in_place(frame: &mut Frame) {
    let start = arch::REGISTER_ARGUMENTS;
    frame.args[1] = usize::MAX;
    for at in start..frame.scratch.len() {
        // SAFETY: stops at the list's null pointer.
        frame.scratch[at] = unsafe { frame.variadic_arg(at - start + 1) };
        if frame.scratch[at] == 0 {
            frame.args[1] = &raw const frame.scratch[start] as usize;
            return;
        }
    }
}

fn find_program<'buffer>(
    frame: &Frame,
    program: Program,
    buffer: &'buffer mut [u8],
) -> Option<&'buffer CStr> {
    let (Program::Path(at) | Program::Searched(at)) = program else { return None };
    // SAFETY: the kernel has read it, or the real function is about to without a check.
    let name = unsafe { bytes_at(frame.arg(at) as _) };
    if matches!(program, Program::Searched(_)) && !name.contains(&b'/') {
        return search_path(own_environment().variable("PATH").unwrap_or(b"/bin:/usr/bin"), name, buffer);
    }
    join(buffer, &[name])
}

/// The dynamic linker would complain on the program's stderr if the library were out of reach, as it is
/// after `chroot` or a change of user. A session already in the environment is an inner jtrace's.
pub fn can_preload(session: &Session, environment: List) -> bool {
    environment.variable(SESSION_VARIABLE).is_none() && sys::access(session.library.as_ptr(), libc::R_OK)
}

/// The dynamic linker of a 32-bit program would complain too.
fn is_for_another_processor(program: &CStr) -> bool {
    let mut header = [0; 20];
    sys::read_start(program, &mut header) == Some(header.len())
        && jtrace_protocol::arch::is_for_another_processor(&header)
}

fn add_session(session: &Session, given: List, environment: &mut [usize], text: &mut [u8]) -> Option<()> {
    let mut preload = Builder::new(text);
    preload.push(b"LD_PRELOAD=").push(session.library.to_bytes());
    let theirs = given.variable("LD_PRELOAD");
    if let Some(theirs) = theirs {
        preload.push(b":").push(theirs);
    }
    let (preload, text) = preload.split()?;
    let variable = join(text, &[SESSION_VARIABLE.as_bytes(), b"=", session.variable])?;
    let kept = given.pointers().iter().zip(given.strings()).map(|(pointer, entry)| {
        let is_theirs = value_of(entry, "LD_PRELOAD").is_some_and(|value| Some(value) == theirs);
        if is_theirs { preload.as_ptr() } else { *pointer }
    });
    let entries = kept.chain(theirs.is_none().then_some(preload.as_ptr())).chain([variable.as_ptr()]);
    environment.iter_mut().zip(entries).for_each(|(place, entry)| *place = entry as usize);
    Some(())
}
