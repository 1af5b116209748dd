//! Plans how to patch a process's functions: those of `-f`, MPI's, the allocator's and the CUDA driver's.
//!
//! A [`Planner`] answers the requests that `jtrace_protocol::plan` describes. It reads files and never touches a
//! process.

mod choice;
mod free_space;
mod labels;
mod notes;
mod planner;
mod selection;
mod steps;
pub mod trampolines;

pub use choice::Pattern;
pub use free_space::Occupied;
pub use planner::{Candidate, Host, Planner, ProcessPlans, Role};
pub use selection::Wanted;
pub use steps::{AllocatorCode, Patches};
