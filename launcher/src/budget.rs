//! Caps the memory and the CPU time that saved runs may take.
//!
//! The reader refuses what no jtrace writes. But sound parts can multiply, as stacks do with their depth and their
//! names, and limits on each that kept the product small would be too tight for real runs.

use jtrace_protocol::EXIT_FAILURE;
use nix::time::ClockId;
use std::sync::Once;
use std::time::Duration;

const VARIABLE: &str = "JTRACE_NO_READ_LIMIT";
/// For any file, and for each MB read.
const MEMORY_MB: [f64; 2] = [1000.0, 1000.0];
const CPU_SECONDS: [f64; 2] = [30.0, 60.0];

/// `getrusage` would not do: its peak starts at that of whoever started us.
fn resident_mb() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes = status.split_once("VmRSS:")?.1.split_whitespace().next()?;
    Some(kilobytes.parse::<f64>().ok()? / 1024.0)
}

fn cpu_seconds() -> f64 {
    ClockId::CLOCK_PROCESS_CPUTIME_ID.now().map_or(0.0, |time| Duration::from(time).as_secs_f64())
}

fn excess(cpu_at_start: f64) -> Option<String> {
    let read_mb = crate::progress::bytes_read() as f64 / 1e6;
    let used = [
        (resident_mb().unwrap_or(0.0), MEMORY_MB, "MB of memory"),
        (cpu_seconds() - cpu_at_start, CPU_SECONDS, "s of CPU time"),
    ];
    used.into_iter().find_map(|(used, [free, each], unit)| {
        (used > free + each * read_mb).then(|| format!("{:.0} {unit}", free + each * read_mb))
    })
}

/// From now on, ends this process if it goes past the cap.
pub fn enforce() {
    static STARTED: Once = Once::new();
    let cpu_at_start = cpu_seconds();
    let watch = move || loop {
        std::thread::sleep(Duration::from_millis(20));
        if let Some(cap) = excess(cpu_at_start) {
            crate::progress::aside(|| {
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
