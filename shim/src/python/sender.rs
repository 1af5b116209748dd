//! Walks the thread's frames and sends them, with any code that the collector has not had from this thread.

use crate::probed::Probed;
use crate::session::Session;
use crate::thread::Thread;
use jtrace_protocol::message::{PythonCode, PythonStack, PythonText};
use jtrace_protocol::python::{KEY_SLOTS, MAX_NAME_BYTES, NO_OFFSET, Part, SentFrame, slot_of};
use jtrace_protocol::record::{Encoded, MAX_STACK};
use jtrace_python::{Code, End, Frame, Interpreter, MAX_FRAMES, Text};

/// A thread is asked for its name at its first stacks, and then at every so many.
const STACKS_PER_NAME: u32 = 256;

/// It starts as zeros.
pub struct Scratch {
    stacks: u32,
    sent_keys: [u64; KEY_SLOTS],
    frames: [Frame; MAX_FRAMES],
    /// The previous stack's code objects and their keys, outermost first. Only these may be told by their addresses.
    previous: [(Code, u64); MAX_FRAMES],
    previous_depth: usize,
    message: [SentFrame; MAX_FRAMES],
}

pub struct Sender<'thread> {
    pub thread: &'thread Thread,
    pub session: &'thread Session,
    pub interpreter: &'static Interpreter,
    pub memory: Probed,
    pub stack: PythonStack,
}

impl Sender<'_> {
    /// Returns the number of frames, or `None` if there was no room for them.
    pub fn send_stack(&mut self, scratch: &mut Scratch) -> Option<usize> {
        let (count, end) = self.interpreter.walk(self.stack.state, &mut self.memory, &mut scratch.frames);
        let frames = scratch.frames.get(..count)?;
        let message = scratch.message.get_mut(..count)?;
        let previous_depth = core::mem::take(&mut scratch.previous_depth);
        let outermost_first = frames.iter().zip(message.iter_mut()).rev();
        for (depth, ((frame, sent), (code, key))) in outermost_first.zip(&mut scratch.previous).enumerate() {
            if depth >= previous_depth || *code != frame.code {
                *code = frame.code;
                *key = self.interpreter.key_of(code, &mut self.memory);
            }
            let sent_key = scratch.sent_keys.get_mut(slot_of(*key))?;
            if *sent_key != *key {
                self.send_code(code, *key)?;
                *sent_key = *key;
            }
            *sent = SentFrame {
                key: *key,
                offset: frame.offset.map_or(NO_OFFSET, u64::from),
                anchor: frame.anchor,
            };
        }
        scratch.previous_depth = count;
        if let Some(outermost) = frames.last().filter(|_| end == End::Whole) {
            scratch.stacks = scratch.stacks.wrapping_add(1);
            if scratch.stacks.is_power_of_two() || scratch.stacks.is_multiple_of(STACKS_PER_NAME) {
                self.send_thread_name(outermost);
            }
        }
        let stack =
            PythonStack { is_whole: end == End::Whole, is_too_deep: end == End::TooDeep, ..self.stack };
        let start = message.as_ptr() as u64;
        let bytes = size_of_val(message);
        // SAFETY: a live slice, shorter than the longest text.
        unsafe { self.thread.push_unless_full(self.session, &mut Encoded::new(&stack), start, bytes) }?;
        Some(count)
    }

    #[inline(never)]
    fn send_thread_name(&mut self, outermost: &Frame) -> Option<()> {
        let name = self.interpreter.thread_name(outermost, &mut self.memory)?;
        self.send_name(Part::ThreadName, name)
    }

    #[inline(never)]
    fn send_code(&mut self, code: &Code, key: u64) -> Option<()> {
        let [name, file, lines] = self.interpreter.texts_of(code, &mut self.memory);
        self.send_name(Part::Name, name)?;
        self.send_name(Part::File, file)?;
        let kept = lines.head(MAX_STACK as u64);
        let message = PythonCode { key, first_line: code.first_line, is_cut: kept.bytes < lines.bytes };
        // SAFETY: it has been cut to length.
        unsafe { self.send_text(&mut Encoded::new(&message), kept) }
    }

    fn send_name(&mut self, part: Part, name: Text) -> Option<()> {
        let kept = if part == Part::File { name.tail(MAX_NAME_BYTES) } else { name.head(MAX_NAME_BYTES) };
        let message = PythonText { part, width: name.width, is_cut: kept.bytes < name.bytes };
        // SAFETY: it has been cut to length.
        unsafe { self.send_text(&mut Encoded::new(&message), kept) }
    }

    /// A text that cannot be read is sent empty.
    ///
    /// # Safety
    /// The text must be no longer than `MAX_STACK`.
    unsafe fn send_text(&mut self, message: &mut Encoded, text: Text) -> Option<()> {
        let bytes = if self.memory.has_all(text.address, text.bytes) { text.bytes as usize } else { 0 };
        // SAFETY: its pages have just been probed, and its length is the caller's promise.
        unsafe { self.thread.push_unless_full(self.session, message, text.address, bytes) }
    }
}
