//! The rows of `findings`, each with the function that it leads to, and the text of the hot functions.

use super::functions::Functions;
use super::index_or_none;
use crate::runs::Runs;
use jtrace_report::flow::Ending;
use jtrace_report::preamble;
use jtrace_report::reports::critical_path::Savings;
use jtrace_report::reports::findings::{self, Finding, Worth};
use jtrace_report::reports::source::{self, LineRow, Listing};
use jtrace_report::reports::wall;
use jtrace_report::text::{percent, printable, rough_duration};
use serde_json::{Value, json};

pub fn describe<'run>(runs: &Runs<'run>, functions: &Functions<'run>, data: &mut Value) {
    let rows = findings::rows(runs.summaries, runs.view);
    let savings = Savings::of(runs.summaries);
    data["findings"] = rows.iter().map(|row| finding(row, &savings, functions)).collect();
    data["savingsMeaning"] =
        json!(if savings.ending == Ending::FromOutside { "sooner by up to" } else { "saves up to" });
    data["findingsPreamble"] = json!(preamble(&savings).filter(|_| rows.iter().any(Finding::is_about_time)));
    data["listings"] = listings(runs, &rows).iter().map(|each| listing(each, functions)).collect();
}

fn finding<'run>(finding: &Finding<'run>, savings: &Savings, functions: &Functions<'run>) -> Value {
    let gain_ns = finding.gain_ns();
    let saving = (gain_ns != 0)
        .then(|| json!({"time": rough_duration(gain_ns), "percent": percent(gain_ns, savings.length_ns)}));
    let name = finding.place.name;
    let function = if finding.is_about_time() { functions.find(name) } else { functions.find_any(name) };
    json!({
        "kind": finding.kind,
        "name": printable(finding.place.name.function),
        "fn": index_or_none(function),
        "ns": finding.ns,
        "lines": Vec::from_iter(finding.lines.iter().map(|line| printable(line))),
        "advice": printable(&finding.advice),
        "saving": saving,
        "savesNothing": finding.worth == Worth::Nothing && !savings.is_paced && savings.ending == Ending::ByItself,
    })
}

/// The text of the functions that the report `source` shows, and of those that have a finding.
fn listings<'run>(runs: &Runs<'run>, findings: &[Finding]) -> Vec<Listing<'run>> {
    if runs.view.source_folders.is_empty() {
        return Vec::new();
    }
    let hot = source::chosen_functions(runs.summaries, runs.view);
    let hot_places = hot.iter().map(|row| row.place);
    let wanted = Vec::from_iter(
        hot_places.chain(findings.iter().map(|finding| finding.place)).map(|place| place.name),
    );
    let mut rows = wall::function_rows(runs.summaries, runs.view);
    rows.retain(|row| wanted.contains(&row.place.name) && !row.place.is_made_up());
    source::listings_of(&rows, runs.summaries, runs.view)
}

fn listing<'run>(listing: &Listing<'run>, functions: &Functions<'run>) -> Value {
    let line = |row: &LineRow| {
        json!({
            "number": row.place.line,
            "totalNs": row.all.total(),
            "selfNs": row.own.total(),
            "percent": row.share,
            "text": row.text.as_ref().map(|text| printable(&text.replace('\t', "    "))),
        })
    };
    json!({
        "fn": index_or_none(functions.find(listing.name)),
        "file": printable(listing.file),
        "warning": listing.warning.as_deref().map(printable),
        "lines": Vec::from_iter(listing.rows.iter().map(line)),
    })
}
