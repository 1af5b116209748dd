//! Ties each wait to what ended it, and each step to what had to come before it.
//!
//! This file takes the nodes in order of time, and passes each to the module for its kind of object.

mod backlog;
mod channels;
mod lifecycles;
mod relations;
mod sync_objects;

use super::window::{Node, Window};
pub use jtrace_trace::Reason;
use jtrace_trace::{Action, GIL_WAIT, Medium, PYTHON_JOIN, Step};
pub use relations::Relations;
use rustc_hash::FxHashMap;

/// A wake this long before a wait may have been folded into a later one, which ended it.
const FOLDED_NS: u64 = 100_000;

/// A node that another depends on.
#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Source {
    /// From [`Window::number_of`].
    pub node: u64,
    pub thread: u32,
    pub time: u64,
    pub stack: u32,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Wake {
    pub by: Source,
    pub reason: Reason,
    /// The waker keeps its own time, so a later wake by another thread would not have had to wait for this one.
    pub is_by_clock: bool,
    /// For a lock: how much longer the wait could be, had the waiter come earlier.
    pub growth_ns: u64,
}

/// How a wait ended, or how a thread began.
#[derive(Clone, Copy, PartialEq, Debug, Default)]
pub enum Outcome {
    /// `pacing` decides what it was.
    #[default]
    Unlinked,
    Woken(Wake),
    /// It did not have to wait. Its time is its function's own.
    Ready,
    /// A sleep or a timeout of fixed length, or a wait for a device. Its time is its function's own.
    Cost,
    /// It keeps to a clock or to the outside world.
    Paced,
    /// It takes as long whatever is fixed, and is no function's fault.
    Fixed,
}

#[derive(Clone, Default)]
pub struct Link {
    pub outcome: Outcome,
    /// What else had to come before the step's end.
    pub needs: Vec<Source>,
    /// The pid of the child that it collected.
    pub reaped: Option<u32>,
}

impl Link {
    fn of(outcome: Outcome) -> Self {
        Self { outcome, ..Self::default() }
    }

    /// It was woken if `by` came while it waited, and otherwise only needed it.
    fn to(by: Source, reason: Reason, step: &Step) -> Self {
        if by.time >= step.start() {
            return Self::of(Outcome::Woken(Wake { by, reason, is_by_clock: false, growth_ns: 0 }));
        }
        Self { needs: vec![by], ..Self::of(Outcome::Ready) }
    }

    pub fn wake(&self) -> Option<&Wake> {
        if let Outcome::Woken(wake) = &self.outcome { Some(wake) } else { None }
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.wake().map(|wake| &wake.by).into_iter().chain(&self.needs)
    }
}

/// A node, with what the linker's parts ask about it.
struct Here<'window> {
    window: &'window Window<'window>,
    index: usize,
    step: &'window Step,
    source: Source,
}

impl Here<'_> {
    fn is_for_gil(&self) -> bool {
        self.window.run.function_name(self.step.function) == GIL_WAIT
    }
}

#[derive(Clone, Default)]
pub struct Linker {
    sync_objects: sync_objects::Objects,
    channels: channels::Channels,
    lifecycles: lifecycles::Lifecycles,
    pub relations: Relations,
    /// Each live thread's latest node.
    latest: FxHashMap<u32, Source>,
}

impl Linker {
    /// Returns a link for each of the window's steps.
    pub fn link(&mut self, window: &Window) -> Vec<Link> {
        let mut links = vec![Link::default(); window.steps.len()];
        for node in &window.nodes {
            self.take(*node, window, &mut links[node.step as usize]);
        }
        self.sync_objects.trim();
        self.channels.trim();
        self.lifecycles.trim();
        links
    }

    fn take(&mut self, node: Node, window: &Window, link: &mut Link) {
        let step = window.step(node);
        let source =
            Source { node: window.number_of(node), thread: step.thread, time: node.time, stack: step.stack };
        let here = &Here { window, index: node.step as usize, step, source };
        match step.action {
            Action::Mark => {}
            _ if step.is_gpu_call() => {}
            Action::Begins => *link = self.lifecycles.begin(here, &mut self.relations),
            Action::Ends => link.needs = self.end(here),
            Action::IsGone => {
                self.lifecycles.depart(here, self.latest.remove(&step.thread), &mut self.relations);
                return;
            }
            Action::Wakes | Action::WakesAll => link.needs = self.wake(here),
            _ if node.is_leaving => *link = self.leave(here),
            _ => self.arrive(here),
        }
        self.latest.insert(step.thread, source);
    }

    fn end(&mut self, here: &Here) -> Vec<Source> {
        self.lifecycles.end(here);
        if here.step.medium != Medium::Process {
            return Vec::new();
        }
        let needs = self.lifecycles.take_unjoined(here, &self.relations);
        for needed in &needs {
            self.relations.depend(here.step.thread, needed.thread);
        }
        needs
    }

    fn wake(&mut self, here: &Here) -> Vec<Source> {
        match here.step.medium {
            Medium::Thread | Medium::Process | Medium::Signal => {
                self.relations.direct_others(here);
                self.lifecycles.wake(here);
                Vec::new()
            }
            Medium::Data | Medium::Counter => {
                self.channels.write(here);
                Vec::new()
            }
            _ => self.sync_objects.wake(here, &mut self.relations),
        }
    }

    fn arrive(&mut self, here: &Here) {
        self.relations.arrive(here);
        match here.step.medium {
            Medium::Condition | Medium::Futex | Medium::Semaphore | Medium::Barrier => {
                self.sync_objects.arrive(here)
            }
            Medium::Room => self.channels.await_room(here),
            _ => {}
        }
    }

    fn leave(&mut self, here: &Here) -> Link {
        let step = here.step;
        let is_on_sync_object = matches!(
            step.medium,
            Medium::Lock
                | Medium::FileLock
                | Medium::Condition
                | Medium::Futex
                | Medium::Semaphore
                | Medium::Barrier
        );
        let linked =
            if is_on_sync_object { self.sync_objects.leave(here, &mut self.relations) } else { None };
        let linked = linked.or_else(|| match (step.action, step.medium) {
            (Action::IsInterrupted, _) | (Action::Waits, Medium::Signal) => self.lifecycles.interrupter(here),
            (Action::TimesOut, Medium::Nothing) => self
                .lifecycles
                .end_polled_for(here, &self.relations)
                .or_else(|| self.lifecycles.pool_flag_polled_for(here, &self.latest)),
            (Action::Waits, Medium::Thread) => self.lifecycles.join(here, &mut self.relations),
            (Action::Waits, Medium::Process) => self.lifecycles.reap(here, &self.latest),
            (Action::Waits, Medium::Data | Medium::Counter) => self.channels.read(here, &self.lifecycles),
            (Action::Waits, Medium::Room) => self.channels.get_room(here),
            (Action::Waits, Medium::Descriptors | Medium::DescriptorsForReply) => {
                self.channels.poll(here, &self.lifecycles)
            }
            _ => None,
        });
        let mut link = linked.unwrap_or_default();
        if step.medium == Medium::Condition
            && step.amount == PYTHON_JOIN
            && let Some(wake) = link.wake()
        {
            link = self.lifecycles.join_python_thread(wake.by, here, &self.relations);
        }
        self.relations.leave(here, &mut link);
        link
    }
}
