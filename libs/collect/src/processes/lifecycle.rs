//! Threads and processes: how they begin, fork, exec and end.

use super::descriptors::Descriptors;
use super::process::Process;
use crate::sources::procfs;
use crate::sources::rings::SlotIndex;
use crate::tables::Definitions;
use jtrace_protocol::message::{ThreadStarted, Usage};
use jtrace_trace::{ProcessId, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A child may announce itself after its parent has gone, and still needs what it inherited.
const DEAD_REMEMBERED: usize = 64;
const DEAD_REMEMBERED_NS: u64 = 2_000_000_000;

const MOST_AWAITED: usize = 256;

/// A pid, with the namespace in which it means something.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Pid {
    namespace: u64,
    number: u32,
}

#[derive(Clone)]
pub struct NewThread {
    pub id: ThreadId,
    pub tid: u32,
    pub process: Arc<Process>,
    pub start: u64,
    pub usage: Usage,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Ending {
    pub time: u64,
    /// If an `exec` ended it: the usage that the new program's first thread started with.
    pub usage_after_exec: Option<Usage>,
}

pub enum LifeEvent {
    ThreadBegan(NewThread),
    /// No more records will come from it.
    ThreadOver(ThreadId, Ending),
    /// With its last thread's ending.
    ProcessOver(Arc<Process>, Ending),
    /// No child of it can turn up any more.
    ProcessForgotten(ProcessId),
}

struct ProcessEntry {
    process: Arc<Process>,
    /// The library's number for the image, or `None` if it has no library.
    number: Option<u32>,
    pid: Pid,
    command: Vec<String>,
    threads: FxHashMap<u32, ThreadId>,
    ending_at: Option<u64>,
}

struct ThreadEntry {
    process: ProcessId,
    tid: u32,
    slot: Option<SlotIndex>,
    first_usage: Usage,
    /// It said so at this time, and may still make calls.
    ending_at: Option<u64>,
}

/// A child that has not announced itself yet. Its parent may meanwhile close what the child has inherited.
struct AwaitedChild {
    parent: ProcessId,
    pid: u32,
    descriptors: Descriptors,
}

pub struct Lifecycle {
    definitions: Definitions,
    /// Threads' starts are cut to the part of the run that is recorded.
    window: Range<u64>,
    own_namespace: u64,
    processes: FxHashMap<ProcessId, ProcessEntry>,
    by_number: FxHashMap<u32, ProcessId>,
    by_pid: FxHashMap<Pid, ProcessId>,
    threads: FxHashMap<ThreadId, ThreadEntry>,
    /// Those that have said that they or their process are ending.
    ending: FxHashSet<ThreadId>,
    dead: VecDeque<(ProcessId, u64)>,
    awaited: VecDeque<AwaitedChild>,
    last_process: u32,
    last_thread: u32,
    pub events: Vec<LifeEvent>,
}

impl Lifecycle {
    pub fn new(definitions: Definitions, window: Range<u64>, own_namespace: u64) -> Self {
        Self {
            definitions,
            window,
            own_namespace,
            processes: FxHashMap::default(),
            by_number: FxHashMap::default(),
            by_pid: FxHashMap::default(),
            threads: FxHashMap::default(),
            ending: FxHashSet::default(),
            dead: VecDeque::new(),
            awaited: VecDeque::new(),
            last_process: 0,
            last_thread: 0,
            events: Vec::new(),
        }
    }

    fn visible(&self, number: u32) -> Pid {
        Pid { namespace: self.own_namespace, number }
    }

    fn entry_of(&self, thread: ThreadId) -> Option<&ProcessEntry> {
        self.processes.get(&self.threads.get(&thread)?.process)
    }

    pub fn process_of(&self, thread: ThreadId) -> Option<Arc<Process>> {
        Some(self.entry_of(thread)?.process.clone())
    }

    pub fn program_of(&self, thread: ThreadId) -> Option<&str> {
        Some(self.entry_of(thread)?.command.first()?)
    }

    /// Those that we could ask the kernel about.
    pub fn visible_processes(&self) -> impl Iterator<Item = &Arc<Process>> {
        let entries = self.by_pid.values().filter_map(|id| self.processes.get(id));
        entries.map(|entry| &entry.process).filter(|process| process.is_visible)
    }

