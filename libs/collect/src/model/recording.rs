//! When recording is on: inside `--delay` and `--duration`, and inside any `--capture-range`.

use super::Model;
use crate::{CaptureRange, Settings, catalog};
use jtrace_protocol::layout::{CAPTURE_PROFILER, Control, MAX_FUNCTIONS, switch};
use jtrace_protocol::nvtx::name_hash;
use std::sync::atomic::Ordering::Relaxed;

pub struct Recording {
    control: &'static Control,
    /// Each switch's value while recording is on.
    switches: Vec<u8>,
    pub has_capture_range: bool,
    /// Capture ranges may overlap, in several threads or processes.
    open_captures: u32,
    is_by_profiler: bool,
    on_since: Option<u64>,
    total_ns: u64,
    is_over: bool,
}

impl Recording {
    pub fn new(control: &'static Control, settings: &Settings, on: u8) -> Self {
        let trigger = match &settings.capture_range {
            Some(CaptureRange::Profiler) => CAPTURE_PROFILER,
            Some(CaptureRange::Nvtx(name)) => name_hash(name.bytes()),
            _ => 0,
        };
        control.capture_range.store(trigger, Relaxed);
        control.traces_nvtx.store((settings.trace.nvtx || trigger > CAPTURE_PROFILER).into(), Relaxed);
        control.traces_cuda.store((settings.trace.cuda || trigger == CAPTURE_PROFILER).into(), Relaxed);
        Self {
            control,
            switches: (0..MAX_FUNCTIONS)
                .map(|number| if catalog::is_recorded(number, settings) { on } else { switch::OFF })
                .collect(),
            has_capture_range: settings.capture_range.is_some(),
            open_captures: 0,
            is_by_profiler: trigger == CAPTURE_PROFILER,
            on_since: None,
            total_ns: 0,
            is_over: false,
        }
    }
}

impl Model<'_> {
    pub(super) fn is_recorded(&self, time: u64) -> bool {
        self.window.contains(&time)
            && (!self.recording.has_capture_range || self.recording.open_captures != 0)
    }

    /// Whether all of the run is recorded.
    pub(super) fn records_everything(&self) -> bool {
        !self.recording.has_capture_range && self.window == (0..u64::MAX)
    }

    pub fn update_switches(&mut self, now: u64) {
        let (is_on, recording) = (self.is_recorded(now) && !self.recording.is_over, &mut self.recording);
        if is_on == recording.on_since.is_some() {
            return;
        }
        recording.total_ns += now.saturating_sub(recording.on_since.unwrap_or(now));
        recording.on_since = is_on.then_some(now);
        recording.control.open.store(is_on.into(), Relaxed);
        for (place, on) in recording.control.switches.iter().zip(&recording.switches) {
            place.store(if is_on { *on } else { switch::OFF }, Relaxed);
        }
    }

    pub(super) fn capture(&mut self, starts: bool, time: u64) {
        let open = &mut self.recording.open_captures;
        // The profiler's calls do not nest: one stop ends any number of starts.
        *open = if self.recording.is_by_profiler {
            starts.into()
        } else {
            open.saturating_add_signed(if starts { 1 } else { -1 })
        };
        self.update_switches(time);
    }

    pub fn toggle_capture(&mut self) {
        self.capture(self.recording.open_captures == 0, self.clock.now());
    }

    /// Returns how long recording has been on in all.
    pub fn stop_recording(&mut self, now: u64) -> u64 {
        self.recording.is_over = true;
        self.update_switches(now);
        if self.recording.total_ns == 0 {
            let why = if self.recording.has_capture_range {
                "the capture range never began"
            } else {
                "the program ended before --delay had passed"
            };
            self.output.note_always(format!("nothing was recorded: {why}."));
        }
        self.recording.total_ns
    }
}
