//! Everything that crosses shared memory between a traced program and the collector.
//!
//! Both sides come from one build, so nothing here is a lasting format.
#![no_std]

#[macro_use]
pub mod fields;

pub mod arch;
pub mod cuda;
pub mod layout;
pub mod memory;
pub mod message;
pub mod nvtx;
pub mod plan;
pub mod python;
pub mod record;
pub mod ring;

/// Raised whenever `layout`, `record` or `message` changes.
pub const VERSION: u64 = 8;

/// Carries `SEGMENT:COOKIE` of the control segment into each traced program, which removes it.
pub const SESSION_VARIABLE: &str = "JTRACE_SESSION";

/// The hidden subcommand by which a library that was preloaded with no launcher starts its collector.
pub const COLLECT_COMMAND: &str = "__collect";

/// The descriptor on which that collector answers with the session's value.
pub const ANSWER_FD: i32 = 3;

/// The answer that stops the program before it starts, as the launcher would have.
pub const ANSWER_REFUSED: &[u8] = b"refused";

/// The exit status of jtrace's own failure.
pub const EXIT_FAILURE: i32 = 125;
