//! `jtrace diff`: what changed between two runs, and whether it is more than noise. docs/diff.md has the rules.

mod change;
mod costs;
mod load;
mod memory;
mod noise;
mod side;

use crate::formats::{Format, write_aligned, write_csv, write_json};
use crate::summary::Summary;
use crate::table::Table;
use crate::text::{counted, duration, grouped};
pub use change::Change;
use costs::{Key, WALL_TIME};
use load::Load;
use noise::Noise;
use side::{MAX_ROWS, OTHER_ROWS, Side};
use std::collections::BTreeSet;
use std::io::{self, Write};

pub struct Diff {
    /// Those beyond noise first, memory before time, the largest first. The wall time, which they explain, is last.
    changes: Vec<Change>,
    repeats: [usize; 2],
    /// What makes the two sides unlike, apart from the program.
    pub warnings: Vec<String>,
}

fn rank_count(runs: &[Summary]) -> usize {
    BTreeSet::from_iter(runs.iter().map(|run| run.definitions.run.rank)).len()
}

fn is_sampled(runs: &[Summary]) -> bool {
    runs.iter().all(|run| run.definitions.run.sampler != "off")
}

impl Diff {
    pub fn new(old: &[Summary], new: &[Summary], is_idle_call: &dyn Fn(&str) -> bool) -> Self {
        let [old_side, new_side] = Side::pair([old, new], is_idle_call);
        let [old_load, new_load] = [old, new].map(Load::of);
        let [old_ranks, new_ranks] = [old, new].map(rank_count);
        let are_both_sampled = is_sampled(old) && is_sampled(new);
        let noise = Noise {
            repeats: old_side.repeat_count().min(new_side.repeat_count()),
            longest_run_ns: old.iter().chain(new).map(Summary::recorded_ns).max().unwrap_or(0) as f64,
            load_allowance_ns: load::allowance_ns(&old_load, &new_load),
        };

        let is_comparable = |key: &&Key| are_both_sampled || !["function", "lock"].contains(&key.kind);
        let mut changes = Vec::new();
        for key in BTreeSet::from_iter(old_side.keys().chain(new_side.keys()).filter(is_comparable)) {
            let old = old_side.mean(key);
            let new = new_side.mean(key);
            let ranks = if *key == WALL_TIME { 1 } else { old_ranks.max(new_ranks) };
            let noise_ns = noise.ns(&old, &new, ranks);
            if old.ns + new.ns != 0.0 {
                changes.push(Change {
                    kind: key.kind,
                    name: key.name.to_string(),
                    old,
                    new,
                    noise_ns,
                    bytes: None,
                });
            }
        }
        if old.iter().chain(new).all(|run| run.definitions.run.has_allocations) {
            let of_memory = memory::changes(old, new).into_iter();
            changes.extend(of_memory.map(|((kind, name), bytes)| Change::of_memory(kind, name, bytes)));
        }
        changes.sort_by_key(|change| {
            (
                change.is_wall_time(),
                !change.is_real(),
                change.bytes.is_none(),
                -change.increase().abs() as i64,
            )
        });

        let mut warnings = Vec::from_iter(load::warning(&old_load, &new_load).filter(|_| are_both_sampled));
        if is_sampled(old) != is_sampled(new) {
            warnings.push("one side used --sample off, so functions and locks are not compared".into());
        }
        if old_ranks != new_ranks {
            warnings.push(format!("OLD has {} and NEW has {new_ranks}", counted(old_ranks as u64, "rank")));
        }
        if old_side.has_folded {
            let cap = grouped(MAX_ROWS as u64);
            warnings.push(format!("a run has over {cap} rows, so the cheapest are added up as {OTHER_ROWS}"));
        }
        let notes_on_caps = BTreeSet::from_iter(old.iter().chain(new).flat_map(Summary::notes_on_caps));
        warnings.extend(notes_on_caps.iter().map(|note| note.trim_end_matches('.').into()));
        Self { changes, repeats: [old_side.repeat_count(), new_side.repeat_count()], warnings }
    }

    /// The rows that grew by more than `percent` and by more than their noise.
    pub fn regressions(&self, percent: f64) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(move |change| {
            change.is_real() && change.increase() > change.old_amount() * percent / 100.0
        })
    }

    /// CSV and JSON always have every row.
    pub fn render(&self, format: Format, shows_noise: bool, out: &mut dyn Write) -> io::Result<()> {
        let table = || Table::new(change::exact_columns(), self.changes.iter().collect());
        match format {
            Format::Table => self.write_text(shows_noise, out),
            Format::Csv => write_csv(&table(), out),
            Format::Json => write_json([("diff", table())], out),
        }
    }

    fn write_text(&self, shows_noise: bool, out: &mut dyn Write) -> io::Result<()> {
        let rows = self.changes.iter().filter(|change| !change.is_wall_time());
        let (shown, hidden): (Vec<_>, Vec<_>) = rows.partition(|change| shows_noise || change.is_real());
        if shown.is_empty() {
            writeln!(out, "Nothing changed by more than its noise.")?;
        } else {
            write_aligned(&Table::new(change::readable_columns(), shown), out)?;
        }
        if !hidden.is_empty() {
            writeln!(out, " {} within noise: --all shows them.", counted(hidden.len() as u64, "row"))?;
        }
        let Some(wall) = self.changes.iter().find(|change| change.is_wall_time()) else { return Ok(()) };
        let size = if wall.is_real() { wall.shown_percent() } else { "within noise".into() };
        let [old, new] = [wall.old.ns, wall.new.ns].map(|ns| duration(ns as u64));
        let [old_repeats, new_repeats] = self.repeats;
        let basis = format!("{} against {new_repeats}", counted(old_repeats as u64, "run"));
        writeln!(out, "\nWall time went from {old} to {new} ({size}), by {basis}.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use jtrace_trace::{RunEnd, Sample, Sink, Thread};

    /// One thread that computes for a second.
    fn run_of(duration_ns: u64) -> [Summary; 1] {
        let mut run = Summary::default();
        run.accept(&Thread { id: 1, ..Thread::default() }.into());
        run.accept(&Sample { thread: 1, cpu_ns: 1_000_000_000, ..Sample::default() }.into());
        run.accept(&RunEnd { duration_ns, recorded_ns: duration_ns, ..RunEnd::default() }.into());
        [run]
    }

    #[test]
    fn a_run_that_waited_for_a_processor_is_pointed_out() {
        let warnings = |ns| Diff::new(&run_of(1_000_000_000), &run_of(ns), &|_| false).warnings.concat();
        assert!(warnings(1_500_000_000).starts_with("NEW has 500 ms more unexplained time"));
        assert_eq!(warnings(1_100_000_000), "");
    }
}
