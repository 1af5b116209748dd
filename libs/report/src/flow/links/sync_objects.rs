//! Waits on locks, conditions, semaphores, futexes and barriers.

use super::backlog::Backlog;
use super::{FOLDED_NS, Here, Link, Outcome, Reason, Relations, Source};
use jtrace_trace::{Action, Medium, Step};
use rustc_hash::FxHashMap;

const MOST_OBJECTS: usize = 10_000;
/// Shared memory is mapped by pages, so an object has the same offset in its page in every process.
const PAGE_MASK: u64 = 0xfff;
/// A wait that is longer, and that nobody in its process ended, may have been ended from another.
const LEAST_SHARED_WAIT_NS: u64 = 20_000;

/// Each thread at a barrier needs all the others, but the latest few decide.
const LATEST_ARRIVALS: usize = 8;

/// A file lock has the pid 0, and its file in place of an address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    pid: u32,
    address: u64,
}

#[derive(Clone)]
struct Waiter {
    arrival: Source,
    ends_at: u64,
    woken: Option<(Source, Reason)>,
}

#[derive(Clone, Default)]
struct Object {
    waiters: Vec<Waiter>,
    latest_wake: Option<Source>,
    /// The latest thread whose wait for it ended, and when.
    latest_taker: Option<(u32, u64)>,
    /// This and the next three are for a semaphore.
    posts: Backlog,
    has_initial_value: bool,
    /// Threads post it after taking it themselves.
    is_used_as_lock: bool,
    /// It has been found to be in several processes, so its posts were not all counted.
    is_shared: bool,
}

#[derive(Clone, Default)]
pub struct Objects {
    objects: FxHashMap<Key, Object>,
    /// Other processes' names for an object.
    aliases: FxHashMap<Key, Key>,
    /// The latest wake at each offset in a page, by which an object in shared memory is recognised.
    latest_by_offset: FxHashMap<u64, (Key, Source)>,
    /// For a thread in a barrier that has opened: the last to arrive.
    released: FxHashMap<u32, Link>,
    /// For each thread, its latest lock and when it last had to do with it.
    last_lock: FxHashMap<u32, (Key, u64)>,
}

impl Objects {
    fn key(&self, step: &Step, address: u64) -> Key {
        let pid = if step.medium == Medium::FileLock { 0 } else { step.pid };
        let key = Key { pid, address };
        if self.aliases.is_empty() { key } else { self.aliases.get(&key).copied().unwrap_or(key) }
    }

    /// Keeps memory bounded.
    pub fn trim(&mut self) {
        if self.objects.len() > MOST_OBJECTS {
            self.objects.retain(|_, object| !object.waiters.is_empty());
        }
        if self.aliases.len().max(self.last_lock.len()) > MOST_OBJECTS {
            self.aliases.clear();
            self.last_lock.clear();
        }
    }

    /// Returns what the wake itself needed.
    pub fn wake(&mut self, here: &Here, relations: &mut Relations) -> Vec<Source> {
        let Here { step, source, .. } = *here;
        let key = self.key(step, step.object);
        self.latest_by_offset.insert(step.object & PAGE_MASK, (key, source));
        let object = self.objects.entry(key).or_default();
        object.latest_wake = Some(source);
        if matches!(step.medium, Medium::Lock | Medium::FileLock) {
            self.last_lock.insert(step.thread, (key, step.time));
            return Vec::new();
        }
        relations.signal(here);
        let has_waited_here = object.latest_taker.is_some_and(|(taker, _)| taker == step.thread);
        if step.medium == Medium::Semaphore {
            object.posts.add(source, step.amount);
            object.is_used_as_lock |= has_waited_here;
        }
        let mut unwoken = Vec::from_iter(object.waiters.iter_mut().filter(|waiter| waiter.woken.is_none()));
        if step.action == Action::Wakes {
            unwoken = Vec::from_iter(unwoken.into_iter().min_by_key(|waiter| waiter.ends_at));
        }
        // The last to come to a barrier that is built on a condition wakes all the others.
        let is_barrier = unwoken.len() > 1
            && step.medium != Medium::Semaphore
            && relations.is_peer(step.thread, unwoken[0].arrival.thread);
        let mut needs = Vec::new();
        for waiter in unwoken {
            let reason = match step.medium {
                Medium::Semaphore if object.is_used_as_lock => Reason::Lock,
                Medium::Semaphore if object.has_initial_value => Reason::Room,
                _ if is_barrier => Reason::Barrier,
                _ => relations.reason(waiter.arrival.thread, step.thread, step.object),
            };
            waiter.woken = Some((source, reason));
            match reason {
                Reason::Barrier => needs.push(waiter.arrival),
                Reason::Room if step.medium != Medium::Semaphore => {
                    needs.extend(relations.last_put(waiter.arrival.thread))
                }
                _ => {}
            }
        }
        needs
    }

    pub fn arrive(&mut self, here: &Here) {
        let step = here.step;
        let key = self.key(step, step.object);
        let object = self.objects.entry(key).or_default();
        // The amount includes the quick waits that were folded into this one.
        let will_block = step.medium != Medium::Semaphore
            || object.posts.total() < step.amount.max(1)
            || object.is_shared
            || object.is_used_as_lock;
        if step.action == Action::Waits && will_block {
            object.waiters.push(Waiter { arrival: here.source, ends_at: step.time, woken: None });
        }
        if step.medium == Medium::Barrier {
            object.latest_wake = Some(here.source);
            self.latest_by_offset.insert(step.object & PAGE_MASK, (key, here.source));
        }
    }

