//! `func_slow`: the rare slow calls of functions chosen with `-f`, and what they did that the others did not.

use crate::chosen::{SlowCall, Spot};
use crate::profile::Tally;
use crate::stacks::{Name, Place};
use crate::table::{Cell, Table};
use crate::text::{duration, grouped};
use crate::timing::Timing;
use crate::{Definitions, Report, Summary, View};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// A slow call takes this many times the median, and is at most one in ten.
const SLOW_FACTOR: u64 = 4;
const RARITY: u64 = 10;
const SEVERAL_SAMPLES_NS: u64 = 8_000_000;

pub const FUNC_SLOW: Report = Report::new("func_slow", "Slow Calls", |runs, view| {
    let columns = [
        ("name", "Name"),
        ("calls", "Calls"),
        ("slow_calls", "Slow"),
        ("usual_ns", "Usual (ns)"),
        ("slow_ns", "Slow (ns)"),
        ("total_ns", ""),
        ("cause", ""),
        ("text", "What They Did"),
        ("slowest", "Slowest"),
    ];
    let cells = |slow: SlowCalls| {
        let numbers =
            [slow.calls, slow.slow_calls, slow.usual_ns, slow.slow_ns, slow.total_ns].map(Cell::from);
        let texts = [
            slow.culprit.map(|place| place.name.function).into(),
            slow.sentence().into(),
            Cell::List(slow.slowest.clone()),
        ];
        [slow.name.into()].into_iter().chain(numbers).chain(texts).collect()
    };
    Table::new(&columns, slow_calls(runs, view).into_iter().map(cells)).with_text_last()
});

/// One function's rare slow calls.
pub struct SlowCalls<'run> {
    pub name: &'run str,
    calls: u64,
    slow_calls: u64,
    usual_ns: u64,
    slow_ns: u64,
    pub total_ns: u64,
    /// Where they spent the time that ordinary calls did not. With none, they were most likely preempted.
    pub culprit: Option<Place<'run>>,
    slowest: Vec<String>,
}

impl SlowCalls<'_> {
    pub fn sentence(&self) -> String {
        let (one_in, factor) = (
            grouped((self.calls + self.slow_calls / 2) / self.slow_calls),
            self.slow_ns as f64 / self.usual_ns.max(1) as f64,
        );
        let cause = self.culprit.map_or("with no sampled cause, as when it is preempted".into(), |place| {
            format!("in {}", place.describe())
        });
        format!(
            "1 call in {one_in} takes {factor:.0} times longer ({}, not {}), {cause}",
            duration(self.slow_ns),
            duration(self.usual_ns)
        )
    }
}

/// The costliest first. Each run is taken alone, since its slow calls are measured against its own.
pub fn slow_calls<'run>(runs: &'run [Summary], view: &View) -> Vec<SlowCalls<'run>> {
    let of_run =
        |run: &'run Summary| run.timings().filter_map(move |(id, timing)| explain(run, id, timing, view));
    let mut all: Vec<_> = runs.iter().flat_map(of_run).collect();
    all.sort_by_key(|slow| (slow.culprit.is_none(), Reverse(slow.total_ns), slow.name));
    all
}

/// The time of some samples in each function below `name`, with callees, or in a traced call or `name` itself.
fn spent<'run>(
    run: &'run Definitions,
    name: &str,
    samples: impl Iterator<Item = (Spot, u64)>,
    view: &View,
) -> BTreeMap<Name<'run>, (u64, usize, Place<'run>)> {
    let mut spent = BTreeMap::new();
    for ((stack, function), ns) in samples {
        let path = run.path(stack, function, view);
        let below = &path.places
            [path.places.iter().position(|place| place.name.function == name).map_or(0, |at| at + 1)..];
        let called = (function != 0).then(|| Place {
            name: Name { function: run.function_name(function), module: "" },
            ..path.leaf()
        });
        let (own, mut seen) = ((below.is_empty() && function == 0).then(|| path.leaf()), BTreeSet::new());
        for (depth, place) in
            below.iter().chain(&called).chain(&own).enumerate().filter(|(_, place)| seen.insert(place.name))
        {
            let (sum, ..) = spent.entry(place.name).or_insert((0_u64, depth, *place));
            *sum = sum.saturating_add(ns);
        }
    }
    spent
}

