//! Runs the patch planner on a thread of its own, since a plan for a large file takes long to make.

use super::address_space::Mapped;
use super::process::Process;
use crate::shared_memory::Replies;
use crate::sources::procfs;
use crate::tables::Tables;
use flume::{Receiver, Sender, unbounded};
use jtrace_patch::{Candidate, Host, Occupied, Planner, ProcessPlans, Role, Wanted};
use jtrace_protocol::message::WantsPlan;
use jtrace_trace::{Function, FunctionId, ProcessId};
use procfs_core::process::MMapPath;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::thread::JoinHandle;

enum Task {
    Consider(ProcessId, Candidate),
    Answer { process: Arc<Process>, request: WantsPlan, replies: Arc<Replies> },
    Fork { parent: ProcessId, child: ProcessId },
    Forget(ProcessId),
}

pub struct PatchService {
    wanted: Wanted,
    tables: Arc<Tables>,
    /// It is started when there is first something to patch.
    thread: Option<(Sender<Task>, JoinHandle<Vec<String>>)>,
}

impl PatchService {
    pub fn new(wanted: Wanted, tables: Arc<Tables>) -> Self {
        Self { wanted, tables, thread: None }
    }

    /// Returns false if there is no thread to do it.
    fn send(&self, task: Task) -> bool {
        self.thread.as_ref().is_some_and(|(tasks, _)| tasks.send(task).is_ok())
    }

    pub fn is_wanted(&self, mapped: &Mapped) -> bool {
        !mapped.module.is_jtrace && self.wanted.may_patch(&mapped.module.binary)
    }

    /// The process asks for its plan later.
    pub fn add(&mut self, process: ProcessId, mapped: &Mapped, role: Role) {
        if self.thread.is_none() {
            self.start();
        }
        let binary = mapped.module.binary.clone();
        let candidate = Candidate { binary, bias: mapped.bias, addresses: mapped.addresses.clone(), role };
        self.send(Task::Consider(process, candidate));
    }

    fn start(&mut self) {
        let (sender, tasks) = unbounded();
        let planner = Planner::new(self.wanted.clone());
        let tables = self.tables.clone();
        let builder = std::thread::Builder::new().name("patches".into());
        match builder.spawn(move || serve(&tasks, planner, &tables)) {
            Ok(thread) => self.thread = Some((sender, thread)),
            Err(_) => self.tables.notes.say_gap(
                "jtrace could not start a thread, so some functions were not patched; see `ulimit -u`.",
            ),
        }
    }

    pub fn answer(&self, process: Arc<Process>, request: WantsPlan, replies: &Arc<Replies>) {
        if !self.send(Task::Answer { process, request, replies: replies.clone() }) {
            replies.answer(None);
        }
    }

    pub fn fork(&self, parent: ProcessId, child: ProcessId) {
        self.send(Task::Fork { parent, child });
    }

    pub fn forget(&self, process: ProcessId) {
        self.send(Task::Forget(process));
    }

    /// Says what was not patched.
    pub fn finish(&mut self) {
        let notes = match self.thread.take() {
            Some((tasks, thread)) => {
                drop(tasks);
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            }
            None => Planner::new(self.wanted.clone()).notes(),
        };
        notes.into_iter().for_each(|note| self.tables.notes.say(note));
    }
}

fn serve(tasks: &Receiver<Task>, mut planner: Planner, tables: &Tables) -> Vec<String> {
    let mut processes = FxHashMap::<ProcessId, ProcessPlans>::default();
    for task in tasks {
        match task {
            Task::Consider(process, candidate) => {
                processes.entry(process).or_default().waiting.push_back(candidate)
            }
            Task::Answer { process, request, replies } => {
                let plans = processes.entry(process.id).or_default();
                let steps = planner.answer(plans, request, &RequestingProcess { process: &process, tables });
                process.space.set_patches(plans.patches());
                replies.answer(steps.as_deref());
            }
            Task::Fork { parent, child } => {
                let inherited = processes.get(&parent).map(ProcessPlans::of_forked_child);
                processes.extend(inherited.map(|plans| (child, plans)));
            }
            Task::Forget(process) => _ = processes.remove(&process),
        }
    }
    planner.notes()
}

struct RequestingProcess<'run> {
    process: &'run Process,
    tables: &'run Tables,
}

impl Host for RequestingProcess<'_> {
    /// Without `/proc` only the modules are known.
    fn occupied(&self) -> Occupied {
        let mut occupied = Occupied::default();
        for mapped in self.process.space.latest_layout().modules() {
            occupied.add(&mapped.addresses);
        }
        let Some(pid) = self.process.visible_pid() else { return occupied };
        for mapping in procfs::mappings(pid) {
            let (start, end) = mapping.address;
            match mapping.pathname {
                MMapPath::Stack => occupied.add_stack(&(start..end)),
                _ => occupied.add(&(start..end)),
            }
        }
        if let Some(start) = procfs::heap_start(pid) {
            occupied.add_heap(start);
        }
        occupied
    }

    fn define(&self, function: Function) -> Option<FunctionId> {
        self.tables.functions.define_chosen(function)
    }

    fn note_unpatched(&self, module: &str, explanation: &'static str) {
        self.tables.notes.say_gap_of(module, explanation);
    }
}
