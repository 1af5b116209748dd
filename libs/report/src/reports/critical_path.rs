//! `critical_path`: the time that decided how long the run took, and what each function's removal would save.

use super::{cuda, wall};
use crate::definitions::Definitions;
use crate::flow::gpu::GPU;
use crate::flow::{Ending, LATEST_NS, Part, Saving, Subject, Verdict};
use crate::report::Report;
use crate::stacks::{Name, Place};
use crate::summary::Summary;
use crate::table::{Columns, Table};
use crate::tally::total;
use crate::view::View;
use jtrace_trace::Domain;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

const REST: &str = "(other)";

pub const CRITICAL_PATH: Report = Report::new("critical_path", "Critical Path", |runs, view| {
    let columns = Columns::<PathRow>::new()
        .with("name", "Name", |row| row.place.name.function)
        .with("module", "Module", |row| row.place.name.module)
        .with("source", "Source", |row| row.place.source())
        .with("path_ns", "On the Path (ns)", |row| row.path_ns)
        .with("saves_ns", "Saves (ns)", |row| row.saves_ns);
    let rows = rows(runs, view);
    let meanings = Vec::from_iter(
        rows.iter()
            .enumerate()
            .filter_map(|(index, row)| Some((index, row.place.name.function, row.meaning?))),
    );
    let mut table = Table::new(columns, rows).with_text_last();
    for (index, name, meaning) in meanings {
        table = table.with_footnote(index, format!("{name} is time {meaning}."));
    }
    match Savings::of(runs).lack() {
        Some(lack) => table.with_footnote(0, format!("No saving is given, because {lack}.")),
        None => table,
    }
});

enum Basis<'run> {
    Replay(&'run Verdict),
    /// With only one thread, a function's own time is what it costs.
    OneThread(FxHashMap<Name<'run>, u64>),
    /// No saving can be given, for this reason.
    Nothing(&'static str),
}

/// What can be said of the savings in some runs.
pub struct Savings<'run> {
    basis: Basis<'run>,
    pub ending: Ending,
    pub is_paced: bool,
    pub length_ns: u64,
}

/// Whether the replay found the launches of nearly all GPU work.
fn follows_gpu(summary: &Summary) -> bool {
    let all_ns = total(summary.gpu.work.iter().map(|(_, sum)| sum.timing.to_timing().total_ns()));
    all_ns == 0 || summary.flow().followed_gpu_ns() >= all_ns / 10 * 9
}

/// Why the run's waits cannot all be followed.
fn obstacle(summary: &Summary) -> Option<&'static str> {
    let run = &summary.definitions;
    let is_in_mpi = |function: &u32| run.is_in_domain(*function, Domain::Mpi);
    if run.has_totals && run.run.has_steps {
        Some("--max-size dropped a part of who woke whom")
    } else if run.run.has_steps && summary.duration_ns() > LATEST_NS {
        Some("the run lasted more than 78 hours")
    } else if !follows_gpu(summary) {
        Some("the launches of much of its GPU work were not recorded")
    } else if run.run.rank.is_some()
        || run.functions.keys().filter(|function| summary.has_calls(**function)).any(is_in_mpi)
    {
        Some("waits for other MPI ranks are not followed")
    } else if run.run.sampler == "off" {
        Some("the run used --sample off")
    } else {
        None
    }
}

impl<'run> Savings<'run> {
    pub fn of(runs: &'run [Summary]) -> Self {
        let length_ns = total(runs.iter().map(Summary::recorded_ns));
        let without_replay = |basis| Self { basis, ending: Ending::ByItself, is_paced: false, length_ns };
        let [summary] = runs else { return without_replay(Basis::Nothing("several runs are merged")) };
        let run = &summary.unfiltered().definitions;
        if run.run.is_attached {
            let is_paced = summary.unfiltered().flow().has_pacing;
            return Self {
                is_paced,
                ..without_replay(Basis::Nothing("who wakes whom is not seen from outside"))
            };
        }
        if let Some(obstacle) = obstacle(summary.unfiltered()) {
            return without_replay(Basis::Nothing(obstacle));
        }
        if run.run.has_steps {
            let verdict = summary.flow();
            let is_paced = verdict.has_pacing || summary.unfiltered().flow().has_pacing;
            return Self {
                basis: Basis::Replay(verdict),
                ending: verdict.ending,
                is_paced,
                length_ns: verdict.path_ns,
            };
        }
        let rows = wall::function_rows(runs, &View::default());
        // Whether a wait for work keeps to a clock is not known.
        let never_idles = total(rows.iter().map(|row| row.own.idle())) < length_ns / 20;
        if run.threads.len() == 1
            && never_idles
            && run.end.as_ref().is_some_and(|end| end.exit_code.is_some())
        {
            return without_replay(Basis::OneThread(
                rows.iter().map(|row| (row.place.name, row.own.busy())).collect(),
            ));
        }
        without_replay(Basis::Nothing(match run.run.processors {
            0 => "an older jtrace saved this run, without who woke whom",
            _ => "--trace or --skip left out calls by which threads wake each other",
        }))
    }

