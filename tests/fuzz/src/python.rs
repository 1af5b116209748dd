//! The first byte chooses a version of Python. The rest is its memory, and then one of its line tables.

use jtrace_python::{Frame, Interpreter, Layout, Memory, NEWEST_MINOR, OLDEST_MINOR};

const FIRST_STATE: u64 = 0x40;
/// The addresses of the types `code`, `str` and `bytes`.
pub const TYPES: [u64; 3] = [8, 16, 24];

/// Two bytes stand for each word, so that most words point into this memory.
struct Words<'input>(&'input [u8]);

impl Memory for Words<'_> {
    fn aligned_word(&mut self, address: u64) -> Option<u64> {
        let [low, high] = *self.0.get((address / 4) as usize..)?.first_chunk()?;
        Some(match high {
            ..0x40 => u64::from_le_bytes([low, high, 0, 0, 0, 0, 0, 0]),
            0x40..0x80 => u64::from(low) * 8,
            0x80..0xc0 => u64::from(low) << (high % 64),
            0xc0.. => u64::MAX - u64::from(low),
        })
    }

    fn may_be_on_stack(&self, address: u64) -> bool {
        address != FIRST_STATE
    }
}

pub fn read(input: &[u8]) {
    let Some((&choice, bytes)) = input.split_first() else { return };
    let minor = OLDEST_MINOR + u32::from(choice >> 1) % (NEWEST_MINOR - OLDEST_MINOR + 1);
    let is_free_threaded = choice & 1 != 0;
    let Some(layout) = Layout::of(minor, is_free_threaded) else { return };
    let [code_type, str_type, bytes_type] = TYPES;
    let interpreter = Interpreter { layout, code_type, str_type, bytes_type };
    let memory = &mut Words(bytes);

    read_thread(&interpreter, FIRST_STATE, memory);
    let is_thread = |tid: u32| tid != 0;
    if let Some(way) = interpreter.find_way_to_threads(0..16, is_thread, memory) {
        interpreter
            .visit_states(way, is_thread, memory, |state, memory| _ = interpreter.tid_of(state, memory));
    }
    for (first_line, offset) in [(0, 0), (1, 300), (u32::MAX, u32::MAX)] {
        layout.line_format().line(bytes, true, first_line, offset);
    }
}

fn read_thread(interpreter: &Interpreter, state: u64, memory: &mut Words) {
    let frames = &mut [Frame::default(); 8];
    let (count, _) = interpreter.walk(state, memory, frames);
    interpreter.hash_of_place(state, memory);
    for frame in &frames[..count] {
        assert_ne!(interpreter.key_of(&frame.code, memory), 0);
        interpreter.thread_name(frame, memory);
    }
}
