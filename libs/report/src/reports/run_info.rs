//! `run_info`: one row for each run.

use crate::table::{Cell, Table};
use crate::text::{command_line, percent};
use crate::{Report, Summary};

pub const RUN_INFO: Report = Report::new("run_info", "Run", |runs, _| {
    let columns = [
        ("command", "Command"),
        ("host", "Host"),
        ("status", "Status"),
        ("duration_ns", "Duration (ns)"),
        ("sampler", "Sampler"),
        ("overhead_ns", "Overhead (ns)"),
        ("stalled_ns", "Stalled (ns)"),
        ("lost", "Lost"),
        ("notes", ""),
        ("lost_stacks", ""),
        ("processor", "Processor"),
        ("clock_resolution_ns", "Tick (ns)"),
        ("rank", ""),
        ("whole_stacks_pct", ""),
    ];
    Table::new(&columns, runs.iter().map(row))
});

fn row(summary: &Summary) -> Vec<Cell> {
    let (run, end) = (&summary.definitions.run, summary.definitions.end.as_ref());
    vec![
        command_line(&run.command).into(),
        run.host.as_str().into(),
        status(summary).into(),
        summary.duration_ns().into(),
        run.sampler.as_str().into(),
        end.map(|end| end.overhead_ns).into(),
        summary.stalled_ns.into(),
        end.map(|end| end.lost_calls).into(),
        Cell::List(summary.definitions.notes.clone()),
        end.map(|end| end.lost_stacks).into(),
        run.processor.as_str().into(),
        run.clock_resolution_ns.into(),
        run.rank.map_or(Cell::Missing, |rank| Cell::Id(rank.into())),
        whole_stacks_percent(summary).into(),
    ]
}

pub fn status(summary: &Summary) -> String {
    match summary.definitions.end.as_ref().map(|end| (end.exit_code, &end.signal)) {
        Some((Some(code), _)) => format!("exited {code}"),
        Some((_, Some(signal))) => format!("killed by {signal}"),
        Some(_) => "ended".into(),
        None if summary.is_running => "still running".into(),
        None => "last seen".into(),
    }
}

/// The share of sampled stacks that reach their thread's start.
pub fn whole_stacks_percent(summary: &Summary) -> Option<f64> {
    let (mut whole, mut all) = (0, 0);
    for (key, sum) in &summary.samples {
        all += sum.count;
        whole += if summary.definitions.stacks.get(&key.stack).is_some_and(|stack| !stack.cut) {
            sum.count
        } else {
            0
        };
    }
    (all != 0).then(|| percent(whole, all))
}
