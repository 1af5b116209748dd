//! Reads the Python frames of a thread that hangs, from outside its process.

use super::code::{self, Code};
use super::join::PythonStack;
use crate::sources::procfs;
use crate::tables::python_lines::PythonFunction;
use crate::threads::context::Context;
use jtrace_protocol::python::{MAX_NAME_BYTES, Part};
use jtrace_protocol::record::MAX_STACK;
use jtrace_python::{End, Frame, Interpreter, MAX_FRAMES, Memory, Text};
use rustc_hash::FxHashMap;

/// It divides any page.
const BLOCK_BYTES: u64 = 512;

struct Remote {
    tid: u32,
    /// By address. One that cannot be read is empty.
    blocks: FxHashMap<u64, Vec<u8>>,
}

impl Memory for Remote {
    fn aligned_word(&mut self, address: u64) -> Option<u64> {
        let offset = address % BLOCK_BYTES;
        let start = address - offset;
        let block =
            self.blocks.entry(start).or_insert_with(|| procfs::memory(self.tid, start, BLOCK_BYTES as usize));
        Some(u64::from_ne_bytes(*block.get(offset as usize..)?.first_chunk()?))
    }

    fn may_be_on_stack(&self, _: u64) -> bool {
        true
    }
}

impl Remote {
    fn bytes_of(&self, text: Text) -> Vec<u8> {
        procfs::memory(self.tid, text.address, text.bytes as usize)
    }

    fn code(&mut self, code: &jtrace_python::Code, interpreter: &Interpreter) -> Code {
        let [name, file, lines] = interpreter.texts_of(code, self);
        let decode = |part, kept: Text, whole: Text| {
            code::decode(part, &self.bytes_of(kept), kept.width, kept.bytes < whole.bytes)
        };
        let function = PythonFunction {
            name: decode(Part::Name, name.head(MAX_NAME_BYTES), name),
            file: decode(Part::File, file.tail(MAX_NAME_BYTES), file),
            first_line: code.first_line,
        };
        Code::new(function, self.bytes_of(lines.head(MAX_STACK as u64)), lines.bytes <= MAX_STACK as u64)
    }
}

/// `None` if that is no longer the thread's state.
pub fn read_stack(state: u64, handle: u64, context: &Context) -> Option<PythonStack> {
    let interpreter = &context.python.as_ref()?.interpreter;
    let memory = &mut Remote { tid: context.tid, blocks: FxHashMap::default() };
    if !interpreter.is_state_of(state, handle, memory) {
        return None;
    }
    let mut frames = vec![Frame::default(); MAX_FRAMES];
    let (count, end) = interpreter.walk(state, memory, &mut frames);
    let mut stack = PythonStack::new(interpreter.layout, end == End::Whole);
    for frame in &frames[..count] {
        stack.add_outer_frame(
            &mut memory.code(&frame.code, interpreter),
            frame.offset,
            frame.anchor,
            context.tables(),
        );
    }
    Some(stack)
}
