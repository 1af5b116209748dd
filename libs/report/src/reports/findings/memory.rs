//! Findings on memory. They save no time, so they are ranked among themselves. docs/memory.md states the rules.

use super::finding::Finding;
use crate::memory::{self, Bytes, Growth, Holding, Pattern, Size};
use crate::reports::memory::{describe_callers, error_percent};
use crate::stacks::Place;
use crate::summary::Summary;
use crate::tally::total;
use crate::text::{duration, growth_rate, program_name, rough_duration, shortened, size};
use crate::view::View;
use jtrace_trace::{Estimate, MemoryKind};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

const LEAST_GROWN_BYTES: u64 = 8_000_000;
const LEAST_HELD_BYTES: u64 = 16_000_000;
/// How long growth must have lasted: in a function, in a process, and in either if the program is seen to free it.
const LEAST_NS_IN_FUNCTION: u64 = 100_000_000;
const LEAST_NS_IN_PROCESS: u64 = 800_000_000;
const LEAST_NS_IF_FREED: u64 = 2_000_000_000;
const MOST: usize = 4;

/// The gravest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Problem {
    Killed,
    Leak,
    Growth,
    Peak,
    Cache,
}

struct Candidate<'run> {
    problem: Problem,
    /// `None` if it is about a whole process.
    memory_kind: Option<MemoryKind>,
    bytes: u64,
    finding: Finding<'run>,
    /// How many smaller ones it stands for.
    others_alike: u64,
}

/// One process's evidence.
struct Case<'run, 'rows> {
    size: &'rows Size<'run>,
    /// The largest first.
    holdings: &'rows [Holding<'run>],
    /// A runtime may map far more than it ever touches.
    uses_its_mappings: bool,
    is_traced: bool,
    is_only_process: bool,
}

fn candidate<'run>(
    problem: Problem,
    bytes: u64,
    place: Place<'run>,
    lines: Vec<String>,
    advice: &str,
) -> Candidate<'run> {
    let kind = match problem {
        Problem::Killed => "killed",
        Problem::Leak => "leak",
        Problem::Growth => "growth",
        Problem::Peak => "peak",
        Problem::Cache => "cache",
    };
    let finding = Finding { is_about_memory: true, ..Finding::new(kind, place, 0, lines, advice) };
    Candidate { problem, memory_kind: None, bytes, finding, others_alike: 0 }
}

/// `40 MB (±14%) of device memory`.
fn amount(estimate: &Estimate, kind: MemoryKind) -> String {
    let error = error_percent(estimate).filter(|percent| *percent >= 1.0);
    let error = error.map_or(String::new(), |percent| format!(" (±{percent:.0}%)"));
    let kind = if kind == MemoryKind::Heap { String::new() } else { format!(" of {} memory", kind.name()) };
    format!("{}{error}{kind}", size(estimate.bytes))
}

