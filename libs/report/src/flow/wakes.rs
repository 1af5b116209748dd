//! Waits that another thread ended, added up.

use super::links::{Link, Reason};
use super::window::Window;
use crate::capped_map::{CappedMap, Foldable};
use crate::caps::{FOLDED, MAX_WAKE_SUMS, kept_stack, kept_text};
use crate::tally::grow;
use jtrace_trace::{Medium, Step, WakeTotal};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct WakeKey {
    pub waiter_thread: u32,
    pub waiter: u32,
    pub waker_thread: u32,
    pub waker: u32,
    pub medium: Medium,
    /// A `Text`, or 0.
    pub name: u32,
    pub reason: Reason,
}

impl Foldable for WakeKey {
    const CAP: usize = MAX_WAKE_SUMS;

    fn folded(self) -> Self {
        Self { waiter: FOLDED, waker: FOLDED, ..self }
    }

    fn folded_further(self) -> Self {
        Self { waiter_thread: 0, waker_thread: 0, name: 0, ..self.folded() }
    }
}

#[derive(Clone, Copy, Default)]
pub struct WakeSum {
    pub waits: u64,
    pub total_ns: u64,
    pub max_ns: u64,
    /// `None` if there were several.
    pub object: Option<u64>,
}

impl WakeSum {
    /// Leaves the object as it is.
    pub fn merge(&mut self, other: &Self) {
        grow(&mut self.waits, other.waits);
        grow(&mut self.total_ns, other.total_ns);
        self.max_ns = self.max_ns.max(other.max_ns);
    }
}

#[derive(Clone, Default)]
pub struct Wakes(pub CappedMap<WakeKey, WakeSum>);

/// A `poll` is named by the descriptor that its thread then uses.
fn object_of<'window>(window: &'window Window, index: usize) -> &'window Step {
    let step = &window.steps[index];
    if !matches!(step.medium, Medium::Descriptors | Medium::DescriptorsForReply) {
        return step;
    }
    let mut next = window.steps_after(index).take(3);
    next.find(|next| matches!(next.medium, Medium::Data | Medium::Counter)).unwrap_or(step)
}

impl Wakes {
    pub fn add(&mut self, window: &Window, links: &[Link]) {
        for (index, (step, link)) in window.steps.iter().zip(links).enumerate() {
            let Some(wake) = link.wake() else { continue };
            let object = object_of(window, index);
            self.add_total(&WakeTotal {
                waiter_thread: step.thread,
                waiter: step.stack,
                waker_thread: wake.by.thread,
                waker: wake.by.stack,
                medium: object.medium.into(),
                name: object.name,
                reason: wake.reason.into(),
                waits: 1,
                total_ns: step.duration,
                max_ns: step.duration,
                object: Some(object.object),
            });
        }
    }

    pub fn add_total(&mut self, total: &WakeTotal) {
        let sum = self.0.sum_for(WakeKey {
            waiter_thread: total.waiter_thread,
            waiter: kept_stack(total.waiter),
            waker_thread: total.waker_thread,
            waker: kept_stack(total.waker),
            medium: total.medium(),
            name: kept_text(total.name),
            reason: total.reason(),
        });
        sum.object = total.object.filter(|_| sum.waits == 0 || sum.object == total.object);
        sum.merge(&WakeSum {
            waits: total.waits,
            total_ns: total.total_ns,
            max_ns: total.max_ns,
            object: None,
        });
    }

    pub fn totals(&self) -> impl Iterator<Item = WakeTotal> {
        self.0.iter().map(|(key, sum)| WakeTotal {
            waiter_thread: key.waiter_thread,
            waiter: key.waiter,
            waker_thread: key.waker_thread,
            waker: key.waker,
            medium: key.medium.into(),
            name: key.name,
            reason: key.reason.into(),
            waits: sum.waits,
            total_ns: sum.total_ns,
            max_ns: sum.max_ns,
            object: sum.object,
        })
    }
}
