//! Each process's size over time, and the stacks that hold memory.

use super::{Indexes, NONE, column};
use crate::runs::Source;
use jtrace_report::caps::OTHER_STACKS;
use jtrace_report::memory::{self, Holding, Levels, Size, Slice};
use jtrace_report::path_tree::{PathTreeBuilder, ROOT};
use jtrace_report::stacks::{OUTER_FRAMES, Place};
use jtrace_report::text::{command_line, printable};
use jtrace_trace::MemoryKind;
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// The largest processes get charts, with lines for the functions that hold most. The tables have the others.
const MAX_CHARTS: usize = 50;
const MAX_FUNCTION_LINES: usize = 40;
/// A line has at most two points in each of so many steps of time.
const STEPS: u64 = 300;
const MAX_NODES: usize = 100_000;

pub fn describe<'run>(sources: &[Source<'run>], indexes: &mut Indexes<'run>) -> Value {
    let mut data = stacks(sources, indexes);
    let mut sizes = Vec::new();
    for source in sources {
        sizes.extend(memory::sizes(source.summary).into_iter().map(|size| (source, size)));
    }
    let live = Vec::from_iter(sources.iter().map(Source::live_levels));
    sizes.retain(|(source, size)| {
        !size.resident.points().is_empty()
            || live[source.index].keys().any(|(process, _)| *process == size.process.id)
    });
    sizes.sort_by_key(|(_, size)| Reverse(size.peak_bytes));
    data["count"] = json!(sizes.len());
    let mut holdings = BTreeMap::new();
    let chart = |(source, size): &(&Source<'run>, Size)| {
        let holdings =
            holdings.entry(source.index).or_insert_with(|| memory::holdings(source.summary, source.view));
        chart(source, size, &live[source.index], holdings, indexes)
    };
    data["charts"] = sizes.iter().take(MAX_CHARTS).map(chart).collect();
    data
}

fn chart<'run>(
    source: &Source<'run>,
    size: &Size,
    live: &BTreeMap<(u32, MemoryKind), Levels>,
    holdings: &[Holding<'run>],
    indexes: &mut Indexes<'run>,
) -> Value {
    let process = size.process.id;
    let step_ns = size.life.end.saturating_sub(size.life.start) / STEPS + 1;
    let mut lines = Vec::new();
    if !size.resident.points().is_empty() {
        lines.push(line("resident", NONE, size.resident, step_ns, source));
    }
    for ((_, kind), levels) in live.iter().filter(|((of, _), _)| *of == process) {
        lines.push(line(kind.name(), NONE, levels, step_ns, source));
    }
    for holding in holdings.iter().filter(|holding| holding.process == process).take(MAX_FUNCTION_LINES) {
        let function = indexes.functions.index(holding.place.name) as i64;
        lines.push(line(holding.kind.name(), function, &holding.levels, step_ns, source));
    }
    json!({
        "pid": size.process.pid,
        "rank": source.names.run.rank,
        "command": printable(&command_line(&size.process.command)),
        "start": source.time(size.life.start),
        "end": source.time(size.life.end),
        "peakBytes": size.peak_bytes,
        "grows": size.growth.is_some(),
        "isKilled": size.is_killed_for_memory,
        "lines": lines,
    })
}

/// Keeps the highest and the last level of each step.
fn line(kind: &str, function: i64, levels: &Levels, step_ns: u64, source: &Source) -> Value {
    let mut points = Vec::<(u64, u64)>::new();
    for step in levels.points().chunk_by(|(a, _), (b, _)| a / step_ns == b / step_ns) {
        points.extend(step.iter().max_by_key(|(_, bytes)| *bytes));
        points.extend(step.last());
    }
    points.dedup();
    json!({
        "kind": kind,
        "fn": function,
        "points": {
            "time": column(&points, |(time, _)| source.time(*time)),
            "bytes": column(&points, |(_, bytes)| *bytes),
        },
    })
}

/// Each ends at the function that `memory_sum` charges.
fn stacks<'run>(sources: &[Source<'run>], indexes: &mut Indexes<'run>) -> Value {
    let mut builder = PathTreeBuilder::new(MAX_NODES, Place::named(OTHER_STACKS).name);
    let mut sums = BTreeMap::<(usize, MemoryKind), memory::Bytes>::new();
    for source in sources {
        let mut slices = Vec::from_iter(memory::slices(source.summary, source.view));
        slices.sort_by_key(|slice| Reverse(slice.bytes.weight()));
        for Slice { path, kind, bytes, .. } in slices {
            let outer = path.is_cut.then_some(Place::named(OUTER_FRAMES));
            let node = builder.insert(outer.iter().chain(path.own_places()).map(|place| place.name));
            sums.entry((node, kind)).or_default().add(&bytes);
        }
    }
    let has_folded = builder.has_folded;
    let paths = builder.finish();
    let mut nodes = vec![(ROOT, NONE)];
    nodes.extend(
        paths.nodes().map(|node| (paths.parent(node), indexes.functions.index(paths.frame(node)) as i64)),
    );
    let sums = Vec::from_iter(sums);
    let kinds = Vec::from_iter(sums.iter().map(|((_, kind), _)| indexes.text(kind.name())));
    json!({
        "isTraced": sources.iter().any(|source| source.names.run.has_allocations),
        "hasFolded": has_folded,
        "nodes": {
            "parent": column(&nodes, |(parent, _)| *parent),
            "fn": column(&nodes, |(_, function)| *function),
        },
        "sums": {
            "node": column(&sums, |((node, _), _)| *node),
            "kind": column(&kinds, |kind| *kind),
            "live": column(&sums, |(_, bytes)| bytes.live.bytes),
            "peak": column(&sums, |(_, bytes)| bytes.at_peak.bytes),
            "allocated": column(&sums, |(_, bytes)| bytes.allocated),
        },
    })
}