    pub fn knows_pid(&self, pid: u32) -> bool {
        self.by_pid.contains_key(&self.visible(pid))
    }

    fn add_process(&mut self, number: Option<u32>, pid: Pid) -> ProcessId {
        self.last_process += 1;
        let id = ProcessId(self.last_process);
        let process = Process {
            id,
            pid: pid.number,
            is_visible: pid.namespace == self.own_namespace,
            ..Process::default()
        };
        let entry = ProcessEntry {
            process: Arc::new(process),
            number,
            pid,
            command: Vec::new(),
            threads: FxHashMap::default(),
            ending_at: None,
        };
        self.processes.insert(id, entry);
        self.by_number.extend(number.map(|number| (number, id)));
        id
    }

    fn add_thread(&mut self, process: ProcessId, tid: u32, start: u64, usage: Usage) -> ThreadId {
        self.last_thread += 1;
        let id = ThreadId(self.last_thread);
        let entry = self.processes.get_mut(&process).expect("the caller has just found it");
        entry.threads.insert(tid, id);
        self.threads
            .insert(id, ThreadEntry { process, tid, slot: None, first_usage: usage, ending_at: None });
        let shown_start = start.clamp(self.window.start, self.window.end);
        self.definitions.send(jtrace_trace::Thread { id: id.0, process: process.0, tid, start: shown_start });
        self.events.push(LifeEvent::ThreadBegan(NewThread {
            id,
            tid,
            process: entry.process.clone(),
            start,
            usage,
        }));
        id
    }

    /// Begins the thread, unless it is known from a sample or is back from a `vfork`.
    pub fn thread_started(&mut self, started: &ThreadStarted, slot: SlotIndex, time: u64) -> ThreadId {
        let process = self.by_number.get(&started.process).copied().unwrap_or_else(|| {
            // Without `/proc`, as after `chroot`, a process cannot tell. Most likely it is in ours.
            let namespace =
                if started.pid_namespace == 0 { self.own_namespace } else { started.pid_namespace };
            self.add_process(Some(started.process), Pid { namespace, number: started.owner.pid })
        });
        let tid = started.owner.tid;
        let known = self.processes[&process].threads.get(&tid).copied();
        let thread = match known {
            Some(known) if self.threads[&known].slot.is_none_or(|own| own == slot) => known,
            _ => {
                let thread = self.add_thread(process, tid, time, started.usage);
                // The kernel may have given a tid out again.
                if let Some(earlier) = known {
                    self.end_thread(earlier, time, None);
                }
                thread
            }
        };
        self.threads.entry(thread).and_modify(|entry| entry.slot = Some(slot));
        thread
    }

    pub fn program_loaded(&mut self, thread: ThreadId, parent_pid: u32, command: Vec<String>, time: u64) {
        let Some(&ThreadEntry { process, first_usage, .. }) = self.threads.get(&thread) else { return };
        let parent = Pid { number: parent_pid, ..self.processes[&process].pid };
        let parent = self.by_pid.get(&parent).copied().unwrap_or_default();
        self.begin_image(process, parent, command, time, Some(first_usage));
    }

    /// Ends the image that had this pid before, which is then the new one's parent.
    fn begin_image(
        &mut self,
        id: ProcessId,
        parent: ProcessId,
        command: Vec<String>,
        time: u64,
        usage: Option<Usage>,
    ) {
        let entry = &self.processes[&id];
        let earlier = self.by_pid.get(&entry.pid).copied().filter(|earlier| *earlier != id);
        if let Some(earlier) = earlier.and_then(|earlier| self.processes.get(&earlier)) {
            entry.process.descriptors.copy_from(&earlier.process.descriptors);
        }
        self.describe(id, earlier.unwrap_or(parent), command, time, usage);
    }

    pub fn await_child(&mut self, parent: &Process, pid: u32) {
        if self.find_thread(pid, pid).is_none() {
            let descriptors = Descriptors::default();
            descriptors.copy_from(&parent.descriptors);
            self.awaited.truncate(MOST_AWAITED - 1);
            self.awaited.push_front(AwaitedChild { parent: parent.id, pid, descriptors });
        }
    }

