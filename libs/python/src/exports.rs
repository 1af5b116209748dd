//! Recognises a Python interpreter by what a module exports, which even a stripped one keeps.

use crate::{Layout, NEWEST_MINOR};
use core::ops::Range;
use jtrace_protocol::message::{PythonFound, PythonUnread};
use jtrace_protocol::python::Obstacle;

/// Before 3.11, which states its version, each is told by a symbol that the one before lacks.
const FIRST_EXPORTS: [(&str, u32); 5] =
    [("Py_NewRef", 10), ("PyFrame_GetCode", 9), ("Py_RunMain", 8), ("_PyRuntime", 7), (EVAL, 6)];
const EVAL: &str = "_PyEval_EvalFrameDefault";
/// From 3.13, `_PyRuntime` starts with a cookie, the version and this flag.
const FREE_THREADED_WORD: usize = 2;

/// A module in a process.
pub trait Exports {
    fn extent_of(&self, name: &str) -> Option<Range<u64>>;

    /// A program that refers to a library's variable may have its own copy of it, which is then the one in use.
    fn extent_in_program(&self, name: &str) -> Option<Range<u64>>;

    /// The word at this index of a variable.
    fn word_of(&self, name: &str, index: usize) -> Option<u64>;

    /// The addresses that hold its variables.
    fn data_bounds(&self) -> Option<Range<u64>>;

    fn has_interpreter(&self) -> bool {
        self.extent_of("PyEval_EvalCode").is_some()
    }
}

fn variable(module: &impl Exports, name: &str) -> Option<Range<u64>> {
    let own = module.extent_of(name)?;
    Some(module.extent_in_program(name).unwrap_or(own))
}

fn minor_version(module: &impl Exports) -> Option<u32> {
    match module.word_of("Py_Version", 0) {
        Some(version) if version >> 24 == 3 => Some((version >> 16) as u8 as u32),
        Some(_) => Some(u32::MAX),
        None => {
            FIRST_EXPORTS.iter().find(|(name, _)| module.extent_of(name).is_some()).map(|(_, minor)| *minor)
        }
    }
}

/// The module must have an interpreter.
pub fn describe(module: &impl Exports) -> Result<(&'static Layout, PythonFound), PythonUnread> {
    let minor = minor_version(module).unwrap_or(0);
    let unread = |obstacle| PythonUnread { obstacle, minor };
    let is_free_threaded = minor >= 13 && module.word_of("_PyRuntime", FREE_THREADED_WORD) != Some(0);
    let Some(layout) = Layout::of(minor, is_free_threaded) else {
        return Err(unread(if minor > NEWEST_MINOR {
            Obstacle::TooNew
        } else if is_free_threaded {
            Obstacle::FreeThreaded
        } else {
            Obstacle::TooOld
        }));
    };
    if module.extent_of("_Py_NegativeRefcount").is_some() {
        return Err(unread(Obstacle::DebugBuild));
    }
    let address_of = |name| variable(module, name).map_or(0, |extent| extent.start);
    let eval = module.extent_of(EVAL).unwrap_or(0..0);
    // In 3.6 the GIL is several variables with no exported names.
    let gil = variable(module, "_PyRuntime").or_else(|| module.data_bounds()).unwrap_or(0..0);
    let description = PythonFound {
        minor,
        is_free_threaded,
        code_type: address_of("PyCode_Type"),
        str_type: address_of("PyUnicode_Type"),
        bytes_type: address_of("PyBytes_Type"),
        eval_start: eval.start,
        eval_end: eval.end,
        gil_start: gil.start,
        gil_end: gil.end,
    };
    Ok((layout, description))
}