impl<'run> Case<'run, '_> {
    /// From its size alone, a program that frees its memory cannot be told from one that is exiting.
    fn has_lasted(&self, growth: &Growth, least_ns: u64) -> bool {
        growth.ns() >= if growth.is_freed_at_end && self.is_traced { LEAST_NS_IF_FREED } else { least_ns }
    }

    fn program(&self) -> String {
        let process = self.size.process;
        let name = shortened(program_name(&process.command).unwrap_or("a process"), 40);
        if self.is_only_process { name } else { format!("{name} (pid {})", process.pid) }
    }

    fn about(
        &self,
        holding: &Holding<'run>,
        problem: Problem,
        bytes: u64,
        clause: String,
        advice: &str,
    ) -> Candidate<'run> {
        let mut lines = vec![format!("{} {clause}", holding.place.describe())];
        if !holding.callers.is_empty() {
            lines.push(format!("mostly called from {}", describe_callers(&holding.callers)));
        }
        if !self.is_only_process {
            lines.push(format!("in {}", self.program()));
        }
        Candidate {
            memory_kind: Some(holding.kind),
            ..candidate(problem, bytes, holding.place, lines, advice)
        }
    }

    fn real_holdings(&self) -> impl Iterator<Item = &Holding<'run>> {
        let is_real = |holding: &&Holding| holding.kind != MemoryKind::Mapped || self.uses_its_mappings;
        self.holdings.iter().filter(is_real).filter(|holding| !holding.place.is_stand_in())
    }

    fn killed(&self) -> Candidate<'run> {
        let peak = self.size.peak_bytes.unwrap_or(0);
        let mut lines = vec![format!("{} was killed by the kernel for lack of memory", self.program())];
        lines.extend(self.size.peak_bytes.map(|bytes| format!("last seen at {}", size(bytes))));
        let largest = self.real_holdings().max_by_key(|holding| holding.bytes.live.bytes);
        lines.extend(largest.map(|holding| {
            format!("when {} held {}", holding.place.describe(), amount(&holding.bytes.live, holding.kind))
        }));
        let advice = if self.is_traced {
            "Hold less at once, or give it more memory."
        } else {
            "Run it with -t memory to see who holds the memory."
        };
        candidate(
            Problem::Killed,
            peak,
            largest.map(|holding| holding.place).unwrap_or_default(),
            lines,
            advice,
        )
    }

    fn leak(&self, holding: &Holding<'run>) -> Option<Candidate<'run>> {
        let Some(Pattern::Growing(growth)) = holding.trend.pattern else { return None };
        if growth.bytes() < LEAST_GROWN_BYTES || !self.has_lasted(&growth, LEAST_NS_IN_FUNCTION) {
            return None;
        }
        let rate = growth_rate(growth.bytes_per_s());
        let bytes = &holding.bytes;
        let clause = if growth.is_freed_at_end {
            format!("grew steadily by {rate}, to about {}", size(growth.to_bytes))
        } else {
            format!("holds {}, and grows steadily by {rate}", amount(&bytes.live, holding.kind))
        };
        let advice = if growth.is_freed_at_end || bytes.freed_at_exit > bytes.live.bytes / 2 {
            "It is freed only as the program ends. Limit whatever keeps it."
        } else {
            "Free it when it is no longer needed, or limit whatever keeps it."
        };
        Some(self.about(holding, Problem::Leak, growth.to_bytes, clause, advice))
    }

    /// For a process in which no one function grows steadily.
    fn growth(&self) -> Option<Candidate<'run>> {
        let is_notable = |growth: &Growth| {
            growth.bytes() >= LEAST_HELD_BYTES && self.has_lasted(growth, LEAST_NS_IN_PROCESS)
        };
        let growth = self.size.growth.filter(is_notable)?;
        let rate = growth_rate(growth.bytes_per_s());
        let [from, to] = [growth.start, growth.end].map(|time| size(self.size.resident.at(time)));
        let mut lines = vec![format!(
            "{} grew steadily by {rate}, from {from} to {to} in {}",
            self.program(),
            duration(growth.ns())
        )];
        let rise =
            |holding: &Holding| holding.levels.at(growth.end).saturating_sub(holding.levels.at(growth.start));
        let is_explained = total(self.real_holdings().map(rise)) >= growth.bytes() / 2;
        let largest = self.real_holdings().max_by_key(|holding| rise(holding)).filter(|_| is_explained);
        lines.extend(largest.map(|holding| {
            format!("while {} took most, about {}", holding.place.describe(), size(rise(holding)))
        }));
        let advice = match (self.is_traced, is_explained) {
            (false, _) => "If it is not meant to, -t memory shows who holds the memory.",
            (true, true) => "If it is not meant to, start there. memory_sum has the others.",
            (true, false) => {
                "Little was allocated meanwhile: older blocks are being filled, or the heap is fragmented."
            }
        };
        let place = largest.map(|holding| holding.place).unwrap_or_default();
        Some(candidate(Problem::Growth, growth.bytes(), place, lines, advice))
    }

    fn peak_or_cache(&self, holding: &Holding<'run>) -> Option<Candidate<'run>> {
        let all_at_peak = total(self.real_holdings().map(|holding| holding.bytes.at_peak.bytes));
        let is_large = |estimate: &Estimate| estimate.bytes >= LEAST_HELD_BYTES.max(all_at_peak / 10);
        let Bytes { live, at_peak, .. } = &holding.bytes;
        Some(match holding.trend.pattern? {
            Pattern::Peak(ns) if is_large(at_peak) => {
                let clause = format!(
                    "held {} at the peak, for about {}",
                    amount(at_peak, holding.kind),
                    rough_duration(ns)
                );
                self.about(
                    holding,
                    Problem::Peak,
                    at_peak.bytes,
                    clause,
                    "It is freed again. To lower the peak, work in smaller pieces.",
                )
            }
            Pattern::Level(since) if is_large(live) => {
                let after = rough_duration(since.saturating_sub(self.size.life.start));
                let when = if since == self.size.life.start {
                    "from the start".into()
                } else {
                    format!("after {after}")
                };
                let clause = format!("holds {}, which stays level {when}", amount(live, holding.kind));
                self.about(
                    holding,
                    Problem::Cache,
                    live.bytes,
                    clause,
                    "It does not grow. Make it smaller if memory is short.",
                )
            }
            Pattern::Held if is_large(live) => {
                let clause = format!("holds {}, which came late or by jumps", amount(live, holding.kind));
                self.about(
                    holding,
                    Problem::Cache,
                    live.bytes,
                    clause,
                    "A longer run would show whether it goes on growing.",
                )
            }
            _ => return None,
        })
    }

    fn candidates(&self, view: &View) -> Vec<Candidate<'run>> {
        let mut found = Vec::from_iter(self.real_holdings().filter_map(|holding| self.leak(holding)));
        if found.is_empty() && view.focus.is_none() {
            found.extend(self.growth());
        }
        if self.size.is_killed_for_memory {
            found.push(self.killed());
        }
        let never_freed =
            |holding: &Holding| holding.bytes.live.bytes.saturating_sub(holding.bytes.freed_at_exit);
        // A program that frees all that it takes has nothing to be told.
        if !found.is_empty() || total(self.real_holdings().map(never_freed)) >= LEAST_HELD_BYTES {
            let is_new = |holding: &&Holding| found.iter().all(|other| other.finding.place != holding.place);
            let others = self.real_holdings().filter(is_new).take(2 * MOST);
            found.extend(Vec::from_iter(others.filter_map(|holding| self.peak_or_cache(holding))));
        }
        found
    }
}

