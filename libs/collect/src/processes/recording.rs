//! When recording is on: inside `--delay` and `--duration`, and inside any `--capture-range`.

use crate::settings::{CaptureRange, Settings};
use crate::tables::catalog;
use jtrace_protocol::cuda;
use jtrace_protocol::layout::{CAPTURE_PROFILER, Control, MAX_FUNCTIONS, switch};
use jtrace_protocol::nvtx::name_hash;
use jtrace_protocol::plan::FUNCTION_SWITCH;
use jtrace_table::{Class, FUNCTIONS, SYSCALL_BASE};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

pub struct Recording {
    control: &'static Control,
    /// Each switch's value while recording is on.
    switches: Vec<u8>,
    pub window: Range<u64>,
    capture_range: Option<CaptureRange>,
    /// Capture ranges may overlap, in several threads or processes.
    open_captures: u32,
    on_since: Option<u64>,
    total_ns: u64,
    is_over: bool,
}

/// Recording went on or off.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Edge {
    pub time: u64,
    pub is_on: bool,
}

/// Whether every call by which threads wake each other is recorded.
pub fn records_all_wakes(settings: &Settings) -> bool {
    let wakes = |number: &usize| {
        let info = catalog::CATALOG.info(*number as u16);
        info.is_step || info.launches || info.class == Class::Lock || matches!(info.family, "read" | "write")
    };
    let mut numbers = (0..FUNCTIONS.len()).filter(wakes).chain([SYSCALL_BASE + libc::SYS_futex as usize]);
    numbers.all(|number| is_recorded(number, settings))
}

fn is_recorded(number: usize, Settings { skip, trace, .. }: &Settings) -> bool {
    let is_skipped = || {
        catalog::name(number).is_some_and(|name| skip.is_match(name))
            || (number >= SYSCALL_BASE && skip.is_match("syscall"))
    };
    let is_traced = if number == usize::from(FUNCTION_SWITCH) {
        true
    } else if number == usize::from(cuda::SWITCH) {
        trace.cuda
    } else if FUNCTIONS.get(number).is_some_and(|row| row.hook.is_allocator()) {
        trace.allocator
    } else {
        trace.os
    };
    is_traced && (skip.is_empty() || !is_skipped())
}

impl Recording {
    /// `on` is the value of a switch that is on.
    pub fn new(control: &'static Control, settings: &Settings, on: u8) -> Self {
        let trigger = match &settings.capture_range {
            Some(CaptureRange::Profiler) => CAPTURE_PROFILER,
            Some(CaptureRange::Nvtx(name)) => name_hash(name.bytes()),
            _ => 0,
        };
        control.capture_range.store(trigger, Relaxed);
        control.traces_nvtx.store((settings.trace.nvtx || trigger > CAPTURE_PROFILER).into(), Relaxed);
        control.traces_cuda.store((settings.trace.cuda || trigger == CAPTURE_PROFILER).into(), Relaxed);
        let most_queries = if settings.traces_all_cuda_calls { 0 } else { cuda::MOST_QUERIES };
        control.most_cuda_queries.store(most_queries, Relaxed);
        control.follows_descriptors.store(settings.trace.os.into(), Relaxed);
        control.times_allocator.store(settings.trace.allocator.into(), Relaxed);
        let switch_of = |number| if is_recorded(number, settings) { on } else { switch::OFF };
        Self {
            control,
            switches: (0..MAX_FUNCTIONS).map(switch_of).collect(),
            window: settings.window(),
            capture_range: settings.capture_range.clone(),
            open_captures: 0,
            on_since: None,
            total_ns: 0,
            is_over: false,
        }
    }

    pub fn skip_cuda_function(&self, number: u16) {
        self.control.skipped_cuda_functions[usize::from(number) % cuda::FUNCTIONS].store(1, Relaxed);
    }

    /// At the end of the run it stays as it was, for the threads whose last records are yet to be read.
    pub fn is_on(&self) -> bool {
        self.on_since.is_some()
    }

    /// How long recording has been on without a break, or 0 if it is off.
    fn on_for_ns(&self, time: u64) -> u64 {
        self.on_since.map_or(0, |since| time.saturating_sub(since))
    }

    pub fn update(&mut self, now: u64) -> Option<Edge> {
        let is_captured = self.capture_range.is_none() || self.open_captures != 0;
        let is_on = is_captured && self.window.contains(&now);
        if self.is_over || is_on == self.is_on() {
            return None;
        }
        self.set_switches(is_on);
        let time = now.min(self.window.end);
        self.total_ns += self.on_for_ns(time);
        self.on_since = is_on.then_some(time);
        if now >= self.window.end {
            self.stop_following();
        }
        Some(Edge { time, is_on })
    }

    /// Ends what goes on while recording is off, since it will not be on again.
    fn stop_following(&self) {
        self.control.follows_descriptors.store(0, Relaxed);
        self.control.memory_interval.store(0, Relaxed);
    }

    fn set_switches(&self, is_on: bool) {
        self.control.open.store(is_on.into(), Relaxed);
        for (place, on) in self.control.switches.iter().zip(&self.switches) {
            place.store(if is_on { *on } else { switch::OFF }, Relaxed);
        }
    }

    pub fn capture(&mut self, starts: bool, time: u64) -> Option<Edge> {
        self.open_captures = match self.capture_range {
            // The profiler's calls do not nest: one stop ends any number of starts.
            Some(CaptureRange::Profiler) => starts.into(),
            _ => self.open_captures.saturating_add_signed(if starts { 1 } else { -1 }),
        };
        self.update(time)
    }

    pub fn toggle_capture(&mut self, now: u64) -> Option<Edge> {
        self.capture(self.open_captures == 0, now)
    }

    /// Returns how long recording has been on in all.
    pub fn stop(&mut self, now: u64) -> u64 {
        self.is_over = true;
        self.set_switches(false);
        self.stop_following();
        self.total_ns + self.on_for_ns(now.min(self.window.end))
    }

    /// What was left out of a run of this length, if anything.
    pub fn note(&self, recorded_ns: u64, duration_ns: u64) -> Option<String> {
        if recorded_ns == 0 {
            let why = match self.capture_range {
                Some(_) => "the capture range never began",
                None => "the program ended before --delay had passed",
            };
            return Some(format!("nothing was recorded: {why}."));
        }
        let causes = [
            ("--delay", self.window.start != 0),
            ("--duration", self.window.end < duration_ns),
            ("the capture range", self.capture_range.is_some()),
        ];
        let causes: Vec<&str> =
            causes.into_iter().filter(|(_, applies)| *applies).map(|(cause, _)| cause).collect();
        if causes.is_empty() {
            return None;
        }
        let recorded = recorded_ns as f64 / 1e9;
        let whole = duration_ns as f64 / 1e9;
        Some(format!(
            "only {recorded:.3} s of the run's {whole:.3} s were recorded, because of {}.",
            causes.join(" and ")
        ))
    }
}
