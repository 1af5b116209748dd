//! What timing adds to a call of a chosen function, as the library's calls of an empty one show.

use jtrace_protocol::plan::EMPTY_CALLS;
use std::ops::Range;
use std::sync::OnceLock;

/// Costs are kept in this many parts of a nanosecond.
pub const PARTS_PER_NS: u64 = 256;
const GROUP: usize = 100;

#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub struct CallCost {
    /// What falls inside the call's own duration.
    pub inside: u64,
    /// What falls before and after it, in its caller's time.
    pub around: u64,
}

pub struct ChosenCost {
    estimated: CallCost,
    measured: OnceLock<CallCost>,
}

impl ChosenCost {
    pub fn estimated(call_ns: f64, bias_ns: f64) -> Self {
        let parts = |ns: f64| (ns * PARTS_PER_NS as f64) as u64;
        Self {
            estimated: CallCost { inside: parts(bias_ns), around: parts(call_ns - bias_ns) },
            measured: OnceLock::new(),
        }
    }

    #[inline(always)]
    pub fn get(&self) -> CallCost {
        *self.measured.get().unwrap_or(&self.estimated)
    }

    pub fn total_ns(&self) -> f64 {
        (self.get().inside + self.get().around) as f64 / PARTS_PER_NS as f64
    }

    /// The median of some means: a mean sees through a coarse clock, and a median through interruptions.
    pub fn measure(&self, calls: &[Range<u64>; EMPTY_CALLS]) {
        let median = |mean_ns: &dyn Fn(&[Range<u64>]) -> u64| {
            let mut means: Vec<u64> = calls.chunks(GROUP).map(mean_ns).collect();
            let (_, &mut median_ns, _) = means.select_nth_unstable(EMPTY_CALLS / GROUP / 2);
            median_ns.min(1 << 20) * PARTS_PER_NS
        };
        let inside =
            median(&|group| group.iter().map(|call| call.end - call.start).sum::<u64>() / GROUP as u64);
        let whole =
            median(&|group| group[GROUP - 1].start.saturating_sub(group[0].start) / (GROUP as u64 - 1));
        _ = self.measured.set(CallCost { inside, around: whole.saturating_sub(inside) });
    }
}
