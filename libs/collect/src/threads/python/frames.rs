//! Turns a thread's messages about Python into stacks. See `jtrace_protocol::python`.

use super::code::{self, Code};
use super::join::PythonStack;
use super::outside;
use crate::tables::python_lines::PythonFunction;
use crate::threads::context::Context;
use jtrace_protocol::message::{self, PythonCode, PythonText};
use jtrace_protocol::python::{Part, SentFrame, slot_of};
use jtrace_protocol::record::Text;
use jtrace_python::MAX_FRAMES;
use rustc_hash::FxHashMap;

/// After this much new code, what the thread itself has forgotten is dropped.
const TIDY_EVERY_BYTES: usize = 1 << 20;
/// A signal handler's stacks may come between a Python stack and its native one.
const MOST_PENDING: usize = 4;

#[derive(Default)]
pub struct PythonFrames {
    pub thread_name: Option<String>,
    /// Of the code that comes next.
    name: String,
    file: String,
    codes: FxHashMap<u64, Code>,
    /// By slot.
    latest_keys: FxHashMap<usize, u64>,
    new_bytes: usize,
    /// Each with the stack pointer of the native stack that is to follow.
    pending: Vec<(u64, PythonStack)>,
    latest: Option<message::PythonStack>,
}

fn sent_frames(text: Text) -> impl Iterator<Item = SentFrame> {
    let frame = move |start: u64| {
        Some(SentFrame {
            key: text.word_at(start)?,
            offset: text.word_at(start + 8)?,
            anchor: text.word_at(start + 16)?,
        })
    };
    (0..).step_by(size_of::<SentFrame>()).map_while(frame).take(MAX_FRAMES)
}

impl PythonFrames {
    pub fn take_text(&mut self, &PythonText { part, width, is_cut }: &PythonText, bytes: &[u8]) {
        let text = code::decode(part, bytes, width, is_cut);
        match part {
            Part::Name => self.name = text,
            Part::File => self.file = text,
            Part::ThreadName => self.thread_name = Some(text),
        }
    }

    pub fn take_code(&mut self, &PythonCode { key, first_line, is_cut }: &PythonCode, lines: Vec<u8>) {
        let function = PythonFunction {
            name: std::mem::take(&mut self.name),
            file: std::mem::take(&mut self.file),
            first_line,
        };
        let code = Code::new(function, lines, !is_cut);
        self.new_bytes += code.bytes();
        self.codes.insert(key, code);
        self.latest_keys.insert(slot_of(key), key);
    }

    /// Returns its number of frames.
    pub fn take_stack(&mut self, sent: &message::PythonStack, frames: Text, context: &Context) -> u64 {
        let Some(python) = &context.python else { return 0 };
        let layout = python.interpreter.layout;
        let mut stack = PythonStack::new(layout, sent.is_whole);
        for SentFrame { key, offset, anchor } in sent_frames(frames) {
            let Some(code) = self.codes.get_mut(&key) else {
                stack.is_whole = false;
                break;
            };
            stack.add_outer_frame(code, u32::try_from(offset).ok(), anchor, context.tables());
        }
        if sent.is_too_deep {
            context.tables().python_lines.count_too_deep();
        }
        self.latest = Some(*sent);
        self.pending.drain(..self.pending.len().saturating_sub(MOST_PENDING - 1));
        self.pending.push((sent.sp, stack));
        self.tidy();
        (frames.length() / size_of::<SentFrame>()) as u64
    }

    fn tidy(&mut self) {
        if self.new_bytes >= TIDY_EVERY_BYTES {
            self.new_bytes = 0;
            self.codes.retain(|key, _| self.latest_keys.get(&slot_of(*key)) == Some(key));
        }
    }

    /// The one that goes with the native stack that has just come.
    pub fn take_stack_at(&mut self, sp: u64) -> Option<PythonStack> {
        let index = self.pending.iter().rposition(|(wanted_sp, _)| *wanted_sp == sp)?;
        self.pending.drain(index..).next().map(|(_, stack)| stack)
    }

    /// For a thread that stands still.
    pub fn read_from_outside(&self, context: &Context) -> Option<PythonStack> {
        let latest = self.latest?;
        outside::read_stack(latest.state, latest.handle, context)
    }
}
