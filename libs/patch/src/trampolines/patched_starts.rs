//! Where the functions that may be patched begin. The search for branches asks millions of times, nearly always in vain.

use std::ops::Range;

const BLOCK_BYTES: u64 = 256;
/// Blocks that are this many apart share a flag.
const FLAGS: u64 = 1 << 16;

pub struct PatchedStarts {
    sorted: Vec<u64>,
    /// Whether a function may begin in each block of code.
    flags: Vec<bool>,
}

fn flag_of(address: u64) -> usize {
    (address / BLOCK_BYTES % FLAGS) as usize
}

impl PatchedStarts {
    pub fn new(mut starts: Vec<u64>) -> Self {
        starts.sort_unstable();
        let mut flags = vec![false; FLAGS as usize];
        for start in &starts {
            flags[flag_of(*start)] = true;
        }
        Self { sorted: starts, flags }
    }

    pub fn has_any_in(&self, addresses: Range<u64>) -> bool {
        let is_in_two_blocks = addresses.end.saturating_sub(addresses.start) <= BLOCK_BYTES;
        if is_in_two_blocks && !self.flags[flag_of(addresses.start)] && !self.flags[flag_of(addresses.end)] {
            return false;
        }
        let first = self.sorted.partition_point(|start| *start < addresses.start);
        self.sorted.get(first).is_some_and(|start| *start < addresses.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_change_no_answer() {
        let starts = vec![0x1000, 0x12ff, 0x1800 + FLAGS * BLOCK_BYTES];
        let patched = PatchedStarts::new(starts.clone());
        for from in 0xc00..0x2000 {
            for length in [0, 1, 9, BLOCK_BYTES, BLOCK_BYTES + 1, 3 * BLOCK_BYTES] {
                let addresses = from..from + length;
                let truth = starts.iter().any(|start| addresses.contains(start));
                assert_eq!(patched.has_any_in(addresses), truth, "{from:#x} {length}");
            }
        }
    }
}
