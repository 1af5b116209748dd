//! The last lines: what is missing, how each run ended, and how far the numbers can be trusted.

use crate::profile::{self, Tally};
use crate::reports::{calls, run_info};
use crate::text::{counted, duration, grouped, percent, printable, shortened};
use crate::{Summary, View};
use jtrace_trace::{Domain, RunEnd};
use std::collections::BTreeSet;
use std::slice::from_ref;

/// Above this share, in percent, tracing distorts the picture.
const HIGH_COST: f64 = 10.0;
const MOST_RUNS: usize = 8;

pub fn last_lines(runs: &[Summary]) -> String {
    let (mut seen, shown) = (BTreeSet::new(), &runs[..runs.len().min(MOST_RUNS)]);
    let notes =
        runs.iter().flat_map(|run| run.definitions.notes.clone()).filter(|note| seen.insert(note.clone()));
    let notes = notes
        .chain(shown.iter().filter_map(distortion).take(1))
        .chain(shown.iter().filter_map(cut_stacks).take(1))
        .map(|note| format!("Note: {note}"));
    let more = (runs.len() > MOST_RUNS)
        .then(|| format!("{} more runs: --report run_info shows all.", runs.len() - MOST_RUNS));
    notes.chain(shown.iter().map(verdict)).chain(more).map(|line| printable(&line) + "\n").collect()
}

/// As a share of what the run would have taken untraced: of its CPU time, or of its duration if that is more.
fn cost_percent(run: &Summary, end: &RunEnd) -> f64 {
    let (cost, base) = (
        end.overhead_ns.saturating_add(run.stalled_ns),
        run.duration_ns().max(profile::cpu_ns(from_ref(run))),
    );
    percent(cost, base.saturating_sub(cost).max(base / 20))
}

fn distortion(run: &Summary) -> Option<String> {
    let end = run.definitions.end.as_ref().filter(|end| cost_percent(run, end) >= HIGH_COST)?;
    let rows = [Domain::Os, Domain::User, Domain::Allocator]
        .into_iter()
        .flat_map(|domain| calls::by_name(from_ref(run), domain));
    let row = rows.max_by_key(|row| row.timing.timed)?;
    let (cost, name, calls) =
        ((row.timing.timed as f64 * end.call_cost_ns) as u64, row.name, grouped(row.timing.timed));
    let pattern = crate::text::command_line(&[globset::escape(name)]);
    (cost >= 10_000_000).then(|| {
        format!(
            "timing {calls} calls to {name} added about {}. --skip {pattern} avoids that.",
            duration(cost)
        )
    })
}

/// Names the file in which most cut stacks end.
fn cut_stacks(summary: &Summary) -> Option<String> {
    run_info::whole_stacks_percent(summary).filter(|share| *share < 90.0)?;
    let (run, view) = (&summary.definitions, View { runtime_frames: true, focus: None });
    let paths = summary.samples.iter().map(|(key, sum)| (run.path(key.stack, 0, &view), sum.count));
    let ends: Tally<_> = paths
        .filter(|(path, _)| path.is_cut)
        .map(|(path, count)| (path.places[0].name.module, count))
        .collect();
    let module = ends
        .top()
        .filter(|_| ends.total() >= 10)
        .map(|module| if module.is_empty() { "generated code" } else { module })?;
    Some(format!(
        "stacks are cut, mostly in {module}: they are very deep, on a coroutine, or it needs -fasynchronous-unwind-tables."
    ))
}

fn verdict(summary: &Summary) -> String {
    let (run, status) = (&summary.definitions.run, run_info::status(summary));
    let program = run.command.first().map_or("The program".into(), |name| shortened(name, 60));
    let cpu = Some(profile::cpu_ns(from_ref(summary)))
        .filter(|cpu| *cpu != 0)
        .map_or(String::new(), |cpu| format!(" (CPU {})", duration(cpu)));
    let outcome = format!("{program} {status} after {}{cpu}.", duration(summary.duration_ns()));
    let Some(end) = &summary.definitions.end else { return outcome };
    if summary.definitions.threads.is_empty() {
        return outcome + " Nothing was recorded.";
    }
    let is_exact = end.lost_calls == 0 && !summary.is_damaged && !end.is_incomplete;
    let losses =
        [(end.lost_calls, "call"), (end.lost_stacks, "stack")].into_iter().filter(|(count, _)| *count != 0);
    let lost = losses.map(|(count, noun)| counted(count, noun)).collect::<Vec<_>>().join(" and ");
    let parts = [
        Some(if is_exact { "Counts exact".into() } else { "Counts incomplete".to_string() }),
        Some(if run.sampler == "off" {
            "no sampling".into()
        } else {
            format!("{} sampler at {} Hz", run.sampler, run.frequency_hz)
        }),
        run_info::whole_stacks_percent(summary).map(|share| format!("{:.0}% of stacks whole", share.floor())),
        if lost.is_empty() { is_exact.then(|| "nothing lost".into()) } else { Some(format!("{lost} lost")) },
        (summary.stalled_ns >= 1_000_000).then(|| format!("stalled {}", duration(summary.stalled_ns))),
        Some(match cost_percent(summary, end) {
            _ if summary.duration_ns() < 20_000_000 => {
                format!("tracing cost about {}", duration(end.overhead_ns))
            }
            ..1.0 => "tracing cost under 1%".into(),
            share => format!("tracing cost about {share:.0}%"),
        }),
    ];
    format!("{outcome} {}.", parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}
