//! `jtrace diff`: what changed between two runs, and whether it is more than noise. docs/diff.md has the rules.

mod costs;

use crate::render::{aligned, json_rows, write_csv};
use crate::table::{Cell, Table};
use crate::text::{counted, duration, printable, shortened};
use crate::{Format, Summary, profile};
use costs::{Cost, Costs, Key};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

/// How many standard deviations count as noise.
const SIGMAS: f64 = 3.0;
/// What a machine's speed may drift by between two runs, which neither run can see.
const DRIFT: f64 = 0.15;
/// Calls to the operating system drift by this much more, with its caches and its scheduling.
const OS_DRIFT: f64 = 0.25;
/// From this many runs on each side, their own spread stands in for those guesses.
const ENOUGH_REPEATS: usize = 3;
/// A change below this share of the run, or this time, matters to nobody.
const LEAST_SHARE: f64 = 0.03;
const LEAST_NS: f64 = 5e6;

/// One build's costs in each of its repeats.
struct Side(Vec<Costs>);

impl Side {
    /// Files of different ranks are one job. A further file of a rank belongs to the next repeat.
    fn new(runs: &[Summary], is_idle_call: &dyn Fn(&str) -> bool) -> Self {
        let mut in_order = Vec::from_iter(runs);
        in_order.sort_by_key(|run| run.definitions.run.started_unix_ns);
        let (mut seen, mut repeats) = (BTreeMap::<_, usize>::new(), Vec::<(Costs, u64)>::new());
        for run in in_order {
            let repeat = *seen.entry(run.definitions.run.rank).and_modify(|count| *count += 1).or_default();
            repeats.resize_with(repeats.len().max(repeat + 1), Default::default);
            let (costs, longest) = &mut repeats[repeat];
            costs.add_run(run, is_idle_call);
            *longest = run.recorded_ns().max(*longest);
        }
        repeats.iter_mut().for_each(|(costs, longest)| costs.add_duration(*longest));
        Self(repeats.into_iter().map(|(costs, _)| costs).collect())
    }

    /// The mean of the repeats, with that mean's variance.
    fn mean(&self, key: &Key) -> Cost {
        let costs = Vec::from_iter(self.0.iter().map(|costs| costs.0.get(key).copied().unwrap_or_default()));
        let count = costs.len().max(1) as f64;
        let mean = |of: &dyn Fn(&Cost) -> f64| costs.iter().map(of).sum::<f64>() / count;
        let ns = mean(&|cost| cost.ns);
        let between = mean(&|cost| (cost.ns - ns).powi(2)) * count / (count - 1.0).max(1.0);
        let calls =
            costs.iter().any(|cost| cost.calls.is_some()).then(|| mean(&|cost| cost.calls.unwrap_or(0.0)));
        Cost {
            ns,
            calls,
            os_ns: mean(&|cost| cost.os_ns),
            variance: between.max(mean(&|cost| cost.variance)) / count,
        }
    }
}

/// A sentence if one side's threads spent far longer neither running nor in a call, as on a busy machine.
fn unlike_load(old: &[Summary], new: &[Summary]) -> Option<String> {
    let mean =
        |runs: &[Summary], of: &dyn Fn(&Summary) -> f64| runs.iter().map(of).sum::<f64>() / runs.len() as f64;
    let unexplained = |run: &Summary| {
        let threads = profile::threads(run).into_iter();
        threads.map(|thread| thread.lifetime.saturating_sub(thread.sampled.total()) as f64).sum()
    };
    let [old_wall, new_wall] = [old, new].map(|runs| mean(runs, &|run| run.recorded_ns() as f64));
    let more = mean(new, &unexplained) - mean(old, &unexplained);
    (more.abs() > (old_wall.min(new_wall) / 4.0).max(10.0 * LEAST_NS)).then(|| {
        let (side, time) = (if more > 0.0 { "NEW" } else { "OLD" }, duration(more.abs() as u64));
        format!("{side} has {time} more unexplained time; if the machine was busier then, record it again")
    })
}

