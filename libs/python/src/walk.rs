//! Follows a thread's chain of frames.
//!
//! The thread may be in the middle of changing the chain, so any link may lead to what the native stack held before.

use crate::layout::Entries;
use crate::text::mix;
use crate::{Interpreter, Memory, Text};

/// A deeper stack loses its outer frames.
pub const MAX_FRAMES: usize = 512;
/// From this value on, a frame's owner is the native stack or the interpreter.
const FIRST_SHIM_OWNER: u8 = 3;
/// From 3.14, a reference keeps flags in these bits.
pub(crate) const TAG_BITS: u64 = 3;

/// A code object, and the objects that it refers to. Addresses are soon used again, so they do not identify it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Default)]
pub struct Code {
    address: u64,
    name: u64,
    file: u64,
    lines: u64,
    pub first_line: u32,
}

#[derive(Clone, Copy, Default)]
pub struct Frame {
    pub(crate) address: u64,
    pub code: Code,
    /// Of the current instruction, in bytes. `None` before the first.
    pub offset: Option<u32>,
    /// If native code called this frame: an address in the native frame that runs it, where the version tells one.
    pub anchor: u64,
    is_entry: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum End {
    Whole,
    /// A link was bad. The frames before it are kept.
    Broken,
    TooDeep,
}

struct Walk<'walk, M> {
    interpreter: &'walk Interpreter,
    memory: &'walk mut M,
    frames: &'walk mut [Frame],
    count: usize,
    /// The cframe of the frame in hand, or 0 if the version has none.
    cframe: u64,
}

impl Interpreter {
    /// Fills `frames` from the innermost on, and returns how many there are.
    pub fn walk(&self, state: u64, memory: &mut impl Memory, frames: &mut [Frame]) -> (usize, End) {
        let mut walk = Walk { interpreter: self, memory, frames, count: 0, cframe: 0 };
        let end = walk.follow(state).unwrap_or(End::Broken);
        (walk.count, end)
    }

    /// A hash of where the thread's frames stand, which holds while their code objects live, or 0 for no frames.
    /// It is far quicker than a walk, since it reads none of those objects, each of which is on a page of its own.
    pub fn hash_of_place(&self, state: u64, memory: &mut impl Memory) -> u64 {
        let mut walk = Walk { interpreter: self, memory, frames: &mut [], count: 0, cframe: 0 };
        walk.hash_frames(state).unwrap_or(0)
    }

    /// Its name, its file and its line table.
    pub fn texts_of(&self, code: &Code, memory: &mut impl Memory) -> [Text; 3] {
        [
            self.text_of_str(code.name, memory).unwrap_or_default(),
            self.text_of_str(code.file, memory).unwrap_or_default(),
            self.text_of_bytes(code.lines, memory).unwrap_or_default(),
        ]
    }

    /// Tells code objects apart by their contents. It is never 0.
    pub fn key_of(&self, code: &Code, memory: &mut impl Memory) -> u64 {
        let texts = self.texts_of(code, memory);
        texts.iter().fold(mix(1, code.first_line.into()), |hash, text| text.hash(hash, memory)) | 1
    }
}

