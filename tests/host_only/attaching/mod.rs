//! Processes that are running already: `jtrace --pid`, `jtrace top`, and summaries of a run that goes on.

mod bad_input;
mod barred;
mod live_views;
mod real_servers;
mod recording;

use crate::support::watching::*;
use crate::support::*;
use std::collections::HashMap;

/// Runs the command after it in namespaces of its own.
const IN_CONTAINER: &str = "unshare --user --map-root-user --pid --fork --mount-proc";

/// Each switch between threads can move a sample from one to another. At this rate, such errors stay far below a tenth.
const WITH_MANY_SAMPLES: [&str; 2] = ["env", "JTRACE_FREQUENCY=1000"];

/// For a run with [`WITH_MANY_SAMPLES`]. If jtrace is held up, it loses samples and says how many.
#[track_caller]
fn assert_cpu_time_is_true(reports: &Reports, function: &str, truth: &HashMap<String, f64>) {
    const SAMPLE_NS: f64 = 1e6;
    let sampled_ns = number(&reports.row("wall_sum", function)["cpu_ns"]);
    let lost_ns = number(&reports.info()["lost_stacks"]) * SAMPLE_NS;
    let nearest_ns = truth[function].clamp(sampled_ns, sampled_ns + lost_ns);
    assert_within(10.0, nearest_ns, truth[function], &format!("{function} in {}", reports.info()));
}