fn explain<'run>(summary: &'run Summary, id: u32, raw: &Timing, view: &View) -> Option<SlowCalls<'run>> {
    let (run, inside, mut timing) =
        (&summary.definitions, summary.chosen.inside.get(&id)?, Timing::default());
    timing.merge(raw);
    let (name, usual_ns, calls) = (run.function_name(id), timing.median() as u64, timing.timed);
    let threshold = usual_ns.saturating_mul(SLOW_FACTOR);
    let slow: Vec<&SlowCall> = inside.slowest.iter().take_while(|call| call.duration >= threshold).collect();
    let (least, sum) = (slow.last()?.duration, |calls: &[&SlowCall]| {
        calls.iter().fold(0, |sum, call| call.duration.saturating_add(sum))
    });

    // The culprit has the most time that ordinary calls lack; of several with nearly as much, the outermost.
    let in_slow = spent(run, name, slow.iter().flat_map(|call| call.samples.iter().copied()), view);
    let in_all = spent(
        run,
        name,
        inside.all.iter().map(|(spot, ns)| (*spot, *ns)).collect::<Tally<_>>().ranked().into_iter(),
        view,
    );
    let excess = |key: &Name, ns: u64| {
        let each_usual = in_all.get(key).map_or(0, |all| all.0.saturating_sub(ns))
            / calls.saturating_sub(slow.len() as u64).max(1);
        ns.saturating_sub(each_usual.saturating_mul(2 * slow.len() as u64))
    };
    let most =
        in_slow.iter().map(|(key, (ns, ..))| excess(key, *ns)).max().filter(|most| *most >= sum(&slow) / 5);
    let near_most =
        in_slow.iter().filter(|(key, (ns, ..))| most.is_some_and(|most| excess(key, *ns) >= most / 10 * 9));
    let suspect = near_most.min_by_key(|(_, (_, depth, _))| *depth).map(|(_, (.., place))| *place);

    // Calls that are long without the culprit were only preempted.
    let time_in = |call: &SlowCall, place: Place| {
        spent(run, name, call.samples.iter().copied(), view).get(&place.name).map_or(0, |found| found.0)
    };
    let is_guilty = |call: &&SlowCall| {
        // A slow call may have been preempted as well, so this much is proof however long it took.
        let enough = (call.duration / 4).min(SEVERAL_SAMPLES_NS).max(threshold);
        suspect.is_some_and(|place| time_in(call, place) >= enough)
    };
    let guilty: Vec<&SlowCall> = slow.iter().copied().filter(is_guilty).collect();
    let (culprit, shown) = if guilty.is_empty() { (None, &slow) } else { (suspect, &guilty) };
    // Samples may fall short by one period, in which case the measured duration is the truth.
    let period = 1_000_000_000_u64.checked_div(run.run.frequency_hz.into()).unwrap_or(0);
    let worked = |call: &&SlowCall| {
        call.samples.iter().fold(period, |sum, (_, ns)| ns.saturating_add(sum)).min(call.duration)
    };
    let mut durations: Vec<u64> =
        shown.iter().map(|call| if culprit.is_some() { worked(call) } else { call.duration }).collect();
    durations.sort_unstable();

    // Only the slowest calls were kept. If even the least of those is guilty, the rest of the tail is too.
    let is_whole_tail =
        slow.len() == inside.slowest.len() && shown.last().is_some_and(|call| call.duration == least);
    let (slow_calls, total_ns) = (shown.len() as u64, sum(shown)).max(if is_whole_tail {
        timing.tail(threshold.max(least / 2))
    } else {
        (0, 0)
    });
    let describe = |call: &&SlowCall| {
        let tid = run.threads.get(&call.thread).map_or(0, |thread| thread.tid);
        format!("{} at {:.6} s in thread {tid}", duration(call.duration), call.start as f64 / 1e9)
    };
    let (slow_ns, slowest) = (durations[durations.len() / 2], shown.iter().take(3).map(describe).collect());
    (slow_calls * RARITY <= calls).then_some(SlowCalls {
        name,
        calls,
        slow_calls,
        usual_ns,
        slow_ns,
        total_ns,
        culprit,
        slowest,
    })
}
