//! Drains a traced program's rings and resolves them into one stream of events.
//!
//! `rings` merges all threads' records by time, so `model` learns of descriptors, libraries, forks and
//! locks in the order in which they happened. Nothing that a program wrote is trusted.

mod catalog;
mod clock;
mod collector;
mod cost;
pub mod cupti;
mod memory;
mod model;
mod output;
mod pace;
mod perf;
mod procfs;
pub mod rig;
mod rings;
pub mod untraceable;

pub use clock::{Clock, ClockChoice};
pub use collector::{CaptureRange, Collector, Root, Sampler, Settings, Trace};
pub use memory::{Doorbell, Shared};
pub use perf::Perf;
pub use procfs::{can_read_memory, command_of, is_running};
