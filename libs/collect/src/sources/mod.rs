//! Where messages come from. A source knows nothing of what is done with them.

pub mod oom_kills;
pub mod perf;
pub mod procfs;
pub mod rings;
pub mod stops;
