//! What the user asked to have recorded.

use crate::clock::{ClockChoice, kernel_tick_ns};
use globset::GlobSet;
use jtrace_patch::Pattern;
use jtrace_symbols::debug_files::DebugFiles;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Sampler {
    Auto,
    Perf,
    Timer,
    Off,
}

/// Which kinds of call to record.
#[derive(Clone, Copy)]
pub struct Trace {
    pub os: bool,
    pub allocator: bool,
    pub memory: bool,
    pub mpi: bool,
    pub nvtx: bool,
    pub cuda: bool,
}

/// What starts and ends recording.
#[derive(Clone, PartialEq, Eq, Debug)]
pub enum CaptureRange {
    Profiler,
    Nvtx(String),
    Signal,
}

pub struct Settings {
    pub capture_range: Option<CaptureRange>,
    pub cuda: crate::cupti::Choice,
    /// Otherwise frequent queries stop being traced.
    pub traces_all_cuda_calls: bool,
    pub trace: Trace,
    pub functions: Vec<Pattern>,
    pub skip: GlobSet,
    pub delay: Duration,
    pub duration: Option<Duration>,
    pub clock: ClockChoice,
    pub sampler: Sampler,
    pub frequency_hz: u32,
    pub reads_python: bool,
    pub debug_files: Arc<DebugFiles>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Recording,
    /// It may be left on for long, and has room for only a few loops.
    LiveView,
}

/// The settings for a process that is watched from outside.
pub struct Watching {
    pub purpose: Purpose,
    pub frequency_hz: u32,
    /// It is an error if perf events are barred.
    pub needs_perf: bool,
    pub reads_python: bool,
    pub debug_files: Arc<DebugFiles>,
}

impl Settings {
    pub fn watching(&self) -> Watching {
        Watching {
            purpose: Purpose::Recording,
            frequency_hz: self.frequency_hz,
            needs_perf: self.sampler == Sampler::Perf,
            reads_python: self.reads_python,
            debug_files: self.debug_files.clone(),
        }
    }

    /// The part of the run that `--delay` and `--duration` leave.
    pub(crate) fn window(&self) -> Range<u64> {
        let start = self.delay.as_nanos() as u64;
        start..self.duration.map_or(u64::MAX, |duration| start.saturating_add(duration.as_nanos() as u64))
    }

    pub(crate) fn records_everything(&self) -> bool {
        self.capture_range.is_none() && self.window() == (0..u64::MAX)
    }
}

/// The first process, which must not run on until the collector exists.
pub enum Root {
    /// Our child, about to start this program.
    Launched { pid: u32, program: PathBuf },
    /// A process that loaded the library through `LD_PRELOAD`, with no launcher.
    ByHand { pid: u32 },
}

/// How CPU time is sampled in this run.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Sampling {
    Off,
    Timer {
        period_ns: u64,
        tick_ns: u64,
    },
    /// The timer gives each thread's first sample.
    Perf {
        period_ns: u64,
        timer_period_ns: u64,
    },
}

impl Sampling {
    /// The timer can only fire at the kernel's ticks, and old kernels round its period to them without a word.
    pub fn by_timer(frequency_hz: u32, tick_ns: u64) -> Self {
        Self::Timer { period_ns: whole_ticks(frequency_hz, tick_ns), tick_ns }
    }

    /// Programs pace their loops by round numbers, so the period is a little off one.
    pub fn by_perf(frequency_hz: u32, tick_ns: u64) -> Self {
        Self::Perf {
            period_ns: 957_300_000 / u64::from(frequency_hz.max(1)),
            timer_period_ns: whole_ticks(frequency_hz, tick_ns),
        }
    }

    /// For a thread whose timer has taken over.
    pub fn by_timer_alone(self) -> Self {
        match self {
            Self::Perf { timer_period_ns, .. } => {
                Self::Timer { period_ns: timer_period_ns, tick_ns: kernel_tick_ns() }
            }
            _ => self,
        }
    }

    /// 0 if nothing is sampled.
    pub fn period_ns(self) -> u64 {
        match self {
            Self::Off => 0,
            Self::Timer { period_ns, .. } | Self::Perf { period_ns, .. } => period_ns,
        }
    }

    pub fn timer_period_ns(self) -> u64 {
        match self {
            Self::Perf { timer_period_ns, .. } => timer_period_ns,
            _ => self.period_ns(),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Timer { .. } => "timer",
            Self::Perf { .. } => "perf",
        }
    }
}

fn whole_ticks(frequency_hz: u32, tick_ns: u64) -> u64 {
    let period_ns = 1_000_000_000 / u64::from(frequency_hz.max(1));
    ((period_ns + tick_ns / 2) / tick_ns).max(1) * tick_ns
}
