//! The first screen's threads: how each kind spent its life, and whom it waited for.

use super::section::{Row, Section, label};
use crate::account::Life;
use crate::flow::Reason;
use crate::reports::threads::THREAD_SUM;
use crate::roles::{Role, Roles};
use crate::summary::Summary;
use crate::tally::{Tally, total};
use crate::text::{percent, printable, shortened, wrapped};
use jtrace_trace::Wait;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const MOST_ROWS: usize = 8;
/// In percent of a thread's life.
const LEAST_SHOWN: f64 = 0.5;
const LEAST_WAIT_SHOWN: f64 = 5.0;

struct State {
    heading: &'static str,
    /// Empty if the heading is plain.
    legend: &'static str,
}

const STATES: [State; 8] = [
    State { heading: "running", legend: "" },
    State { heading: "spinning", legend: "spinning: running only to wait" },
    State { heading: "lock", legend: "" },
    State { heading: "sleep", legend: "" },
    State { heading: "file", legend: "" },
    State { heading: "queued", legend: "queued: ready, with no processor free" },
    State { heading: "idle", legend: "idle: waiting for work or for a thread" },
    State { heading: "other", legend: "other: stopped, in other calls, or not explained" },
];

struct Group {
    name: String,
    count: usize,
    life: Life,
    waits_for: Option<MainWait>,
}

/// The group that another waited for most.
struct MainWait {
    waker: String,
    reason: Reason,
    ns: u64,
}

/// In percent, in the order of [`STATES`].
fn shares(life: &Life) -> [f64; STATES.len()] {
    let [lock, sleep, file, idle] =
        [Wait::Lock, Wait::Sleep, Wait::Io, Wait::Idle].map(|wait| life.sampled.of(wait));
    let spin = life.sampled.spin.min(life.cpu_ns);
    let parts = [life.cpu_ns - spin, spin, lock, sleep, file, life.account_or_zero().queued_ns, idle];
    let whole = life.recorded_ns().max(total(parts));
    let rest = whole - total(parts);
    let other = if rest >= whole / 50 { rest } else { 0 };
    std::array::from_fn(|state| percent(parts.get(state).copied().unwrap_or(other), whole))
}

fn groups_of(summary: &Summary) -> Vec<Group> {
    let roles = Roles::of(summary);
    let mut waits = FxHashMap::<usize, Tally<(usize, Reason)>>::default();
    for (key, sum) in summary.flow().wakes.0.iter() {
        if let (Some(waiter), Some(waker)) =
            (roles.index_of(key.waiter_thread), roles.index_of(key.waker_thread))
        {
            waits.entry(waiter).or_default().add((waker, key.reason), sum.total_ns);
        }
    }
    let group = |(index, role): (usize, &Role)| {
        let longest = waits.get(&index).and_then(|waits| waits.ranked().first().copied());
        let name_of =
            |waker: usize| if waker == index { "each other".into() } else { roles.all[waker].name.clone() };
        let waits_for = longest.map(|((waker, reason), ns)| MainWait { waker: name_of(waker), reason, ns });
        Group { name: role.name.clone(), count: role.threads.len(), life: role.life, waits_for }
    };
    roles.all.iter().enumerate().map(group).collect()
}

/// The same groups of several runs are added up.
fn groups(runs: &[Summary]) -> Vec<Group> {
    if let [run] = runs {
        return groups_of(run);
    }
    let mut by_name = BTreeMap::<String, Group>::new();
    for group in runs.iter().flat_map(groups_of) {
        let empty = Group { name: group.name.clone(), count: 0, life: Life::default(), waits_for: None };
        let sum = by_name.entry(group.name).or_insert(empty);
        sum.count += group.count;
        sum.life.add(&group.life);
    }
    by_name.into_values().collect()
}

