//! Who holds each lock and who waits for it, so that a wait is blamed on those who were in its way.
//!
//! Waits are cut whenever the holders change. A mutex is not seen to be taken, so there each piece goes to whoever
//! lets go next.

use super::lock_waits::{EndedWaits, Outcome, Party, Wait};
use crate::emitted::Emitted;
use crate::facts::{Access, HeldBy, Lock, LockFact, LongCall, Source};
use jtrace_trace::{ProcessId, StackId, ThreadId};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Time further back in a longer queue has no holder named.
const MOST_WAITERS_CUT: usize = 256;
/// A program that never lets go must not use up our memory.
const MOST_HOLDS: usize = 256;
const MOST_LOCKS: usize = 1 << 16;

#[derive(Clone)]
struct Hold {
    holder: Party,
    access: Access,
    held_by: HeldBy,
}

struct Waiter {
    thread: ThreadId,
    access: Access,
    wait: Wait,
    has_missed_cuts: bool,
    /// The mutex's owner, and where that stood, while the wait hung.
    owner: Party,
}

#[derive(Default)]
struct LockState {
    holds: Vec<Hold>,
    waiters: Vec<Waiter>,
}

#[derive(Default)]
pub struct Locks {
    states: FxHashMap<Lock, LockState>,
    /// Each thread by its tid, with the stack at which it hangs.
    places: FxHashMap<(ProcessId, u32), Party>,
    ended: EndedWaits,
}

impl LockState {
    /// A wait with no known hold in its way is blamed on `releaser`, or else left for the next cut.
    fn cut(&mut self, time: u64, releaser: Option<Party>) {
        for waiter in self.waiters.iter_mut().take(MOST_WAITERS_CUT) {
            if std::mem::take(&mut waiter.has_missed_cuts) {
                waiter.wait.blame(&[Party::default()], time);
            }
            let blockers = blockers(&self.holds, waiter);
            if !blockers.is_empty() {
                waiter.wait.blame(&blockers, time);
            } else if let Some(releaser) = releaser
                && releaser.thread != waiter.thread
            {
                waiter.wait.blame(&[releaser], time);
            }
        }
    }

    fn acquire(&mut self, hold: Hold, is_on_file: bool, time: u64) {
        self.cut(time, None);
        if is_on_file {
            self.give_up_bytes(hold.held_by, &hold.access.bytes);
        }
        // Those that were in its way must have ended unseen.
        self.holds.retain(|earlier| !earlier.access.excludes(&hold.access));
        if self.holds.len() < MOST_HOLDS {
            self.holds.push(hold);
        }
    }

    fn give_up_bytes(&mut self, held_by: HeldBy, bytes: &Range<u64>) {
        let touched = Vec::from_iter(
            self.holds.extract_if(.., |hold| hold.held_by == held_by && hold.access.overlaps(bytes)),
        );
        for hold in touched {
            let remains = [hold.access.bytes.start..bytes.start, bytes.end..hold.access.bytes.end];
            let remains = remains.into_iter().filter(|part| !part.is_empty());
            self.holds.extend(remains.map(|bytes| Hold { access: Access { bytes, ..hold.access }, ..hold }));
        }
    }

    /// `bytes` is `None` for a lock in memory, of which one thread may have several holds.
    fn release(
        &mut self,
        releaser: Party,
        held_by: HeldBy,
        bytes: Option<&Range<u64>>,
        long_calls: &[LongCall],
        time: u64,
    ) {
        let own = self.holds.iter().rposition(|hold| hold.held_by == held_by);
        let holder = own.map_or(releaser, |index| self.holds[index].holder);
        // Programs unlock files that they do not hold.
        self.cut(time, bytes.is_none().then_some(holder));
        let true_stack = if releaser.stack == StackId::NONE { holder.stack } else { releaser.stack };
        for waiter in self.waiters.iter_mut().take(MOST_WAITERS_CUT) {
            waiter.wait.close(holder, true_stack, long_calls);
        }
        match (bytes, own) {
            (Some(bytes), _) => self.give_up_bytes(held_by, bytes),
            (None, Some(index)) => _ = self.holds.remove(index),
            (None, None) => {}
        }
    }

    fn end_holds(&mut self, has_ended: impl Fn(HeldBy) -> bool, time: u64) {
        if self.holds.iter().any(|hold| has_ended(hold.held_by)) {
            self.cut(time, None);
            self.holds.retain(|hold| !has_ended(hold.held_by));
        }
    }

