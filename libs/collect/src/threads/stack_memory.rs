//! The words of a stack: from a copy of its top and perhaps its outer end, and beyond that from the live thread.

use crate::sources::procfs;
use jtrace_protocol::record::Text;

/// Most stacks end within one.
const BLOCK_BYTES: usize = 16 << 10;
/// Bounds what one stack may cost.
const MOST_BLOCKS: u32 = 16;

/// The outer end of a stack that is too deep to be copied whole.
pub struct OuterCopy {
    /// That of the stack which it is a part of.
    pub sp: u64,
    pub start: u64,
    pub bytes: Vec<u8>,
}

pub enum StackCopy<'bytes> {
    InRing(Text<'bytes>, Option<OuterCopy>),
    Bytes(&'bytes [u8]),
    /// The thread stands still, so all of its stack can be read from it.
    None,
}

pub struct StackMemory<'bytes> {
    sp: u64,
    copy: StackCopy<'bytes>,
    /// `None` if the thread cannot be read, or has had time to move on.
    live_tid: Option<u32>,
    blocks_read: u32,
    block_start: u64,
    block: Vec<u8>,
    /// The latest words that were taken from the copy, with their addresses. The unwinder reads at most two of a
    /// frame, and one is the return address. Unless both are still in place, the thread has moved on.
    anchors: [Option<(u64, u64)>; 2],
    /// The unwinder has asked for more than the copy holds.
    pub has_run_out: bool,
}

fn word_in(bytes: &[u8], offset: u64) -> Option<u64> {
    Some(u64::from_ne_bytes(*bytes.get(offset as usize..)?.first_chunk()?))
}

impl OuterCopy {
    fn word(&self, address: u64) -> Option<u64> {
        word_in(&self.bytes, address.checked_sub(self.start)?)
    }
}

impl<'bytes> StackMemory<'bytes> {
    pub fn new(sp: u64, copy: StackCopy<'bytes>, live_tid: Option<u32>) -> Self {
        Self {
            sp,
            copy,
            live_tid,
            blocks_read: 0,
            block_start: 0,
            block: Vec::new(),
            anchors: [None; 2],
            has_run_out: false,
        }
    }

    #[inline]
    pub fn word(&mut self, address: u64) -> Option<u64> {
        let offset = address.checked_sub(self.sp)?;
        let copied = match &self.copy {
            StackCopy::InRing(text, outer) => text.word_at(offset).or_else(|| outer.as_ref()?.word(address)),
            StackCopy::Bytes(bytes) => word_in(bytes, offset),
            StackCopy::None => return self.live_word(address),
        };
        if let Some(word) = copied {
            self.anchors = [self.anchors[1], Some((address, word))];
            return copied;
        }
        self.has_run_out = true;
        // With no word from the copy, nothing would show that the thread has moved on.
        let has_anchor = self.anchors[1].is_some();
        if has_anchor { self.live_word(address) } else { None }
    }

    fn live_word(&mut self, address: u64) -> Option<u64> {
        let in_block = |memory: &Self| word_in(&memory.block, address.checked_sub(memory.block_start)?);
        let tid = self.live_tid?;
        if in_block(self).is_none() && self.blocks_read < MOST_BLOCKS {
            self.blocks_read += 1;
            // A frame's two words may be asked for in either order.
            self.block_start = address & !0xff;
            self.block = procfs::memory(tid, self.block_start, BLOCK_BYTES);
            let is_in_place =
                |(address, word): (u64, u64)| procfs::memory(tid, address, 8) == word.to_ne_bytes();
            if !self.anchors.into_iter().flatten().all(is_in_place) {
                self.block.clear();
            }
        }
        in_block(self)
    }
}
