//! Turns readings of a thread's clocks into windows, over the parts of its life in which recording is on.

use jtrace_protocol::message::Usage;
use std::ops::Range;

/// A reading's CPU time is from a moment before its time, so a little of that may have been taken for time off.
const MOST_SKEW_NS: u64 = 5_000_000;

#[derive(Clone, Copy, Default, Debug)]
pub struct Reading {
    pub time: u64,
    pub usage: Usage,
}

/// From one reading to the next.
pub struct Elapsed {
    pub times: Range<u64>,
    pub off_ns: u64,
    pub blocks: u64,
    pub preemptions: u64,
}

/// An unbroken run of windows.
struct Span {
    first: Reading,
    last: Reading,
    /// The CPU time of earlier spans.
    earlier_cpu_ns: u64,
    off_ns: u64,
}

#[derive(Default)]
pub struct Readings {
    recording_since: Option<u64>,
    earlier_recorded_ns: u64,
    /// `None` while recording is off, and after that until there is a reading.
    span: Option<Span>,
    pub system_ns: u64,
    pub faults: u64,
}

impl Readings {
    pub fn is_recording(&self) -> bool {
        self.recording_since.is_some()
    }

    pub fn recorded_ns(&self, now: u64) -> u64 {
        self.earlier_recorded_ns + now.saturating_sub(self.recording_since.unwrap_or(now))
    }

    pub fn resume(&mut self, time: u64) {
        self.recording_since.get_or_insert(time);
    }

    pub fn pause(&mut self, time: u64) {
        self.earlier_recorded_ns = self.recorded_ns(time);
        self.recording_since = None;
        self.span = None;
    }

    /// Where the open window begins.
    pub fn last(&self) -> Option<Reading> {
        Some(self.span.as_ref()?.last)
    }

    /// The recorded CPU time up to a reading. A wild one cannot make that much more than the time that has no owner.
    pub fn cpu_until(&self, time: u64, cpu_ns: u64) -> Option<u64> {
        let Span { first, earlier_cpu_ns, off_ns, .. } = self.span.as_ref()?;
        let most_ns = time.saturating_sub(first.time).saturating_sub(off_ns.saturating_sub(MOST_SKEW_NS));
        Some(earlier_cpu_ns + cpu_ns.saturating_sub(first.usage.cpu_ns).min(most_ns))
    }

    /// The thread's CPU clock, when its recorded CPU time is this.
    pub fn clock_at(&self, recorded_cpu_ns: u64) -> u64 {
        self.span.as_ref().map_or(0, |span| {
            span.first.usage.cpu_ns.saturating_add(recorded_cpu_ns.saturating_sub(span.earlier_cpu_ns))
        })
    }

    pub fn begin_span(&mut self, first: Reading, earlier_cpu_ns: u64) {
        if self.is_recording() {
            self.span = Some(Span { first, last: first, earlier_cpu_ns, off_ns: 0 });
        }
    }

    /// `most_off_ns` is for a reading whose CPU time may be too low.
    pub fn close_window(&mut self, reading: Reading, most_off_ns: u64) -> Option<Elapsed> {
        let span = self.span.as_mut()?;
        let last = span.last;
        let time = reading.time.max(last.time);
        // Going by the whole span lets the errors of single readings cancel out.
        let cpu_ns = reading.usage.cpu_ns.saturating_sub(span.first.usage.cpu_ns);
        let all_off_ns = (time - span.first.time).saturating_sub(cpu_ns);
        let off_ns = all_off_ns.saturating_sub(span.off_ns).min(time - last.time).min(most_off_ns);
        span.off_ns += off_ns;
        span.last = Reading { time, ..reading };
        let since_last = |count: fn(&Usage) -> u64| count(&reading.usage).saturating_sub(count(&last.usage));
        self.system_ns = self.system_ns.saturating_add(since_last(|usage| usage.system_ns));
        self.faults = self.faults.saturating_add(since_last(|usage| usage.faults));
        Some(Elapsed {
            times: last.time..time,
            off_ns,
            blocks: since_last(|usage| usage.blocks),
            preemptions: since_last(|usage| usage.preemptions),
        })
    }
}

/// A look from outside gives only the CPU time. The rest is such that the first window counts no faults and no
/// time in the kernel, and may have blocked.
pub fn usage_from_outside(cpu_ns: u64) -> Usage {
    Usage { cpu_ns, system_ns: u64::MAX, faults: u64::MAX, blocks: 0, preemptions: 0 }
}
