//! Reads the Python frames of a thread from outside its process.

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
/// Other words are no pointers, and are not worth a system call.
const USER_ADDRESSES: std::ops::Range<u64> = 1 << 16..1 << 48;

/// Code objects that have been read. An address is soon used again, so they must not be kept for long.
pub type KnownCode = FxHashMap<jtrace_python::Code, Code>;

/// A process's memory as it is at one moment.
pub struct Remote {
    tid: u32,
    /// By address. One that cannot be read is empty.
    blocks: FxHashMap<u64, Vec<u8>>,
}

impl Memory for Remote {
    fn aligned_word(&mut self, address: u64) -> Option<u64> {
        if !USER_ADDRESSES.contains(&address) {
            return None;
        }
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
    pub fn new(tid: u32) -> Self {
        Self { tid, blocks: FxHashMap::default() }
    }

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

    pub fn stack(&mut self, state: u64, known: &mut KnownCode, context: &Context) -> Option<PythonStack> {
        let interpreter = &context.python.as_ref()?.interpreter;
        let mut frames = vec![Frame::default(); MAX_FRAMES];
        let (count, end) = interpreter.walk(state, self, &mut frames);
        let mut stack = PythonStack::new(interpreter.layout, end == End::Whole);
        for frame in &frames[..count] {
            let code = known.entry(frame.code).or_insert_with(|| self.code(&frame.code, interpreter));
            stack.add_outer_frame(code, frame.offset, frame.anchor, context.tables());
        }
        Some(stack)
    }

    /// `None` for a thread that `threading` did not start.
    pub fn thread_name(&mut self, state: u64, interpreter: &Interpreter) -> Option<String> {
        let mut frames = vec![Frame::default(); MAX_FRAMES];
        let (count, _) = interpreter.walk(state, self, &mut frames);
        let name = interpreter.thread_name(frames[..count].last()?, self)?;
        let kept = name.head(MAX_NAME_BYTES);
        Some(code::decode(Part::ThreadName, &self.bytes_of(kept), kept.width, kept.bytes < name.bytes))
    }
}

/// `None` if that is no longer the thread's state.
pub fn read_stack(state: u64, handle: u64, context: &Context) -> Option<PythonStack> {
    let memory = &mut Remote::new(context.tid);
    if !context.python.as_ref()?.interpreter.is_state_of(state, handle, memory) {
        return None;
    }
    memory.stack(state, &mut KnownCode::default(), context)
}
