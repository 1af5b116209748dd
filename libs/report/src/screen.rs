//! The first screen. What matters most comes last, next to the prompt.

use crate::render::aligned;
use crate::reports::{OSRT_SUM, run_info};
use crate::text::{counted, duration, percent, printable, shortened};
use crate::{Report, Summary, View};

pub fn first_screen(runs: &[Summary], view: &View) -> String {
    let sections = [top_rows(&OSRT_SUM, runs, view, 20), Some(last_lines(runs))];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n")
}

fn top_rows(report: &Report, runs: &[Summary], view: &View, limit: usize) -> Option<String> {
    let table = Some((report.table)(runs, view)).filter(|table| !table.rows.is_empty())?;
    let mut text = format!("{}\n\n{}", report.heading(), aligned(&table, limit));
    if let Some(more @ 1..) = table.rows.len().checked_sub(limit) {
        text += &format!(" {more} more: --report {} shows all.\n", report.name);
    }
    Some(text)
}

/// What is missing, and how each run ended.
pub fn last_lines(runs: &[Summary]) -> String {
    let notes = runs.iter().flat_map(|run| &run.definitions.notes).map(|note| format!("Note: {note}"));
    notes.chain(runs.iter().map(verdict)).map(|line| printable(&line) + "\n").collect()
}

fn verdict(run: &Summary) -> String {
    let program =
        run.definitions.run.command.first().map_or("The program".into(), |name| shortened(name, 60));
    let outcome = format!("{program} {} after {}.", run_info::status(run), duration(run.duration_ns()));
    let Some(end) = &run.definitions.end else { return outcome };
    let lost = match end.lost_calls {
        0 if run.is_damaged => "Some of the file is lost".into(),
        0 => "Counts exact, nothing lost".into(),
        lost => format!("{} lost", counted(lost, "call")),
    };
    let cost = percent(end.overhead_ns + run.stalled_ns, run.duration_ns());
    format!("{outcome} {lost}, tracing cost about {cost:.0}%.")
}
