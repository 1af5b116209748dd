//! The watched processes and threads: how they begin, start other programs and end.

use super::census::{Census, NewProcess};
use super::member::{Identity, Member};
use super::target::command_or_name;
use super::thread::{ThreadStart, WatchedThread};
use super::timeline::{State, Timeline};
use super::usage::{self, Usage};
use crate::sources::perf::TaskChange;
use crate::sources::procfs;
use crate::tables::Tables;
use jtrace_trace::{ProcessId, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::sync::Arc;

pub struct Family {
    tables: Arc<Tables>,
    reads_python: bool,
    /// By pid.
    pub members: FxHashMap<u32, Member>,
    /// The living ones, by tid.
    pub threads: FxHashMap<u32, WatchedThread>,
    /// They are yet to be settled.
    pub ended: Vec<WatchedThread>,
    pub ended_processes: Vec<ProcessId>,
    last_process: u32,
    last_thread: u32,
}

impl Family {
    pub fn new(tables: Arc<Tables>, reads_python: bool) -> Self {
        Self {
            tables,
            reads_python,
            members: FxHashMap::default(),
            threads: FxHashMap::default(),
            ended: Vec::new(),
            ended_processes: Vec::new(),
            last_process: 0,
            last_thread: 0,
        }
    }

    fn id_of(&self, pid: u32) -> ProcessId {
        self.members.get(&pid).map_or(ProcessId::NONE, |member| member.process.id)
    }

    fn new_member(&mut self, pid: u32, parent: ProcessId, command: Vec<String>, start: u64) -> Member {
        self.last_process += 1;
        let id = self.last_process;
        self.tables.definitions.send(jtrace_trace::Process {
            id,
            pid,
            parent: parent.0,
            start,
            command: command.clone(),
        });
        Member::new(ProcessId(id), pid, command, self.reads_python, &self.tables)
    }

    /// For one whose start was not seen. It has no threads yet.
    pub fn add_running_process(&mut self, pid: u32, parent: ProcessId, time: u64) {
        let Some(status) = procfs::status(pid).filter(|_| procfs::is_running(pid)) else { return };
        let mut member = self.new_member(pid, parent, command_or_name(pid, &status.comm), time);
        member.identity = Some(Identity::of(&status));
        member.read_mappings(time, &self.tables);
        self.members.insert(pid, member);
    }

    pub fn add_descendants(&mut self, census: &mut Census, time: u64) {
        for NewProcess { pid, parent_pid } in census.new_descendants(|pid| self.members.contains_key(&pid)) {
            self.add_running_process(pid, self.id_of(parent_pid), time);
        }
    }

    fn add_thread(&mut self, pid: u32, start: ThreadStart) {
        let Some(member) = self.members.get_mut(&pid) else { return };
        self.last_thread += 1;
        let id = self.last_thread;
        let process = member.process.id.0;
        self.tables.definitions.send(jtrace_trace::Thread { id, process, tid: start.tid, start: start.time });
        let thread = WatchedThread::new(ThreadId(id), start, member);
        member.tids.insert(thread.inner_tid);
        self.threads.insert(thread.tid, thread);
    }

    /// For one whose start was not seen.
    pub fn add_running_thread(&mut self, pid: u32, tid: u32, has_switches: bool, time: u64) {
        let status = procfs::thread_status(pid, tid).filter(|_| procfs::is_alive(tid));
        let Some((status, scheduling)) = status.zip(usage::scheduling(pid, tid)) else { return };
        let state = if status.state == 'R' { State::Running } else { State::Blocked };
        let timeline = if has_switches { Timeline::by_switches(state, time) } else { Timeline::default() };
        let usage = Usage::new(scheduling, &status);
        self.add_thread(pid, ThreadStart { tid, name: status.comm, time, usage, timeline });
    }

    /// For a thread that perf events tell of, though the record of its start was lost.
    pub fn add_missed_thread(&mut self, pid: u32, tid: u32, time: u64) {
        if !self.members.contains_key(&pid) {
            self.add_running_process(pid, ProcessId::NONE, time);
        }
        self.add_running_thread(pid, tid, true, time);
    }

    fn end_thread(&mut self, tid: u32, time: u64) {
        let Some(mut thread) = self.threads.remove(&tid) else { return };
        thread.timeline.advance(time);
        thread.timeline.end_wait();
        thread.end =
            Some(if thread.timeline.has_switches() { time.max(thread.start) } else { thread.alive_at });
        if let Some(member) = self.members.get_mut(&thread.process.pid) {
            member.tids.remove(&thread.inner_tid);
        }
        self.ended.push(thread);
    }

    fn end_threads_where(&mut self, time: u64, has_ended: impl Fn(&WatchedThread) -> bool) {
        let ended = self.threads.values().filter(|thread| has_ended(thread));
        for tid in Vec::from_iter(ended.map(|thread| thread.tid)) {
            self.end_thread(tid, time);
        }
    }

    fn end_process(&mut self, pid: u32, time: u64) {
        let Some(member) = self.members.remove(&pid) else { return };
        if !member.tids.is_empty() {
            self.end_threads_where(time, |thread| thread.process.pid == pid);
        }
        self.ended_processes.push(member.process.id);
    }

    /// Takes what perf events tell.
    pub fn take(&mut self, change: TaskChange, pid: u32, tid: u32, time: u64) {
        match change {
            TaskChange::Began { parent_pid, parent_tid } => {
                self.begin(pid, tid, parent_pid, parent_tid, time)
            }
            TaskChange::Renamed(name) => {
                if let Some(thread) = self.threads.get_mut(&tid) {
                    thread.name = name;
                }
            }
            TaskChange::StartedProgram { name } => self.start_program(pid, name, time),
            TaskChange::MappedCode(mapping) => {
                if let Some(member) = self.members.get_mut(&pid) {
                    member.map(&mapping, tid, time, &self.tables);
                }
            }
            TaskChange::Ended => {
                self.end_thread(tid, time);
                if self.members.get(&pid).is_some_and(|member| member.tids.is_empty()) {
                    self.end_process(pid, time);
                }
            }
        }
    }

    fn begin(&mut self, pid: u32, tid: u32, parent_pid: u32, parent_tid: u32, time: u64) {
        // A thread that began just as we attached may be known already.
        if self.threads.contains_key(&tid) {
            return;
        }
        if !self.members.contains_key(&pid) {
            let Some(parent) = self.members.get(&parent_pid) else { return };
            let mut member = self.new_member(pid, parent.process.id, parent.command.clone(), time);
            member.inherit(&self.members[&parent_pid]);
            self.members.insert(pid, member);
        }
        let name = self.threads.get(&parent_tid).map(|parent| parent.name.clone()).unwrap_or_default();
        let timeline = Timeline::by_switches(State::Queued, time);
        self.add_thread(pid, ThreadStart { tid, name, time, usage: Usage::default(), timeline });
    }

    fn start_program(&mut self, pid: u32, name: String, time: u64) {
        let before = self.id_of(pid);
        let survivor = self.threads.values_mut().find(|thread| thread.process.pid == pid);
        let usage = survivor.map_or(Usage::default(), |thread| {
            thread.timeline.advance(time);
            thread.totals()
        });
        self.end_process(pid, time);
        let member = self.new_member(pid, before, command_or_name(pid, &name), time);
        self.members.insert(pid, member);
        let timeline = Timeline::by_switches(State::Running, time);
        self.add_thread(pid, ThreadStart { tid: pid, name, time, usage, timeline });
    }

    /// Compares a process with `/proc`, for what perf events do not tell of it.
    pub fn check(&mut self, pid: u32, has_perf: bool, now: u64) {
        let Some(member) = self.members.get_mut(&pid) else { return };
        let Some(status) = procfs::status(pid).filter(|status| status.state != 'Z' || status.num_threads > 1)
        else {
            // Its last records are still to come, unless they were lost.
            if !has_perf || std::mem::replace(&mut member.was_missing, true) {
                self.end_process(pid, now);
            }
            return;
        };
        member.process.stops.set(matches!(status.state, 'T' | 't'), now);
        let identity = Identity::of(&status);
        let known = *member.identity.get_or_insert(identity);
        if known.start_ticks != identity.start_ticks {
            return self.end_process(pid, now);
        }
        if has_perf {
            return;
        }
        if known != identity && status.vsize != 0 {
            let before = member.process.id;
            self.end_process(pid, now);
            self.add_running_process(pid, before, now);
        }
        self.list_threads(pid, now);
    }

    fn list_threads(&mut self, pid: u32, now: u64) {
        let tids = FxHashSet::from_iter(procfs::tids_of(pid));
        self.end_threads_where(now, |thread| thread.process.pid == pid && !tids.contains(&thread.tid));
        for tid in tids {
            if !self.threads.contains_key(&tid) {
                self.add_running_thread(pid, tid, false, now);
            }
        }
    }

    /// The other threads' waits are only added up, which costs far less.
    pub fn follow_loops_of_busiest(&mut self, count: usize, now: u64) {
        let mut threads = Vec::from_iter(self.threads.values_mut());
        // A followed thread's time counts double, so that it stays followed until another is clearly busier.
        threads.sort_by_key(|thread| Reverse(thread.unsettled_cpu_ns() << u32::from(thread.follows_loops)));
        for (rank, thread) in threads.into_iter().enumerate() {
            let was_followed = std::mem::replace(&mut thread.follows_loops, rank < count);
            if was_followed && !thread.follows_loops {
                thread.timeline.gaps.push(now);
            }
        }
    }

    /// For when records have been lost, or for threads that perf events do not follow.
    pub fn end_vanished_threads(&mut self, now: u64) {
        self.end_threads_where(now, |thread| !procfs::thread_exists(thread.process.pid, thread.tid));
    }
}
