//! A copy holds only the top of a stack. The frames beyond it seldom change, so they are read from the live
//! thread a moment later, provided that the outermost copied return address is still in its place.

use crate::procfs;
use std::cell::{Cell, RefCell};

const BLOCK_BYTES: u64 = 4096;
/// Bounds what one stack may cost.
const MOST_BLOCKS: u32 = 32;

/// Extends `copied`, which reads words of the stack that starts at `sp`. `tid` is `None` for a thread out of reach.
pub fn with_outer_frames(
    tid: Option<u32>,
    sp: u64,
    copied: impl Fn(u64) -> Option<u64>,
) -> impl Fn(u64) -> Option<u64> {
    // The unwinder reads at most two words of a frame, and one is its return address.
    let (anchors, blocks_left, block) =
        (Cell::new([None; 2]), Cell::new(MOST_BLOCKS), RefCell::new((0, Vec::new())));
    move |address| {
        if let Some(word) = copied(address) {
            anchors.set([anchors.get()[1], Some((address, word))]);
            return Some(word);
        }
        let (tid, (start, bytes)) =
            (tid.filter(|_| address > sp && anchors.get()[1].is_some())?, &mut *block.borrow_mut());
        if *start != address & !(BLOCK_BYTES - 1) {
            blocks_left.set(blocks_left.get().checked_sub(1)?);
            *start = address & !(BLOCK_BYTES - 1);
            *bytes = procfs::memory(tid, *start, BLOCK_BYTES as usize);
            let is_in_place =
                |(address, word): (u64, u64)| procfs::memory(tid, address, 8) == word.to_ne_bytes();
            if !anchors.get().into_iter().flatten().all(is_in_place) {
                bytes.clear();
            }
        }
        Some(u64::from_ne_bytes(*bytes.get((address - *start) as usize..)?.first_chunk()?))
    }
}
