//! How much one run's summary holds. Past a cap the rest is folded into one row, so totals stay right.

/// Stack nodes, and the code addresses in them. Ids are given out in order, so this is a cap on the id.
pub const MAX_STACKS: u32 = 2_000_000;
/// Names of files, locks, ranges and kernels. This too is a cap on the id.
pub const MAX_TEXTS: u32 = 300_000;
pub const MAX_TEXT_BYTES: usize = 64 << 20;

/// Sums of samples, each for one thread, stack and call.
pub const MAX_SAMPLE_SUMS: usize = 1_500_000;
/// Sums of calls, each for one file, stack and function.
pub const MAX_FILE_SUMS: usize = 1_000_000;
/// Of each other kind of sum, such as the waits for one lock between two stacks.
pub const MAX_OTHER_SUMS: usize = 400_000;

/// Sums of memory, each for one process, stack and kind.
pub const MAX_HOLDERS: usize = 200_000;

/// Sums of waits, each for two threads, two stacks and an object.
pub const MAX_WAKE_SUMS: usize = 100_000;

/// Shares of kernels' time by stack and by range.
pub const MAX_SHARES: usize = 1_000_000;

/// Paths in a call tree or in folded stacks. The longest samples go in first.
pub const MAX_PATHS: usize = 1_600_000;

/// The id that stands for all stacks, or all names, past a cap.
pub const FOLDED: u32 = u32::MAX;

pub const OTHER_STACKS: &str = "(other stacks)";
pub const OTHER_NAMES: &str = "(other names)";
pub const OTHER_FILES: &str = "(other files)";
pub const OTHER_LOCKS: &str = "(other locks)";
pub const OTHER_RANGES: &str = "(other ranges)";
pub const OTHER_KERNELS: &str = "(other kernels)";

/// The id itself, or [`FOLDED`] if it is past the cap.
pub fn kept_stack(id: u32) -> u32 {
    if id <= MAX_STACKS { id } else { FOLDED }
}

/// The id itself, or [`FOLDED`] if it is past the cap.
pub fn kept_text(id: u32) -> u32 {
    if id <= MAX_TEXTS { id } else { FOLDED }
}
