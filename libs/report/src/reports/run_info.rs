//! `run_info`: one row for each run.

use crate::table::{Cell, Table};
use crate::text::command_line;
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
    ]
}

pub fn status(summary: &Summary) -> String {
    match summary.definitions.end.as_ref().map(|end| (end.exit_code, &end.signal)) {
        Some((Some(code), _)) => format!("exited {code}"),
        Some((_, Some(signal))) => format!("killed by {signal}"),
        Some(_) => "ended".into(),
        None => "last seen".into(),
    }
}
