//! Each process's resident size over time, read from `/proc` at no cost to it, and whether it was killed for memory.

use crate::sources::oom_kills::OomKills;
use crate::sources::procfs;
use crate::tables::Definitions;
use jtrace_protocol::layout::{Control, Slot};
use jtrace_trace::{MemoryEnd, ProcessId, Resident};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// A process is read about this often for its age so far, within the limits below.
const READINGS_PER_AGE: u64 = 32;
const SHORTEST_INTERVAL_NS: u64 = 15_000_000;
const LONGEST_INTERVAL_NS: u64 = 200_000_000;
/// Others wait their turn.
const READ_AT_ONCE: usize = 8;
/// After so many processes, a new one is read only once it has lived for an interval. Most of a build's end sooner.
const READ_AT_BIRTH: u64 = 16;
const KILLS_INTERVAL_NS: u64 = 1_000_000_000;

#[derive(Default)]
struct Watched {
    first_seen: Option<u64>,
    next_reading: u64,
    bytes: u64,
    most_threads: u64,
    /// The part of its resident size that is jtrace's rings.
    ring_bytes: u64,
    /// The kernel's peak for the pid when this program began.
    inherited_peak_bytes: u64,
    is_exiting: bool,
}

pub struct ResidentWatch {
    definitions: Definitions,
    has_rings: bool,
    processes: FxHashMap<ProcessId, Watched>,
    processes_seen: u64,
    kills: OomKills,
    next_look_at_kills: u64,
}

impl ResidentWatch {
    pub fn of_traced(definitions: Definitions) -> Self {
        Self { has_rings: true, ..Self::of_attached(definitions, std::process::id()) }
    }

    pub fn of_attached(definitions: Definitions, pid: u32) -> Self {
        Self {
            definitions,
            has_rings: false,
            processes: FxHashMap::default(),
            processes_seen: 0,
            kills: OomKills::around(pid),
            next_look_at_kills: KILLS_INTERVAL_NS,
        }
    }

    /// `living` are ids and pids.
    pub fn look(&mut self, living: impl Iterator<Item = (ProcessId, u32)>, now: u64) {
        let next_reading = |process| self.processes.get(&process).map_or(now, |watched| watched.next_reading);
        let mut due = Vec::from_iter(living.map(|(process, pid)| (next_reading(process), process, pid)));
        due.retain(|(time, ..)| *time <= now);
        due.sort_unstable();
        for (_, process, pid) in due.into_iter().take(READ_AT_ONCE) {
            self.read(process, pid, now);
        }
        if now >= self.next_look_at_kills {
            self.next_look_at_kills = now + KILLS_INTERVAL_NS;
            self.kills.look(now);
        }
    }

    fn read(&mut self, process: ProcessId, pid: u32, now: u64) {
        let watched = self.processes.entry(process).or_default();
        let is_new = watched.first_seen.is_none();
        self.processes_seen += u64::from(is_new);
        let age = now.saturating_sub(*watched.first_seen.get_or_insert(now));
        watched.next_reading =
            now + (age / READINGS_PER_AGE).clamp(SHORTEST_INTERVAL_NS, LONGEST_INTERVAL_NS);
        if is_new && self.has_rings && self.processes_seen > READ_AT_BIRTH {
            return;
        }
        let Some(status) = procfs::details(pid).filter(|status| status.vmrss.is_some()) else { return };
        let bytes = |kibibytes: Option<u64>| kibibytes.unwrap_or(0) * 1024;
        if self.has_rings {
            watched.most_threads = watched.most_threads.max(status.threads);
            let most = watched.most_threads * size_of::<Slot>() as u64 + size_of::<Control>() as u64;
            watched.ring_bytes = bytes(status.rssshmem).min(most);
        }
        let reading = Resident {
            process: process.0,
            time: now,
            bytes: bytes(status.vmrss).saturating_sub(watched.ring_bytes),
            anonymous_bytes: bytes(status.rssanon.or(status.vmrss)) + bytes(status.vmswap),
            peak_bytes: bytes(status.vmhwm).saturating_sub(watched.ring_bytes),
        };
        self.definitions.send(reading);
        watched.bytes = reading.bytes;
    }

    pub fn program_loaded(&mut self, process: ProcessId, inherited_peak_bytes: u64) {
        self.processes.entry(process).or_default().inherited_peak_bytes = inherited_peak_bytes;
    }

    /// `peak_bytes` is what the process has had from the kernel.
    pub fn exiting(&mut self, process: ProcessId, peak_bytes: u64, time: u64) {
        let watched = self.processes.entry(process).or_default();
        watched.is_exiting = true;
        if peak_bytes > watched.inherited_peak_bytes {
            let peak_bytes = peak_bytes.saturating_sub(watched.ring_bytes);
            self.definitions.send(Resident { process: process.0, time, peak_bytes, ..Resident::default() });
        }
    }

    pub fn forget(&mut self, process: ProcessId) {
        self.processes.remove(&process);
    }

    /// For those that are gone, and not by an `exec`. The kernel kills the largest.
    pub fn end(&mut self, processes: impl IntoIterator<Item = ProcessId>, now: u64) {
        let ended = processes.into_iter().filter_map(|process| self.processes.remove_entry(&process));
        let mut vanished = Vec::from_iter(ended.filter(|(_, watched)| !watched.is_exiting));
        if vanished.is_empty() {
            return;
        }
        self.kills.look(now);
        vanished.sort_by_key(|(_, watched)| Reverse(watched.bytes));
        for (process, _) in vanished.into_iter().take_while(|_| self.kills.claim()) {
            self.definitions.send(MemoryEnd { process: process.0, time: now, is_killed: true });
        }
    }
}
