//! What the end-to-end tests share. A test makes a [`Sandbox`], runs jtrace in it, and looks at the [`Outcome`]
//! or the [`Reports`].
//!
//! | variable | says |
//! | --- | --- |
//! | `JTRACE_TEST_BIN` | which jtrace to test |
//! | `JTRACE_TEST_SOURCES` | where `tests` is |
//! | `JTRACE_TEST_PREBUILT` | where each program has a folder, on a machine without a compiler |
//! | `JTRACE_TEST_PATIENCE` | the time limit, in seconds |

mod invariants;
mod machine_load;
mod outcome;
mod reports;
mod sampling;
mod sandbox;
pub mod watching;

pub use machine_load::MachineLoad;
pub use outcome::*;
pub use reports::*;
pub use sampling::*;
pub use sandbox::*;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub fn sources() -> PathBuf {
    std::env::var_os("JTRACE_TEST_SOURCES")
        .map_or(Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests"), Into::into)
}

pub fn patience() -> Duration {
    Duration::from_secs(std::env::var("JTRACE_TEST_PATIENCE").map_or(90, |seconds| seconds.parse().unwrap()))
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

pub fn wait_until(what: &str, is_true: impl Fn() -> bool) {
    let began = Instant::now();
    while !is_true() {
        assert!(began.elapsed() < patience(), "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A negative `pid` stands for a process group.
pub fn send(pid: i32, signal: i32) {
    // SAFETY: takes no pointer.
    unsafe { libc::kill(pid, signal) };
}

#[track_caller]
pub fn assert_within(percent: f64, measured: f64, truth: f64, what: &str) {
    assert!(
        (measured - truth).abs() <= truth * percent / 100.0,
        "{what}: {measured} is not within {percent}% of {truth}"
    );
}

/// Goes past the test runner's capture, so that it is seen.
pub fn not_tested(what: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_string();
    std::io::Write::write_all(&mut std::io::stderr(), format!("NOT TESTED in {test}: {what}\n").as_bytes())
        .unwrap();
}