    pub fn leave(&mut self, here: &Here, relations: &mut Relations) -> Option<Link> {
        let step = here.step;
        if step.action != Action::Waits {
            return None;
        }
        let key = self.key(step, step.object);
        let link = match step.medium {
            Medium::Barrier => self.leave_barrier(key, here),
            _ => self.leave_object(key, here, relations),
        };
        let mut link = link.or_else(|| self.find_in_other_process(key, here, relations));
        if let Some(link) = &mut link {
            self.allow_for_lock(link, key, here);
        }
        self.objects.entry(key).or_default().latest_taker = Some((step.thread, step.time));
        link
    }

    /// A condition wait also has to get its mutex back. A wait for a lock may grow in the replay.
    fn allow_for_lock(&mut self, link: &mut Link, key: Key, here: &Here) {
        let step = here.step;
        let Link { outcome: Outcome::Woken(wake), needs, .. } = link else { return };
        if step.medium == Medium::Condition
            && let Some(mutex) = self.objects.get(&self.key(step, step.amount))
            && let Some(unlock) = mutex.latest_wake
            && unlock.time > wake.by.time
        {
            if unlock.thread == wake.by.thread {
                wake.by = Source { stack: wake.by.stack, ..unlock };
            } else if unlock.time - wake.by.time > FOLDED_NS.max(step.duration / 2) {
                needs.push(wake.by);
                wake.by = unlock;
                wake.reason = Reason::Lock;
            }
        } else if wake.reason == Reason::Lock {
            // The GIL changes hands by the clock, so a thread that came far earlier would not wait for all that time.
            let most_ns = if here.is_for_gil() { step.duration } else { u64::MAX };
            wake.growth_ns = self.growth_ns(key, wake.by, step).min(most_ns);
        }
    }

    fn leave_object(&mut self, key: Key, here: &Here, relations: &Relations) -> Option<Link> {
        let step = here.step;
        let object = self.objects.entry(key).or_default();
        let place = object.waiters.iter().position(|waiter| waiter.arrival.thread == step.thread);
        let woken = place.and_then(|place| object.waiters.swap_remove(place).woken);
        let is_lock = matches!(step.medium, Medium::Lock | Medium::FileLock) || object.is_used_as_lock;
        let mut post = None;
        if step.medium == Medium::Semaphore {
            post = object.posts.oldest().filter(|_| !object.is_shared && !is_lock);
            let lacking = object.posts.take(step.amount);
            object.has_initial_value |= lacking != 0 && step.duration < LEAST_SHARED_WAIT_NS;
        }
        if let Some((by, reason)) = woken {
            return Some(Link::to(by, reason, step));
        }
        let leeway_ns = if is_lock { 0 } else { FOLDED_NS };
        let is_recent = |wake: &Source| wake.time + leeway_ns >= step.start() && wake.thread != step.thread;
        let by = post.or(object.latest_wake.filter(is_recent))?;
        let reason =
            if is_lock { Reason::Lock } else { relations.reason(step.thread, by.thread, step.object) };
        // A wake that was folded into this one came later.
        let is_folded = post.is_none() && step.duration >= LEAST_SHARED_WAIT_NS;
        let by = if is_folded { Source { time: by.time.max(step.start()), ..by } } else { by };
        Some(Link::to(by, reason, step))
    }

    /// A thread that came earlier to a lock that is passed from hand to hand would only wait longer. One that meets a
    /// holder by chance would meet another just as it did.
    fn growth_ns(&mut self, key: Key, holder: Source, step: &Step) -> u64 {
        let has_holder_waited = self
            .objects
            .get(&key)
            .and_then(|lock| lock.latest_taker)
            .is_some_and(|(taker, _)| taker == holder.thread);
        match self.last_lock.insert(step.thread, (key, step.time)) {
            Some((lock, last_time)) if lock == key && has_holder_waited => {
                step.start().saturating_sub(last_time)
            }
            _ => 0,
        }
    }

    fn leave_barrier(&mut self, key: Key, here: &Here) -> Option<Link> {
        let step = here.step;
        if let Some(link) = self.released.remove(&step.thread) {
            return Some(link);
        }
        // The first to leave ends the round.
        let arrivals = Vec::from_iter(
            self.objects.entry(key).or_default().waiters.drain(..).map(|waiter| waiter.arrival),
        );
        let (last, others) = arrivals.split_last().filter(|(_, others)| !others.is_empty())?;
        let latest = &others[others.len().saturating_sub(LATEST_ARRIVALS)..];
        for arrival in &arrivals {
            let waiting = Step { time: step.time, duration: step.time - arrival.time, ..*step };
            let mut link = if arrival == last {
                Link::of(Outcome::Fixed)
            } else {
                Link::to(*last, Reason::Barrier, &waiting)
            };
            link.needs.extend(latest.iter().filter(|other| *other != arrival));
            self.released.insert(arrival.thread, link);
        }
        self.released.remove(&step.thread)
    }

    fn find_in_other_process(&mut self, key: Key, here: &Here, relations: &Relations) -> Option<Link> {
        let step = here.step;
        let &(other, by) = self.latest_by_offset.get(&(step.object & PAGE_MASK))?;
        let is_in_other_process = key.pid != 0 && other.pid != key.pid;
        if !is_in_other_process || by.time < step.start() || step.duration < LEAST_SHARED_WAIT_NS {
            return None;
        }
        self.aliases.insert(Key { pid: step.pid, address: step.object }, other);
        self.objects.entry(other).or_default().is_shared = true;
        let reason = match step.medium {
            Medium::Lock => Reason::Lock,
            Medium::Barrier => Reason::Barrier,
            _ => relations.reason(step.thread, by.thread, step.object),
        };
        Some(Link::to(by, reason, step))
    }
}
