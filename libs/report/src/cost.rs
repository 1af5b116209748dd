//! What tracing cost a run, as a share of the time that it would have taken untraced.

use crate::summary::Summary;
use jtrace_trace::RunEnd;

/// However wrong an estimate is, the program did some of the work.
const LARGEST_SHARE: f64 = 0.99;
/// The same for older files, whose estimate is rougher.
const LARGEST_GUESSED_SHARE: f64 = 0.9;

/// `cpu_ns` is the CPU time of all the run's threads.
pub fn percent(run: &Summary, end: &RunEnd, cpu_ns: u64) -> f64 {
    let share_of_run = match end.added_ns {
        Some(added_ns) => share(added_ns, end.duration_ns).min(LARGEST_SHARE),
        None => guessed_share(run, end, cpu_ns).min(LARGEST_GUESSED_SHARE),
    };
    100.0 * share_of_run / (1.0 - share_of_run)
}

fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

/// Older files have only sums over threads. Threads stall side by side, so one thread's stalls count.
fn guessed_share(run: &Summary, end: &RunEnd, cpu_ns: u64) -> f64 {
    let stalled_threads = match run.stalled_threads.len() {
        0 => run.definitions.threads.len().max(1),
        known => known,
    };
    let stall_ns = run.stalled_ns / stalled_threads as u64;
    share(end.overhead_ns, end.duration_ns.max(cpu_ns)) + share(stall_ns, end.duration_ns)
}

/// Rounded to what the estimate is worth.
pub fn in_words(percent: f64) -> String {
    let step = match percent {
        ..1.0 => return "under 1%".into(),
        ..20.0 => 1.0,
        ..100.0 => 5.0,
        ..300.0 => 10.0,
        ..1000.0 => 100.0,
        _ => return "over 1,000%".into(),
    };
    format!("about {:.0}%", (percent / step).round() * step)
}
