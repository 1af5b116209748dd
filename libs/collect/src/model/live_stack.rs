//! Reads stacks from the live thread.
//!
//! A copy holds only the top of a stack. The frames beyond it seldom change, so they are read a moment later,
//! provided that the outermost copied return address is still in its place.

use crate::procfs;
use std::cell::{Cell, RefCell};

/// Most stacks end within one.
const BLOCK_BYTES: usize = 16 << 10;
/// Bounds what one stack may cost.
const MOST_BLOCKS: u32 = 16;

/// Reads the words of `stack`, which starts at `sp`.
pub fn word_in(sp: u64, stack: &[u8], address: u64) -> Option<u64> {
    Some(u64::from_ne_bytes(*stack.get(address.checked_sub(sp)? as usize..)?.first_chunk()?))
}

pub struct LiveStack {
    tid: u32,
    blocks_read: Cell<u32>,
    /// The latest, with its address.
    block: RefCell<(u64, Vec<u8>)>,
    /// The latest words that the unwinder took from the copy. It reads at most two of a frame, and one is the
    /// return address.
    anchors: Cell<[Option<(u64, u64)>; 2]>,
}

impl LiveStack {
    pub fn of(tid: u32) -> Self {
        Self { tid, blocks_read: Cell::new(0), block: RefCell::default(), anchors: Cell::default() }
    }

    pub fn was_read(&self) -> bool {
        self.blocks_read.get() != 0
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let (start, bytes) = &mut *self.block.borrow_mut();
        if word_in(*start, bytes, address).is_none() && self.blocks_read.get() < MOST_BLOCKS {
            self.blocks_read.set(self.blocks_read.get() + 1);
            // A frame's two words may be asked for in either order.
            *start = address & !0xff;
            *bytes = procfs::memory(self.tid, *start, BLOCK_BYTES);
            let is_in_place =
                |(address, word): (u64, u64)| procfs::memory(self.tid, address, 8) == word.to_ne_bytes();
            if !self.anchors.get().into_iter().flatten().all(is_in_place) {
                bytes.clear();
            }
        }
        word_in(*start, bytes, address)
    }

    /// `copied` is the word as a copy that starts at `sp` has it.
    #[inline]
    pub fn word_beyond(&self, sp: u64, address: u64, copied: Option<u64>) -> Option<u64> {
        let [_, latest] = self.anchors.get();
        match copied {
            Some(word) => self.anchors.set([latest, Some((address, word))]),
            None if address > sp && latest.is_some() => return self.word(address),
            None => {}
        }
        copied
    }
}
