//! Groups threads by what they do, and names each group so that it can be told from the others.

use crate::account::{self, Life};
use crate::profile::{self, Slice};
use crate::python::IMPORTS;
use crate::stacks::Name;
use crate::summary::Summary;
use crate::tally::Tally;
use crate::text::program_name;
use crate::view::View;
use jtrace_trace::Wait;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// Two threads of one group spend at least this part of their time in the same way, and in the same functions.
const LEAST_LIKE_STATES: f64 = 0.6;
const LEAST_LIKE_FUNCTIONS: f64 = 0.25;
/// With less busy time, a thread's samples do not tell its functions.
const LEAST_BUSY_NS: u64 = 40_000_000;
/// Threads with one name, or one start function, are split into at most this many groups.
const MOST_GROUPS_ALIKE: usize = 16;

/// Threads that do the same kind of work.
pub struct Role<'run> {
    pub name: String,
    /// The name is the threads' own, rather than that of their start function.
    is_named: bool,
    pub threads: Vec<u32>,
    pub life: Life,
    /// Busy time, by the function whose own it is.
    pub functions: Tally<Name<'run>>,
}

pub struct Roles<'run> {
    /// The busiest first.
    pub all: Vec<Role<'run>>,
    by_thread: FxHashMap<u32, usize>,
}

/// What one thread's samples show.
#[derive(Default)]
struct Activity<'run> {
    /// Time by the outermost function.
    starts: Tally<&'run str>,
    functions: Tally<Name<'run>>,
}

fn activity_by_thread(summary: &Summary) -> FxHashMap<u32, Activity<'_>> {
    let mut threads = FxHashMap::<u32, Activity>::default();
    for (thread, Slice { path, times, .. }) in profile::slices_by_thread(summary, &View::default()) {
        if path.leaf().is_made_up() {
            continue;
        }
        let activity = threads.entry(thread).or_default();
        activity.functions.add(path.leaf().name, times.busy() - times.spin);
        if path.is_openmp_worker {
            activity.starts.add("OpenMP worker", times.total());
        } else if !path.is_cut && !path.places[0].name.module.is_empty() {
            activity.starts.add(path.places[0].name.function, times.total());
        }
    }
    threads
}

/// The parts of a life spent running, in locks, asleep, in I/O and idle.
fn states(life: &Life) -> [f64; 5] {
    let running =
        life.cpu_ns.saturating_sub(life.sampled.spin).saturating_add(life.account_or_zero().queued_ns);
    let [lock, sleep, io] = [Wait::Lock, Wait::Sleep, Wait::Io].map(|wait| life.sampled.of(wait));
    let parts = [running, lock, sleep, io, life.sampled.idle() + life.sampled.spin].map(|ns| ns as f64);
    parts.map(|ns| ns / parts.iter().sum::<f64>().max(1.0))
}

impl Role<'_> {
    fn is_like(&self, life: &Life, functions: &Tally<Name>) -> bool {
        if life.recorded_ns() < LEAST_BUSY_NS {
            return true;
        }
        let like_states: f64 = states(&self.life).into_iter().zip(states(life)).map(|(a, b)| a.min(b)).sum();
        let own_ns = self.functions.total();
        let other_ns = functions.total();
        let others = FxHashMap::from_iter(functions.iter());
        let common = |(name, ns)| {
            (ns as f64 / own_ns as f64).min(others.get(&name).copied().unwrap_or(0) as f64 / other_ns as f64)
        };
        like_states >= LEAST_LIKE_STATES
            && (own_ns.min(other_ns) < LEAST_BUSY_NS
                || self.functions.iter().map(common).sum::<f64>() >= LEAST_LIKE_FUNCTIONS)
    }
}

impl<'run> Roles<'run> {
    pub fn of(summary: &'run Summary) -> Self {
        let mut activities = activity_by_thread(summary);
        let mut lives = Vec::from_iter(account::lives(summary));
        lives.sort_by_key(|(_, life)| Reverse(life.busy_ns()));
        let mut roles = Self { all: Vec::new(), by_thread: FxHashMap::default() };
        let mut by_name = FxHashMap::<String, Vec<usize>>::default();
        for (thread, life) in lives {
            let Activity { starts, functions } = activities.remove(&thread).unwrap_or_default();
            let name = name_of(thread, starts.top(), summary);
            let is_named = name == summary.definitions.thread_name(thread);
            let stem = if is_named { without_number(&name) } else { name.clone() };
            let alike = by_name.entry(stem.clone()).or_default();
            let found = alike.iter().find(|index| roles.all[**index].is_like(&life, &functions));
            let index = found.or(alike.get(MOST_GROUPS_ALIKE - 1)).copied().unwrap_or_else(|| {
                roles.all.push(Role {
                    name: name.clone(),
                    is_named,
                    threads: Vec::new(),
                    life: Life::default(),
                    functions: Tally::default(),
                });
                alike.push(roles.all.len() - 1);
                roles.all.len() - 1
            });
            let role = &mut roles.all[index];
            if role.name != name {
                role.name = stem;
            }
            role.threads.push(thread);
            role.life.add(&life);
            functions.iter().for_each(|(name, ns)| role.functions.add(name, ns));
            roles.by_thread.insert(thread, index);
        }
        roles.tell_apart();
        roles
    }

    /// Groups that share a name get that of their busiest function.
    fn tell_apart(&mut self) {
        let names: Tally<&str> = self.all.iter().map(|role| (role.name.as_str(), 1)).collect();
        let shared =
            Vec::from_iter(names.iter().filter(|(_, roles)| *roles > 1).map(|(name, _)| name.to_string()));
        for role in self.all.iter_mut().filter(|role| shared.contains(&role.name)) {
            if let Some(top) = role.functions.top()
                && top != IMPORTS
                && role.functions.total() >= LEAST_BUSY_NS / 2
            {
                role.name = if role.is_named {
                    format!("{}: {}", role.name, top.function)
                } else {
                    top.function.into()
                };
            }
        }
    }

    pub fn index_of(&self, thread: u32) -> Option<usize> {
        self.by_thread.get(&thread).copied()
    }

    pub fn name_of(&self, thread: u32) -> &str {
        self.index_of(thread).map_or("", |index| &self.all[index].name)
    }
}

/// The workers of a pool often differ only in a number at the end, or in that of Python's `Thread-3 (target)`.
fn without_number(name: &str) -> String {
    let end = name.find(" (").filter(|_| name.starts_with("Thread-")).unwrap_or(name.len());
    let (numbered, rest) = name.split_at(end);
    format!("{}*{rest}", numbered.trim_end_matches(|c: char| c.is_ascii_digit()))
}

/// A thread that has not been given a name has its program's, so it goes by the function that it started in.
fn name_of(thread: u32, start: Option<&str>, summary: &Summary) -> String {
    let run = &summary.definitions;
    let own_name = run.thread_name(thread);
    let process = run.process_of(thread);
    let program = process.and_then(|process| program_name(&process.command)).unwrap_or("");
    let is_first = process.is_some_and(|process| run.threads[&thread].tid == process.pid);
    match start {
        Some(start) if !is_first && program.starts_with(own_name) => start.into(),
        _ => own_name.into(),
    }
}
