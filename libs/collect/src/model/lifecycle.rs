//! Threads and processes: how they begin, fork, exec and end.

use super::Model;
use super::account::Account;
use super::thread::{Life, Process, ProcessRef, Task, Thread, ThreadRef};
use crate::procfs;
use jtrace_protocol::layout::Owner;
use jtrace_protocol::ring::Record;
use jtrace_trace::ThreadEnd;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

/// A child may announce itself after its parent has gone, and still needs what it inherited.
const REMEMBERED_DEAD: usize = 64;

pub struct Tasks {
    pub own_namespace: u64,
    by_number: FxHashMap<u32, ProcessRef>,
    pub by_pid: FxHashMap<Task, ProcessRef>,
    /// By the process's id and the tid.
    pub threads: FxHashMap<(u32, u32), ThreadRef>,
    dead: VecDeque<u32>,
    last_process: u32,
    last_thread: u32,
}

impl Tasks {
    pub fn new() -> Self {
        let (by_number, by_pid, threads, dead) = Default::default();
        Self {
            own_namespace: procfs::own_pid_namespace(),
            by_number,
            by_pid,
            threads,
            dead,
            last_process: 0,
            last_thread: 0,
        }
    }

    pub fn new_process(&mut self, number: u32, task: Task) -> ProcessRef {
        self.last_process += 1;
        let is_visible = task.0 == self.own_namespace;
        Rc::new(RefCell::new(Process {
            id: self.last_process,
            number,
            task,
            is_visible,
            ..Process::default()
        }))
    }
}

