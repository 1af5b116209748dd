//! The page's heading and last lines.

use crate::Origin;
use crate::runs::{Runs, Source};
use jtrace_report::last_lines;
use jtrace_report::reports::run_info;
use jtrace_report::tally::total;
use jtrace_report::text::{command_line, printable};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::slice::from_ref;

/// As it would be typed into a shell.
fn quoted(word: &String) -> String {
    printable(&command_line(from_ref(word)))
}

/// `note` is the page's own, and goes before those of the runs.
pub fn describe(runs: &Runs, sources: &[Source], origin: &Origin, note: Option<&str>) -> Value {
    let infos = Vec::from_iter(runs.summaries.iter().map(run_info::row));
    let first = infos.first().map(|info| info.run.clone()).unwrap_or_default();
    let mut verdict = Vec::from_iter(note.map(|note| format!("Note: {note}.")));
    verdict.extend(last_lines(runs.summaries).lines().map(String::from));
    let file = |source: &Source| {
        let name = origin.files.get(source.index).map_or("FILE".into(), quoted);
        json!({"name": name, "offset": source.time(0)})
    };
    json!({
        "command": printable(&command_line(&first.command)),
        "hosts": BTreeSet::from_iter(infos.iter().map(|info| printable(&info.run.host))),
        "processor": printable(&first.processor),
        "startedMs": first.started_unix_ns / 1_000_000,
        "statuses": BTreeSet::from_iter(infos.iter().map(|info| printable(&info.status))),
        "files": Vec::from_iter(sources.iter().map(file)),
        "filters": Vec::from_iter(origin.filters.iter().map(|(option, value)| (option, quoted(value)))),
        "showsAllFrames": runs.view.runtime_frames,
        "hasTotals": runs.durations.has_totals,
        "durationNs": infos.iter().map(|info| info.duration_ns).max(),
        "recordedNs": runs.summaries.iter().map(|run| run.recorded_ns()).max(),
        "cpuNs": total(infos.iter().map(|info| info.cpu_ns)),
        "peakResidentBytes": infos.iter().filter_map(|info| info.peak_resident_bytes).max(),
        "verdict": verdict,
        "version": env!("CARGO_PKG_VERSION"),
    })
}
