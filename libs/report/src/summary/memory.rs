//! The bytes that each stack holds, and each process's size.

use crate::capped_map::{CappedMap, Foldable};
use crate::caps::{FOLDED, MAX_HOLDERS, kept_stack};
use crate::memory::{Bytes, Levels};
use crate::tally::grow;
use jtrace_trace::{
    Allocation, Change, Estimate, HolderTotal, MemoryEnd, MemoryKind, Resident, Sink, Totals,
};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub process: u32,
    pub stack: u32,
    pub kind: MemoryKind,
}

impl Foldable for Key {
    const CAP: usize = MAX_HOLDERS;

    fn folded(self) -> Self {
        Self { stack: FOLDED, ..self }
    }
}

#[derive(Default)]
pub struct Holder {
    /// Its `at_peak` is for the peak with this number. At any later one it had what it has now.
    bytes: Bytes,
    peak_number: u64,
    pub levels: Levels,
}

#[derive(Default)]
pub struct ProcessMemory {
    /// What all its holders have held since `time`.
    live_bytes: u64,
    time: u64,
    peak_bytes: u64,
    /// Raised at each new peak, which spares a visit to every holder.
    peak_number: u64,
    pub exit_began: Option<u64>,
    pub is_killed: bool,
    pub resident: Levels,
    pub anonymous: Levels,
    pub peak_resident_bytes: u64,
}

#[derive(Default)]
pub struct Memory {
    pub holders: CappedMap<Key, Holder>,
    pub processes: BTreeMap<u32, ProcessMemory>,
}

impl ProcessMemory {
    /// A level counts as a peak only once it has lasted, since a filter gives all earlier events one time.
    fn move_to(&mut self, time: u64) {
        if time != self.time && self.live_bytes > self.peak_bytes {
            self.peak_bytes = self.live_bytes;
            self.peak_number += 1;
        }
        self.time = time;
    }

    fn at_peak(&self, holder: &Holder) -> Estimate {
        if holder.peak_number == self.peak_number { holder.bytes.at_peak } else { holder.bytes.live }
    }
}

impl Memory {
    pub fn add(&mut self, event: &Allocation) {
        let (Ok(kind), Ok(change)) = (MemoryKind::try_from(event.kind), Change::try_from(event.change))
        else {
            return;
        };
        let process = self.processes.entry(event.process).or_default();
        let holder =
            self.holders.sum_for(Key { process: event.process, stack: kept_stack(event.stack), kind });
        if process.exit_began.is_some() && change == Change::Freed {
            grow(&mut holder.bytes.freed_at_exit, event.bytes);
            return;
        }
        process.move_to(event.time);
        holder.bytes.at_peak = process.at_peak(holder);
        holder.peak_number = process.peak_number;
        let before = holder.bytes.live.bytes;
        match change {
            Change::Freed => holder.bytes.live.subtract(event.estimate()),
            Change::Allocated | Change::Carried => holder.bytes.live.add(event.estimate()),
        }
        if change == Change::Allocated {
            grow(&mut holder.bytes.allocated, event.bytes);
        }
        process.live_bytes =
            process.live_bytes.saturating_sub(before).saturating_add(holder.bytes.live.bytes);
        holder.levels.set(event.time, holder.bytes.live.bytes);
    }

    pub fn add_reading(&mut self, reading: &Resident) {
        let process = self.processes.entry(reading.process).or_default();
        process.peak_resident_bytes = process.peak_resident_bytes.max(reading.peak_bytes).max(reading.bytes);
        if reading.bytes != 0 {
            process.resident.set(reading.time, reading.bytes);
            process.anonymous.set(reading.time, reading.anonymous_bytes);
        }
    }

    pub fn add_end(&mut self, end: &MemoryEnd) {
        let process = self.processes.entry(end.process).or_default();
        if end.is_killed {
            process.is_killed = true;
        } else {
            process.exit_began = Some(end.time);
        }
    }

    pub fn bytes_of(&self, key: &Key, holder: &Holder) -> Bytes {
        let at_peak = match self.processes.get(&key.process) {
            Some(process) if process.live_bytes <= process.peak_bytes => process.at_peak(holder),
            _ => holder.bytes.live,
        };
        Bytes { at_peak, ..holder.bytes }
    }

    pub fn emit_totals(&self, sink: &mut dyn Sink) {
        for (key, holder) in self.holders.iter() {
            let Bytes { live, at_peak, allocated, freed_at_exit } = self.bytes_of(key, holder);
            let (times, levels) = holder.levels.points().iter().copied().unzip();
            let total = HolderTotal {
                process: key.process,
                stack: key.stack,
                kind: key.kind.into(),
                live,
                at_peak,
                allocated_bytes: allocated,
                freed_at_exit_bytes: freed_at_exit,
                times,
                levels,
            };
            sink.accept(&Totals { holder: Some(total), ..Totals::default() }.into());
        }
        for (&process, memory) in &self.processes {
            let points = memory.resident.points().iter().chain(memory.anonymous.points());
            for time in BTreeSet::from_iter(points.map(|(time, _)| *time)) {
                let bytes = memory.resident.at(time);
                let anonymous_bytes = memory.anonymous.at(time);
                sink.accept(&Resident { process, time, bytes, anonymous_bytes, peak_bytes: 0 }.into());
            }
            sink.accept(
                &Resident { process, peak_bytes: memory.peak_resident_bytes, ..Resident::default() }.into(),
            );
            if let Some(time) = memory.exit_began {
                sink.accept(&MemoryEnd { process, time, is_killed: false }.into());
            }
            if memory.is_killed {
                sink.accept(&MemoryEnd { process, time: 0, is_killed: true }.into());
            }
        }
    }

    pub fn add_total(&mut self, total: &HolderTotal) {
        let Ok(kind) = MemoryKind::try_from(total.kind) else { return };
        let process = self.processes.entry(total.process).or_default();
        let holder =
            self.holders.sum_for(Key { process: total.process, stack: kept_stack(total.stack), kind });
        holder.bytes.add(&Bytes {
            live: total.live,
            at_peak: total.at_peak,
            allocated: total.allocated_bytes,
            freed_at_exit: total.freed_at_exit_bytes,
        });
        holder.peak_number = process.peak_number;
        total.times.iter().zip(&total.levels).for_each(|(time, level)| holder.levels.set(*time, *level));
        grow(&mut process.live_bytes, total.live.bytes);
        grow(&mut process.peak_bytes, total.at_peak.bytes);
    }
}
