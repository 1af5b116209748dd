//! Keeps what is known of the process's Python interpreter.

use super::gil_signals;
use crate::loader::{self, Object};
use crate::probed::Probed;
use crate::thread::Thread;
use crate::{Unshared, session};
use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering::*};
use jtrace_protocol::message::{GilContended, PythonFound, PythonUnread};
use jtrace_protocol::python::Obstacle;
use jtrace_python::{Exports, Interpreter, Layout, describe};

const MOST_FOUND: usize = 8;

struct Found {
    interpreter: Interpreter,
    bias: usize,
    gil: Range<usize>,
    /// The condition that the GIL's holder signals on letting go, or 0 until a thread has waited for it.
    gil_release: AtomicUsize,
    finalizing: Option<Finalizing>,
}

/// How the interpreter tells that it is being finalised.
#[derive(Clone, Copy)]
enum Finalizing {
    Function(usize),
    /// Before 3.7.
    Variable(usize),
}

impl Finalizing {
    /// The module must be one that cannot be closed again.
    fn of(object: &Object) -> Option<Self> {
        let address_of = |name: &[u8]| object.definition(name, b"");
        let function = address_of(b"Py_IsFinalizing").or_else(|| address_of(b"_Py_IsFinalizing"));
        function.map(Self::Function).or_else(|| address_of(b"_Py_Finalizing").map(Self::Variable))
    }
}

/// An interpreter may be closed, and opened again elsewhere. Each entry is written once, while modules are being
/// announced, and read only after `COUNT` has come to include it.
static FOUND: Unshared<[Option<Found>; MOST_FOUND]> = Unshared::new([const { None }; _]);
static COUNT: AtomicUsize = AtomicUsize::new(0);

fn entry(index: usize) -> Option<*mut Option<Found>> {
    (index < MOST_FOUND).then(|| FOUND.get().cast::<Option<Found>>().wrapping_add(index))
}

fn latest() -> Option<&'static Found> {
    let last = entry(COUNT.load(Acquire).checked_sub(1)?)?;
    // SAFETY: see `FOUND`.
    unsafe { &*last }.as_ref()
}

pub fn current() -> Option<&'static Interpreter> {
    Some(&latest()?.interpreter)
}

pub fn is_finalizing() -> bool {
    // SAFETY: exports of a module that stays mapped. The function only reads a variable, and needs no GIL.
    unsafe {
        match latest().and_then(|found| found.finalizing) {
            Some(Finalizing::Function(at)) => {
                core::mem::transmute::<usize, extern "C" fn() -> i32>(at)() != 0
            }
            Some(Finalizing::Variable(at)) => (at as *const usize).read_volatile() != 0,
            None => false,
        }
    }
}

pub fn is_part_of_gil(address: usize) -> bool {
    latest().is_some_and(|found| found.gil.contains(&address))
}

pub fn is_release_of_gil(condition: usize) -> bool {
    latest().is_some_and(|found| found.gil_release.load(Relaxed) == condition)
}

/// Of the GIL's two conditions, only the one that its holder signals on letting go is waited for with a deadline.
pub fn notice_wait(thread: &Thread, condition: usize, has_deadline: bool) {
    let Some(found) = latest().filter(|found| found.gil.contains(&condition)) else { return };
    gil_signals::note_wait();
    if has_deadline && found.gil_release.compare_exchange(0, condition, Relaxed, Relaxed).is_ok() {
        thread.send(GilContended { condition: condition as u64 });
    }
}

/// It is called only while modules are being announced.
pub fn look_for_interpreter(thread: &Thread, object: &Object) {
    let Some(session) = session::current().filter(|session| session.control.reads_python.load(Relaxed) != 0)
    else {
        return;
    };
    if !object.has_interpreter() {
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
        Ok((_, PythonFound { minor, .. })) if !Probed::works() => {
            thread.send(PythonUnread { obstacle: Obstacle::NoSafeReads, minor })
        }
        Ok((layout, description)) => publish(thread, layout, description, object),
        Err(unread) => thread.send(unread),
    }
    if !thread.is_joining() {
        thread.notice_python(session);
    }
}

fn publish(thread: &Thread, layout: &'static Layout, description: PythonFound, object: &Object) {
    let PythonFound { code_type, str_type, bytes_type, gil_start, gil_end, .. } = description;
    let found = Found {
        interpreter: Interpreter { layout, code_type, str_type, bytes_type },
        bias: object.bias,
        gil: gil_start as usize..gil_end as usize,
        gil_release: AtomicUsize::new(0),
        finalizing: if thread.is_joining() { Finalizing::of(object) } else { None },
    };
    let count = COUNT.load(Relaxed);
    if let Some(place) = entry(count) {
        thread.send(description);
        // SAFETY: see `FOUND`.
        unsafe { place.write(Some(found)) };
        COUNT.store(count + 1, Release);
    }
}

fn wide(extent: Range<usize>) -> Range<u64> {
    extent.start as u64..extent.end as u64
}

impl Exports for Object {
    fn extent_of(&self, name: &str) -> Option<Range<u64>> {
        Object::extent_of(self, name.as_bytes()).map(wide)
    }

    fn extent_in_program(&self, name: &str) -> Option<Range<u64>> {
        Exports::extent_of(loader::objects().next()?, name)
    }

    fn word_of(&self, name: &str, index: usize) -> Option<u64> {
        let extent = Object::extent_of(self, name.as_bytes()).filter(|extent| extent.len() / 8 > index)?;
        // SAFETY: inside a variable of a module that is mapped.
        Some(unsafe { (extent.start as *const u64).add(index).read_unaligned() })
    }

    fn data_bounds(&self) -> Option<Range<u64>> {
        Object::data_bounds(self).map(wide)
    }
}
