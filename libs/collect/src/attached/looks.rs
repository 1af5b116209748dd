//! Chooses which threads to look at, so that looking takes only a small share of one processor.

use super::family::Family;
use super::thread::WatchedThread;
use crate::clock::Clock;
use crate::settings::Purpose;
use crate::threads::Run;

/// Bounds both the allowance that is saved up and the debt that is carried over.
const MOST_SAVED_UP_NS: u64 = 2_000_000;
/// The first allowance, which covers a look at each of a thousand threads.
const AT_START_NS: u64 = 50_000_000;
/// A longer look has been interrupted, or has read a library's tables, which happens once.
const MOST_CHARGED_NS: u64 = 300_000;
/// What it costs to wake up for a round, which may also take a processor from the process.
const ROUND_NS: u64 = 20_000;
/// A wait that has lasted this long is looked at whatever that costs.
const OVERDUE_NS: u64 = 40_000_000;
/// Without switches, a thread that has been in one wait for this long is looked at only when it is overdue.
const QUIET_NS: u64 = 1_000_000_000;
/// The naps vary around this, so that no loop keeps in step with them.
const USUAL_NAP_NS: u64 = 3_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Overdue,
    Usual,
}

pub struct Looks {
    /// One part in this many of the time may go to looks.
    parts: u64,
    allowance_ns: i64,
    last_time: u64,
    /// When a thread last needed a look.
    needed_at: u64,
}

fn need_of_wait(thread: &WatchedThread, now: u64) -> Option<Need> {
    if thread.timeline.has_switches() {
        let since = thread.timeline.unseen_since()?;
        let is_overdue = now >= since.max(thread.looked_at) + OVERDUE_NS;
        return Some(if is_overdue { Need::Overdue } else { Need::Usual });
    }
    let is_quiet = thread.timeline.open.as_ref().is_some_and(|open| now >= open.times.start + QUIET_NS);
    (!is_quiet || now >= thread.looked_at + OVERDUE_NS).then_some(Need::Usual)
}

fn runs_python(thread: &WatchedThread) -> bool {
    thread.timeline.open.is_none() && thread.process.python().is_some()
}

impl Looks {
    pub fn new(purpose: Purpose) -> Self {
        let parts = if purpose == Purpose::LiveView { 150 } else { 50 };
        Self { parts, allowance_ns: AT_START_NS as i64, last_time: 0, needed_at: 0 }
    }

    /// With `is_last`, every wait is looked at.
    pub fn take(&mut self, family: &mut Family, is_last: bool, run: &Run, clock: Clock) {
        let now = clock.now();
        let previous_time = std::mem::replace(&mut self.last_time, now);
        let earned_ns = (now - previous_time) / self.parts;
        let most_ns = self.allowance_ns.max(MOST_SAVED_UP_NS as i64);
        self.allowance_ns = (self.allowance_ns + earned_ns as i64).min(most_ns) - ROUND_NS as i64;
        let mut wanted = Vec::new();
        for thread in family.threads.values_mut() {
            let need = need_of_wait(thread, now).or(runs_python(thread).then_some(Need::Usual));
            wanted.extend(need.map(|need| (thread.tid, need)));
            if thread.timeline.open.is_some() {
                // Without switches, it may prove to have woken since.
                thread.python_read_at = if thread.timeline.has_switches() { now } else { previous_time };
            }
        }
        if !wanted.is_empty() {
            self.needed_at = now;
        }
        fastrand::shuffle(&mut wanted);
        for (tid, need) in wanted {
            if self.allowance_ns >= 0 || need == Need::Overdue || is_last {
                let began = clock.now();
                look(family, tid, run, clock);
                self.allowance_ns -= (clock.now() - began).min(MOST_CHARGED_NS) as i64;
            }
        }
        self.allowance_ns = self.allowance_ns.max(-(MOST_SAVED_UP_NS as i64));
    }

    /// Tells of a thread that has blocked, which may do so again.
    pub fn expect_waits(&mut self, time: u64) {
        self.needed_at = self.needed_at.max(time);
    }

    /// `None` while no look is likely to be needed.
    pub fn nap_ns(&self, now: u64) -> Option<u64> {
        let to_earn_ns = (ROUND_NS as i64 - self.allowance_ns).max(0) as u64 * self.parts;
        let nap_ns = fastrand::u64(USUAL_NAP_NS / 2..USUAL_NAP_NS * 3 / 2) + to_earn_ns;
        (now < self.needed_at + QUIET_NS / 4).then_some(nap_ns)
    }
}

fn look(family: &mut Family, tid: u32, run: &Run, clock: Clock) {
    let Some(thread) = family.threads.get_mut(&tid) else { return };
    let Some(member) = family.members.get_mut(&thread.process.pid) else { return };
    let process = thread.process.clone();
    let context = &mut thread.context(&process, run, clock);
    if thread.timeline.open.is_some() || !thread.timeline.has_switches() {
        thread.look(member, context);
    }
    if runs_python(thread) {
        thread.read_running_python(member, context);
    }
}
