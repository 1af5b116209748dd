//! The live blocks that were sampled: a hash table that needs no lock, and that a forked child inherits.
//!
//! One byte for each bucket says which of its places are in use, and is all that the stub of `free` reads. Only
//! whoever owns a block adds or removes it, so threads contend only for places.

use core::sync::atomic::{AtomicU8, AtomicU64, Ordering::*};
use jtrace_protocol::memory::size_class;

/// The stubs take a bucket from the upper half of this times an address's lower half.
pub const MULTIPLIER: u32 = 0x9e37_79b1;
const BUCKETS: usize = 1 << 16;
const PLACES: usize = 4;
const ADDRESS_BITS: u32 = 48;
const ADDRESS_MASK: u64 = (1 << ADDRESS_BITS) - 1;
const IS_FOLLOWED: u64 = 1 << 63;

#[unsafe(link_section = ".bss.large")]
pub static PLACES_IN_USE: [AtomicU8; BUCKETS] = [const { AtomicU8::new(0) }; _];
/// By place and then by bucket, so that the pages of later places are seldom touched.
#[unsafe(link_section = ".bss.large")]
static BLOCKS: [[AtomicU64; BUCKETS]; PLACES] = [const { [const { AtomicU64::new(0) }; _] }; _];
static COUNT: AtomicU64 = AtomicU64::new(0);

/// An address, a size class and a flag in one word, which is never 0.
#[derive(Clone, Copy)]
pub struct Block(u64);

impl Block {
    pub fn new(address: usize, bytes: u64, is_followed: bool) -> Self {
        let flag = if is_followed { IS_FOLLOWED } else { 0 };
        Self(address as u64 & ADDRESS_MASK | size_class(bytes) << ADDRESS_BITS | flag)
    }

    pub fn to_word(block: Option<Self>) -> usize {
        block.map_or(0, |block| block.0 as usize)
    }

    pub fn from_word(word: usize) -> Option<Self> {
        (word != 0).then_some(Self(word as u64))
    }

    pub fn is_followed(self) -> bool {
        self.0 & IS_FOLLOWED != 0
    }

    pub fn has_class_of(self, bytes: u64) -> bool {
        (self.0 & !IS_FOLLOWED) >> ADDRESS_BITS == size_class(bytes)
    }

    /// Returns false if its bucket is full.
    pub fn insert(self) -> bool {
        let bucket = bucket_of(self.0);
        for (place, blocks) in BLOCKS.iter().enumerate() {
            if PLACES_IN_USE[bucket].fetch_or(1 << place, Acquire) & 1 << place == 0 {
                blocks[bucket].store(self.0, Relaxed);
                COUNT.fetch_add(1, Relaxed);
                return true;
            }
        }
        false
    }
}

fn bucket_of(address: u64) -> usize {
    ((address as u32).wrapping_mul(MULTIPLIER) >> 16) as usize
}

pub fn remove(address: usize) -> Option<Block> {
    let address = address as u64 & ADDRESS_MASK;
    let bucket = bucket_of(address);
    let in_use = PLACES_IN_USE[bucket].load(Relaxed);
    if address == 0 {
        return None;
    }
    for (place, blocks) in BLOCKS.iter().enumerate().filter(|(place, _)| in_use & 1 << place != 0) {
        let block = blocks[bucket].load(Relaxed);
        if block & ADDRESS_MASK == address {
            blocks[bucket].store(0, Relaxed);
            PLACES_IN_USE[bucket].fetch_and(!(1 << place), Release);
            COUNT.fetch_sub(1, Relaxed);
            return Some(Block(block));
        }
    }
    None
}

pub fn count() -> u64 {
    COUNT.load(Relaxed)
}
