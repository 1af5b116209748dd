//! Folded stacks, the text that flame graph tools read: `main;work;leaf NANOSECONDS`, or bytes.

use crate::runs::Runs;
use jtrace_report::caps::{MAX_PATHS, OTHER_STACKS};
use jtrace_report::memory::{self, Bytes};
use jtrace_report::path_tree::PathTreeBuilder;
use jtrace_report::profile;
use jtrace_report::stacks::Path;
use jtrace_report::tally::grow;
use jtrace_report::text::{grouped, printable};
use jtrace_report::times::Times;
use std::io::Write;

/// What a folded stack counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Weight {
    Wall,
    Busy,
    Cpu,
    Wait,
    Live,
    Peak,
    Allocated,
}

impl Weight {
    pub fn is_bytes(self) -> bool {
        matches!(self, Self::Live | Self::Peak | Self::Allocated)
    }

    fn of(self, times: &Times, bytes: &Bytes) -> u64 {
        match self {
            Self::Wall => times.total(),
            Self::Busy => times.busy(),
            Self::Cpu => times.cpu,
            Self::Wait => times.wait(),
            Self::Live => bytes.live.bytes,
            Self::Peak => bytes.at_peak.bytes,
            Self::Allocated => bytes.allocated,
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
pub fn write<'run>(runs: &Runs<'run>, weight: Weight, out: &mut dyn Write) -> anyhow::Result<Option<String>> {
    let mut builder = PathTreeBuilder::new(MAX_PATHS, OTHER_STACKS);
    let mut amounts = Vec::new();
    let mut add = |path: Path<'run>, amount| {
        let node = builder.insert(path.places.iter().map(|place| place.name.function));
        amounts.resize(builder.node_count(), 0);
        grow(&mut amounts[node], amount);
    };
    if weight.is_bytes() {
        let slices = runs.summaries.iter().flat_map(|run| memory::slices(run, runs.view));
        slices.for_each(|slice| add(slice.path, weight.of(&Times::default(), &slice.bytes)));
    } else {
        let slices = profile::longest_slices_first(runs.summaries, runs.view);
        slices.for_each(|slice| add(slice.path, weight.of(&slice.times, &Bytes::default())));
    }
    let has_folded = builder.has_folded;
    let stacks = builder.finish();
    for node in stacks.depth_first(|a, b| stacks.frame(a).cmp(stacks.frame(b))) {
        let amount = amounts[node as usize];
        if amount != 0 {
            let frames = Vec::from_iter(stacks.path(node as usize).into_iter().map(frame));
            writeln!(out, "{} {amount}", frames.join(";"))?;
        }
    }
    let cap = grouped(MAX_PATHS as u64);
    Ok(has_folded.then(|| {
        format!("there are over {cap} paths, so those with the least time are added up as {OTHER_STACKS}")
    }))
}
