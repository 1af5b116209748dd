//! Caps the memory and the CPU time that saved runs may take.
//!
//! The reader refuses what no jtrace writes. But sound parts can multiply, as stacks do with their depth and their
//! names, and limits on each that kept the product small would be too tight for real runs.

use jtrace_protocol::EXIT_FAILURE;
use nix::time::ClockId;
use std::sync::Once;
use std::time::Duration;

const VARIABLE: &str = "JTRACE_NO_READ_LIMIT";
const MEMORY: Cap = Cap { base: 1000.0, per_mb_read: 1000.0, unit: "MB of memory" };
const CPU_TIME: Cap = Cap { base: 30.0, per_mb_read: 60.0, unit: "s of CPU time" };

struct Cap {
    /// What any file may take, however small it is.
    base: f64,
    per_mb_read: f64,
    unit: &'static str,
}

impl Cap {
    fn describe_if_exceeded(&self, used: f64, read_mb: f64) -> Option<String> {
        let allowed = self.base + self.per_mb_read * read_mb;
        (used > allowed).then(|| format!("{allowed:.0} {}", self.unit))
    }
}

/// `getrusage` would not do: its peak starts at that of whoever started us.
fn resident_mb() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes = status.split_once("VmRSS:")?.1.split_whitespace().next()?;
    Some(kilobytes.parse::<f64>().ok()? / 1024.0)
}

fn cpu_seconds() -> f64 {
    ClockId::CLOCK_PROCESS_CPUTIME_ID.now().map_or(0.0, |time| Duration::from(time).as_secs_f64())
}

fn exceeded_cap(cpu_at_start: f64) -> Option<String> {
    let read_mb = crate::progress::bytes_read() as f64 / 1e6;
    let memory = MEMORY.describe_if_exceeded(resident_mb().unwrap_or(0.0), read_mb);
    memory.or_else(|| CPU_TIME.describe_if_exceeded(cpu_seconds() - cpu_at_start, read_mb))
}

/// From now on, ends this process if it goes past the cap.
pub fn enforce() {
    static STARTED: Once = Once::new();
    let cpu_at_start = cpu_seconds();
    let watch = move || loop {
        std::thread::sleep(Duration::from_millis(20));
        if let Some(cap) = exceeded_cap(cpu_at_start) {
            crate::progress::suspend(|| {
                crate::say(format!(
                    "stopped: this takes over {cap}, far more than a file of its size should. Ask for less, as with \
                     --focus or --thread, or set {VARIABLE}=1 if you trust the file"
                ))
            });
            crate::sudden_end::exit(EXIT_FAILURE);
        }
    };
    if std::env::var_os(VARIABLE).is_none_or(|value| value.is_empty() || value == "0") {
        STARTED.call_once(|| _ = std::thread::Builder::new().name("budget".into()).spawn(watch));
    }
}
