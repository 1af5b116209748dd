//! A code object's names and lines, from its raw parts.

use crate::tables::Tables;
use crate::tables::python_lines::PythonFunction;
use jtrace_protocol::python::Part;
use jtrace_python::LineFormat;
use jtrace_trace::LocationId;
use rustc_hash::FxHashMap;
use std::sync::Arc;

const UNKNOWN: &str = "(unknown)";
/// These wait for work or for a thread, with what is a lock to the interpreter.
const WAITING_MODULES: [&str; 4] =
    ["/threading.py", "/queue.py", "/concurrent/futures/", "/multiprocessing/"];

/// Those of `threading` that wait for a thread to end.
const JOINING_FUNCTIONS: [&str; 3] = ["join", "_wait_for_tstate_lock", "_shutdown"];

/// What a wait on one of the interpreter's semaphores is for, by the function that makes it.
#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub enum PythonWait {
    #[default]
    Other,
    Lock,
    Join,
}

impl PythonWait {
    fn in_function(PythonFunction { name, file, .. }: &PythonFunction) -> Self {
        if file.ends_with("/threading.py") && JOINING_FUNCTIONS.contains(&name.trim_start_matches("Thread."))
        {
            return Self::Join;
        }
        if WAITING_MODULES.iter().any(|module| file.contains(module)) { Self::Other } else { Self::Lock }
    }
}

pub struct Code {
    function: Arc<PythonFunction>,
    lines: Vec<u8>,
    has_all_lines: bool,
    pub wait: PythonWait,
    by_offset: FxHashMap<Option<u32>, LocationId>,
}

/// The characters of a `str`, each of `width` bytes.
pub fn decode(part: Part, bytes: &[u8], width: u32, is_cut: bool) -> String {
    /// Python keeps each byte of a path that is not UTF-8 as this plus the byte.
    const ESCAPED_BYTES: u32 = 0xdc00;
    let mut text = String::new();
    for character in bytes.chunks_exact(width.clamp(1, 4) as usize) {
        let number = character.iter().rev().fold(0, |number, byte| number << 8 | u32::from(*byte));
        match (char::from_u32(number), u8::try_from(number.wrapping_sub(ESCAPED_BYTES))) {
            (Some(character), _) => text.push(character),
            (None, Ok(byte)) => text += &format!("\\x{byte:02x}"),
            (None, Err(_)) => text += &format!("\\u{number:04x}"),
        }
    }
    if text.is_empty() {
        return UNKNOWN.into();
    }
    if !is_cut {
        return text;
    }
    match part {
        Part::File => format!("...{text}"),
        Part::Name | Part::ThreadName => format!("{text}..."),
    }
}

impl Code {
    pub fn new(function: PythonFunction, lines: Vec<u8>, has_all_lines: bool) -> Self {
        Self {
            wait: PythonWait::in_function(&function),
            function: Arc::new(function),
            lines,
            has_all_lines,
            by_offset: FxHashMap::default(),
        }
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.function.name.len() + self.function.file.len() + self.lines.len()
    }

    pub fn location(&mut self, offset: Option<u32>, format: LineFormat, tables: &Tables) -> LocationId {
        *self.by_offset.entry(offset).or_insert_with(|| {
            let first_line = self.function.first_line;
            let line = match offset {
                None => Some(first_line),
                Some(offset) => format.line(&self.lines, self.has_all_lines, first_line, offset),
            };
            tables.python_lines.location(&self.function, line.unwrap_or(0), tables)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn characters_of_any_width_are_kept_and_a_cut_is_shown() {
        assert_eq!(decode(Part::Name, b"gr\xf6\xdfe", 1, false), "größe");
        assert_eq!(decode(Part::File, &[0x31, 0x59, 0xff, 0xdc, 0x00, 0xd8], 2, true), "...失\\xff\\ud800");
        assert_eq!(decode(Part::Name, &0x1f40d_u32.to_le_bytes(), 4, true), "🐍...");
        assert_eq!(decode(Part::Name, b"", 0, false), UNKNOWN);
    }
}
