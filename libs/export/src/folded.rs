//! Folded stacks, the text that flame graph tools read: `main;work;leaf NANOSECONDS`.

use crate::Runs;
use jtrace_report::profile;
use jtrace_report::text::printable;
use std::collections::BTreeMap;
use std::io::Write;

/// Which time a folded stack counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Weight {
    Wall,
    Busy,
    Cpu,
    Wait,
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

pub fn write(runs: &Runs, weight: Weight, out: &mut dyn Write) -> anyhow::Result<()> {
    let mut stacks = BTreeMap::<Vec<&str>, u64>::new();
    for run in runs.summaries {
        for profile::Slice { path, times, .. } in profile::slices(std::slice::from_ref(run), runs.view) {
            let sum =
                stacks.entry(path.places.iter().map(|place| place.name.function).collect()).or_default();
            *sum = sum.saturating_add(match weight {
                Weight::Wall => times.total(),
                Weight::Busy => times.busy(),
                Weight::Cpu => times.cpu,
                Weight::Wait => times.wait(),
            });
        }
    }
    for (stack, ns) in stacks.into_iter().filter(|(_, ns)| *ns != 0) {
        writeln!(out, "{} {ns}", stack.into_iter().map(frame).collect::<Vec<_>>().join(";"))?;
    }
    Ok(())
}
