//! Drains a traced program's rings and resolves them into one stream of events.
//!
//! Data flows one way, and no module imports a later one:
//!
//! 1. `sources` read the rings, perf events and `/proc`.
//! 2. `processes` takes the few messages that concern whole processes.
//! 3. `threads` does the work on each thread's records, on a pool.
//! 4. `merged` sets several threads' facts side by side, and feeds the sink.
//!
//! All of them use `tables`, which give things their ids. `pipeline` connects them. Nothing that a program wrote is
//! trusted. `attached` takes the place of the first three stages for a process that has no library.

mod attached;
mod clock;
mod collector;
mod cost;
pub mod cupti;
mod emitted;
mod facts;
mod merged;
mod outlet;
mod pace;
mod perf_pause;
mod pipeline;
mod pool;
mod processes;
mod resident;
pub mod rig;
mod roster;
mod settings;
mod shared_memory;
mod sources;
mod tables;
mod threads;
pub mod untraceable;

pub use attached::{Outlook, Target, Watcher, why_no_perf_events};
pub use clock::{Clock, ClockChoice};
pub use collector::Collector;
pub use jtrace_patch::Pattern;
pub use settings::{CaptureRange, Purpose, Root, Sampler, Settings, Trace, Watching};
pub use shared_memory::{Doorbell, Shared};
pub use sources::perf::Perf;
pub use sources::procfs::{can_read_memory, command_of, is_running};

#[cfg(test)]
mod testing {
    use proptest::test_runner::{Config, RngSeed};

    pub fn seeded(cases: u32) -> Config {
        Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
    }
}
