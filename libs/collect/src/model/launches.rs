//! Programs that were started and have not been heard from, so that the report can say why.

use super::Model;
use super::thread::{Task, Thread};
use crate::untraceable::{Obstacle, obstacle};
use jtrace_trace::readable;
use rustc_hash::FxHashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Launches {
    /// By pid, with the program that it is expected to announce, if any.
    children: FxHashMap<u32, Option<PathBuf>>,
    /// When each live pid last announced a program. A child may do so before its parent says it exists.
    arrivals: FxHashMap<u32, u64>,
}

impl Launches {
    pub fn arrived(&mut self, (_, pid): Task, time: u64) {
        self.children.remove(&pid);
        self.arrivals.insert(pid, time);
    }

    pub fn children(&self) -> impl Iterator<Item = u32> {
        self.children.keys().copied()
    }
}

impl Model<'_> {
    pub fn expect_program(&mut self, pid: u32, program: PathBuf) {
        if let Some(Some(earlier)) = self.launches.children.insert(pid, Some(program)) {
            self.explain_untraced(&earlier, true);
        }
    }

    pub(super) fn launching(&mut self, thread: &mut Thread, program: PathBuf) {
        let process = thread.process.borrow();
        let program = Path::new(&*process.descriptors.directory).join(program);
        match thread.open.last().is_some_and(|open| self.catalog.info(open.number()).is_exec) {
            true if process.is_visible => self.expect_program(process.task.1, program),
            true => {}
            false => thread.launching = Some(program),
        }
    }

    /// With 0, the program could not be started.
    pub(super) fn spawned(&mut self, thread: &mut Thread, pid: u32) {
        let (program, process) = (thread.launching.take(), thread.process.borrow());
        let began = thread.batch.last().map_or(thread.latest, |call| call.start);
        if !process.is_visible {
        } else if pid == 0 {
            self.launches.children.entry(process.task.1).and_modify(|expected| *expected = None);
        } else if self
            .launches
            .arrivals
            .get(&pid)
            .is_none_or(|arrival| *arrival < began.saturating_sub(1_000_000_000))
        {
            self.launches.children.entry(pid).or_insert(program);
        }
    }

    pub(super) fn foreign_libc(&mut self, thread: &Thread) {
        let name = thread.process.borrow().command.first().filter(|name| !name.is_empty()).cloned();
        self.output.note_gap(format!(
            "{} {}",
            name.as_deref().unwrap_or("a program"),
            Obstacle::Musl.explanation()
        ));
    }

    pub(super) fn child_gone(&mut self, pid: u32) {
        self.launches.arrivals.remove(&pid);
        if let Some(Some(program)) = self.launches.children.remove(&pid) {
            self.explain_untraced(&program, true);
        }
    }

    pub(super) fn explain_all_untraced(&mut self) {
        for (pid, program) in std::mem::take(&mut self.launches.children) {
            program.inspect(|program| self.explain_untraced(program, !crate::procfs::is_running(pid)));
        }
    }

    fn explain_untraced(&mut self, program: &Path, has_ended: bool) {
        let unknown =
            "did not load jtrace's library: it ended first, or ran as another user or in a sandbox.";
        if let Some(why) = obstacle(program).map(Obstacle::explanation).or(has_ended.then_some(unknown)) {
            let program: PathBuf = program.components().collect();
            self.output.note_gap(format!("{} {why}", readable(program.as_os_str().as_bytes())));
        }
    }
}
