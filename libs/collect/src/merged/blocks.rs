//! The live blocks that were sampled, which pairs each with its end. It holds nothing of those that are gone.
//!
//! A forked child starts with none. What it inherits is shared with its parent, and stays the parent's.

use crate::emitted::Emitted;
use crate::facts::{MemoryFact, NewBlock, Source};
use jtrace_protocol::memory::{CERTAIN, CLASSES_PER_DOUBLING, FOLLOWED, Kind, least_certain_bytes};
use jtrace_protocol::message::Freed;
use jtrace_trace::{Allocation, Change, MemoryEnd, MemoryKind, ProcessId};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Copy)]
struct Block {
    end: u64,
    ticks: u64,
    event: Allocation,
}

/// Blocks that do not overlap, by their start.
#[derive(Default)]
struct Space(BTreeMap<u64, Block>);

#[derive(Default)]
struct ProcessBlocks {
    heap: Space,
    mappings: Space,
    cuda: Space,
    is_exiting: bool,
}

#[derive(Default)]
pub struct Blocks(FxHashMap<ProcessId, ProcessBlocks>);

struct Weight {
    /// The bytes that a sample stands for.
    bytes: u64,
    /// Its part in their standard deviation.
    deviation: u64,
}

fn weigh(bytes: u64, mean_gap: u64) -> Weight {
    if mean_gap == FOLLOWED {
        return Weight { bytes, deviation: bytes / CLASSES_PER_DOUBLING / 2 };
    }
    if mean_gap == CERTAIN || bytes >= least_certain_bytes(mean_gap) {
        return Weight { bytes, deviation: 0 };
    }
    // The chance of being sampled is 1 - e^(-bytes / mean_gap).
    let chance = -(-(bytes as f64) / mean_gap as f64).exp_m1();
    let weight = bytes as f64 / chance;
    Weight { bytes: weight.round() as u64, deviation: (weight * (1.0 - chance).sqrt()).round() as u64 }
}

fn kind_in_events(kind: Kind) -> MemoryKind {
    match kind {
        Kind::Heap => MemoryKind::Heap,
        Kind::Mapped => MemoryKind::Mapped,
        Kind::Device => MemoryKind::Device,
        Kind::Pinned => MemoryKind::Pinned,
        Kind::Managed => MemoryKind::Managed,
    }
}

fn addresses(start: u64, bytes: u64) -> Range<u64> {
    start..start.saturating_add(bytes.max(1))
}

impl Block {
    fn freed(&self, bytes: u64, time: u64) -> Emitted {
        Emitted::other(Allocation { time, change: Change::Freed.into(), bytes, ..self.event })
    }
}

impl Space {
    /// Takes out the blocks that overlap these addresses, unless they are newer.
    fn take(&mut self, addresses: &Range<u64>, since_ticks: u64) -> Vec<(u64, Block)> {
        let before_end = self.0.range(..addresses.end).rev();
        let overlapping = before_end.take_while(|(_, block)| block.end > addresses.start);
        let older = overlapping.filter(|(_, block)| block.ticks <= since_ticks);
        let taken = Vec::from_iter(older.map(|(start, block)| (*start, *block)));
        for (start, _) in &taken {
            self.0.remove(start);
        }
        taken
    }

    fn free_whole(&mut self, addresses: &Range<u64>, since_ticks: u64, time: u64, out: &mut Vec<Emitted>) {
        let taken = self.take(addresses, since_ticks);
        out.extend(taken.iter().map(|(_, block)| block.freed(block.event.bytes, time)));
    }

    /// For mappings, of which any part may go. Returns whether any did.
    fn free_part(&mut self, gone: &Range<u64>, since_ticks: u64, time: u64, out: &mut Vec<Emitted>) -> bool {
        let taken = self.take(gone, since_ticks);
        for &(start, block) in &taken {
            out.push(block.freed(block.end.min(gone.end) - start.max(gone.start), time));
            for rest in [start..gone.start, gone.end..block.end].into_iter().filter(|rest| !rest.is_empty()) {
                let event = Allocation { bytes: rest.end - rest.start, ..block.event };
                self.0.insert(rest.start, Block { end: rest.end, event, ..block });
            }
        }
        !taken.is_empty()
    }
}

impl ProcessBlocks {
    fn space(&mut self, kind: Kind) -> &mut Space {
        match kind {
            Kind::Heap => &mut self.heap,
            Kind::Mapped => &mut self.mappings,
            Kind::Device | Kind::Pinned | Kind::Managed => &mut self.cuda,
        }
    }

    /// Returns whether a mapping that we know of was there.
    fn unmap(&mut self, freed: &Freed, time: u64, out: &mut Vec<Emitted>) -> bool {
        let gone = addresses(freed.address, whole_pages(freed.bytes));
        self.mappings.free_part(&gone, freed.since_ticks, time, out)
    }

    fn free(&mut self, freed: &Freed, time: u64, out: &mut Vec<Emitted>) {
        if freed.kind == Kind::Mapped {
            self.unmap(freed, time, out);
        } else {
            let gone = addresses(freed.address, freed.bytes);
            self.space(freed.kind).free_whole(&gone, freed.since_ticks, time, out);
        }
    }

