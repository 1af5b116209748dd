//! Caps the memory and the CPU time that saved runs may take.
//!
//! The reader refuses what no jtrace writes. But sound parts can multiply, as stacks do with their depth and their
//! names, and limits on each that kept the product small would be too tight for real runs.

use jtrace_protocol::EXIT_FAILURE;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use std::sync::Once;
use std::time::Duration;

const VARIABLE: &str = "JTRACE_NO_READ_LIMIT";
/// For any file, and for each MB read.
const MEMORY_MB: [f64; 2] = [1000.0, 1000.0];
const CPU_SECONDS: [f64; 2] = [30.0, 60.0];

fn excess() -> Option<String> {
    let (usage, read_mb) =
        (getrusage(UsageWho::RUSAGE_SELF).ok()?, crate::progress::bytes_read() as f64 / 1e6);
    let used = [
        (usage.max_rss() as f64 / 1024.0, MEMORY_MB, "MB of memory"),
        ((usage.user_time() + usage.system_time()).num_seconds() as f64, CPU_SECONDS, "s of CPU time"),
    ];
    used.into_iter().find_map(|(used, [free, each], unit)| {
        (used > free + each * read_mb).then(|| format!("{:.0} {unit}", free + each * read_mb))
    })
}

/// From now on, ends this process if it goes past the cap.
pub fn enforce() {
    static STARTED: Once = Once::new();
    let watch = || loop {
        std::thread::sleep(Duration::from_millis(20));
        if let Some(cap) = excess() {
            crate::progress::aside(|| {
                crate::say(format!(
                    "stopped: this takes over {cap}, far more than a file of its size should. Ask for less, as with \
                     --focus or --thread, or set {VARIABLE}=1 if you trust the file"
                ))
            });
            jtrace_export::remove_unfinished();
            // SAFETY: ends the process without waiting for the threads that are at work.
            unsafe { libc::_exit(EXIT_FAILURE) }
        }
    };
    if std::env::var_os(VARIABLE).is_none_or(|value| value.is_empty() || value == "0") {
        STARTED.call_once(|| _ = std::thread::Builder::new().name("budget".into()).spawn(watch));
    }
}