impl<M: Memory> Walk<'_, M> {
    fn follow(&mut self, state: u64) -> Option<End> {
        let layout = self.interpreter.layout;
        let mut address = self.current_frame(state)?;
        // Frames that are passed over count too, or a circle of them would never end.
        for _ in 0..3 * MAX_FRAMES {
            if address == 0 {
                return self.is_at_root(state)?.then_some(End::Whole);
            }
            if self.is_shim(address)? {
                self.end_group(address)?;
            } else if self.count == self.frames.len() {
                return Some(End::TooDeep);
            } else {
                self.add(address)?;
            }
            address = self.memory.field(address, layout.frame.previous)?;
        }
        None
    }

    fn hash_frames(&mut self, state: u64) -> Option<u64> {
        let layout = &self.interpreter.layout.frame;
        let mut address = self.current_frame(state)?;
        let mut hash = 0;
        for _ in 0..MAX_FRAMES {
            if address == 0 {
                break;
            }
            if !self.is_shim(address)? {
                hash = mix(hash, self.memory.field(address, layout.code)?);
                hash = mix(hash, self.instruction_of(address)?);
            }
            address = self.memory.field(address, layout.previous)?;
        }
        Some(hash)
    }

    /// The low half tells one instruction from another, whether it is of a pointer or, before 3.11, an index.
    fn instruction_of(&mut self, frame: u64) -> Option<u64> {
        let word = self.memory.short_field(frame, self.interpreter.layout.frame.instruction)?;
        Some((word as u32).into())
    }

    fn current_frame(&mut self, state: u64) -> Option<u64> {
        let layout = &self.interpreter.layout.state;
        if let Some(cframe) = layout.cframe {
            self.cframe = self.memory.field(state, cframe.in_state)?;
        }
        match layout.frame {
            Some(frame) => self.memory.field(state, frame),
            None => self.memory.field(self.cframe, layout.cframe?.frame),
        }
    }

    fn last(&mut self) -> Option<&mut Frame> {
        self.frames.get_mut(self.count.checked_sub(1)?)
    }

    /// A generator's link is null for a moment, and so is a new cframe's. A whole chain ends at the outermost entry.
    fn is_at_root(&mut self, state: u64) -> Option<bool> {
        const MOST_STATE_BYTES: u64 = 512;
        let has_outer_cframe = match self.interpreter.layout.state.cframe {
            // A thread's first cframe is a part of its state, and 3.10 does not clear its link.
            Some(_) if self.cframe.wrapping_sub(state) < MOST_STATE_BYTES => false,
            Some(cframe) => self.memory.field(self.cframe, cframe.previous)? != 0,
            None => false,
        };
        Some(!has_outer_cframe && self.last().is_none_or(|outermost| outermost.is_entry))
    }

    fn is_shim(&mut self, address: u64) -> Option<bool> {
        let Entries::AfterShim(owner) = self.interpreter.layout.frame.entries else { return Some(false) };
        if (self.memory.short_field(address, owner)? as u8) < FIRST_SHIM_OWNER {
            return Some(false);
        }
        self.memory.may_be_on_stack(address).then_some(true)
    }

    /// The latest frame was called by native code.
    fn end_group(&mut self, anchor: u64) -> Option<()> {
        if let Some(last) = self.last().filter(|last| !last.is_entry) {
            last.is_entry = true;
            last.anchor = anchor;
        }
        if let Some(cframe) = self.interpreter.layout.state.cframe {
            self.cframe = self.memory.field(self.cframe, cframe.previous)?;
        }
        Some(())
    }

    fn add(&mut self, address: u64) -> Option<()> {
        let layout = self.interpreter.layout;
        let code = self.code_of(address)?;
        // From 3.13, the interpreter puts such a frame under a call of `__init__`.
        let is_trampoline = layout.minor >= 13 && code.first_line == 0 && code.name == code.file;
        if is_trampoline {
            return Some(());
        }
        let offset = self.offset_of(address, &code);
        *self.frames.get_mut(self.count)? = Frame { address, code, offset, anchor: 0, is_entry: false };
        self.count += 1;
        let is_entry = match layout.frame.entries {
            Entries::EveryFrame => true,
            Entries::Flagged(flag) => self.memory.short_field(address, flag)? as u8 != 0,
            Entries::AfterShim(_) => false,
        };
        if is_entry { self.end_group(self.cframe) } else { Some(()) }
    }

    fn code_of(&mut self, frame: u64) -> Option<Code> {
        let layout = self.interpreter.layout;
        let address = self.memory.field(frame, layout.frame.code)? & !TAG_BITS;
        if self.interpreter.type_of(address, self.memory)? != self.interpreter.code_type {
            return None;
        }
        Some(Code {
            address,
            name: self.memory.field(address, layout.code.name)?,
            file: self.memory.field(address, layout.code.file)?,
            lines: self.memory.field(address, layout.code.lines)?,
            first_line: self.memory.short_field(address, layout.code.first_line)? as u32,
        })
    }

    fn offset_of(&mut self, frame: u64, code: &Code) -> Option<u32> {
        let layout = self.interpreter.layout;
        let instruction = self.memory.short_field(frame, layout.frame.instruction)?;
        let Some(instructions) = layout.code.instructions else {
            let bytes_each = if layout.minor == 10 { 2 } else { 1 };
            return u32::try_from(instruction as i32).ok()?.checked_mul(bytes_each);
        };
        let mut start = code.address.wrapping_add(instructions.into());
        if let Some(threading) = layout.free_threading
            && let index @ 1.. = self.memory.short_field(frame, threading.index_in_frame)? as u32
        {
            let copies = self.memory.field(code.address, threading.copies_in_code)?;
            start = self.memory.word(copies.wrapping_add(8 + 8 * u64::from(index)))?;
        }
        let length = self.memory.field(code.address, layout.object_head)?.saturating_mul(2);
        u32::try_from(instruction.wrapping_sub(start)).ok().filter(|offset| u64::from(*offset) < length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Layout, NEWEST_MINOR, OLDEST_MINOR};

    /// Every word points into the same few pages, one of which is the type of code objects.
    struct Tangle(u64);

    impl Memory for Tangle {
        fn aligned_word(&mut self, address: u64) -> Option<u64> {
            let chance = mix(self.0, address);
            Some(
                [0x1000, 0x1000, 0x2000, 0x3008, chance, u64::MAX]
                    [chance as usize % (2 + self.0 as usize % 5)],
            )
        }

        fn may_be_on_stack(&self, _: u64) -> bool {
            true
        }
    }

    #[test]
    fn a_walk_through_stale_memory_ends_and_is_never_whole() {
        let layouts =
            (OLDEST_MINOR..=NEWEST_MINOR).flat_map(|minor| [false, true].map(|free| Layout::of(minor, free)));
        for layout in layouts.flatten() {
            let interpreter = Interpreter { layout, code_type: 0x1000, str_type: 0x2000, bytes_type: 0x1000 };
            for seed in 0..50 {
                let memory = &mut Tangle(seed);
                let frames = &mut [Frame::default(); 8];
                let (count, end) = interpreter.walk(0x3008, memory, frames);
                assert_ne!(end, End::Whole);
                interpreter.hash_of_place(0x3008, memory);
                for frame in &frames[..count] {
                    assert_ne!(interpreter.key_of(&frame.code, memory), 0);
                    assert!(interpreter.thread_name(frame, memory).is_none());
                }
            }
        }
    }
}
