//! What is known about one thread, and about its process.

use super::account::{Account, Taken};
use super::address_space::AddressSpace;
use super::calls::Open;
use super::files::Descriptors;
use super::functions::{Activations, Parked};
use super::patching::Requests;
use jtrace_protocol::plan::{FIRST_SEGMENT, NO_PLAN};
use jtrace_protocol::ring::Record;
use jtrace_trace::{Call, readable};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering::Release};

pub type ThreadRef = Rc<RefCell<Thread>>;
pub type ProcessRef = Rc<RefCell<Process>>;

/// A pid or tid, with the namespace in which it means something.
pub type Task = (u64, u32);

#[derive(Default)]
pub struct Process {
    pub id: u32,
    /// The library's number for this image, or 0 if it has no library.
    pub number: u32,
    pub task: Task,
    /// In our own pid namespace.
    pub is_visible: bool,
    pub command: Vec<String>,
    pub threads: FxHashMap<u32, std::rc::Weak<RefCell<Thread>>>,
    pub space: AddressSpace,
    pub descriptors: Descriptors,
    /// The latest stack of each call site.
    pub sites: FxHashMap<Site, u32>,
    /// See `Message::Exec`.
    pub stub_return: u64,
    pub ending_at: Option<u64>,
    pub requests: Requests,
    pub nvtx: super::nvtx::ProcessRanges,
    pub cuda: super::cuda::Gpu,
    /// Calls on coroutines that no thread is running, by stack pointer.
    pub parked: FxHashMap<u64, Vec<Parked>>,
}

/// A caller's address above a function's number, as in an enter record.
pub type Site = u64;

pub struct LongCall {
    pub function: u32,
    pub start: u64,
    pub end: u64,
}

#[derive(Default, PartialEq)]
pub enum Life {
    #[default]
    Running,
    /// It said so at this time, and may still make calls.
    Ending(u64),
    Ended,
    /// Ended by an `exec` in its process.
    Replaced,
}

#[derive(Default)]
pub struct Thread {
    /// Calls that have been entered and have not returned, outermost first.
    pub open: Vec<Open>,
    pub activations: Activations,
    pub ranges: super::nvtx::ThreadRanges,
    /// The bytes of the latest reply, kept until the thread has read them.
    pub parcel: Option<crate::memory::Parcel>,
    pub tallies: [super::tallies::Tally; jtrace_protocol::layout::TALLIES],
    pub batch: Vec<Call>,
    /// A cache of the process's sites, which also keeps this thread's own latest stacks.
    sites: [(Site, u32); 32],
    sites_generation: u32,
    pub account: Account,
    /// From a `CallStack` message, for the exit that follows.
    pub taken: Option<Taken>,
    /// From a `HolderStack` message, for the enter that follows.
    pub holder_stack: u32,
    /// From a `Path` message, for the exit that follows.
    pub path: Vec<u8>,
    /// The latest few, to tell what a lock's holder was doing.
    pub long_calls: VecDeque<LongCall>,
    pub id: u32,
    pub tid: u32,
    pub process: ProcessRef,
    /// Its slot's, if it has one.
    pub reply: Option<&'static AtomicU32>,
    pub life: Life,
    pub name: String,
    pub start: u64,
    pub latest: u64,
    /// When to read its name and CPU time from outside, in case it is killed.
    pub next_look: u64,
    /// The program that an open `posix_spawn` starts.
    pub launching: Option<PathBuf>,
}

impl Thread {
    pub fn is_visible(&self) -> bool {
        self.process.borrow().is_visible
    }

    pub fn is_ending(&self) -> bool {
        self.life != Life::Running || self.process.borrow().ending_at.is_some()
    }

    #[inline]
    pub fn is_between_calls(&self) -> bool {
        self.open.is_empty() && self.holder_stack == 0
    }

    /// Lets the thread go on from `Thread::ask`, with these bytes if any.
    pub(super) fn answer(&mut self, bytes: Option<&[u8]>) {
        self.parcel = bytes.and_then(|bytes| crate::memory::Parcel::new(bytes).ok());
        if let Some(reply) = self.reply {
            reply.store(
                self.parcel.as_ref().map_or(NO_PLAN, |parcel| parcel.segment as u32 + FIRST_SEGMENT),
                Release,
            );
            crate::memory::wake_all(reply);
        }
    }

    pub fn is_replaced(&self) -> bool {
        self.life == Life::Replaced
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.life, Life::Ended | Life::Replaced)
    }

    pub(super) fn note_ending(&mut self, record: &Record, time: u64) {
        self.account.saw_last_cpu(record.word(0));
        self.name = readable(&record.text().take_while(|byte| *byte != 0).collect::<Vec<_>>());
        if !self.has_ended() {
            self.life = Life::Ending(time);
        }
        if record.word(1) != 0 {
            self.process.borrow_mut().ending_at = Some(time);
        }
    }

    /// Forgets call sites if another library has taken the place of one that was closed.
    #[inline]
    pub fn check_sites(&mut self) {
        let generation = self.process.borrow().space.generation;
        if self.sites_generation != generation {
            (self.sites, self.sites_generation) = (Default::default(), generation);
        }
    }

    #[inline(always)]
    fn site_index(site: Site) -> usize {
        (site.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 59) as usize
    }

    #[inline(always)]
    pub(super) fn cached_stack(&self, site: Site) -> Option<u32> {
        let (cached, stack) = self.sites[Self::site_index(site)];
        (cached == site).then_some(stack)
    }

    pub(super) fn cache_stack(&mut self, site: Site, stack: u32) {
        self.sites[Self::site_index(site)] = (site, stack);
    }

    pub(super) fn remember_stack(&mut self, site: Site, stack: u32) {
        self.cache_stack(site, stack);
        self.process.borrow_mut().sites.insert(site, stack);
    }
}