/// The gravest first, with one for each function and kind of memory, or for each program.
pub fn findings<'run>(runs: &'run [Summary], view: &View) -> Vec<Finding<'run>> {
    let mut candidates = Vec::new();
    for run in runs {
        let mut by_process = FxHashMap::<u32, Vec<Holding>>::default();
        for holding in memory::holdings(run, view) {
            by_process.entry(holding.process).or_default().push(holding);
        }
        for size in &memory::sizes(run) {
            let holdings = by_process.get(&size.process.id).map_or(&[][..], Vec::as_slice);
            let mapped = holdings.iter().filter(|holding| holding.kind == MemoryKind::Mapped);
            let mapped_bytes = total(mapped.map(|holding| holding.bytes.weight().0));
            let case = Case {
                size,
                holdings,
                uses_its_mappings: mapped_bytes / 2 <= size.peak_bytes.unwrap_or(0),
                is_traced: run.definitions.run.has_allocations,
                is_only_process: runs.len() == 1 && run.definitions.processes.len() == 1,
            };
            candidates.extend(case.candidates(view));
        }
    }
    gravest(candidates)
}

/// Of those that are alike in several processes, the largest stands for all.
fn gravest<'run>(mut candidates: Vec<Candidate<'run>>) -> Vec<Finding<'run>> {
    candidates.sort_by_key(|candidate| (candidate.problem, Reverse(candidate.bytes)));
    let mut kept = Vec::<Candidate>::new();
    for candidate in candidates {
        let is_alike = |other: &Candidate| {
            other.problem == candidate.problem
                && other.memory_kind == candidate.memory_kind
                && other.finding.place.name == candidate.finding.place.name
        };
        match kept.iter().position(is_alike) {
            Some(index) => kept[index].others_alike += 1,
            None if kept.len() < MOST => kept.push(candidate),
            None => {}
        }
    }
    let with_count = |Candidate { mut finding, others_alike, .. }: Candidate<'run>| {
        if others_alike != 0 {
            finding.lines.push(format!("and likewise in {others_alike} more of the run's processes"));
        }
        finding
    };
    kept.into_iter().map(with_count).collect()
}
