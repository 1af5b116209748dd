//! `func_slow`: the rare slow calls of functions chosen with `-f`, and what they did that the others did not.

use super::causes::{Cause, Comparison, Kind, describe_slowest};
use crate::flow::rounds::{Loop, Repeated};
use crate::report::Report;
use crate::summary::Summary;
use crate::table::{Columns, Table};
use crate::tally::total;
use crate::text::{duration, grouped};
use crate::timing::Timing;
use std::cmp::Reverse;

/// A slow call takes this many times the median, and is at most one in ten.
pub const SLOW_FACTOR: u64 = 4;
pub const RARITY: u64 = 10;

pub const FUNC_SLOW: Report = Report::new("func_slow", "Slow Calls", |runs, _| {
    let columns = Columns::<SlowRow>::new()
        .with("name", "Name", |row| row.name)
        .with("calls", "Calls", |row| row.calls)
        .with("slow_calls", "Slow", |row| row.slow_calls)
        .with("usual_ns", "Usual (ns)", |row| row.usual_ns)
        .with("slow_ns", "Slow (ns)", |row| row.slow_ns)
        .with("total_ns", "", |row| row.total_ns)
        .with("cause", "", |row| row.own_cause().map(|cause| cause.place.name.function))
        .with("text", "What They Did", SlowRow::sentence)
        .with("slowest", "Slowest", |row| row.slowest.clone());
    Table::new(columns, rows(runs)).with_text_last()
});

/// One function's rare slow calls.
pub struct SlowRow<'run> {
    pub name: &'run str,
    pub calls: u64,
    pub slow_calls: u64,
    pub usual_ns: u64,
    pub slow_ns: u64,
    pub total_ns: u64,
    pub cause: Option<Cause<'run>>,
    pub slowest: Vec<String>,
}

impl<'run> SlowRow<'run> {
    pub fn own_cause(&self) -> Option<&Cause<'run>> {
        self.cause.as_ref().filter(|cause| cause.kind != Kind::Queued)
    }

    pub fn sentence(&self) -> String {
        let one_in = grouped((self.calls + self.slow_calls / 2) / self.slow_calls);
        let factor = self.slow_ns as f64 / self.usual_ns.max(1) as f64;
        let cause = self.cause.as_ref().map_or("have no sampled cause", |cause| &cause.text);
        format!(
            "1 call in {one_in} takes {factor:.0} times longer ({}, not {}): they {cause}",
            duration(self.slow_ns),
            duration(self.usual_ns)
        )
    }
}

/// The costliest first. Each run is taken alone, since its slow calls are measured against its own.
pub fn rows(runs: &[Summary]) -> Vec<SlowRow<'_>> {
    let mut rows = Vec::new();
    for summary in runs {
        for (of, found) in &summary.flow().loops.loops {
            if let Repeated::Chosen(function) = of {
                rows.extend(row(*function, found, summary));
            }
        }
    }
    rows.sort_by_key(|row| (row.own_cause().is_none(), Reverse(row.total_ns), row.name));
    rows
}

/// The timing of all its calls. Only a merged `Timing` includes the short ones.
pub fn timing_of(function: u32, summary: &Summary) -> Timing {
    let mut timing = Timing::default();
    if let Some(unmerged) = summary.timing_of(function) {
        timing.merge(unmerged);
    }
    timing
}

fn row<'run>(function: u32, found: &'run Loop, summary: &'run Summary) -> Option<SlowRow<'run>> {
    let run = &summary.definitions;
    let timing = timing_of(function, summary);
    let usual_ns = timing.median() as u64;
    let threshold_ns = usual_ns.saturating_mul(SLOW_FACTOR);
    let comparison = Comparison::new(found, timing.timed, usual_ns, threshold_ns, run);
    let cause = comparison.causes().into_iter().next();
    // Calls that are long without the cause were only preempted.
    let own_cause = cause.as_ref().filter(|cause| cause.kind != Kind::Queued);
    let shown = own_cause.map_or(comparison.late(), |cause| &cause.rounds);
    let middle = shown.get(shown.len() / 2)?;
    let slow_ns = if own_cause.is_some() { middle.length_ns - middle.queued_ns } else { middle.length_ns };

    // Only the slowest calls were kept. If all of those are shown, the rest of the tail is alike.
    let mut count_and_time = (shown.len() as u64, total(shown.iter().map(|round| round.length_ns)));
    if own_cause.is_none() || shown.len() >= found.costliest.len() {
        let shortest_ns = shown.last()?.length_ns;
        count_and_time = count_and_time.max(timing.tail(threshold_ns.max(shortest_ns / 2)));
    }
    let (slow_calls, total_ns) = count_and_time;
    if slow_calls.saturating_mul(RARITY) > timing.timed {
        return None;
    }
    let slowest = describe_slowest(shown, run);
    let name = run.function_name(function);
    Some(SlowRow { name, calls: timing.timed, slow_calls, usual_ns, slow_ns, total_ns, cause, slowest })
}
