//! Notes that the reports add to the collector's: on time that is unexplained or distorted, and on cut stacks.

use crate::account::AllThreads;
use crate::cost;
use crate::definitions::Definitions;
use crate::memory;
use crate::missing_names::{self, Engine};
use crate::profile;
use crate::reports::calls;
use crate::reports::run_info::RunRow;
use crate::stacks::Name;
use crate::summary::Summary;
use crate::tally::Tally;
use crate::text::{command_line, duration, grouped, percent, program_name, rough_duration, shortened};
use crate::view::View;
use jtrace_trace::{Domain, GENERATED_CODE, Toolchain, UNKNOWN_CODE};
use std::cmp::Reverse;
use std::slice::from_ref;

/// Less time than this is not worth a note, whatever its share.
const LEAST_NS: u64 = 20_000_000;
/// These four are in percent.
const MUCH_UNEXPLAINED: f64 = 5.0;
/// Of the time in which threads ran or were ready to.
const MUCH_QUEUED: f64 = 20.0;
const HIGH_COST: f64 = 10.0;
const FEW_WHOLE_STACKS: f64 = 90.0;
const TOO_SHORT: &str = "in threads or bursts too short for the sampler";

pub fn unexplained(threads: &AllThreads, runs: &[Summary]) -> Option<String> {
    let account = threads.life.account?;
    let ns = threads.unexplained_ns();
    let share = percent(ns, threads.life.recorded_ns());
    if share <= MUCH_UNEXPLAINED || ns <= LEAST_NS {
        return None;
    }
    let [in_kernel, not_sampled, blocked] = match runs.first().map(|run| &run.definitions.run) {
        Some(run) if run.is_attached => [
            "running in system calls, which `sudo sysctl kernel.perf_event_paranoid=1` would let jtrace sample",
            if run.sampler == "proc" { "running with no sampler" } else { TOO_SHORT },
            "in waits too short to be seen",
        ],
        _ => [
            "in system calls that jtrace does not see, as inside malloc",
            TOO_SHORT,
            "blocked outside libc at an unknown place",
        ],
    };
    let mut causes = vec![
        (account.untraced_kernel_ns, in_kernel),
        (account.not_sampled_ns, not_sampled),
        (account.untraced_wait_ns, blocked),
    ];
    causes.retain(|(part, _)| *part >= ns / 10);
    causes.sort_by_key(|(part, _)| Reverse(*part));
    let causes =
        Vec::from_iter(causes.iter().map(|(part, cause)| format!("{} {cause}", rough_duration(*part))));
    let why =
        if causes.is_empty() { ", for no known reason".into() } else { format!(": {}", causes.join("; ")) };
    Some(format!("{share:.0}% of the threads' time ({}) is unexplained{why}.", rough_duration(ns)))
}

pub fn queued(threads: &AllThreads, recorded_ns: u64) -> Option<String> {
    let ns = threads.life.account?.queued_ns;
    let share = percent(ns, ns.saturating_add(threads.life.cpu_ns));
    (share >= MUCH_QUEUED && ns >= LEAST_NS.max(recorded_ns / 20)).then(|| {
        format!(
            "the machine was short of processors: threads were queued for {} in all, which \
             lengthens their calls and the run.",
            duration(ns)
        )
    })
}

pub fn killed_for_memory(runs: &[Summary]) -> Option<String> {
    let largest = runs.iter().flat_map(memory::sizes).find(|size| size.is_killed_for_memory)?.process;
    let program = program_name(&largest.command).unwrap_or("a process");
    Some(format!("the kernel killed {} (pid {}) for lack of memory.", shortened(program, 40), largest.pid))
}

pub fn stopped(threads: &AllThreads) -> Option<String> {
    (threads.longest_stop_ns >= LEAST_NS).then(|| {
        format!(
            "the program was stopped for {}, by Ctrl-Z or a signal. Calls that were open include \
             that time; functions do not.",
            duration(threads.longest_stop_ns)
        )
    })
}

/// Names the function whose calls cost most to time.
pub fn high_cost(summary: &Summary, row: &RunRow) -> Option<String> {
    let end = row.end.filter(|end| cost::percent(summary, end, row.cpu_ns) >= HIGH_COST)?;
    let domains = [Domain::Os, Domain::User, Domain::Allocator];
    let calls = domains.into_iter().flat_map(|domain| calls::rows(from_ref(summary), domain));
    let most_called = calls.max_by_key(|call| call.stats.timed)?;
    let cost_ns = (most_called.stats.timed as f64 * end.call_cost_ns) as u64;
    (cost_ns >= LEAST_NS / 2).then(|| {
        format!(
            "timing {} calls to {} added about {}. --skip {} avoids that.",
            grouped(most_called.stats.timed),
            most_called.name,
            rough_duration(cost_ns),
            command_line(&[globset::escape(most_called.name)])
        )
    })
}

/// Names the file in which most cut stacks end.
pub fn cut_stacks(summary: &Summary, row: &RunRow) -> Option<String> {
    if row.whole_stacks_pct? >= FEW_WHOLE_STACKS {
        return None;
    }
    let view = View::ALL_FRAMES;
    let cut = profile::slices(from_ref(summary), &view)
        .filter(|slice| slice.path.is_cut && !slice.is_borrowed && !slice.path.places[0].is_made_up());
    let is_generated = |name: &Name| name.module == GENERATED_CODE || name.function == UNKNOWN_CODE;
    let by_module: Tally<_> = cut
        .map(|slice| {
            let has_generated = slice.path.places.iter().any(|place| is_generated(&place.name));
            (if has_generated { GENERATED_CODE } else { slice.path.places[0].name.module }, slice.samples)
        })
        .collect();
    if by_module.total() < 10 {
        return None;
    }
    Some(why_cut(by_module.top()?, &summary.definitions))
}

fn why_cut(module: &str, run: &Definitions) -> String {
    let engine = Engine::of(run);
    let keeps_frame_pointers = run.run.command.iter().any(|word| word.contains("+PreserveFramePointer"));
    let toolchain = run.module(module).map(missing_names::toolchain);
    if engine == Engine::Java && !keeps_frame_pointers {
        "Java's callers are found by frame pointers, which need -XX:+PreserveFramePointer.".into()
    } else if engine != Engine::Other || module == GENERATED_CODE {
        "the callers of generated code are found by frame pointers, so some may be missing.".into()
    } else if run.run.is_attached {
        format!(
            "stacks are cut or partly guessed, mostly in {module}: the kernel tells only some of a blocked thread's registers."
        )
    } else if module.ends_with(".py") {
        format!(
            "stacks are cut, mostly in {module}: they are very deep, or native code under them has no unwind tables."
        )
    } else if matches!(toolchain, Some(Toolchain::Go | Toolchain::Rust)) {
        format!("stacks are cut, mostly in {module}: they are very deep, or on a stack of their own.")
    } else {
        format!(
            "stacks are cut, mostly in {module}: they are very deep, on a coroutine, or it needs -fasynchronous-unwind-tables."
        )
    }
}