    fn end_wait(&mut self, thread: ThreadId, time: u64) -> Option<Waiter> {
        let index = self.waiters.iter().rposition(|waiter| waiter.thread == thread)?;
        let mut waiter = self.waiters.remove(index);
        let blockers =
            if waiter.has_missed_cuts { vec![Party::default()] } else { blockers(&self.holds, &waiter) };
        if !blockers.is_empty() {
            waiter.wait.blame(&blockers, time);
        }
        Some(waiter)
    }

    fn is_over(&self) -> bool {
        self.holds.is_empty() && self.waiters.is_empty()
    }
}

fn blockers(holds: &[Hold], waiter: &Waiter) -> Vec<Party> {
    let in_way = holds
        .iter()
        .filter(|hold| hold.access.excludes(&waiter.access) && hold.holder.thread != waiter.thread);
    in_way.map(|hold| hold.holder).collect()
}

impl Locks {
    pub fn take(&mut self, fact: LockFact, Source { time, thread, process }: Source, out: &mut Vec<Emitted>) {
        match fact {
            LockFact::WaitBegan { lock, access } => {
                let waiters = &mut self.states.entry(lock).or_default().waiters;
                let has_missed_cuts = waiters.len() >= MOST_WAITERS_CUT;
                waiters.push(Waiter {
                    thread,
                    access,
                    wait: Wait::new(time),
                    has_missed_cuts,
                    owner: Party::default(),
                });
            }
            LockFact::WaitEnded { lock, name, stack, stopped_ns, is_unfinished } => {
                let ended = self.change(lock, |state| state.end_wait(thread, time)).flatten();
                let Some(Waiter { wait, owner, .. }) = ended else { return };
                let waiter = Party { thread, stack };
                let outcome = Outcome { lock: name, waiter, time, owner, stopped_ns, is_unfinished };
                self.ended.add(wait, &outcome, out);
            }
            LockFact::WaitWithdrawn { lock } => _ = self.change(lock, |state| state.end_wait(thread, time)),
            LockFact::Acquired { lock, access, held_by, stack } => {
                if self.states.len() < MOST_LOCKS || self.states.contains_key(&lock) {
                    let hold = Hold { holder: Party { thread, stack }, access, held_by };
                    self.states.entry(lock).or_default().acquire(hold, lock.is_on_file(), time);
                }
            }
            LockFact::Released { lock, bytes, held_by, stack, long_calls } => {
                let bytes = lock.is_on_file().then_some(&bytes);
                self.change(lock, |state| {
                    state.release(Party { thread, stack }, held_by, bytes, &long_calls, time)
                });
            }
            LockFact::FileClosed { file, pid, descriptor } => {
                let has_ended = |held_by| {
                    held_by == HeldBy::Process { pid } || held_by == HeldBy::Descriptor { pid, descriptor }
                };
                for is_flock in [false, true] {
                    self.change(Lock::OnFile { file, is_flock }, |state| state.end_holds(has_ended, time));
                }
            }
            LockFact::Hangs { tid, stack } => _ = self.places.insert((process, tid), Party { thread, stack }),
            LockFact::OwnerSeen { lock, owner_tid } => {
                // A dying process loses its memory before its threads are gone, so an earlier owner is kept.
                let Some(&owner) = self.places.get(&(process, owner_tid)) else { return };
                self.change(lock, |state| {
                    for waiter in state.waiters.iter_mut().take(MOST_WAITERS_CUT) {
                        if waiter.thread == thread {
                            waiter.owner = owner;
                        }
                    }
                });
            }
        }
    }

    /// Changes a lock that is in use, and forgets it once nobody holds it or waits for it.
    fn change<T>(&mut self, lock: Lock, change: impl FnOnce(&mut LockState) -> T) -> Option<T> {
        let state = self.states.get_mut(&lock)?;
        let result = change(state);
        if state.is_over() {
            self.states.remove(&lock);
        }
        Some(result)
    }

    fn end_holds(&mut self, has_ended: impl Fn(HeldBy) -> bool, time: u64) {
        self.states.retain(|_, state| {
            state.end_holds(&has_ended, time);
            !state.is_over()
        });
    }

    /// A holder of the lock that this thread waits for, if one is known.
    pub fn in_way_of(&self, thread: ThreadId, lock: Lock) -> Party {
        let Some(state) = self.states.get(&lock) else { return Party::default() };
        let waiter = state.waiters.iter().take(MOST_WAITERS_CUT).find(|waiter| waiter.thread == thread);
        let holder =
            |waiter: &Waiter| blockers(&state.holds, waiter).first().copied().unwrap_or(waiter.owner);
        waiter.map(holder).unwrap_or_default()
    }

    pub fn begin_thread(&mut self, tid: u32, source: Source) {
        self.places.insert((source.process, tid), Party { thread: source.thread, stack: StackId::NONE });
    }

