//! Recognises a Python interpreter by what a module exports, which even a stripped one keeps.

use super::probed::Probed;
use crate::loader::{self, Object};
use crate::thread::Thread;
use crate::{Unshared, session};
use core::ops::Range;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use jtrace_protocol::message::{GilContended, PythonFound, PythonUnread};
use jtrace_protocol::python::Obstacle;
use jtrace_python::{Interpreter, Layout, NEWEST_MINOR};

/// Before 3.11, which states its version, each is told by a symbol that the one before lacks.
const FIRST_EXPORTS: [(&[u8], u32); 5] =
    [(b"Py_NewRef", 10), (b"PyFrame_GetCode", 9), (b"Py_RunMain", 8), (b"_PyRuntime", 7), (EVAL, 6)];
const MOST_FOUND: usize = 8;
const EVAL: &[u8] = b"_PyEval_EvalFrameDefault";

struct Found {
    interpreter: Interpreter,
    bias: usize,
    gil: Range<usize>,
    has_contended_gil: AtomicBool,
}

/// An interpreter may be closed, and opened again elsewhere. Each entry is written once, while modules are being
/// announced, and read only after `COUNT` has come to include it.
static FOUND: Unshared<[Option<Found>; MOST_FOUND]> = Unshared::new([const { None }; _]);
static COUNT: AtomicUsize = AtomicUsize::new(0);

fn entry(index: usize) -> Option<*mut Option<Found>> {
    (index < MOST_FOUND).then(|| FOUND.get().cast::<Option<Found>>().wrapping_add(index))
}

fn latest() -> Option<&'static Found> {
    // SAFETY: see `FOUND`.
    unsafe { &*entry(COUNT.load(Acquire).checked_sub(1)?)? }.as_ref()
}

pub fn current() -> Option<&'static Interpreter> {
    Some(&latest()?.interpreter)
}

pub fn is_part_of_gil(address: usize) -> bool {
    latest().is_some_and(|found| found.gil.contains(&address))
}

/// Of the GIL's two conditions, only the one that its holder signals on letting go is waited for with a deadline.
pub fn notice_timed_wait(thread: &Thread, condition: usize) {
    let Some(found) = latest().filter(|found| found.gil.contains(&condition)) else { return };
    if !found.has_contended_gil.swap(true, Relaxed) {
        thread.send(GilContended { condition: condition as u64 });
    }
}

/// Only while modules are being announced.
pub fn look_for_interpreter(thread: &Thread, object: &Object) {
    let Some(session) = session::current().filter(|session| session.control.reads_python.load(Relaxed) != 0)
    else {
        return;
    };
    if object.extent_of(b"PyEval_EvalCode").is_none() {
        if object.extent_of(b"pypy_main_startup").is_some() {
            thread.send(PythonUnread { obstacle: Obstacle::PyPy, minor: 0 });
        }
        return;
    }
    // An extension may bring a libpython along, which the interpreter that is running then stands in for.
    if latest().is_some_and(|found| loader::objects().any(|other| other.bias == found.bias)) {
        return;
    }
    match describe(object) {
        Ok((layout, description)) => publish(thread, layout, description, object.bias),
        Err(unread) => thread.send(unread),
    }
    if !thread.is_joining() {
        thread.notice_python(session);
    }
}

fn publish(thread: &Thread, layout: &'static Layout, description: PythonFound, bias: usize) {
    let PythonFound { code_type, str_type, bytes_type, gil_start, gil_end, .. } = description;
    let found = Found {
        interpreter: Interpreter { layout, code_type, str_type, bytes_type },
        bias,
        gil: gil_start as usize..gil_end as usize,
        has_contended_gil: AtomicBool::new(false),
    };
    let count = COUNT.load(Relaxed);
    if let Some(place) = entry(count) {
        thread.send(description);
        // SAFETY: see `FOUND`.
        unsafe { place.write(Some(found)) };
        COUNT.store(count + 1, Release);
    }
}

/// A program that refers to a library's variable may have its own copy of it, which is then the one in use.
fn variable(object: &Object, name: &[u8]) -> Option<Range<usize>> {
    let own = object.extent_of(name)?;
    Some(loader::objects().next().and_then(|program| program.extent_of(name)).unwrap_or(own))
}

/// The word at this index of a variable.
fn word_of(object: &Object, name: &[u8], index: usize) -> Option<u64> {
    let extent = object.extent_of(name).filter(|extent| extent.len() / 8 > index)?;
    // SAFETY: inside a variable of a module that is mapped.
    Some(unsafe { (extent.start as *const u64).add(index).read_unaligned() })
}

fn minor_version(object: &Object) -> Option<u32> {
    match word_of(object, b"Py_Version", 0) {
        Some(version) if version >> 24 == 3 => Some((version >> 16) as u8 as u32),
        Some(_) => Some(u32::MAX),
        None => {
            FIRST_EXPORTS.iter().find(|(name, _)| object.extent_of(name).is_some()).map(|(_, minor)| *minor)
        }
    }
}

fn describe(object: &Object) -> Result<(&'static Layout, PythonFound), PythonUnread> {
    /// From 3.13, `_PyRuntime` starts with a cookie, the version and this flag.
    const FREE_THREADED_WORD: usize = 2;
    let minor = minor_version(object).unwrap_or(0);
    let unread = |obstacle| PythonUnread { obstacle, minor };
    let is_free_threaded = minor >= 13 && word_of(object, b"_PyRuntime", FREE_THREADED_WORD) != Some(0);
    let layout = Layout::of(minor, is_free_threaded).ok_or(unread(match minor {
        _ if minor > NEWEST_MINOR => Obstacle::TooNew,
        _ if is_free_threaded => Obstacle::FreeThreaded,
        _ => Obstacle::TooOld,
    }))?;
    if object.extent_of(b"_Py_NegativeRefcount").is_some() {
        return Err(unread(Obstacle::DebugBuild));
    }
    if !Probed::works() {
        return Err(unread(Obstacle::NoSafeReads));
    }
    let address_of = |name| variable(object, name).map_or(0, |extent| extent.start as u64);
    let eval = object.extent_of(EVAL).unwrap_or(0..0);
    // In 3.6 the GIL is several variables with no exported names.
    let gil = variable(object, b"_PyRuntime").or_else(|| object.data_bounds()).unwrap_or(0..0);
    let description = PythonFound {
        minor,
        is_free_threaded,
        code_type: address_of(b"PyCode_Type"),
        str_type: address_of(b"PyUnicode_Type"),
        bytes_type: address_of(b"PyBytes_Type"),
        eval_start: eval.start as u64,
        eval_end: eval.end as u64,
        gil_start: gil.start as u64,
        gil_end: gil.end as u64,
    };
    Ok((layout, description))
}
