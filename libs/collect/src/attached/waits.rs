//! Gives each of a thread's waits a place, and passes it on.
//!
//! A long wait is always seen. A short one is seen by chance, and otherwise borrows the place of the latest seen wait
//! of about its length. Waits of one length are equally likely to be seen, so no place is favoured.

use super::place::{Place, Timeout};
use super::timeline::Blocking;
use crate::threads::Context;
use jtrace_trace::{Action, FunctionId, LockWait, Medium, Sample, Share, StackId, Step, TextId, Wait};
use rustc_hash::FxHashMap;

/// All shorter waits count as being of one length, and are passed on as sums.
const SHORT_NS: u64 = 1 << 17;
/// No longer wait is ever part of a sum.
const LONG_NS: u64 = 100_000_000;
/// Waits are sorted into buckets by their length. Each bucket's are twice as long as those of the one before.
const BUCKETS: usize = 20;
/// A wait may borrow from a bucket that is this far from its own.
const MOST_BUCKETS_APART: usize = 3;

/// What is passed on of a thread's waits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Sums,
    Samples,
    /// With samples.
    Steps,
}

#[derive(Default)]
struct Bucket {
    latest: Option<Place>,
    /// Waits of this length have been seen at several places.
    is_mixed: bool,
}

#[derive(Default)]
pub struct WaitShares {
    /// They are made at the first sighting.
    buckets: Vec<Bucket>,
    /// The parts of all waits so far, which do not overlap.
    pub placed_ns: u64,
    pub unplaced_ns: u64,
    pub stopped_ns: u64,
    pub waking_ns: u64,
}

/// Short waits, by place.
#[derive(Default)]
struct Sums {
    below_ns: u64,
    samples: FxHashMap<(StackId, FunctionId, Wait), Sample>,
    locks: FxHashMap<(TextId, StackId, StackId), LockWait>,
}

/// The place that a wait is given.
#[derive(Clone, Copy)]
struct Placement<'place> {
    place: &'place Place,
    /// The wait can hardly have been anywhere else.
    is_certain: bool,
}

fn bucket_of(wait: &Blocking) -> usize {
    let ns = wait.times.end - wait.times.start;
    let bucket = (ns / SHORT_NS).checked_ilog2().map_or(0, |doublings| doublings as usize + 1);
    bucket.min(BUCKETS - 1)
}

/// Takes `debt_ns` from the lengths, equally as far as they reach. Returns how much it took.
fn take_equally(lengths: &mut [u64], debt_ns: u64) -> u64 {
    let mut shortest_first = Vec::from_iter(lengths.iter_mut());
    shortest_first.sort_unstable();
    let count = shortest_first.len();
    let mut left_ns = debt_ns;
    for (index, length) in shortest_first.into_iter().enumerate() {
        let share = (left_ns / (count - index) as u64).min(*length);
        *length -= share;
        left_ns -= share;
    }
    debt_ns - left_ns
}

impl WaitShares {
    fn remember(&mut self, wait: &Blocking, replaces: bool) {
        let Some(place) = &wait.place else { return };
        self.buckets.resize_with(BUCKETS, Bucket::default);
        let bucket = &mut self.buckets[bucket_of(wait)];
        bucket.is_mixed |= bucket.latest.as_ref().is_some_and(|latest| latest.stack != place.stack);
        if replaces || bucket.latest.is_none() {
            bucket.latest = Some(Place::clone(place));
        }
    }

    /// Where the wait was seen, or else a place from the nearest bucket that has one.
    fn placement_of<'place>(&'place self, wait: &'place Blocking) -> Option<Placement<'place>> {
        if let Some(place) = &wait.place {
            return Some(Placement { place, is_certain: true });
        }
        let own = bucket_of(wait);
        let mut near = (0..=MOST_BUCKETS_APART).flat_map(|apart| [own + apart, own.wrapping_sub(apart)]);
        near.find_map(|index| {
            let bucket = self.buckets.get(index)?;
            Some(Placement { place: bucket.latest.as_ref()?, is_certain: index == own && !bucket.is_mixed })
        })
    }

    /// `waking_ns` is the time from being woken to running, of which only the thread's total is known.
    pub fn settle(&mut self, waits: &[Blocking], waking_ns: u64, detail: Detail, context: &mut Context) {
        let stops = &context.process.stops;
        let mut lengths = Vec::from_iter(waits.iter().map(|wait| {
            let stopped_ns = stops.ns_within(&wait.times);
            self.stopped_ns += stopped_ns;
            wait.times.end - wait.times.start - stopped_ns
        }));
        if waking_ns > self.waking_ns {
            self.waking_ns += take_equally(&mut lengths, waking_ns - self.waking_ns);
        }
        // Empty buckets are filled first, so that an early wait can borrow from a later one.
        waits.iter().for_each(|wait| self.remember(wait, false));
        let mut sums =
            Sums { below_ns: if detail == Detail::Sums { LONG_NS } else { SHORT_NS }, ..Sums::default() };
        for (wait, ns) in waits.iter().zip(lengths) {
            self.remember(wait, true);
            let found = self.placement_of(wait);
            if detail == Detail::Steps {
                let certain_place = found.filter(|found| found.is_certain).map(|found| found.place);
                context.out.steps.push(step(wait, certain_place, context));
            }
            match found {
                Some(Placement { place, .. }) => {
                    sums.add(wait, place, ns, context);
                    self.placed_ns += ns;
                }
                None => self.unplaced_ns += ns,
            }
        }
        sums.samples.into_values().for_each(|sample| context.sample(sample));
        sums.locks.into_values().for_each(|lock| context.emit(lock));
    }