    pub fn end_thread(&mut self, tid: u32, source: Source) {
        self.places.remove(&(source.process, tid));
        self.end_holds(|held_by| held_by == HeldBy::Thread(source.thread), source.time);
    }

    pub fn exit_process(&mut self, exited: u32, time: u64) {
        let has_ended = |held_by| match held_by {
            HeldBy::Process { pid } | HeldBy::Descriptor { pid, .. } => pid == exited,
            HeldBy::Thread(_) => false,
        };
        self.end_holds(has_ended, time);
    }

    pub fn flush(&mut self, now: u64, out: &mut Vec<Emitted>) {
        self.ended.flush(now, out);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use jtrace_trace::{Event, LockWait, TextId};
    use proptest::prelude::*;

    const MS: u64 = 1_000_000;
    const LOCK: Lock = Lock::InMemory(ProcessId(1), 0x1000);

    enum Step {
        Asks(Access),
        Gets,
        Holds(Access),
        LetsGo,
    }
    use Step::*;

    /// Steps are a time in milliseconds, a thread and what it does.
    fn waits(steps: impl IntoIterator<Item = (u64, u32, Step)>) -> Vec<LockWait> {
        let (mut locks, mut out) = (Locks::default(), Vec::new());
        for (ms, thread, step) in steps {
            let (lock, stack, held_by) = (LOCK, StackId(thread), HeldBy::Thread(ThreadId(thread)));
            let fact = match step {
                Asks(access) => LockFact::WaitBegan { lock, access },
                Gets => {
                    LockFact::WaitEnded { lock, name: TextId(1), stack, stopped_ns: 0, is_unfinished: false }
                }
                Holds(access) => LockFact::Acquired { lock, access, held_by, stack },
                LetsGo => {
                    LockFact::Released { lock, bytes: 0..u64::MAX, held_by, stack, long_calls: Vec::new() }
                }
            };
            locks.take(
                fact,
                Source { time: ms * MS, thread: ThreadId(thread), process: ProcessId(1) },
                &mut out,
            );
        }
        locks.flush(u64::MAX, &mut out);
        let wait = |event| if let Event::LockWait(wait) = event { Some(wait) } else { None };
        out.into_iter().map(Emitted::into_event).filter_map(wait).collect()
    }

    /// The holder, the end, the length and the whole wait's length of each piece of a thread's waits.
    fn pieces(waits: &[LockWait], thread: u32) -> Vec<(u32, u64, u64, u64)> {
        let own = waits.iter().filter(|wait| wait.thread == thread);
        own.map(|wait| (wait.holder_thread, wait.time / MS, wait.total_ns / MS, wait.max_ns / MS)).collect()
    }

    #[test]
    fn a_mutex_that_is_passed_on_blames_each_holder_for_its_own_time() {
        let asks = || Asks(Access::EXCLUSIVE);
        let waits = waits([
            (20, 2, asks()),
            (50, 3, asks()),
            (300, 1, LetsGo),
            (301, 2, Gets),
            (500, 2, LetsGo),
            (502, 3, Gets),
        ]);
        assert_eq!(pieces(&waits, 3), [(1, 300, 250, 452), (2, 502, 202, 452)]);
        assert_eq!(waits.iter().map(|wait| wait.waits).sum::<u64>(), 2);
    }

    #[test]
    fn a_brief_reader_is_blamed_only_while_it_holds_the_lock() {
        let waits = waits([
            (0, 1, Holds(Access::SHARED)),
            (50, 3, Asks(Access::EXCLUSIVE)),
            (250, 2, Holds(Access::SHARED)),
            (254, 2, LetsGo),
            (300, 1, LetsGo),
            (300, 3, Gets),
        ]);
        assert_eq!(pieces(&waits, 3), [(1, 300, 248, 250), (2, 254, 2, 250)]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(64))]

        #[test]
        fn a_waits_pieces_add_up_to_its_length(changes in prop::collection::vec((1..400_u32, 0..3), 0..400)) {
            let step = |(index, (thread, kind))| {
                let step = [Holds(Access::SHARED), Holds(Access::EXCLUSIVE), LetsGo].into_iter().nth(kind as usize).unwrap();
                (index as u64, thread, step)
            };
            let changes = changes.into_iter().enumerate().map(step);
            let waits = waits([(0, 999, Asks(Access::EXCLUSIVE))].into_iter().chain(changes).chain([(500, 999, Gets)]));
            prop_assert_eq!(waits.iter().map(|wait| wait.total_ns).sum::<u64>(), 500 * MS);
            prop_assert_eq!(waits.iter().map(|wait| wait.waits).sum::<u64>(), 1);
        }
    }
}
