//! The parts of the first screen that condense a report instead of cutting it.

use crate::profile::{self, Slice};
use crate::reports::{threads::name as thread_name, wall};
use crate::text::{duration, percent, printable, shortened};
use crate::times::Times;
use crate::{Summary, View};
use jtrace_trace::Wait;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const THREAD_ROWS: usize = 6;
const FUNCTION_ROWS: usize = 10;
const STAND_ROWS: usize = 8;

fn label(text: &str, width: usize) -> String {
    format!("{:<width$}", shortened(&printable(text), width))
}

/// Threads whose names differ only in a number share a row.
pub fn threads(runs: &[Summary]) -> Option<String> {
    #[derive(Default)]
    struct Group<'run> {
        first: &'run str,
        count: usize,
        lifetime: u64,
        cpu: u64,
        sampled: Times,
    }
    let mut groups = BTreeMap::<_, Group>::new();
    for (run, times) in
        runs.iter().flat_map(|run| profile::threads(run).into_iter().map(move |times| (run, times)))
    {
        let name = thread_name(&run.definitions, times.thread);
        let group = groups
            .entry(name.trim_end_matches(|c: char| c.is_ascii_digit()))
            .or_insert(Group { first: name, ..Group::default() });
        (group.count, group.lifetime) = (group.count + 1, group.lifetime.saturating_add(times.lifetime));
        group.cpu = group.cpu.saturating_add(times.cpu);
        group.sampled += times.sampled;
        group.first = if group.first == name { name } else { "" };
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, group)| Reverse(group.cpu.saturating_add(group.sampled.wait())));
    let mut text = format!("{:<25}     time  running   lock  sleep   file   idle  other\n", "Threads");
    for (stem, Group { first, count, lifetime, cpu, sampled }) in groups.iter().take(THREAD_ROWS) {
        let name = if first.is_empty() { format!("{stem}*") } else { first.to_string() };
        let known =
            [*cpu, sampled.of(Wait::Lock), sampled.of(Wait::Sleep), sampled.of(Wait::Io), sampled.idle()];
        let explained = known.into_iter().fold(0, u64::saturating_add);
        let share = |ns| {
            Some(percent(ns, explained.max(*lifetime)))
                .filter(|share| *share >= 0.5)
                .map_or("-".into(), |share| format!("{share:.0}%"))
        };
        text += &format!(
            " {} {:>8}  ",
            label(&if *count > 1 { format!("{name} ({count})") } else { name }, 24),
            duration(*lifetime)
        );
        text.extend(
            known
                .into_iter()
                .chain([lifetime.saturating_sub(explained)])
                .map(|ns| format!("{:>7}", share(ns))),
        );
        text += "\n";
    }
    if let Some(more @ 1..) = groups.len().checked_sub(THREAD_ROWS) {
        text += &format!(" {more} more: --report thread_sum shows all.\n");
    }
    (!groups.is_empty()).then_some(text)
}

pub fn functions(slices: &[Slice]) -> Option<String> {
    let mut rows = wall::by_function(slices);
    let busy = slices.iter().map(|slice| slice.times).sum::<Times>().busy();
    rows.retain(|row| percent(row.own.busy(), busy) >= 1.0 && row.own.busy() >= 1_000_000);
    rows.sort_by_key(|row| Reverse(row.own.busy()));
    rows.truncate(FUNCTION_ROWS);
    let mut text = format!(
        "{:<43}     self    total      CPU     wait  mostly from\n",
        "Your functions, idle time aside"
    );
    for row in &rows {
        let name =
            format!("{}{}", row.place.name.function, if row.place.is_inlined { " [inlined]" } else { "" });
        text += &format!(" {}", label(&name, 42));
        let times = [row.own.busy(), row.all.busy(), row.all.cpu, row.all.wait()];
        text.extend(
            times.map(|ns| format!(" {:>8}", if ns < busy / 1000 { "-".into() } else { duration(ns) })),
        );
        text += format!("  {}", label(row.caller.map_or("", |caller| caller.function), 30)).trim_end();
        text += "\n";
    }
    let unnamed =
        rows.iter().find(|row| row.place.name.function.starts_with(&format!("{}+", row.place.name.module)));
    if let Some(row) = unnamed {
        text += &format!(
            " {} is stripped: use an unstripped build, or install its debug package.\n",
            printable(row.place.name.module)
        );
    } else if let Some(row) =
        rows.first().filter(|row| row.place.file.is_empty() && !row.place.name.module.is_empty())
    {
        text += &format!(
            " Build {} with -g to see lines and inlined functions.\n",
            printable(row.place.name.module)
        );
    }
    (!rows.is_empty()).then_some(text + " --report call_tree shows the paths to them.\n")
}

/// After a hang that a signal ended, where each thread stood.
pub fn last_stands(runs: &[Summary], view: &View) -> Option<String> {
    let mut stands = BTreeMap::<_, (usize, u64, &str)>::new();
    for run in
        runs.iter().filter(|run| run.definitions.end.as_ref().is_none_or(|end| end.exit_code.is_none()))
    {
        for call in run.unfinished.iter().filter(|call| call.wait_ns >= 20_000_000) {
            let (run, places) = (&run.definitions, run.definitions.path(call.stack, 0, view).places);
            let stack: Vec<_> = places.iter().rev().take(3).map(|place| place.describe()).collect();
            let stand = stands
                .entry((call.wait() == Wait::Idle, run.function_name(call.function), stack))
                .or_default();
            *stand = (stand.0 + 1, stand.1.max(call.wait_ns), thread_name(run, call.thread));
        }
    }
    let mut text = String::from("Where threads stood at the end\n");
    for ((_, function, stack), (count, ns, name)) in stands.iter().take(STAND_ROWS) {
        let who = if *count > 1 { format!("{count} threads") } else { name.to_string() };
        text += &format!(
            " {} {}\n",
            label(&who, 15),
            printable(&format!("{} in {function}, from {}", duration(*ns), stack.join(" < ")))
        );
    }
    if let Some(more @ 1..) = stands.len().checked_sub(STAND_ROWS) {
        text += &format!(" {more} more: --report unfinished shows all.\n");
    }
    (!stands.is_empty()).then_some(text)
}