    /// Returns the parent, if it is known.
    pub fn forked(&mut self, thread: ThreadId, parent_number: u32, time: u64) -> Option<ProcessId> {
        let child = self.process_of(thread)?;
        let parent_id = self.by_number.get(&parent_number).copied().filter(|parent| *parent != child.id);
        let parent = parent_id.and_then(|parent| self.processes.get(&parent));
        if let Some(parent) = parent {
            child.space.copy_from(&parent.process.space);
            child.set_python(parent.process.python());
            child.is_python_itself.store(parent.process.is_python_itself.load(Relaxed), Relaxed);
            let is_this =
                |awaited: &AwaitedChild| awaited.parent == parent.process.id && awaited.pid == child.pid;
            let awaited = self.awaited.iter().position(is_this).and_then(|index| self.awaited.remove(index));
            let inherited =
                awaited.as_ref().map_or(&parent.process.descriptors, |awaited| &awaited.descriptors);
            child.descriptors.copy_from(inherited);
        }
        let command = parent.map(|parent| parent.command.clone()).unwrap_or_default();
        self.describe(child.id, parent_id.unwrap_or_default(), command, time, None);
        parent_id
    }

    fn describe(
        &mut self,
        id: ProcessId,
        parent: ProcessId,
        command: Vec<String>,
        time: u64,
        usage_after_exec: Option<Usage>,
    ) {
        let Some(entry) = self.processes.get_mut(&id) else { return };
        entry.command.clone_from(&command);
        self.definitions.send(jtrace_trace::Process {
            id: id.0,
            pid: entry.pid.number,
            parent: parent.0,
            start: time,
            command,
        });
        if let Some(earlier) = self.by_pid.insert(entry.pid, id).filter(|earlier| *earlier != id) {
            self.end_process(earlier, time, usage_after_exec);
        }
    }

    pub fn thread_ending(&mut self, thread: ThreadId, ends_process: bool, time: u64) {
        let Some(entry) = self.threads.get_mut(&thread) else { return };
        entry.ending_at = Some(time);
        self.ending.insert(thread);
        if ends_process && let Some(process) = self.processes.get_mut(&entry.process) {
            process.ending_at = Some(time);
            self.ending.extend(process.threads.values());
        }
    }

    fn entry_of_pid(&self, pid: u32) -> Option<&ProcessEntry> {
        self.processes.get(self.by_pid.get(&self.visible(pid))?)
    }

    pub fn find_thread(&self, pid: u32, tid: u32) -> Option<ThreadId> {
        self.entry_of_pid(pid)?.threads.get(&tid).copied()
    }

    /// For a thread without a ring, which is met for the first time in a sample.
    pub fn add_sampled_thread(&mut self, pid: u32, tid: u32, start: u64) -> Option<ThreadId> {
        let process = *self.by_pid.get(&self.visible(pid))?;
        let is_alive = self.processes.get(&process)?.ending_at.is_none();
        is_alive.then(|| self.add_thread(process, tid, start, Usage::default()))
    }

    /// For a program that cannot load the library.
    pub fn add_sampled_program(&mut self, pid: u32, command: Vec<String>, start: u64) {
        let process = self.add_process(None, self.visible(pid));
        self.begin_image(process, ProcessId::NONE, command, start, Some(Usage::default()));
    }

    /// `None` for a pid that is not known.
    pub fn has_library(&self, pid: u32) -> Option<bool> {
        Some(self.entry_of_pid(pid)?.number.is_some())
    }

    /// Asks the kernel about all threads, or only about those that have said that they are ending.
    pub fn find_gone_threads(&self, all: bool) -> Vec<ThreadId> {
        let is_gone = |thread: &ThreadId| {
            let entry = &self.threads[thread];
            let pid = self.processes[&entry.process].process.visible_pid();
            pid.is_some_and(|pid| !procfs::thread_exists(pid, entry.tid))
        };
        if all {
            self.threads.keys().copied().filter(is_gone).collect()
        } else {
            self.ending.iter().copied().filter(is_gone).collect()
        }
    }