    /// Why no saving can be given, if none can.
    pub fn lack(&self) -> Option<&'static str> {
        if let Basis::Nothing(reason) = self.basis { Some(reason) } else { None }
    }

    pub fn verdict(&self) -> Option<&'run Verdict> {
        if let Basis::Replay(verdict) = self.basis { Some(verdict) } else { None }
    }

    pub fn of_function(&self, name: Name) -> Option<Saving> {
        match &self.basis {
            Basis::Replay(verdict) => verdict.saving(Subject::Own(name)),
            Basis::OneThread(own) => {
                own.get(&name).map(|&ns| Saving { path_ns: ns, gain_ns: ns, gpu_idle_ns: 0 })
            }
            Basis::Nothing(_) => None,
        }
    }
}

/// For a run whose findings have to go by cost.
pub fn note(runs: &[Summary]) -> Option<String> {
    let has_findings =
        |run: &Definitions| run.threads.len() > 1 && run.run.sampler != "off" && !run.run.is_attached;
    if !runs.iter().any(|run| has_findings(&run.definitions)) {
        return None;
    }
    let lack = Savings::of(runs).lack()?;
    Some(format!("findings go by cost and not by what a fix would save, because {lack}."))
}

pub struct PathRow<'run> {
    pub place: Place<'run>,
    pub path_ns: u64,
    /// `None` if the run was ended from outside, and for time that is no function's.
    pub saves_ns: Option<u64>,
    meaning: Option<&'static str>,
}

fn describe(part: Part) -> (&'static str, &'static str) {
    match part {
        Part::Queued => ("(queued)", "in which a thread was ready to run and had no processor"),
        Part::Waking => ("(waking)", "from a wake-up until the thread ran"),
        Part::Starting => ("(starting)", "from starting a thread or a program until it ran"),
        Part::Paced => ("(paced)", "spent waiting for a clock or for work from outside"),
        Part::Outside => ("(waiting)", "in waits that no traced thread was seen to end"),
        Part::StartingGpuWork => {
            ("(starting GPU work)", "from when a kernel or a copy could start until it did")
        }
    }
}

/// Each kernel and kind of copy whose time is known well enough.
fn gpu_work<'run>(
    runs: &'run [Summary],
    savings: &Savings<'run>,
) -> impl Iterator<Item = (Place<'run>, Saving)> {
    let rows = [cuda::KERNELS, cuda::MEMORY]
        .into_iter()
        .flat_map(|kinds| cuda::work_rows(runs, &View::default(), kinds));
    let verdict = savings.verdict();
    rows.filter(cuda::WorkRow::is_resolved).filter_map(move |row| {
        let saving = verdict?.saving(Subject::GpuWork(Name { function: row.name, module: GPU }))?;
        Some((Place { name: Name { function: row.short_name, module: GPU }, ..Place::default() }, saving))
    })
}

/// The greatest saving first, and then the time that is no function's.
pub fn rows<'run>(runs: &'run [Summary], view: &View) -> Vec<PathRow<'run>> {
    let savings = Savings::of(runs);
    if savings.lack().is_some() {
        return Vec::new();
    }
    let view = &View { focus: view.focus.clone(), ..View::default() };
    let functions = wall::function_rows(runs, view)
        .into_iter()
        .filter(|row| row.own.busy() != 0 && !row.place.is_made_up());
    let mut found = Vec::from_iter(
        functions.filter_map(|row| Some((row.own_place, savings.of_function(row.place.name)?))),
    );
    if view.focus.is_none() {
        found.extend(gpu_work(runs, &savings));
    }
    // Savings within half a percent of the run count as equal.
    let step_ns = (savings.length_ns / 200).max(1);
    found.sort_by_key(|(place, saving)| (Reverse((saving.gain_ns / step_ns, saving.path_ns)), *place));
    let can_save = savings.ending != Ending::FromOutside;
    let row = |(place, saving): (Place<'run>, Saving)| PathRow {
        place,
        path_ns: saving.path_ns,
        saves_ns: can_save.then_some(saving.gain_ns),
        meaning: None,
    };
    let mut rows = Vec::from_iter(found.into_iter().map(row));
    let Some(verdict) = savings.verdict().filter(|_| view.focus.is_none()) else { return rows };

    let part_row = |(name, meaning), path_ns| PathRow {
        place: Place::named(name),
        path_ns,
        saves_ns: None,
        meaning: Some(meaning),
    };
    rows.extend(
        verdict.parts.iter().filter(|(_, ns)| *ns != 0).map(|(part, ns)| part_row(describe(*part), *ns)),
    );
    let rest_ns = verdict.path_ns.saturating_sub(total(rows.iter().map(|row| row.path_ns)));
    if rest_ns != 0 {
        rows.push(part_row((REST, "in functions with less time than these, or in no sample"), rest_ns));
    }
    rows
}
