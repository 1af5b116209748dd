//! Tells whether other programs competed with a test for the processors.
//!
//! A few results are promised only while a processor is free, and their tests ask the kernel whether one was.

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

/// Of all processors' time.
const BUSY_SHARE: f64 = 0.1;
/// The unit of `/proc/stat`.
const TICKS_PER_SECOND: f64 = 100.0;

/// Seconds of all processors since some time in the past.
pub struct MachineLoad {
    all: f64,
    idle: f64,
    ours: f64,
}

impl MachineLoad {
    pub fn now() -> Self {
        let stat = std::fs::read_to_string("/proc/stat").unwrap();
        let ticks = stat.split_whitespace().skip(1).take(8).map(|field| field.parse::<f64>().unwrap());
        let seconds = Vec::from_iter(ticks.map(|ticks| ticks / TICKS_PER_SECOND));
        let [_user, _nice, _system, idle, waiting_for_disks, ..] = seconds[..] else { panic!("{stat}") };
        let children = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
        let ours = (children.user_time() + children.system_time()).num_microseconds() as f64 / 1e6;
        Self { all: seconds.iter().sum(), idle: idle + waiting_for_disks, ours }
    }

    /// Since this reading. The test must have run in `Sandbox::alone`, and its children must have ended.
    pub fn was_busy(&self) -> bool {
        let now = Self::now();
        let all = now.all - self.all;
        let others = all - (now.idle - self.idle) - (now.ours - self.ours);
        others > BUSY_SHARE * all
    }
}
