//! Folded stacks, the text that flame graph tools read: `main;work;leaf NANOSECONDS`.

use crate::runs::Runs;
use jtrace_report::caps::{MAX_PATHS, OTHER_STACKS};
use jtrace_report::path_tree::PathTreeBuilder;
use jtrace_report::profile::{self, Slice};
use jtrace_report::tally::grow;
use jtrace_report::text::{grouped, printable};
use jtrace_report::times::Times;
use std::io::Write;

/// Which time a folded stack counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Weight {
    Wall,
    Busy,
    Cpu,
    Wait,
}

impl Weight {
    fn of(self, times: &Times) -> u64 {
        match self {
            Self::Wall => times.total(),
            Self::Busy => times.busy(),
            Self::Cpu => times.cpu,
            Self::Wait => times.wait(),
        }
    }
}

/// The format has no quoting, so whatever a reader would take for its syntax is written as `\xNN`.
fn frame(name: &str) -> String {
    let mut name = printable(name).replace(';', "\\x3b");
    // Two numbers at the end of a line mean a differential graph, and readers trim spaces.
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.').len();
    if name[..stem].ends_with(' ') {
        name.replace_range(stem - 1..stem, "\\x20");
    }
    match name.chars().next() {
        None => "(unnamed)".into(),
        Some(first @ ('#' | ' ')) => format!("\\x{:02x}{}", first as u8, &name[1..]),
        Some(_) => name,
    }
}

/// Returns a sentence for the user if some stacks found no room.
pub fn write(runs: &Runs, weight: Weight, out: &mut dyn Write) -> anyhow::Result<Option<String>> {
    let mut builder = PathTreeBuilder::new(MAX_PATHS, OTHER_STACKS);
    let mut ns_by_node = Vec::new();
    for Slice { path, times, .. } in profile::longest_slices_first(runs.summaries, runs.view) {
        let node = builder.insert(path.places.iter().map(|place| place.name.function));
        ns_by_node.resize(builder.node_count(), 0);
        grow(&mut ns_by_node[node], weight.of(&times));
    }
    let has_folded = builder.has_folded;
    let stacks = builder.finish();
    for node in stacks.depth_first(|a, b| stacks.frame(a).cmp(stacks.frame(b))) {
        let ns = ns_by_node[node as usize];
        if ns != 0 {
            let frames = Vec::from_iter(stacks.path(node as usize).into_iter().map(frame));
            writeln!(out, "{} {ns}", frames.join(";"))?;
        }
    }
    let cap = grouped(MAX_PATHS as u64);
    Ok(has_folded.then(|| {
        format!("there are over {cap} paths, so those with the least time are added up as {OTHER_STACKS}")
    }))
}
