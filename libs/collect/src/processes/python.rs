//! What is known of a process's Python interpreter.

use super::address_space::Layout;
use jtrace_protocol::message::{PythonFound, PythonUnread};
use jtrace_protocol::python::Obstacle;
use jtrace_python::{Interpreter, NEWEST_MINOR, OLDEST_MINOR};
use std::ops::Range;
use std::sync::OnceLock;

/// A forked child shares its parent's.
pub struct Python {
    pub interpreter: Interpreter,
    /// The function that runs frames.
    pub eval: Range<u64>,
    /// The data that has the GIL's conditions and mutexes.
    pub gil: Range<u64>,
    /// The condition that the GIL's holder signals as it lets go, once a thread has waited for it.
    pub gil_release: OnceLock<u64>,
}

impl Python {
    /// Also marks the interpreter's module.
    pub fn new(found: &PythonFound, modules: &Layout) -> Option<Self> {
        let PythonFound { code_type, str_type, bytes_type, .. } = *found;
        let layout = jtrace_python::Layout::of(found.minor, found.is_free_threaded)?;
        if let Some(mapped) = modules.find(found.eval_start) {
            mapped.module.mark_as_interpreter();
        }
        Some(Self {
            interpreter: Interpreter { layout, code_type, str_type, bytes_type },
            eval: found.eval_start..found.eval_end,
            gil: found.gil_start..found.gil_end,
            gil_release: OnceLock::new(),
        })
    }
}

pub fn note_on(&PythonUnread { obstacle, minor }: &PythonUnread) -> String {
    let reason = match obstacle {
        Obstacle::TooOld => format!("this Python is older than 3.{OLDEST_MINOR}"),
        Obstacle::TooNew => {
            format!("Python 3.{minor} is newer than 3.{NEWEST_MINOR}, the last that this jtrace knows")
        }
        Obstacle::FreeThreaded => format!("this is a free-threaded build of Python 3.{minor}"),
        Obstacle::DebugBuild => format!("this is a debug build of Python 3.{minor}"),
        Obstacle::PyPy => "this is PyPy, and not CPython".into(),
        Obstacle::NoSafeReads => "this system has no safe way to read them".into(),
    };
    format!("Python frames are not shown, because {reason}.")
}
