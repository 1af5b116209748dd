//! Memory with names: who holds it, by stack and by function, and how large each process was.

mod levels;
mod trend;
mod wrappers;

use crate::stacks::{Name, Path, Place};
use crate::summary::Summary;
use crate::summary::memory::{Holder, Key};
use crate::tally::{Tally, grow};
use crate::view::View;
use jtrace_trace::{Estimate, MemoryKind, Process};
pub use levels::Levels;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;
pub use trend::{Growth, Pattern, Trend};

/// How many callers say where a function was called from.
const CALLERS_NAMED: usize = 2;

#[derive(Clone, Copy, Default)]
pub struct Bytes {
    /// As its process began to exit, or was last seen.
    pub live: Estimate,
    /// When its process held most.
    pub at_peak: Estimate,
    pub allocated: u64,
    /// The part of `live` that destructors and the like then freed.
    pub freed_at_exit: u64,
}

impl Bytes {
    pub fn add(&mut self, other: &Self) {
        self.live.add(other.live);
        self.at_peak.add(other.at_peak);
        grow(&mut self.allocated, other.allocated);
        grow(&mut self.freed_at_exit, other.freed_at_exit);
    }

    /// What rankings go by: the bytes held, and then the bytes allocated.
    pub fn weight(&self) -> (u64, u64) {
        (self.live.bytes.max(self.at_peak.bytes), self.allocated)
    }
}

/// One process's memory of one kind from one stack. Several slices may have the same path.
pub struct Slice<'run> {
    pub path: Path<'run>,
    pub process: u32,
    pub kind: MemoryKind,
    pub bytes: Bytes,
    /// Its live bytes over time.
    pub levels: &'run Levels,
}

pub fn slices<'run>(run: &'run Summary, view: &View) -> impl Iterator<Item = Slice<'run>> {
    let slice = move |(key, holder): (&Key, &'run Holder)| {
        let mut path = run.definitions.path(key.stack, 0, view);
        if !view.runtime_frames {
            wrappers::drop_allocator(&mut path.places);
        }
        let bytes = run.memory.bytes_of(key, holder);
        Slice { path, process: key.process, kind: key.kind, bytes, levels: &holder.levels }
    };
    run.memory.holders.iter().map(slice).filter(|slice| view.keeps(&slice.path))
}

/// One function's memory of one kind in one process.
pub struct Holding<'run> {
    /// Its line with the most.
    pub place: Place<'run>,
    /// The callers in its stack with the most, innermost first.
    pub callers: Vec<Name<'run>>,
    pub process: u32,
    pub kind: MemoryKind,
    pub bytes: Bytes,
    pub levels: Levels,
    pub trend: Trend,
}

#[derive(Default)]
struct HoldingBuilder<'run> {
    lines: Tally<Place<'run>>,
    /// The weight of its largest stack, and the callers in that one.
    largest_weight: (u64, u64),
    callers: Vec<Name<'run>>,
    bytes: Bytes,
    levels: Vec<&'run Levels>,
}

impl<'run> HoldingBuilder<'run> {
    fn add(&mut self, slice: &Slice<'run>) {
        let weight = slice.bytes.weight();
        let (held, allocated) = weight;
        // Churn decides only among lines that hold nothing.
        self.lines.add(slice.path.leaf(), held.saturating_mul(1 << 10).saturating_add(allocated >> 10));
        if weight > self.largest_weight {
            let callers = slice.path.own_places().iter().rev().skip(1).map(|place| place.name);
            let named = callers.filter(|name| !name.is_address() && *name != slice.path.leaf().name);
            self.largest_weight = weight;
            self.callers = named.take(CALLERS_NAMED).collect();
        }
        self.bytes.add(&slice.bytes);
        self.levels.push(slice.levels);
    }
}

/// Those that hold most come first.
pub fn holdings<'run>(run: &'run Summary, view: &View) -> Vec<Holding<'run>> {
    let mut builders = BTreeMap::<_, HoldingBuilder>::new();
    for slice in slices(run, view) {
        builders.entry((slice.path.leaf().name, slice.process, slice.kind)).or_default().add(&slice);
    }
    let lives = lives(run);
    let mut holdings = Vec::from_iter(builders.into_iter().map(|((_, process, kind), builder)| {
        let levels = Levels::sum(&builder.levels);
        Holding {
            place: builder.lines.top().unwrap_or_default(),
            callers: builder.callers,
            process,
            kind,
            trend: Trend::of(&levels, &lives.get(&process).cloned().unwrap_or_default(), &builder.bytes),
            bytes: builder.bytes,
            levels,
        }
    }));
    holdings.sort_by_key(|holding| std::cmp::Reverse(holding.bytes.weight()));
    holdings
}

/// One process's resident size.
pub struct Size<'run> {
    pub process: &'run Process,
    /// Until it began to exit.
    pub life: Range<u64>,
    pub peak_bytes: Option<u64>,
    pub resident: &'run Levels,
    /// Growth is judged by this part, which the kernel cannot drop and read again.
    pub anonymous: &'run Levels,
    pub growth: Option<Growth>,
    pub is_killed_for_memory: bool,
}

/// The largest first. A process that was never read is not among them.
pub fn sizes(run: &Summary) -> Vec<Size<'_>> {
    let lives = lives(run);
    let definitions = &run.definitions;
    let first_pid = definitions.processes.get(&1).map(|process| process.pid);
    let has_other_end = definitions.end.as_ref().is_some_and(|end| {
        end.exit_code.is_some() || end.signal.as_ref().is_some_and(|signal| signal != "SIGKILL")
    });
    let mut sizes = Vec::from_iter(run.memory.processes.iter().filter_map(|(id, memory)| {
        let process = definitions.processes.get(id)?;
        let life = lives.get(id)?.clone();
        Some(Size {
            process,
            peak_bytes: Some(memory.peak_resident_bytes).filter(|bytes| *bytes != 0),
            resident: &memory.resident,
            anonymous: &memory.anonymous,
            growth: Growth::of(&memory.anonymous, &life, 0.0),
            // The first process's status is known, and may show that the victim was another.
            is_killed_for_memory: memory.is_killed && !(has_other_end && Some(process.pid) == first_pid),
            life,
        })
    }));
    sizes.sort_by_key(|size| std::cmp::Reverse(size.peak_bytes));
    sizes
}

/// The peak of the largest process.
pub fn peak_resident_bytes(run: &Summary) -> Option<u64> {
    run.memory.processes.values().map(|memory| memory.peak_resident_bytes).max().filter(|bytes| *bytes != 0)
}

/// By process, from its first thread's start until it began to exit.
fn lives(run: &Summary) -> FxHashMap<u32, Range<u64>> {
    let mut lives = FxHashMap::<u32, Range<u64>>::default();
    for thread in run.definitions.threads.values() {
        let end = run.definitions.thread_ends.get(&thread.id).map_or(run.duration_ns(), |end| end.time);
        let exit = run.memory.processes.get(&thread.process).and_then(|memory| memory.exit_began);
        let end = end.min(exit.unwrap_or(u64::MAX));
        let life = lives.entry(thread.process).or_insert(thread.start..end);
        *life = life.start.min(thread.start)..life.end.max(end);
    }
    lives
}
