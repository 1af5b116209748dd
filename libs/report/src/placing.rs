//! What is known of when a sample's time was spent, which decides whether it counts in a stretch of the run.

use crate::definitions::Definitions;
use jtrace_trace::{NOT_SAMPLED, PAGE_FAULTS, Sample};
use std::ops::Range;

/// The collector makes up for missed samples about every 100 ms of CPU time, with the stacks that it met meanwhile.
const BORROWED_WITHIN_NS: u64 = 200_000_000;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Placing {
    /// It was measured or names no function, so any part of it may count.
    Spread,
    /// Its stack was seen at some instant from this time to the sample's own.
    SeenSince(u64),
}

impl Placing {
    pub fn of(sample: &Sample, run: &Definitions) -> Self {
        let is_in_call = sample.function != 0 && run.function_name(sample.function) != PAGE_FAULTS;
        if sample.wait_ns != 0 || is_in_call {
            return Self::Spread;
        }
        if !sample.is_borrowed {
            return Self::SeenSince(sample.time);
        }
        if names_no_function(sample.stack, run) {
            return Self::Spread;
        }
        let thread_start = run.threads.get(&sample.thread).map_or(0, |thread| thread.start);
        Self::SeenSince(sample.time.saturating_sub(BORROWED_WITHIN_NS).max(thread_start).min(sample.time))
    }

    /// A stack that may have been seen outside a stretch says nothing of what ran in it.
    pub fn may_count_in(self, stretch: &Range<u64>, sample_time: u64) -> bool {
        match self {
            Self::Spread => true,
            Self::SeenSince(since) => stretch.start <= since && sample_time <= stretch.end,
        }
    }
}

fn names_no_function(stack: u32, run: &Definitions) -> bool {
    let frames = run.stacks.get(stack).and_then(|node| run.locations.frames(node.location));
    frames.into_iter().flatten().any(|frame| [PAGE_FAULTS, NOT_SAMPLED].contains(&frame.function))
}
