//! `findings`: a short ranked list of what is worth fixing. docs/what-to-fix.md states the rules.

mod computing;
mod finding;
mod gpu;
mod gpu_costs;
mod io;
mod late;
mod memory;
mod mpi;
mod parallel;
mod python;
mod ranking;
mod spinning;
mod unnamed;
mod waiting;

use super::critical_path::Savings;
use crate::account;
use crate::profile;
use crate::report::Report;
use crate::summary::Summary;
use crate::table::{Columns, Table};
use crate::tally::total;
use crate::view::View;
use finding::Evidence;
pub use finding::{Finding, Worth};

/// A finding must cost this much, and a twentieth of the run. Other programs' load must not hide it, so the run
/// counts as long as it would be on an idle machine.
const LEAST_NS: u64 = 20_000_000;
const MOST: usize = 8;

type Rule = for<'run> fn(&Evidence<'run, '_>) -> Vec<Finding<'run>>;

const RULES: [Rule; 12] = [
    waiting::locks,
    waiting::sleeps,
    computing::hot_functions,
    io::files,
    io::rare_slow_calls,
    late::slow_functions,
    late::late_rounds,
    parallel::stages,
    parallel::unbalanced_loops,
    parallel::other_waits,
    gpu::findings,
    mpi::waits,
];

pub const FINDINGS: Report = Report {
    text: Some(crate::screen::all_findings),
    ..Report::new("findings", "Findings", |runs, view| {
        let columns = Columns::<Finding>::new()
            .with("kind", "Kind", |finding| finding.kind)
            .with("function", "Function", |finding| finding.place.name.function)
            .with("source", "Source", |finding| finding.place.source())
            .with("total_ns", "Total (ns)", |finding| finding.ns)
            .with("text", "Text", |finding| finding.lines.join(", "))
            .with("saves_ns", "Saves (ns)", Finding::saves_ns)
            .with("advice", "Advice", |finding| finding.advice.clone());
        Table::new(columns, rows(runs, view))
    })
};

/// The best fix first.
pub fn rows<'run>(runs: &'run [Summary], view: &View) -> Vec<Finding<'run>> {
    // The advice is about the user's functions, whichever frames the other reports show.
    let view = &View { runtime_frames: false, ..view.clone() };
    let least_ns = LEAST_NS.max(total(runs.iter().map(|run| account::length_on_idle_machine(run) / 20)));
    let (in_mpi, own_times) =
        profile::own_times(runs, view).into_iter().partition(|row| row.mpi_call().is_some());
    let evidence = &Evidence { runs, view, own_times, in_mpi, least_ns, savings: Savings::of(runs) };
    let is_worth_fixing = |finding: &Finding| {
        let least_ns = match finding.kind {
            "late" if view.deadline_ns.is_some() => 0,
            "slow" | "late" => LEAST_NS,
            _ => least_ns,
        };
        !finding.place.is_stand_in() && finding.ns >= least_ns
    };
    let mut findings = Vec::from_iter(RULES.iter().flat_map(|rule| rule(evidence)).filter(is_worth_fixing));
    findings.iter_mut().for_each(|finding| ranking::add_saving(finding, evidence));
    spinning::add_spinning(&mut findings, evidence);
    ranking::keep_one_for_each_cause(&mut findings, evidence);
    gpu::drop_computing_that_is_launching(&mut findings);
    python::add_gil(&mut findings, evidence);
    python::add_imports(&mut findings, evidence);
    ranking::add_time_per_round(&mut findings, evidence);
    ranking::sort(&mut findings);
    if let Some(best) = findings.first_mut() {
        ranking::name_next_bottleneck(best, evidence);
    }
    // What the other ranks did while they waited for a slow one is only its effect.
    findings.splice(..0, mpi::slow_rank(runs));
    findings.truncate(MOST);
    for finding in &mut findings {
        unnamed::add_named_caller(finding, evidence);
        gpu::add_idle_gpu(finding, evidence);
        python::add_blocked_event_loop(finding, evidence);
    }
    // Memory comes first if it was asked about, or has ended a process.
    let on_memory = memory::findings(runs, view);
    let is_first = runs.iter().any(|run| run.definitions.run.has_allocations)
        || on_memory.first().is_some_and(|finding| finding.kind == "killed");
    let place = if is_first { 0 } else { findings.len() };
    findings.splice(place..place, on_memory);
    findings
}
