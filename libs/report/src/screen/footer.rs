//! The last lines: what is missing, how each run ended, and how far the numbers can be trusted.

use super::notes;
use crate::account::AllThreads;
use crate::cost;
use crate::reports::critical_path;
use crate::reports::run_info::{self, RunRow};
use crate::summary::Summary;
use crate::tally::total;
use crate::text::{counted, duration, printable, rough_duration, shortened, size, wrapped};
use jtrace_trace::RunEnd;
use std::collections::BTreeSet;

const MOST_RUNS: usize = 8;
/// In a shorter run a share would only say that starting takes time.
const LEAST_RUN_FOR_A_SHARE_NS: u64 = 20_000_000;

/// The first screen leaves the rest to `run_info`.
const MOST_LINES_OF_NOTES: usize = 16;

/// The runs that get a line of their own.
type Shown<'run> = [(&'run Summary, RunRow<'run>)];

fn notes_on(runs: &[Summary], shown: &Shown) -> Vec<String> {
    let threads = AllThreads::of(runs);
    // Threads that still run have no account yet.
    let have_ended = runs.iter().all(|run| run.definitions.end.is_some());

    let mut seen = BTreeSet::new();
    let mut notes =
        Vec::from_iter(runs.iter().flat_map(Summary::notes).filter(|note| seen.insert(note.clone())));
    notes.extend(notes::killed_for_memory(runs));
    notes.extend(notes::stopped(&threads));
    notes.extend(notes::queued(&threads, total(runs.iter().map(Summary::recorded_ns))));
    notes.extend(notes::unexplained(&threads, runs).filter(|_| have_ended));
    notes.extend(shown.iter().find_map(|(run, row)| notes::high_cost(run, row)));
    notes.extend(shown.iter().find_map(|(run, row)| notes::cut_stacks(run, row)));
    notes.extend(critical_path::note(runs));
    notes.into_iter().map(|note| format!("Note: {note}")).collect()
}

fn more_runs(runs: &[Summary], shown: &Shown) -> Option<String> {
    (runs.len() > shown.len())
        .then(|| format!("{} more runs: --report run_info shows all.", runs.len() - shown.len()))
}

/// Each note and each run on one line.
pub fn last_lines(runs: &[Summary]) -> String {
    let shown = Vec::from_iter(runs.iter().take(MOST_RUNS).map(|run| (run, run_info::row(run))));
    let mut lines = notes_on(runs, &shown);
    lines.extend(
        shown.iter().map(|(run, row)| [vec![outcome(row)], trust(run, row, true)].concat().join(" ")),
    );
    lines.extend(more_runs(runs, &shown));
    lines.iter().map(|line| printable(line) + "\n").collect()
}

/// For the first screen.
pub fn fitted(runs: &[Summary], width: usize) -> Vec<String> {
    let shown = Vec::from_iter(runs.iter().take(MOST_RUNS / 2).map(|run| (run, run_info::row(run))));
    let notes = notes_on(runs, &shown);
    let mut lines = Vec::new();
    for (index, note) in notes.iter().enumerate() {
        if lines.len() >= MOST_LINES_OF_NOTES {
            lines.push(format!("{} more notes: --report run_info shows all.", notes.len() - index));
            break;
        }
        lines.extend(wrapped(note, width, "", "  ").into_iter().take(MOST_LINES_OF_NOTES / 2));
    }
    for (run, row) in &shown {
        lines.extend(wrapped(&outcome(row), width, "", "  "));
        // A line breaks only between clauses.
        let mut line = String::new();
        for clause in trust(run, row, false) {
            if line.len() + clause.len() >= width {
                lines.push(std::mem::take(&mut line));
            }
            line = format!("{line} {clause}").trim_start().into();
        }
        if !line.is_empty() {
            lines.push(line);
        }
    }
    lines.extend(more_runs(runs, &shown));
    lines
}

fn outcome(row: &RunRow) -> String {
    let program = row.run.command.first().map_or("The program".into(), |name| shortened(name, 60));
    let cpu = (row.cpu_ns != 0).then(|| format!("CPU {}", duration(row.cpu_ns)));
    let memory = row.peak_resident_bytes.map(|bytes| format!("memory {}", size(bytes)));
    let used = Vec::from_iter(cpu.into_iter().chain(memory)).join(", ");
    let used = if used.is_empty() { used } else { format!(" ({used})") };
    let time = duration(row.duration_ns);
    match row.end {
        Some(end) if end.is_left_running => format!("{program} was watched for {time}{used}, and runs on."),
        _ => format!("{program} {} after {time}{used}.", row.status),
    }
}

/// The clauses of one sentence, each with its comma or full stop.
fn trust(summary: &Summary, row: &RunRow, is_detailed: bool) -> Vec<String> {
    let clauses = match row.end {
        None => Vec::new(),
        Some(_) if summary.definitions.threads.is_empty() => vec!["Nothing was recorded".into()],
        Some(end) => grounds_for_trust(summary, row, end, is_detailed),
    };
    let count = clauses.len();
    clauses
        .into_iter()
        .zip(1..)
        .map(|(clause, number)| clause + if number == count { "." } else { "," })
        .collect()
}

fn grounds_for_trust(summary: &Summary, row: &RunRow, end: &RunEnd, is_detailed: bool) -> Vec<String> {
    let is_exact = end.lost_calls == 0 && !summary.is_damaged && !end.is_incomplete;
    let counts = if row.run.is_attached {
        "No call counts"
    } else if is_exact {
        "Counts exact"
    } else {
        "Counts incomplete"
    };
    let mut parts = vec![counts.to_string()];
    parts.extend(match row.run.sampler.as_str() {
        "off" => Some("no sampling".into()),
        "proc" => Some("no CPU samples".into()),
        sampler => is_detailed.then(|| format!("{sampler} sampler at {} Hz", row.run.frequency_hz)),
    });
    parts.extend(row.explained_pct.map(|share| format!("{:.0}% of the time explained", share.floor())));
    if is_detailed && let Some(share) = row.whole_stacks_pct {
        parts.push(format!("{:.0}% of stacks whole", share.floor()));
    }

    let losses =
        [(end.lost_calls, "call"), (end.lost_stacks, "stack")].into_iter().filter(|(count, _)| *count != 0);
    let lost = Vec::from_iter(losses.map(|(count, noun)| counted(count, noun)));
    if !lost.is_empty() {
        parts.push(format!("{} lost", lost.join(" and ")));
    } else if is_exact {
        parts.push("nothing lost".into());
    }
    if row.stalled_ns >= 1_000_000 {
        parts.push(format!("threads stalled {} between them", duration(row.stalled_ns)));
    }
    parts.push(if row.duration_ns < LEAST_RUN_FOR_A_SHARE_NS {
        format!("tracing cost about {}", rough_duration(end.added_ns.unwrap_or(end.overhead_ns)))
    } else {
        format!("tracing cost {}", cost::in_words(cost::percent(summary, end, row.cpu_ns)))
    });
    parts
}
