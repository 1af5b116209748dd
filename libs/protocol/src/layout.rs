//! The shared-memory contract.
//!
//! ```text
//! control segment              arena 0              arena 1 ...
//! +------------------+         +--------------+     +--------------+
//! | switches         |         | slot 0: ring |     | slot 8       |
//! | arenas[] --------+-------> | slot 1       |     | ...          |
//! | owners[]         |         | ...          |     |              |
//! +------------------+         +--------------+     +--------------+
//! ```
//!
//! All are System V segments that the collector creates and marks for removal at once: they attach
//! without a descriptor or a file system, and vanish with their last user.
//!
//! A slot's life: a thread swaps its owner from [`FREE`] to its own [`Owner`] and becomes the ring's only
//! producer. The collector drains the ring, and once the thread is gone it clears the slot and stores
//! [`FREE`] again. Nothing else frees a slot, so a thread may die at any instruction.
//!
//! Every field is atomic because the other side may write anything at any time.

use crate::ring::{Position, Ring};
use core::sync::atomic::{AtomicI32, AtomicU8, AtomicU32, AtomicU64};

/// Arenas are small because each one that a process attaches counts against `RLIMIT_AS` and `mlockall`.
pub const SLOTS_PER_ARENA: usize = 8;
/// Half of the usual system-wide limit on segments.
pub const MAX_ARENAS: usize = 2048;
pub const MAX_SLOTS: usize = MAX_ARENAS * SLOTS_PER_ARENA;
/// The table's functions, then system calls by number.
pub const MAX_FUNCTIONS: usize = 2048;
/// Functions below this index can be counted without a record.
pub const COUNTED_FUNCTIONS: usize = 12;

/// A thread counts buffered stdio calls for so many call sites at once.
pub const TALLIES: usize = 16;

/// The collector raises `heartbeat` this often, however busy it is.
pub const HEARTBEAT_MS: u64 = 100;
/// A program stops waiting for a collector whose heartbeat stood still this long.
pub const PATIENCE_MS: u64 = 2000;

/// In `Control::capture_range`: `cudaProfilerStart` and `cudaProfilerStop` start and end recording.
pub const CAPTURE_PROFILER: u64 = 1;

/// The owner of a slot that no thread has.
pub const FREE: u64 = 0;

/// The values of `Control::switches`.
pub mod switch {
    pub const OFF: u8 = 0;
    /// Record, with time from the processor's counter.
    pub const COUNTER: u8 = 1;
    /// Record, with time from `CLOCK_MONOTONIC`.
    pub const SYSTEM_CLOCK: u8 = 2;
}

#[repr(C)]
pub struct Control {
    // Written by the collector, and seldom: every traced call reads its switch.
    pub switches: [AtomicU8; MAX_FUNCTIONS],
    /// Tells this session from a later one that got the same segment id, and from another build's.
    pub cookie: AtomicU64,
    /// The switch value of a function that is being recorded.
    pub clock: AtomicU32,
    pub traces_nvtx: AtomicU32,
    pub traces_cuda: AtomicU32,
    /// How often a CUDA query is traced, or 0 for no limit.
    pub most_cuda_queries: AtomicU32,
    /// 1 for each CUDA function that has been named and that `--skip` matches.
    pub skipped_cuda_functions: [AtomicU8; crate::cuda::FUNCTIONS],
    /// What starts and ends recording: 0, [`CAPTURE_PROFILER`], or the `nvtx::name_hash` of a range.
    pub capture_range: AtomicU64,
    /// See `plan`.
    pub patching: AtomicU32,
    /// 1 while the run is being recorded.
    pub open: AtomicU32,
    /// 1 while changes of descriptors are to be reported, which goes on while recording is off.
    pub follows_descriptors: AtomicU32,
    /// The CPU time between two timer samples, which is a whole number of ticks, or 0 for no timer.
    pub timer_period_ns: AtomicU64,
    pub kernel_tick_ns: AtomicU64,
    /// 1 if the timer gives only a thread's first sample, and perf events the rest.
    pub timer_fires_once: AtomicU32,
    pub reads_python: AtomicU32,
    /// An [`OwnTimer`].
    pub own_timer: AtomicU32,
    /// The least time in calls, in ticks, between two stacks of one thread, or 0 for no stacks.
    pub stack_interval: AtomicU64,
    /// Unlocks of read-write locks that follow each other within so many ticks are a flood.
    pub flood_interval: AtomicU64,
    /// The time, in ticks, that one sample of an allocation is to last a busy thread. 0 while memory is not traced.
    pub memory_interval: AtomicU64,
    /// 1 if every call to the allocator is to be timed.
    pub times_allocator: AtomicU32,
    /// In a run with no launcher, the process that started the collector and waits for it at its end. Otherwise 0.
    pub root_pid: AtomicU32,
    /// Stored after the new entry of `arenas`.
    pub arena_count: AtomicU32,
    /// No earlier arena had a free slot in the latest round.
    pub first_free_arena: AtomicU32,
    pub heartbeat: AtomicU32,
    /// A futex, raised whenever slots become free.
    pub slots_offered: AtomicU32,
    /// 1 while no slot is free and no arena can be added, so that threads do not wait for one.
    pub out_of_arenas: AtomicU32,
    /// A futex: 1 once the first process need wait no longer for the summaries.
    pub reported: AtomicU32,

