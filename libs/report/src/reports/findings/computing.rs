//! Functions that use much of the processor.

use super::finding::{Evidence, Finding};
use super::gpu_costs::waits_for_gpu;
use crate::account::AllThreads;
use crate::profile::OwnTime;
use crate::tally::{Tally, total};
use crate::text::{duration, percent};
use jtrace_trace::{PAGE_FAULTS, Wait};

/// Of all CPU time or of the critical path, in percent. A flat profile has nothing above it.
const LEAST_SHARE: f64 = 15.0;
/// Fewer could be chance.
const LEAST_SAMPLES: u64 = 8;
pub const REUSE_MEMORY: &str = "Reuse the memory, instead of getting new pages each time.";

/// CPU time in I/O, in locks and in waits for the GPU belongs to the findings about those.
/// After a replay, so does that in any CUDA call.
fn is_computing(row: &OwnTime, evidence: &Evidence) -> bool {
    let is_in_cuda =
        row.traced_call().is_some_and(|name| name.starts_with("cu")) && evidence.savings.verdict().is_some();
    matches!(row.call, None | Some(Wait::Other | Wait::Sleep)) && !waits_for_gpu(row) && !is_in_cuda
}

pub fn hot_functions<'run>(evidence: &Evidence<'run, '_>) -> Vec<Finding<'run>> {
    let sampled_cpu_ns = total(evidence.own_times.iter().map(|row| row.times.cpu));
    let life = AllThreads::of(evidence.runs).life;
    let all_cpu_ns = life.cpu_ns.max(sampled_cpu_ns).saturating_sub(life.sampled.spin);
    let functions = evidence.own_times.chunk_by(|a, b| a.place.name == b.place.name);
    functions.filter_map(|rows| hot_function(rows, all_cpu_ns, evidence)).collect()
}

fn hot_function<'run>(rows: &[OwnTime<'run>], all_cpu_ns: u64, evidence: &Evidence) -> Option<Finding<'run>> {
    let rows = rows.iter().filter(|row| is_computing(row, evidence));
    let by_line: Tally<_> = rows.clone().map(|row| (row.place, row.times.work())).collect();
    let place = by_line.top()?;
    let ns = by_line.total();
    let share = percent(ns, all_cpu_ns);
    let saving = evidence.savings.of_function(place.name);
    let path_ns = saving.map_or(0, |saving| saving.path_ns.min(ns));
    // A finding on a kernel or a copy needs only `least_ns`. A better fix on the CPU must not need more.
    let starves_gpu =
        saving.is_some_and(|saving| saving.gpu_idle_ns.min(saving.gain_ns) >= evidence.least_ns);
    if share < LEAST_SHARE && percent(path_ns, evidence.savings.length_ns) < LEAST_SHARE && !starves_gpu {
        return None;
    }
    let cost = format!("used {}, {share:.0}% of all CPU time", duration(ns));
    // The kernel measured this time, so it needs no samples to back it.
    if place.name.function == PAGE_FAULTS {
        let mut lines = vec![format!("page faults {cost}")];
        if evidence.runs.iter().any(|run| run.definitions.run.sampler != "perf") {
            lines.push("and --sample perf names the function that causes them".into());
        }
        return Some(Finding::new("cpu", place, ns, lines, REUSE_MEMORY));
    }
    if total(rows.clone().map(|row| row.stacks_taken)) < LEAST_SAMPLES {
        return None;
    }
    let by_callee: Tally<_> = rows.filter_map(|row| Some((row.calling?, row.times.work()))).collect();
    let mut text = format!("{} {cost}", place.describe());
    let mut advice = match place.line {
        0 => "Make it faster, or call it less often.".into(),
        line => format!("Make it faster, starting at line {line}, or call it less often."),
    };
    if let Some(&(callee, part)) = by_callee.ranked().first().filter(|(_, part)| *part >= ns / 3) {
        advice = match callee {
            PAGE_FAULTS => REUSE_MEMORY.into(),
            _ if place.origin.is_python() => {
                format!("Call {callee} less often or with less data, starting at line {}.", place.line)
            }
            _ => format!("Call {callee} less often."),
        };
        let callee = if callee == PAGE_FAULTS { "page faults" } else { callee };
        text += &format!("; {:.0}% of that in {callee}", percent(part, ns));
    }
    Some(Finding::new("cpu", place, ns, vec![text], advice))
}
