//! `findings`: a short ranked list of what is worth fixing. docs/reports.md states the rules.

mod computing;
mod gpu;
mod io;
mod mpi;
mod waiting;

use crate::profile::{self, Slice};
use crate::stacks::Place;
use crate::table::Table;
use crate::text::printable;
use crate::{Report, Summary, View};
use std::cmp::Reverse;

/// A finding must cost this much, and a twentieth of the run.
const LEAST_NS: u64 = 20_000_000;
const MOST: usize = 8;

pub const FINDINGS: Report = Report {
    text: Some(|runs, view| numbered(&findings(runs, view)).unwrap_or(" Nothing stands out.\n".into())),
    ..Report::new("findings", "Findings", |runs, view| {
        let columns = [
            ("kind", "Kind"),
            ("function", "Function"),
            ("source", "Source"),
            ("total_ns", "Total (ns)"),
            ("text", "Text"),
        ];
        let cells = |Finding { kind, place, ns, lines }: Finding| {
            vec![
                kind.into(),
                place.name.function.into(),
                place.source().into(),
                ns.into(),
                lines.join(", ").into(),
            ]
        };
        Table::new(&columns, findings(runs, view).into_iter().map(cells))
    })
};

pub struct Finding<'run> {
    pub kind: &'static str,
    pub place: Place<'run>,
    pub ns: u64,
    /// Parts of one sentence.
    pub lines: Vec<String>,
}

/// What every rule works from.
struct Evidence<'run, 'view> {
    runs: &'run [Summary],
    view: &'view View,
    slices: Vec<Slice<'run>>,
    least_ns: u64,
}

pub fn findings<'run>(runs: &'run [Summary], view: &View) -> Vec<Finding<'run>> {
    // The advice is about the user's functions, whichever frames the other reports show.
    let view = &View { runtime_frames: false, focus: view.focus.clone() };
    let least_ns = LEAST_NS.max(runs.iter().map(|run| run.recorded_ns() / 20).fold(0, u64::saturating_add));
    let mut slices = profile::slices(runs, view);
    let in_mpi = mpi::take_waits(&mut slices);
    let evidence = Evidence { runs, view, slices, least_ns };
    let rules = [
        waiting::locks,
        waiting::sleeps,
        computing::hot_functions,
        io::files,
        io::rare_slow_calls,
        computing::slow_functions,
        gpu::synchronising,
        gpu::pageable_copies,
        gpu::idle_gpu,
        gpu::hot_kernels,
    ];
    let mut findings: Vec<_> = rules
        .iter()
        .flat_map(|rule| rule(&evidence))
        .chain(in_mpi)
        .filter(|finding| finding.ns >= if finding.kind == "slow" { LEAST_NS } else { least_ns })
        .collect();
    findings.sort_by_key(|finding| (Reverse(finding.ns), finding.place));
    // What the other ranks did while they waited for a slow one is only its effect.
    findings.splice(..0, super::ranks::imbalance(runs));
    findings.truncate(MOST);
    findings
}

pub fn numbered(findings: &[Finding]) -> Option<String> {
    let entry = |(finding, number): (&Finding, usize)| {
        let lines: Vec<_> = finding.lines.iter().map(|line| printable(line)).collect();
        format!(" {number} {:<6} {}\n", finding.kind, lines.join("\n          "))
    };
    (!findings.is_empty()).then(|| findings.iter().zip(1..).map(entry).collect())
}