pub struct Change {
    key: Key,
    old: Cost,
    new: Cost,
    noise_ns: f64,
}

impl Change {
    fn ns(&self) -> f64 {
        self.new.ns - self.old.ns
    }

    fn percent(&self) -> Option<f64> {
        (self.old.ns != 0.0).then(|| 100.0 * self.ns() / self.old.ns)
    }

    fn is_real(&self) -> bool {
        self.ns().abs() > self.noise_ns
    }

    fn shown_ns(&self) -> String {
        format!("{}{}", if self.ns() < 0.0 { '-' } else { '+' }, duration(self.ns().abs() as u64))
    }

    fn shown_percent(&self) -> String {
        self.percent().map_or("new".into(), |percent| format!("{percent:+.0}%"))
    }

    pub fn describe(&self) -> String {
        format!(
            "{} {} {} ({})",
            self.key.0,
            shortened(&self.key.1, 200),
            self.shown_ns(),
            self.shown_percent()
        )
    }

    fn cells(&self) -> Vec<Cell> {
        let count = |number: f64| Cell::Count(number.round() as u64);
        let has_calls = self.old.calls.or(self.new.calls).is_some();
        let calls = |cost: Cost| if has_calls { count(cost.calls.unwrap_or(0.0)) } else { Cell::Missing };
        let verdict = match self.is_real() {
            true if self.ns() > 0.0 => "slower",
            true => "faster",
            false => "noise",
        };
        vec![
            self.key.0.into(),
            self.key.1.as_str().into(),
            count(self.old.ns),
            count(self.new.ns),
            self.ns().round().into(),
            self.percent().into(),
            count(self.noise_ns),
            calls(self.old),
            calls(self.new),
            verdict.into(),
        ]
    }
}

pub struct Diff {
    /// Those beyond noise first, the largest first. The wall time, which they explain, is last.
    changes: Vec<Change>,
    repeats: [usize; 2],
    /// What makes the two sides unlike, apart from the program.
    pub warnings: Vec<String>,
}

impl Diff {
    pub fn new(old: &[Summary], new: &[Summary], is_idle_call: &dyn Fn(&str) -> bool) -> Self {
        let sides = [old, new].map(|runs| Side::new(runs, is_idle_call));
        let repeats = sides.each_ref().map(|side| side.0.len());
        let [is_old_sampled, is_new_sampled] =
            [old, new].map(|runs| runs.iter().all(|run| run.definitions.run.sampler != "off"));
        let needs_samples = |key: &Key| ["function", "lock"].contains(&key.0);
        let keys: BTreeSet<&Key> =
            sides.iter().flat_map(|side| &side.0).flat_map(|costs| costs.0.keys()).collect();
        let is_repeated = repeats.iter().all(|count| *count >= ENOUGH_REPEATS);
        let ranks =
            |runs: &[Summary]| BTreeSet::from_iter(runs.iter().map(|run| run.definitions.run.rank)).len();
        let (old_ranks, new_ranks) = (ranks(old), ranks(new));
        let longest = old.iter().chain(new).map(Summary::recorded_ns).max().unwrap_or(0) as f64;
        let change = |key: &Key| {
            let [old, new] = sides.each_ref().map(|side| side.mean(key));
            let added_up = if key.0 == "run" { 1 } else { old_ranks.max(new_ranks) };
            let least = LEAST_NS.max(longest * LEAST_SHARE * added_up as f64);
            let drift = if is_repeated {
                0.0
            } else {
                DRIFT * old.ns.min(new.ns) + OS_DRIFT * old.os_ns.min(new.os_ns)
            };
            let noise_ns = SIGMAS * (old.variance + new.variance).sqrt() + drift;
            Change { key: key.clone(), old, new, noise_ns: noise_ns.max(least) }
        };
        let comparable =
            keys.into_iter().filter(|key| (is_old_sampled && is_new_sampled) || !needs_samples(key));
        let mut changes =
            Vec::from_iter(comparable.map(change).filter(|change| change.old.ns + change.new.ns != 0.0));
        changes.sort_by_key(|change| (change.key.0 == "run", !change.is_real(), -change.ns().abs() as i64));
        let warnings = [
            unlike_load(old, new).filter(|_| is_old_sampled && is_new_sampled),
            (is_old_sampled != is_new_sampled)
                .then(|| "one side used --sample off, so functions and locks are not compared".into()),
            (old_ranks != new_ranks)
                .then(|| format!("OLD has {} and NEW has {new_ranks}", counted(old_ranks as u64, "rank"))),
        ];
        Self { changes, repeats, warnings: warnings.into_iter().flatten().collect() }
    }