    fn add(&mut self, new: &NewBlock, source: Source, out: &mut Vec<Emitted>) {
        let block_bytes = if new.kind == Kind::Mapped { whole_pages(new.bytes) } else { new.bytes };
        let place = addresses(new.address, block_bytes);
        // Whatever was there has ended in a way that was not seen, or not yet.
        if new.kind == Kind::Mapped {
            self.mappings.free_part(&place, u64::MAX, source.time, out);
        } else {
            self.space(new.kind).free_whole(&place, u64::MAX, source.time, out);
        }
        // A mapping with a block in it has proved to be the allocator's.
        if new.kind == Kind::Heap {
            self.mappings.free_whole(&place, u64::MAX, source.time, out);
        }
        if self.is_exiting || block_bytes == 0 {
            return;
        }
        let Weight { bytes, deviation } = weigh(block_bytes, new.mean_gap);
        let event = Allocation {
            process: source.process.0,
            thread: source.thread.0,
            stack: new.stack.0,
            time: source.time,
            kind: kind_in_events(new.kind).into(),
            change: Change::Allocated.into(),
            bytes,
            deviation,
            block_bytes,
        };
        self.space(new.kind).0.insert(place.start, Block { end: place.end, ticks: new.ticks, event });
        out.push(Emitted::other(event));
    }
}

fn whole_pages(bytes: u64) -> u64 {
    bytes.checked_next_multiple_of(*crate::shared_memory::PAGE).unwrap_or(bytes)
}

impl Blocks {
    pub fn take(&mut self, fact: &MemoryFact, source: Source, out: &mut Vec<Emitted>) {
        let blocks = self.0.entry(source.process).or_default();
        match fact {
            MemoryFact::Allocated(block) => blocks.add(block, source, out),
            MemoryFact::Freed(freed) => blocks.free(freed, source.time, out),
            MemoryFact::Remapped(old, new) => {
                let was_known = blocks.unmap(old, source.time, out);
                if was_known {
                    blocks.add(new, source, out);
                }
            }
            MemoryFact::ExitBegan if blocks.is_exiting => {}
            MemoryFact::ExitBegan => {
                blocks.is_exiting = true;
                let end = MemoryEnd { process: source.process.0, time: source.time, is_killed: false };
                out.push(Emitted::other(end));
            }
        }
    }

    pub fn end_process(&mut self, process: ProcessId) {
        self.0.remove(&process);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use jtrace_protocol::memory::gap;
    use jtrace_trace::{Estimate, Event, StackId, ThreadId};
    use proptest::prelude::*;
    use proptest::test_runner::{RngAlgorithm, TestRng};

    const MB: u64 = 1 << 20;

    fn block(kind: Kind, address: u64, bytes: u64, ticks: u64) -> NewBlock {
        NewBlock { kind, address, bytes, mean_gap: CERTAIN, stack: StackId(1), ticks }
    }

    fn freed(kind: Kind, address: u64, bytes: u64, since_ticks: u64) -> Freed {
        Freed { kind, address, bytes, since_ticks }
    }

    /// The live bytes after each fact.
    fn levels<const N: usize>(facts: [MemoryFact; N]) -> [u64; N] {
        let mut blocks = Blocks::default();
        let mut live = 0;
        facts.map(|fact| {
            let mut out = Vec::new();
            blocks.take(&fact, Source { time: 0, thread: ThreadId(1), process: ProcessId(1) }, &mut out);
            for event in out.into_iter().map(Emitted::into_event) {
                match event {
                    Event::Allocation(event) if event.change() == Change::Freed => live -= event.bytes,
                    Event::Allocation(event) => live += event.bytes,
                    _ => {}
                }
            }
            live
        })
    }

    #[test]
    fn a_free_that_is_told_late_spares_the_next_block_at_its_address() {
        let facts = [
            MemoryFact::Allocated(block(Kind::Heap, 64, 100, 1)),
            MemoryFact::Allocated(block(Kind::Heap, 64, 30, 3)),
            MemoryFact::Freed(freed(Kind::Heap, 64, 0, 2)),
            MemoryFact::Freed(freed(Kind::Heap, 64, 0, 4)),
        ];
        assert_eq!(levels(facts), [100, 30, 30, 0]);
    }

    #[test]
    fn mappings_are_cut_moved_and_left_to_the_allocator() {
        let moved = |from| {
            MemoryFact::Remapped(freed(Kind::Mapped, from, MB, 9), block(Kind::Mapped, 50 * MB, 3 * MB, 9))
        };
        let facts = [
            MemoryFact::Allocated(block(Kind::Mapped, 10 * MB, 8 * MB, 1)),
            MemoryFact::Freed(freed(Kind::Mapped, 11 * MB, 2 * MB - 1, 2)),
            moved(30 * MB),
            moved(10 * MB),
            MemoryFact::Allocated(block(Kind::Heap, 14 * MB, 7, 10)),
        ];
        assert_eq!(levels(facts), [8 * MB, 6 * MB, 6 * MB, 8 * MB, 3 * MB + 7]);
    }

    #[test]
    fn estimates_are_within_their_error_nineteen_times_in_twenty() {
        let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
        let nearly_certain = least_certain_bytes(MB) - 1;
        for (blocks, bytes, mean_gap) in [
            (5242, 4000, MB / 8),
            (5242, 4000, 2 * MB),
            (80, MB / 4, MB / 2),
            (10, 2 * MB, 2 * MB),
            (3, nearly_certain, MB),
            (24, nearly_certain, MB),
        ] {
            let is_right = |_: &u32| {
                let mut left = gap(mean_gap, random.next_u32());
                let mut sum = Estimate::default();
                for _ in 0..blocks {
                    if bytes < left {
                        left -= bytes;
                        continue;
                    }
                    left = gap(mean_gap, random.next_u32());
                    let Weight { bytes, deviation } = weigh(bytes, mean_gap);
                    sum.add(Allocation { bytes, deviation, ..Allocation::default() }.estimate());
                }
                sum.bytes.abs_diff(blocks * bytes) as f64 <= sum.error_bytes()
            };
            let right = (0..2000).filter(is_right).count();
            assert!((1900..2000).contains(&right), "{right} for {bytes} bytes and a gap of {mean_gap}");
        }
    }
}