    /// `now` is when it was found to be gone.
    pub fn end_thread(&mut self, thread: ThreadId, now: u64, usage_after_exec: Option<Usage>) {
        let Some(entry) = self.threads.remove(&thread) else { return };
        self.ending.remove(&thread);
        let Some(process) = self.processes.get_mut(&entry.process) else { return };
        let time = entry.ending_at.or(process.ending_at).unwrap_or(now);
        let ending = Ending { time, usage_after_exec };
        self.events.push(LifeEvent::ThreadOver(thread, ending));
        if process.threads.get(&entry.tid) == Some(&thread) {
            process.threads.remove(&entry.tid);
        }
        if process.threads.is_empty() {
            self.events.push(LifeEvent::ProcessOver(process.process.clone(), ending));
            self.dead.push_back((entry.process, now));
        }
    }

    fn end_process(&mut self, id: ProcessId, now: u64, usage_after_exec: Option<Usage>) {
        let threads: Vec<ThreadId> =
            self.processes.get(&id).iter().flat_map(|entry| entry.threads.values().copied()).collect();
        for thread in threads {
            self.end_thread(thread, now, usage_after_exec);
        }
    }

    pub fn end_pid(&mut self, pid: u32, now: u64) {
        if let Some(id) = self.by_pid.remove(&self.visible(pid)) {
            self.end_process(id, now, None);
        }
    }

    pub fn end_all(&mut self, now: u64) {
        let mut threads: Vec<ThreadId> = self.threads.keys().copied().collect();
        threads.sort();
        for thread in threads {
            self.end_thread(thread, now, None);
        }
    }

    pub fn forget_old_processes(&mut self, now: u64) {
        while let Some(&(id, died)) = self.dead.front()
            && (self.dead.len() > DEAD_REMEMBERED || now > died + DEAD_REMEMBERED_NS)
        {
            self.dead.pop_front();
            // A process whose last known thread has ended may start another.
            if self.processes.get(&id).is_some_and(|entry| entry.threads.is_empty())
                && let Some(entry) = self.processes.remove(&id)
            {
                if let Some(number) = entry.number {
                    self.by_number.remove(&number);
                }
                if self.by_pid.get(&entry.pid) == Some(&id) {
                    self.by_pid.remove(&entry.pid);
                }
                self.events.push(LifeEvent::ProcessForgotten(id));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tables::{Tables, testing};
    use jtrace_protocol::layout::Owner;
    use jtrace_trace::Event;

    fn start(lifecycle: &mut Lifecycle, process: u32, owner: Owner, slot: usize) -> ThreadId {
        let usage = Usage { cpu_ns: process.into(), ..Usage::default() };
        lifecycle.thread_started(
            &ThreadStarted { process, owner, usage, ..Default::default() },
            SlotIndex(slot),
            0,
        )
    }

    #[test]
    fn a_vfork_child_that_execs_ends_and_leaves_its_parent_as_it_was() {
        let (tables, definitions) = Tables::new();
        let lifecycle = &mut Lifecycle::new(tables.definitions.clone(), 0..u64::MAX, 1);
        let [shell, child] = [50, 51].map(|pid| Owner { pid, tid: pid });
        let parent = start(lifecycle, 1, shell, 0);
        lifecycle.program_loaded(parent, 1, vec!["sh".into()], 0);
        let borrower = start(lifecycle, 2, child, 0);
        lifecycle.forked(borrower, 1, 10);
        assert_eq!(start(lifecycle, 1, shell, 0), parent);
        let program = start(lifecycle, 3, child, 1);
        lifecycle.program_loaded(program, 50, vec!["ls".into()], 20);

        let over = |event: &LifeEvent| {
            if let LifeEvent::ThreadOver(thread, ending) = event { Some((*thread, *ending)) } else { None }
        };
        let ending = Ending { time: 20, usage_after_exec: Some(Usage { cpu_ns: 3, ..Usage::default() }) };
        assert_eq!(Vec::from_iter(lifecycle.events.iter().filter_map(over)), [(borrower, ending)]);
        let image = |event| {
            if let Event::Process(image) = event {
                Some((image.parent, image.command.concat()))
            } else {
                None
            }
        };
        let images = Vec::from_iter(testing::events(&definitions).into_iter().filter_map(image));
        assert_eq!(images, [(0, "sh".into()), (1, "sh".into()), (2, "ls".into())]);
        assert_eq!(lifecycle.find_thread(51, 51), Some(program));
    }
}
