//! `nvtx_sum`: ranges and marks by name.

use super::timed::{self, TimedRow};
use crate::caps::OTHER_RANGES;
use crate::definitions::Definitions;
use crate::report::Report;
use crate::summary::Summary;
use crate::summary::ranges::RangeSum;
use crate::tally::total;
use crate::timing::{Stats, Timing};
use jtrace_trace::{RangeName, Style};
use std::borrow::Cow;
use std::cmp::Reverse;

pub const NVTX_SUM: Report = Report::new("nvtx_sum", "NVTX Range Summary", |runs, _| {
    let table = timed::table(rows(runs), |columns| {
        columns
            .with("style", "Style", |row| style_name(row.style))
            .with("cpu_ns", "CPU (ns)", |row| row.cpu_ns)
            .with("wait_ns", "Wait (ns)", |row| row.wait_ns)
            .with("gpu_ns", "GPU (ns)", |row| row.gpu_ns)
    });
    table.with_heading("calls", "Instances").with_heading("name", "Range").with_text_last()
});

pub fn style_name(style: Style) -> &'static str {
    match style {
        Style::PushPop => "PushPop",
        Style::StartEnd => "StartEnd",
        Style::Mark => "Mark",
    }
}

pub struct RangeRow<'run> {
    /// `domain:name`, or the name alone in the default domain.
    pub name: Cow<'run, str>,
    pub style: Style,
    pub stats: Stats,
    pub cpu_ns: u64,
    pub wait_ns: u64,
    pub gpu_ns: u64,
}

impl TimedRow for RangeRow<'_> {
    fn name(&self) -> &str {
        &self.name
    }

    fn stats(&self) -> &Stats {
        &self.stats
    }
}

/// One run's share of a row.
struct Part<'run> {
    name: Cow<'run, str>,
    style: Style,
    sum: &'run RangeSum,
}

impl Part<'_> {
    fn key(&self) -> (&str, &str) {
        (&self.name, style_name(self.style))
    }
}

fn full_name<'run>(range: &RangeName, run: &'run Definitions) -> Cow<'run, str> {
    let name = match run.text_or(range.name, OTHER_RANGES) {
        "" => "(unnamed)",
        name => name,
    };
    if range.domain == 0 || name == OTHER_RANGES {
        return name.into();
    }
    format!("{}:{name}", run.text(range.domain)).into()
}

/// The largest total first.
pub fn rows(runs: &[Summary]) -> Vec<RangeRow<'_>> {
    let mut parts = Vec::new();
    for Summary { definitions: run, ranges, .. } in runs {
        let ended = ranges.sums.iter().filter(|(_, sum)| !sum.timing.is_empty());
        parts.extend(ended.map(|(range, sum)| Part {
            name: full_name(range, run),
            style: range.style(),
            sum,
        }));
    }
    parts.sort_unstable_by(|a, b| a.key().cmp(&b.key()));
    let mut rows = Vec::with_capacity(parts.len());
    rows.extend(parts.chunk_by(|a, b| a.key() == b.key()).map(row));
    let rank = |row: &RangeRow| Reverse((row.stats.total, row.stats.calls));
    rows.sort_unstable_by(|a, b| {
        (rank(a), &a.name, style_name(a.style)).cmp(&(rank(b), &b.name, style_name(b.style)))
    });
    rows
}

fn row<'run>(parts: &[Part<'run>]) -> RangeRow<'run> {
    let mut timing = Timing::default();
    parts.iter().for_each(|part| part.sum.timing.merge_into(&mut timing));
    RangeRow {
        name: parts[0].name.clone(),
        style: parts[0].style,
        stats: timing.stats(),
        cpu_ns: total(parts.iter().map(|part| part.sum.cpu_ns)),
        wait_ns: total(parts.iter().map(|part| part.sum.wait_ns)),
        gpu_ns: total(parts.iter().map(|part| part.sum.gpu_ns)),
    }
}