    /// For the wait that is open when watching ends.
    pub fn leave_unfinished(&mut self, wait: Blocking, context: &mut Context) {
        let Some(place) = &wait.place else { return self.settle(&[wait], 0, Detail::Samples, context) };
        let stopped_ns = context.process.stops.ns_within(&wait.times);
        let ns = wait.times.end - wait.times.start - stopped_ns;
        self.stopped_ns += stopped_ns;
        self.placed_ns += ns;
        context.sample(Sample { unfinished: true, ..sample(&wait, place, ns) });
        if let Some(lock) = lock_wait(&wait, place, ns, context) {
            context.emit(LockWait { unfinished: true, ..lock });
        }
    }
}

impl Sums {
    fn add(&mut self, wait: &Blocking, place: &Place, ns: u64, context: &mut Context) {
        let sample = sample(wait, place, ns);
        let lock = lock_wait(wait, place, ns, context);
        if ns >= self.below_ns {
            context.sample(sample);
            if let Some(lock) = lock {
                context.emit(lock);
            }
            return;
        }
        let sum = self.samples.entry((place.stack, place.function, place.wait)).or_default();
        *sum = Sample { wait_ns: sum.wait_ns + ns, is_borrowed: true, ..sample };
        if let Some(lock) = lock {
            let sum = self.locks.entry((TextId(lock.lock), place.stack, place.holder().stack)).or_default();
            let total_ns = sum.total_ns + ns;
            let holder_calls =
                lock.holder_calls.iter().map(|share| Share { ns: total_ns, ..*share }).collect();
            *sum = LockWait { total_ns, max_ns: sum.max_ns.max(ns), holder_calls, ..lock };
        }
    }
}

fn sample(wait: &Blocking, place: &Place, ns: u64) -> Sample {
    Sample {
        time: wait.times.end,
        stack: place.stack.0,
        function: place.function.0,
        wait_ns: ns,
        wait: place.wait.into(),
        is_borrowed: wait.place.is_none(),
        ..Sample::default()
    }
}

/// Which waits were for a lock is an estimate, so they are not counted.
fn lock_wait(wait: &Blocking, place: &Place, ns: u64, context: &Context) -> Option<LockWait> {
    let holder = place.holder();
    let holder_call =
        (holder.function != FunctionId::NONE).then_some(Share { function: holder.function.0, ns });
    Some(LockWait {
        lock: place.lock.as_ref()?.name.0,
        thread: context.thread.0,
        waiter: place.stack.0,
        holder_thread: holder.thread.0,
        holder: holder.stack.0,
        time: wait.times.end,
        waits: 0,
        total_ns: ns,
        max_ns: ns,
        holder_calls: Vec::from_iter(holder_call),
        unfinished: false,
    })
}

/// Loops are found from these. A wait with no certain place keeps the round that it is in from being counted.
pub fn step(wait: &Blocking, place: Option<&Place>, context: &Context) -> Step {
    let duration = wait.times.end - wait.times.start;
    let unplaced = Step {
        time: wait.times.end,
        duration,
        queued_ns: wait.preempted_ns,
        thread: context.thread.0,
        pid: context.process.pid,
        action: Action::Waits,
        medium: Medium::Reply,
        ..Step::default()
    };
    let Some(place) = place else { return unplaced };
    let asked_ns = place.timeout.filter(|_| wait.place.is_some()).map(|timeout| match timeout {
        Timeout::After(ns) => ns,
        Timeout::At(deadline) => deadline.saturating_sub(wait.times.start),
    });
    let (action, amount) = match asked_ns.filter(|ns| *ns <= duration) {
        Some(ns) => (Action::TimesOut, ns),
        None if place.medium == Medium::Nothing => (Action::TimesOut, 0),
        None => (Action::Waits, duration),
    };
    Step {
        stack: place.stack.0,
        function: place.function.0,
        site: place.stack.0,
        name: place.lock.as_ref().map_or(0, |lock| lock.name.0),
        medium: place.medium,
        action,
        amount,
        ..unplaced
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Sampling;
    use crate::threads::testing::{context, samples};

    const MS: u64 = 1_000_000;

    /// Each wait is a length and the stack at which it was seen, or 0. Gives the stack and the time of each sample.
    fn settled(waits: &[(u64, u32)], waking_ns: u64) -> (Vec<(u32, u64)>, WaitShares) {
        let context = &mut context(Sampling::by_perf(250, MS));
        let wait = |&(ns, stack): &(u64, u32)| Blocking {
            times: 0..ns,
            place: (stack != 0).then(|| Place::plain(StackId(stack), FunctionId::NONE, Wait::Sleep).into()),
            preempted_ns: 0,
        };
        let mut shares = WaitShares::default();
        shares.settle(&Vec::from_iter(waits.iter().map(wait)), waking_ns, Detail::Samples, context);
        (samples(context).iter().map(|sample| (sample.stack, sample.wait_ns)).collect(), shares)
    }

    #[test]
    fn an_unseen_wait_borrows_from_one_of_its_own_length_and_never_from_a_far_longer_one() {
        let (samples, shares) = settled(&[(MS, 0), (900 * MS, 1), (MS, 2), (MS, 0), (40 * MS, 0)], 0);
        assert_eq!(samples, [(2, MS), (1, 900 * MS), (2, MS), (2, MS)]);
        assert_eq!(shares.unplaced_ns, 40 * MS);
    }

    #[test]
    fn the_time_to_wake_comes_out_of_all_waits_alike() {
        let (samples, shares) = settled(&[(10 * MS, 1), (MS, 2), (20 * MS, 3)], 7 * MS);
        assert_eq!(samples, [(1, 7 * MS), (3, 17 * MS), (2, 0)]);
        assert_eq!(shares.waking_ns, 7 * MS);
    }
}