    /// The rows that grew by more than `percent` and by more than their noise.
    pub fn regressions(&self, percent: f64) -> impl Iterator<Item = &Change> {
        self.changes
            .iter()
            .filter(move |change| change.is_real() && change.ns() > change.old.ns * percent / 100.0)
    }

    /// CSV and JSON always have every row.
    pub fn render(&self, format: Format, shows_noise: bool, out: &mut dyn Write) -> io::Result<()> {
        let columns = [
            "kind",
            "name",
            "old_ns",
            "new_ns",
            "change_ns",
            "change_pct",
            "noise_ns",
            "old_calls",
            "new_calls",
            "verdict",
        ];
        let table = || Table::new(&columns.map(|key| (key, "")), self.changes.iter().map(Change::cells));
        match format {
            Format::Table => out.write_all(self.text(shows_noise).as_bytes()),
            Format::Csv => write_csv(&table(), out),
            Format::Json => {
                writeln!(
                    out,
                    "{:#}",
                    serde_json::json!({"schema_version": crate::render::SCHEMA_VERSION, "diff": json_rows(&table())})
                )
            }
        }
    }

    fn text(&self, shows_noise: bool) -> String {
        let (wall, rows): (Vec<_>, Vec<_>) = self.changes.iter().partition(|change| change.key.0 == "run");
        let shown = Vec::from_iter(rows.iter().filter(|change| shows_noise || change.is_real()));
        let time = |ns: f64| duration(ns as u64);
        let cells = |change: &&&Change| {
            let times = [
                change.shown_ns(),
                change.shown_percent(),
                time(change.noise_ns),
                time(change.old.ns),
                time(change.new.ns),
            ];
            let all = change.cells();
            let times = times.into_iter().map(|text| Cell::Text(format!("{text:>8}")));
            times.chain([7, 8, 0, 1].map(|index| all[index].clone())).collect()
        };
        let headings = [
            "  Change",
            "     (%)",
            "   Noise",
            "     Old",
            "     New",
            "Old Calls",
            "New Calls",
            "Kind",
            "Name",
        ];
        let mut text = match shown.len() {
            0 => "Nothing changed by more than its noise.\n".into(),
            _ => aligned(
                &Table::new(&headings.map(|heading| ("", heading)), shown.iter().map(cells)),
                usize::MAX,
            ),
        };
        if let hidden @ 1.. = rows.len() - shown.len() {
            text += &format!(" {} within noise: --all shows them.\n", counted(hidden as u64, "row"));
        }
        for wall in wall {
            let size = if wall.is_real() { wall.shown_percent() } else { "within noise".into() };
            let (old, new, [old_repeats, new_repeats]) = (time(wall.old.ns), time(wall.new.ns), self.repeats);
            let basis = format!("{} against {new_repeats}", counted(old_repeats as u64, "run"));
            text += &format!(
                "\n{}\n",
                printable(&format!("Wall time went from {old} to {new} ({size}), by {basis}."))
            );
        }
        text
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
