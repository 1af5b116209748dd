//! The tracks of one run, each described when it is first used.

use super::proto::{Counter, Process, Thread, Track, UNIT_BYTES};
use super::sequence::Sequence;
use crate::runs::{Interval, Source};
use rustc_hash::FxHashMap;

/// Above every pid that Linux gives out.
const FIRST_SPARE_ID: u32 = 1 << 22;

/// Perfetto merges threads with one id, but two hosts may well use the same.
#[derive(Default)]
pub struct SystemIds {
    owners: FxHashMap<u32, usize>,
    spares: FxHashMap<(usize, u32), u32>,
}

impl SystemIds {
    fn unique(&mut self, run: usize, id: u32) -> u32 {
        if id != 0 && *self.owners.entry(id).or_insert(run) == run {
            return id;
        }
        let next = FIRST_SPARE_ID + self.spares.len() as u32;
        *self.spares.entry((run, id)).or_insert(next)
    }
}

/// One of several tracks with the same name, which between them hold slices that overlap.
struct Lane {
    track: u64,
    busy_until: u64,
}

pub struct Tracks<'export, 'run> {
    source: &'export Source<'run>,
    ids: &'export mut SystemIds,
    /// By pid and by tid, which `exec` keeps.
    processes: FxHashMap<u32, u64>,
    threads: FxHashMap<(u32, u32), u64>,
    /// By program image and name.
    counters: FxHashMap<(u32, String), u64>,
    /// By parent and name.
    lanes: FxHashMap<(u64, String), Vec<Lane>>,
}

impl<'export, 'run> Tracks<'export, 'run> {
    pub fn new(source: &'export Source<'run>, ids: &'export mut SystemIds, sequence: &mut Sequence) -> Self {
        let mut tracks = Self {
            source,
            ids,
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            counters: FxHashMap::default(),
            lanes: FxHashMap::default(),
        };
        // The last program under a pid gives it its name.
        for thread in source.names.threads.keys().rev() {
            tracks.thread(*thread, sequence);
        }
        tracks
    }

    pub fn pid_and_tid(&mut self, thread: u32) -> (u32, u32) {
        let (pid, tid) = self.source.pid_and_tid(thread);
        (self.ids.unique(self.source.index, pid), self.ids.unique(self.source.index, tid))
    }

    pub fn process(&mut self, process: u32, sequence: &mut Sequence) -> u64 {
        let pid = self.ids.unique(self.source.index, self.source.pid(process));
        *self.processes.entry(pid).or_insert_with(|| {
            let process = Some(Process { pid, name: self.source.process_name(process) });
            sequence.track(Track { process, ..Track::default() })
        })
    }

    pub fn thread(&mut self, thread: u32, sequence: &mut Sequence) -> u64 {
        self.process(self.source.names.threads.get(&thread).map_or(0, |thread| thread.process), sequence);
        let (pid, tid) = self.pid_and_tid(thread);
        *self.threads.entry((pid, tid)).or_insert_with(|| {
            let thread = Some(Thread { pid, tid, name: self.source.thread_name(thread).into() });
            sequence.track(Track { thread, ..Track::default() })
        })
    }

    /// For a number of bytes.
    pub fn counter(&mut self, process: u32, name: &str, sequence: &mut Sequence) -> u64 {
        let parent = self.process(process, sequence);
        *self.counters.entry((process, name.into())).or_insert_with(|| {
            let counter = Some(Counter { unit: UNIT_BYTES });
            sequence.track(Track { parent, name: name.into(), counter, ..Track::default() })
        })
    }

    /// For slices that nest.
    pub fn child(&mut self, parent: u64, name: &str, sequence: &mut Sequence) -> u64 {
        self.lane(parent, name, Interval { start: 0, end: 0 }, sequence)
    }

    /// For slices that may overlap in any way: a track that is free when the slice starts.
    pub fn lane(&mut self, parent: u64, name: &str, slice: Interval, sequence: &mut Sequence) -> u64 {
        let lanes = self.lanes.entry((parent, name.into())).or_default();
        if let Some(free) = lanes.iter_mut().find(|lane| lane.busy_until <= slice.start) {
            free.busy_until = slice.end;
            return free.track;
        }
        let track = sequence.track(Track { parent, name: name.into(), ..Track::default() });
        lanes.push(Lane { track, busy_until: slice.end });
        track
    }
}
