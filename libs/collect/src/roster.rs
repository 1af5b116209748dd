//! Keeps each traced thread's work, gathers what comes for it, and has it done here or in the pool.

use crate::clock::Clock;
use crate::pool::{Done, Job, Pool, Worker};
use crate::processes::{Edge, Ending, Moment};
use crate::sources::rings::{SlotIndex, Stretch};
use crate::threads::{Inbox, Input, Output, Round, Run, ThreadWork};
use jtrace_protocol::layout::Slot;
use jtrace_trace::{DigestsWanted, ThreadId};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

/// A smaller job takes less time than waking a worker for it.
const LEAST_POOLED_BYTES: u64 = 16 << 10;

struct Member {
    /// `None` while the pool has it.
    work: Option<Box<ThreadWork>>,
    inbox: Inbox,
    slot: Option<SlotIndex>,
    /// As of its latest job.
    has_own_timer: bool,
}

/// What finished jobs have left.
#[derive(Default)]
pub struct Results {
    pub outputs: Vec<Output>,
    /// Their threads have ended, and all their records have been read.
    pub spent_slots: Vec<SlotIndex>,
}

pub struct Roster {
    members: FxHashMap<ThreadId, Member>,
    /// The threads with something unread, and the time before which they have nothing.
    behind: BTreeMap<ThreadId, Moment>,
    /// The previous round's.
    cutoff: Moment,
    own_worker: Worker,
    pool: Pool,
    pub results: Results,
}

impl Roster {
    pub fn new(run: Arc<Run>, digests: DigestsWanted) -> Self {
        Self {
            members: FxHashMap::default(),
            behind: BTreeMap::new(),
            cutoff: Moment::default(),
            own_worker: Worker::new(run.clone(), digests),
            pool: Pool::new(run, digests),
            results: Results::default(),
        }
    }

    pub fn add(&mut self, work: ThreadWork) {
        self.members.insert(
            work.thread(),
            Member { work: Some(Box::new(work)), inbox: Inbox::default(), slot: None, has_own_timer: false },
        );
    }

    fn post(&mut self, thread: ThreadId, add: impl FnOnce(&mut Member)) {
        if let Some(member) = self.members.get_mut(&thread) {
            self.behind.entry(thread).or_insert(self.cutoff);
            add(member);
        }
    }

    fn post_to_all(&mut self, add: impl Fn(&mut Inbox)) {
        for (thread, member) in &mut self.members {
            self.behind.entry(*thread).or_insert(self.cutoff);
            add(&mut member.inbox);
        }
    }

    pub fn give_slot(&mut self, thread: ThreadId, index: SlotIndex, slot: &'static Slot) {
        self.post(thread, |member| {
            member.slot = Some(index);
            member.inbox.slot = Some(slot);
        });
    }

    pub fn add_stretch(&mut self, Stretch { thread, records }: Stretch) {
        self.post(thread, |member| member.inbox.stretches.push_back(records));
    }

    pub fn add_input(&mut self, thread: ThreadId, input: Input) {
        self.post(thread, |member| member.inbox.add_input(input));
    }

    pub fn add_edge(&mut self, edge: Edge) {
        self.post_to_all(|inbox| inbox.add_input(Input::Recording(edge)));
    }

    pub fn probe_all(&mut self) {
        self.post_to_all(|inbox| inbox.is_probe = true);
    }

    pub fn end(&mut self, thread: ThreadId, ending: Ending) {
        self.post(thread, |member| member.inbox.ending = Some(ending));
    }

    pub fn is_sampled_by_timers_alone(&self) -> bool {
        !self.members.is_empty() && self.members.values().all(|member| member.has_own_timer)
    }

    /// Every thread's records before this have been read.
    pub fn horizon(&self) -> Moment {
        self.behind.values().copied().min_by_key(|since| since.ns).unwrap_or(self.cutoff)
    }

    /// Does each job that is due, or gives it to the pool. Returns true if some must wait for an earlier one.
    pub fn dispatch(&mut self, clock: Clock, cutoff: Moment) -> bool {
        while let Some(done) = self.pool.take_done() {
            self.take_back(done);
        }
        self.cutoff = cutoff;
        let mut is_held_up = false;
        let mut without_slot = Vec::new();
        let mut small = Vec::new();
        let mut large = Vec::new();
        for (thread, since) in &self.behind {
            let member = self.members.get_mut(thread).expect("only members are behind");
            let Some(mut work) = member.work.take() else {
                is_held_up |= member.inbox.ring_bytes() != 0;
                continue;
            };
            work.inbox.append(&mut member.inbox);
            let jobs = if member.slot.is_none() {
                &mut without_slot
            } else if work.inbox.ring_bytes() < LEAST_POOLED_BYTES {
                &mut small
            } else {
                &mut large
            };
            jobs.push(Job { work, round: Round { clock, since: since.ns, cutoff } });
        }
        // A `vfork` child's records must be read before its parent gives their room back.
        without_slot.into_iter().for_each(|job| self.do_here(job));
        // This thread would otherwise only wait, so it keeps one large job for itself.
        let kept = large.pop();
        let refused = Vec::from_iter(large.into_iter().filter_map(|job| self.pool.offer(job)));
        small.into_iter().chain(kept).chain(refused).for_each(|job| self.do_here(job));
        is_held_up
    }

    fn do_here(&mut self, job: Job) {
        let done = self.own_worker.work(job);
        self.take_back(done);
    }

    fn take_back(&mut self, Done { job: Job { work, round }, output }: Done) {
        let thread = work.thread();
        self.results.outputs.push(output);
        self.behind.remove(&thread);
        if work.has_ended() {
            let slot = self.members.remove(&thread).and_then(|member| member.slot);
            self.results.spent_slots.extend(slot);
            return;
        }
        let member = self.members.get_mut(&thread).expect("a member stays until its last job");
        if work.has_backlog() || !member.inbox.is_empty() {
            self.behind.insert(thread, round.cutoff);
        }
        member.has_own_timer = work.has_own_timer();
        member.work = Some(work);
    }

    pub fn wait_for_pool(&mut self) {
        while let Some(done) = self.pool.wait_for_one() {
            self.take_back(done);
        }
    }
}
