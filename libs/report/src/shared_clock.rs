//! One time axis for several runs, which the page's ruler and `--from` and `--to` both go by.

use crate::summary::Summary;
use jtrace_trace::MAX_TIME;

/// When a run took place, by its host's clock.
#[derive(Clone, Copy)]
pub struct Period {
    started_unix_ns: u64,
    duration_ns: u64,
}

impl Period {
    pub fn of(run: &Summary) -> Self {
        let whole = run.unfiltered();
        Self { started_unix_ns: whole.definitions.run.started_unix_ns, duration_ns: whole.duration_ns() }
    }
}

/// Where each run starts on the axis. Runs that overlapped, as ranks do, keep their distance. Others all start at 0.
pub fn offsets(runs: &[Period]) -> Vec<u64> {
    let starts = || runs.iter().map(|run| run.started_unix_ns);
    let first = starts().min().unwrap_or(0);
    let last = starts().max().unwrap_or(0);
    let overlap = runs.iter().any(|run| last - first <= run.duration_ns.min(MAX_TIME));
    starts().map(|start| if overlap { start - first } else { 0 }).collect()
}