impl Model<'_> {
    pub(super) fn announce_thread(&mut self, record: &Record, time: u64) -> ThreadRef {
        let (number, Owner { pid, tid }) = (record.word(0) as u32, Owner::unpack(record.word(1)));
        let process = self.tasks.by_number.get(&number).cloned().unwrap_or_else(|| {
            // Without `/proc`, as after `chroot`, a process cannot tell. Most likely it is in ours.
            let namespace =
                Some(record.word(2)).filter(|inode| *inode != 0).unwrap_or(self.tasks.own_namespace);
            let process = self.tasks.new_process(number, (namespace, pid));
            self.tasks.by_number.insert(number, process.clone());
            process
        });
        self.thread_of(&process, tid, time, record.word(3))
    }

    /// Begins the thread unless it is known.
    pub(super) fn thread_of(&mut self, process: &ProcessRef, tid: u32, time: u64, cpu_ns: u64) -> ThreadRef {
        let key = (process.borrow().id, tid);
        if let Some(known) = self.tasks.threads.get(&key) {
            return known.clone();
        }
        self.tasks.last_thread += 1;
        self.work.threads += 1;
        let (id, start) = (self.tasks.last_thread, time.clamp(self.window.start, self.window.end));
        self.output.emit(jtrace_trace::Thread { id, process: key.0, tid, start });
        let mut thread = Thread::default();
        (thread.id, thread.tid, thread.process, thread.start) = (id, tid, process.clone(), time);
        thread.account = Account::new(time, cpu_ns);
        let thread = Rc::new(RefCell::new(thread));
        process.borrow_mut().threads.insert(tid, Rc::downgrade(&thread));
        self.tasks.threads.insert(key, thread.clone());
        thread
    }

    pub(super) fn exec(&mut self, thread: &ThreadRef, record: &Record, time: u64) {
        let process = thread.borrow().process.clone();
        let task = process.borrow().task;
        process.borrow_mut().command = procfs::arguments(&record.text().collect::<Vec<_>>());
        process.borrow_mut().stub_return = record.word(2);
        process.borrow_mut().space.first_thunk = record.word(3);
        self.work.programs += 1;
        self.launches.arrived(task, time);
        let cpu_ns = thread.borrow().account.cpu_at_start();
        self.begin_image(&process, (task.0, record.word(1) as u32), time, cpu_ns);
    }

    /// Ends the image that had this pid before, whose last thread had used `cpu_ns` by then.
    pub(super) fn begin_image(&mut self, process: &ProcessRef, parent: Task, time: u64, cpu_ns: u64) {
        let task = process.borrow().task;
        let earlier =
            self.tasks.by_pid.insert(task, process.clone()).filter(|earlier| !Rc::ptr_eq(earlier, process));
        let parent =
            earlier.as_ref().or(self.tasks.by_pid.get(&parent)).map_or(0, |parent| parent.borrow().id);
        if let Some(earlier) = earlier {
            process.borrow_mut().descriptors = earlier.borrow().descriptors.clone();
            for old in live_threads(&earlier) {
                if self.complete_exec(&mut old.borrow_mut(), time) {
                    old.borrow_mut().account.saw_cpu(cpu_ns);
                }
                self.end_thread(&old, time);
                old.borrow_mut().life = Life::Replaced;
            }
        }
        self.describe(&process.borrow(), parent, time);
    }

    pub(super) fn fork(&mut self, thread: &ThreadRef, record: &Record, time: u64) {
        let process = thread.borrow().process.clone();
        let parent =
            self.tasks.by_number.get(&(record.word(1) as u32)).filter(|parent| !Rc::ptr_eq(parent, &process));
        let (child, parent) = (&mut *process.borrow_mut(), parent.map(|parent| parent.borrow()));
        if let Some(parent) = &parent {
            (child.command, child.stub_return) = (parent.command.clone(), parent.stub_return);
            (child.space, child.descriptors) = (parent.space.clone(), parent.descriptors.clone());
        }
        child.nvtx = parent.as_ref().map(|parent| parent.nvtx.inherited()).unwrap_or_default();
        let parent = parent.map_or(0, |parent| parent.id);
        self.tasks.by_pid.insert(child.task, process.clone());
        self.describe(child, parent, time);
    }

    fn describe(&mut self, process: &Process, parent: u32, start: u64) {
        let (id, pid, command) = (process.id, process.task.1, process.command.clone());
        self.output.emit(jtrace_trace::Process { id, pid, parent, start, command });
    }

    /// `now` is when it was found to be gone.
    pub fn end_thread(&mut self, thread: &ThreadRef, now: u64) {
        let thread = &mut *thread.borrow_mut();
        let said = match thread.life {
            Life::Running => thread.process.borrow().ending_at,
            Life::Ending(time) => Some(time),
            Life::Ended | Life::Replaced => return,
        };
        let time = said.unwrap_or(now).max(thread.latest).max(thread.start);
        self.abandon_open_calls(thread, time);
        self.park_all(thread, time.min(self.window.end));
        self.flush_calls(thread);
        self.abandon_pushed_ranges(thread, time);
        thread.life = Life::Ended;
        let is_whole =
            !self.recording.has_capture_range && self.window.start <= thread.start && time <= self.window.end;
        let (name, cpu_ns) = (
            thread
                .process
                .borrow_mut()
                .nvtx
                .thread_names
                .remove(&thread.tid)
                .unwrap_or(std::mem::take(&mut thread.name)),
            thread.account.cpu_ns(is_whole),
        );
        self.output.emit(ThreadEnd {
            thread: thread.id,
            time: time.clamp(self.window.start, self.window.end),
            cpu_ns,
            name,
        });

        let process = &mut *thread.process.borrow_mut();
        self.tasks.threads.remove(&(process.id, thread.tid));
        process.threads.remove(&thread.tid);
        if process.threads.is_empty() {
            self.abandon_all_parked(process);
            self.abandon_started_ranges(process, time);
            self.end_gpu(process);
            self.tasks.dead.push_back(process.number);
        }
        if self.tasks.dead.len() > REMEMBERED_DEAD
            && let Some(oldest) = self.tasks.dead.pop_front()
            && self
                .tasks
                .by_number
                .get(&oldest)
                .is_some_and(|old| old.try_borrow().is_ok_and(|old| old.threads.is_empty()))
        {
            self.tasks.by_number.remove(&oldest);
        }
    }

    /// Every process that we know of and could ask the kernel about.
    pub fn pids(&self) -> impl Iterator<Item = u32> {
        let traced = self.tasks.by_pid.keys().filter(|(namespace, _)| *namespace == self.tasks.own_namespace);
        let others = self
            .launches
            .children()
            .filter(|pid| !self.tasks.by_pid.contains_key(&(self.tasks.own_namespace, *pid)));
        traced.map(|(_, pid)| *pid).chain(others)
    }

    pub fn find_gone(&mut self) -> Vec<u32> {
        let now = self.clock.now();
        let without_ring = self.tasks.threads.values().filter(|thread| thread.borrow().reply.is_none());
        for thread in without_ring {
            let thread = &mut *thread.borrow_mut();
            let pid = thread.process.borrow().task.1;
            if thread.life == Life::Running && !procfs::thread_exists(pid, thread.tid) {
                thread.life = Life::Ending(now);
            }
        }
        self.pids().filter(|pid| !procfs::thread_exists(*pid, *pid)).collect()
    }

    pub(super) fn end_pid(&mut self, pid: u32, now: u64) {
        if let Some(process) = self.tasks.by_pid.remove(&(self.tasks.own_namespace, pid)) {
            live_threads(&process).iter().for_each(|thread| self.end_thread(thread, now));
        }
        self.child_gone(pid);
    }

    pub(super) fn end_all_threads(&mut self, now: u64) {
        let mut threads: Vec<_> = self.tasks.threads.values().cloned().collect();
        threads.sort_by_key(|thread| thread.borrow().id);
        threads.iter().for_each(|thread| self.end_thread(thread, now));
    }
}

fn live_threads(process: &ProcessRef) -> Vec<ThreadRef> {
    process.borrow().threads.values().filter_map(std::rc::Weak::upgrade).collect()
}