fn describe_wait(group: &Group, width: usize) -> Option<String> {
    let MainWait { waker, reason, ns } = group.waits_for.as_ref()?;
    let share = percent(*ns, group.life.recorded_ns()).min(100.0);
    if share < LEAST_WAIT_SHOWN {
        return None;
    }
    let why = match reason {
        Reason::Work => "no work",
        Reason::Room => "no room",
        Reason::Result => "result",
        Reason::Lock => "lock",
        Reason::Barrier => "barrier",
        Reason::End => "its end",
        Reason::Signal => "signal",
    };
    let rest = format!(", {share:.0}% ({why})");
    let is_long = waker.chars().count() + rest.len() > width;
    let waker = if is_long { without_common_start(waker, &group.name) } else { waker };
    Some(shortened(&printable(waker), width.saturating_sub(rest.len()).max(5)) + &rest)
}

/// Names of one function's lambdas, or of one library's threads, differ only after a `#` or a `:`.
fn without_common_start<'name>(name: &'name str, other: &str) -> &'name str {
    let mut start = 0;
    for ((at, letter), others_letter) in name.char_indices().zip(other.chars()) {
        if letter != others_letter {
            break;
        }
        match letter {
            '#' => start = at,
            ':' => start = at + 1,
            _ => {}
        }
    }
    &name[start..]
}

pub fn threads(runs: &[Summary], width: usize) -> Option<Section> {
    let mut groups = groups(runs);
    groups.sort_by_key(|group| Reverse(group.life.busy_ns()));
    let row_count = groups.len();
    let longest_ns = groups
        .iter()
        .map(|group| group.life.recorded_ns())
        .max()?
        .min(total(runs.iter().map(Summary::recorded_ns)));
    groups.retain(|group| group.life.recorded_ns() >= longest_ns / 50);
    groups.truncate(MOST_ROWS);
    let is_shown =
        |state: &usize| *state == 0 || groups.iter().any(|group| shares(&group.life)[*state] >= LEAST_SHOWN);
    let states = Vec::from_iter((0..STATES.len()).filter(is_shown));
    let states_width: usize = states.iter().map(|state| STATES[*state].heading.len() + 1).sum();
    let name_of = |group: &Group| {
        if group.count > 1 { format!("{} ({})", group.name, group.count) } else { group.name.clone() }
    };
    let has_waits = groups.iter().any(|group| describe_wait(group, width).is_some());
    let room = width.saturating_sub(states_width + 3);
    let longest = groups.iter().map(|group| name_of(group).chars().count()).max()?;
    let room_for_names = if has_waits { room.saturating_sub(24).max(room * 2 / 5) } else { room };
    let name_width = longest.clamp(7, room_for_names.max(7));
    let wait_width = room.saturating_sub(name_width);

    let line = |name: String, cells: Vec<String>, wait: String| {
        let cells = cells
            .iter()
            .zip(&states)
            .map(|(cell, state)| format!(" {cell:>0$}", STATES[*state].heading.len()));
        format!("{name}{}  {}", String::from_iter(cells), shortened(&wait, wait_width)).trim_end().to_string()
    };
    let row = |group: &Group| {
        let shares = shares(&group.life);
        let cell = |state: &usize| {
            if shares[*state] < LEAST_SHOWN { "-".into() } else { format!("{:.0}%", shares[*state]) }
        };
        let name = format!(" {}", label(&name_of(group), name_width));
        Row::from(line(
            name,
            states.iter().map(cell).collect(),
            describe_wait(group, wait_width).unwrap_or_default(),
        ))
    };
    let headings = states.iter().map(|state| STATES[*state].heading.into()).collect();
    let head =
        line(label("Threads", name_width + 1), headings, if has_waits { "waits for" } else { "" }.into());
    let meanings = Vec::from_iter(
        states.iter().map(|state| STATES[*state].legend).filter(|meaning| !meaning.is_empty()),
    );
    let foot = if meanings.is_empty() { Vec::new() } else { wrapped(&meanings.join("; "), width, " ", " ") };
    Some(Section {
        brief_footnote: "",
        head: vec![head],
        rows: groups.iter().map(row).collect(),
        row_count,
        report: THREAD_SUM.name,
        foot,
        weight: 7,
    })
}
