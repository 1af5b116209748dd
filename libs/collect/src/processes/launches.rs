//! Programs that were started and have not been heard from, so that the report can say why.

use crate::sources::procfs;
use crate::tables::Notes;
use crate::untraceable::{Obstacle, obstacle};
use jtrace_trace::{ThreadId, readable};
use rustc_hash::FxHashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A child announces itself at most this long before its parent tells of it. An earlier arrival was another process's.
const EARLIEST_ARRIVAL_NS: u64 = 1_000_000_000;

pub struct Launches {
    notes: Notes,
    /// By pid, with the program that it is expected to announce, if any.
    children: FxHashMap<u32, Option<PathBuf>>,
    /// When each live pid last announced a program. A child may do so before its parent says it exists.
    arrivals: FxHashMap<u32, u64>,
    /// The program that each open `posix_spawn` starts, and when that began.
    spawning: FxHashMap<ThreadId, (PathBuf, u64)>,
}

impl Launches {
    pub fn new(notes: Notes) -> Self {
        Self {
            notes,
            children: FxHashMap::default(),
            arrivals: FxHashMap::default(),
            spawning: FxHashMap::default(),
        }
    }

    pub fn children(&self) -> impl Iterator<Item = u32> {
        self.children.keys().copied()
    }

    pub fn is_in_exec(&self, pid: u32) -> bool {
        matches!(self.children.get(&pid), Some(Some(_)))
    }

    pub fn expect_program(&mut self, pid: u32, program: PathBuf) {
        if let Some(Some(earlier)) = self.children.insert(pid, Some(program)) {
            self.explain(&earlier, true);
        }
    }

    pub fn arrived(&mut self, pid: u32, time: u64) {
        self.children.remove(&pid);
        self.arrivals.insert(pid, time);
    }

    pub fn begin_spawn(&mut self, thread: ThreadId, program: PathBuf, time: u64) {
        self.spawning.insert(thread, (program, time));
    }

    /// `child` is `None` if its pid could not be learnt.
    pub fn spawned(&mut self, thread: ThreadId, child: Option<u32>, time: u64) {
        let (program, began) = self.spawning.remove(&thread).unzip();
        let earliest = began.unwrap_or(time).saturating_sub(EARLIEST_ARRIVAL_NS);
        let Some(child) = child else { return };
        let has_arrived = self.arrivals.get(&child).is_some_and(|arrival| *arrival >= earliest);
        if !has_arrived {
            self.children.entry(child).or_insert(program);
        }
    }

    pub fn failed(&mut self, thread: ThreadId, pid: u32) {
        if self.spawning.remove(&thread).is_none() {
            self.children.entry(pid).and_modify(|expected| *expected = None);
        }
    }

    pub fn gone(&mut self, pid: u32) {
        self.arrivals.remove(&pid);
        if let Some(Some(program)) = self.children.remove(&pid) {
            self.explain(&program, true);
        }
    }

    pub fn finish(&mut self) {
        for (pid, program) in std::mem::take(&mut self.children) {
            if let Some(program) = program {
                self.explain(&program, !procfs::is_running(pid));
            }
        }
    }

    fn explain(&self, program: &Path, has_ended: bool) {
        let unknown = "did not load jtrace's library: it ended first, or ran as another user, in a sandbox or under another jtrace.";
        if let Some(why) = obstacle(program).map(Obstacle::explanation).or(has_ended.then_some(unknown)) {
            let program: PathBuf = program.components().collect();
            self.notes.say_gap_of(&readable(program.as_os_str().as_bytes()), why);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tables::{Tables, testing};

    #[test]
    fn only_a_child_that_never_announced_itself_gets_a_note() {
        let (tables, definitions) = Tables::new();
        let mut launches = Launches::new(tables.notes.clone());
        for (pid, program) in [(10, "/none/early"), (11, "/none/late"), (12, "/none/silent")] {
            launches.begin_spawn(ThreadId(1), program.into(), 0);
            if pid == 10 {
                launches.arrived(pid, 1);
            }
            launches.spawned(ThreadId(1), Some(pid), 2);
        }
        launches.arrived(11, 3);
        (10..=12).for_each(|pid| launches.gone(pid));
        assert!(tables.notes.finish());
        let notes = testing::notes(&definitions);
        assert!(notes.len() == 1 && notes[0].starts_with("/none/silent did not load"), "{notes:?}");
    }
}