    // Written by programs.
    /// A futex that the collector sleeps on.
    pub doorbell: AtomicU32,
    /// Set by the collector before a long sleep and taken by the first to ring.
    pub collector_asleep: AtomicU32,
    /// Raised by each thread that finds no slot.
    pub slots_wanted: AtomicU32,
    /// One more than the heartbeat at which a program ran out of patience, so that others need not wait.
    pub abandoned_at: AtomicU32,
    pub next_process: AtomicU32,
    /// 1 once the process in `root_pid` is ending. It is stored after its `waitpid`-style status.
    pub root_ending: AtomicU32,
    pub root_status: AtomicI32,
    /// Calls that found no ring, or a full one and no collector.
    pub lost_calls: AtomicU64,
    /// Stacks that found the ring too full.
    pub lost_stacks: AtomicU64,
    /// Threads that could not be given a timer.
    pub timers_refused: AtomicU32,
    /// 1 once a seccomp filter has barred system calls that tracing needs.
    pub sandboxed: AtomicU32,
    /// Hashes of the files that recent programs had loaded, which the collector therefore holds open already.
    pub recent_programs: [AtomicU64; 64],

    pub arenas: [AtomicI32; MAX_ARENAS],
    pub owners: [AtomicU64; MAX_SLOTS],
}

fields! {
    /// Process and thread ids, as the owning thread sees them.
    Owner { pid: u32, tid: u32 }
}

impl Owner {
    pub fn pack(self) -> u64 {
        u64::from(self.pid) << 32 | u64::from(self.tid)
    }

    pub fn unpack(word: u64) -> Self {
        Self { pid: (word >> 32) as u32, tid: word as u32 }
    }
}

numbered! {
    /// How a thread is sampled if perf events will not do for it, as in a Python process.
    pub enum OwnTimer {
        /// The run's sampler stays, since the user asked for it.
        Forbidden,
        OfUserTime,
        /// Its time in the kernel may be sampled too, where the kernel returns to the program.
        OfAllTime,
    }
}

#[repr(C, align(4096))]
pub struct Slot {
    /// Calls that were counted and not timed, by function. Only ever raised by the owner.
    pub counts: [AtomicU64; COUNTED_FUNCTIONS],
    /// The same for stdio calls inside a buffer: calls and bytes. `message::TallyBound` says whose they are.
    pub tallies: [[AtomicU64; 2]; TALLIES],
    /// A futex; see `plan`.
    pub reply: AtomicU32,
    /// A futex: odd while the thread waits for room in its ring. The collector adds 2 whenever it has made some.
    pub wants_room: AtomicU32,
    /// Raised before each shared message is committed. Once the collector has found that many, it need not
    /// search the ring for more.
    pub shared_messages: AtomicU64,
    /// Where the latest call keeps its caller's frame pointer and then its return address, just below the
    /// caller's stack. With it the collector can read the stack of a call that hangs.
    pub open_frame: Position,
    pub calls: Ring,
}

#[repr(C)]
pub struct Arena {
    pub slots: [Slot; SLOTS_PER_ARENA],
}

/// What `Control::cookie` holds for the cookie in the session variable.
pub fn sealed_cookie(cookie: u64, table_fingerprint: u64) -> u64 {
    cookie ^ build_id(table_fingerprint)
}

/// Equal for a library and a collector that understand each other.
pub fn build_id(table_fingerprint: u64) -> u64 {
    table_fingerprint.wrapping_add(crate::VERSION)
}
