//! How long a run's threads were kept off the processors, which is the machine's doing and not the program's.

use crate::account::AllThreads;
use crate::summary::Summary;
use crate::text::duration;
use std::slice::from_ref;

/// Equal amounts of queueing do not hold up two runs equally. This share of it may fall elsewhere.
const UNEVENNESS: f64 = 0.25;
const LEAST_WARNED_NS: f64 = 50e6;

/// The mean over the runs of one side.
pub struct Load {
    has_accounts: bool,
    wall_ns: f64,
    /// Added up over threads, as is `unsampled_ns`.
    queued_ns: f64,
    stopped_ns: f64,
    /// What stands in for queued time where there is no account.
    unsampled_ns: f64,
}

impl Load {
    pub fn of(runs: &[Summary]) -> Self {
        let threads = Vec::from_iter(runs.iter().map(|run| AllThreads::of(from_ref(run))));
        let count = runs.len().max(1) as f64;
        let mean = |of: fn(&AllThreads) -> u64| threads.iter().map(|all| of(all) as f64).sum::<f64>() / count;
        Self {
            has_accounts: threads.iter().all(|all| all.life.account.is_some()),
            wall_ns: runs.iter().map(|run| run.recorded_ns() as f64).sum::<f64>() / count,
            queued_ns: mean(|all| all.life.account_or_zero().queued_ns),
            stopped_ns: mean(|all| all.longest_stop_ns),
            unsampled_ns: mean(|all| all.life.total_ns.saturating_sub(all.life.sampled.total())),
        }
    }
}

/// How much queueing and stopping may have moved the time of one run. `None` unless both sides have accounts.
pub fn allowance_ns(old: &Load, new: &Load) -> Option<f64> {
    let queued = (new.queued_ns - old.queued_ns).abs() + UNEVENNESS * old.queued_ns.min(new.queued_ns);
    let stopped = (new.stopped_ns - old.stopped_ns).abs();
    (old.has_accounts && new.has_accounts).then_some(queued + stopped)
}

/// A sentence if one side waited far longer for a processor.
pub fn warning(old: &Load, new: &Load) -> Option<String> {
    let (more_ns, what) = if old.has_accounts && new.has_accounts {
        (new.queued_ns - old.queued_ns, "time queued for a processor")
    } else {
        (new.unsampled_ns - old.unsampled_ns, "unexplained time")
    };
    if more_ns.abs() <= LEAST_WARNED_NS.max(old.wall_ns.min(new.wall_ns) / 4.0) {
        return None;
    }
    let side = if more_ns > 0.0 { "NEW" } else { "OLD" };
    let time = duration(more_ns.abs() as u64);
    Some(format!("{side} has {time} more {what}; if the machine was busier then, record it again"))
}
