//! One watched program image: what it has mapped, and what may be read of it.

use super::access::{any_thread_of, is_for_other_processor, note_on_no_stacks, why_unreadable};
use super::locks::CustomLocks;
use super::python::{PythonThreads, adopt_interpreter};
use crate::processes::Process;
use crate::processes::address_space::Mapped;
use crate::sources::perf::CodeMapping;
use crate::sources::procfs;
use crate::tables::Tables;
use crate::tables::open_modules::VDSO;
use jtrace_trace::{ProcessId, readable};
use procfs_core::process::{MMapPath, Stat};
use rustc_hash::FxHashSet;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

const TRACED_ALREADY: &str = "is being traced by another jtrace, which knows its calls too. `kill -URG` makes that one print its summaries.";

/// What tells one process from a later one with its pid, and one of its programs from the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Identity {
    pub start_ticks: u64,
    pub code_and_stack: [u64; 2],
}

impl Identity {
    pub fn of(status: &Stat) -> Self {
        Self { start_ticks: status.starttime, code_and_stack: [status.startcode, status.startstack] }
    }
}

pub struct Member {
    pub process: Arc<Process>,
    pub command: Vec<String>,
    /// `None` until it is first read.
    pub identity: Option<Identity>,
    /// `/proc` did not have it at the last check.
    pub was_missing: bool,
    /// Of its living threads, as it sees them itself.
    pub tids: FxHashSet<u32>,
    /// It is in a pid namespace of its own.
    pub is_contained: bool,
    pub is_readable: bool,
    /// A 32-bit program's registers and stacks would be misread.
    pub is_for_other_processor: bool,
    pub python: Option<PythonThreads>,
    pub custom_locks: CustomLocks,
    reads_python: bool,
    program: Option<Mapped>,
}

impl Member {
    pub fn new(id: ProcessId, pid: u32, command: Vec<String>, reads_python: bool, tables: &Tables) -> Self {
        let obstacle = why_unreadable(pid);
        // One that has gone already cannot be read either.
        if let Some(cause) = obstacle.as_ref().filter(|_| procfs::is_alive(any_thread_of(pid))) {
            tables.notes.say(note_on_no_stacks(cause));
        }
        Self {
            process: Arc::new(Process { id, pid, is_visible: true, ..Process::default() }),
            command,
            identity: None,
            was_missing: false,
            tids: FxHashSet::default(),
            is_contained: procfs::inner_id(pid) != pid,
            is_readable: obstacle.is_none(),
            is_for_other_processor: obstacle.is_some() && is_for_other_processor(pid),
            python: None,
            custom_locks: CustomLocks::default(),
            reads_python: reads_python && obstacle.is_none(),
            program: None,
        }
    }

    /// For a child that has just been forked.
    pub fn inherit(&mut self, parent: &Self) {
        self.process.space.copy_from(&parent.process.space);
        self.process.set_python(parent.process.python());
        self.python = parent.python.as_ref().map(|_| PythonThreads::default());
        self.program.clone_from(&parent.program);
    }

    /// Takes in all code that is mapped now.
    pub fn read_mappings(&mut self, now: u64, tables: &Tables) {
        let tid = any_thread_of(self.process.pid);
        let program_inode = std::fs::metadata(format!("/proc/{tid}/exe")).map(|status| status.ino()).ok();
        let mut mappings = procfs::executable_mappings(tid);
        mappings.sort_by_key(|mapping| Some(mapping.inode) != program_inode);
        for mapping in mappings {
            let path = match mapping.pathname {
                MMapPath::Path(path) => path,
                MMapPath::Vdso => "[vdso]".into(),
                MMapPath::Anonymous => "//anon".into(),
                _ => continue,
            };
            let (start, _) = mapping.address;
            let code = CodeMapping { start, offset: mapping.offset, inode: mapping.inode, path };
            self.map(&code, tid, now, tables);
        }
    }

    /// The program itself comes first. `tid` is any of its threads.
    pub fn map(&mut self, mapping: &CodeMapping, tid: u32, time: u64, tables: &Tables) {
        if self.is_for_other_processor {
            return;
        }
        let space = &self.process.space;
        let is_vdso = mapping.path.as_os_str().as_bytes() == b"[vdso]";
        if !is_vdso && mapping.inode == 0 {
            return space.has_generated_code.store(true, Relaxed);
        }
        let path = if is_vdso { Path::new(VDSO) } else { &mapping.path };
        let Some(module) = tables.modules.open(tid, path, mapping.inode, time) else {
            space.has_generated_code.store(true, Relaxed);
            return note_unopened(path, tid, tables);
        };
        let Some(bias) = module.binary.bias(mapping.start, mapping.offset) else { return };
        let mapped = Mapped::new(module, bias);
        let is_known = space
            .latest_layout()
            .find(mapping.start)
            .is_some_and(|known| Arc::ptr_eq(&known.module, &mapped.module));
        // A part of a known module's code may be mapped again, as when it is patched.
        if is_known {
            return;
        }
        space.map(mapped.clone(), time, time);
        if mapped.module.is_jtrace {
            tables.notes.say_of(&self.command[0], TRACED_ALREADY);
        }
        let program = self.program.get_or_insert_with(|| mapped.clone());
        if self.reads_python
            && self.python.is_none()
            && adopt_interpreter(&mapped, program, &self.process, tables)
        {
            self.python = Some(PythonThreads::default());
        }
    }

    /// Returns whether it is stopped, by a signal or a debugger.
    pub fn look_for_stop(&self, now: u64) -> bool {
        let is_stopped = procfs::is_stopped(self.process.pid);
        self.process.stops.set(is_stopped, now);
        is_stopped
    }
}

/// An engine may keep generated code in a file that has no name.
fn note_unopened(path: &Path, tid: u32, tables: &Tables) {
    let name = readable(path.as_os_str().as_bytes());
    let is_library = name.contains(".so") && !name.starts_with("/memfd:");
    if is_library && procfs::is_alive(tid) {
        let explanation = "has been replaced or removed since it was loaded, so its functions have no names.";
        tables.notes.say_of(&name, explanation);
    }
}
