//! Works out the times of one process's GPU work from its CUDA events.
//!
//! The time between two events is longer than the work between them. On an idle stream the first event passes at once,
//! and the GPU then waits for the launch. On any stream it takes a while to begin and end the work. Both are taken out
//! here. Work that was launched with no events gets the time that its shape has had, and its place in its stream.

use crate::facts::EventTimes;
use jtrace_trace::{GpuKind, GpuWork};
use rustc_hash::FxHashMap;

/// What events add to a kernel, in gaps between two events with nothing in between. docs/cuda.md has the method.
const GAPS_ON_IDLE_STREAM: f64 = 1.2;
const GAPS_ON_BUSY_STREAM: f64 = 2.5;
/// An event that passes later than this after it was recorded has waited for earlier work.
const MOST_LAG_ON_IDLE_STREAM_NS: u64 = 3000;
/// Only a far later one is sure to have waited, since events are slower to reach the GPU on some hosts.
const LEAST_LAG_ON_BUSY_STREAM_NS: u64 = 20_000;
/// A longer call for a copy or a graph is not only a launch: the work runs during it.
const LONGEST_PLAIN_LAUNCH_NS: u64 = 20_000;
/// If the second event took longer to record, its thread was interrupted.
const LONGEST_RECORDING_NS: u64 = 10_000;
/// An estimate follows about this many of the latest timings.
const TIMINGS_REMEMBERED: u64 = 16;
const MOST_SHAPES: usize = 1 << 16;
/// A kernel that never ends holds back the work that was launched after it, but only for so long.
const PATIENCE_NS: u64 = 1_000_000_000;

/// Work whose place in its stream is yet to be settled.
pub struct Piece {
    pub work: GpuWork,
    pub kernel: u64,
    /// When its call had launched it.
    launched: u64,
}

#[derive(Clone, Copy, Default)]
struct Shape {
    timings: u64,
    mean_ns: f64,
    mean_error_ns: f64,
}

#[derive(Default)]
pub struct EventClock {
    /// The least that was measured, since other work may have come between two events.
    gap_ns: Option<u64>,
    shapes: FxHashMap<u64, Shape>,
    held: Vec<Piece>,
    /// By stream: the end of its latest work.
    stream_ends: FxHashMap<u32, u64>,
    all_errors_ns: u64,
    pub timed: u64,
    pub estimated: u64,
}

impl EventClock {
    pub fn add_gap(&mut self, ns: u64) {
        self.gap_ns = Some(ns.min(self.gap_ns.unwrap_or(u64::MAX)));
    }

    fn gaps(&self, count: f64) -> u64 {
        (self.gap_ns.unwrap_or(0) as f64 * count) as u64
    }

    /// How far off a time may be, on average. `None` before anything was timed.
    pub fn error_ns(&self) -> Option<u64> {
        self.all_errors_ns.checked_div(self.timed)
    }

    /// Unless the stream was surely busy, the launch and the second event's recording may be left in a time.
    fn error_of(&self, work: &GpuWork, times: &EventTimes) -> u64 {
        let was_busy = work.start > times.ended.saturating_add(LEAST_LAG_ON_BUSY_STREAM_NS);
        let on_host_ns = times.ended.saturating_sub(times.began).min(2 * LONGEST_PLAIN_LAUNCH_NS);
        self.gaps(GAPS_ON_BUSY_STREAM).max(if was_busy { 0 } else { on_host_ns })
    }

    /// `work` has the first event's time, and the time between the two.
    pub fn add_timed(&mut self, work: GpuWork, kernel: u64, shape: u64, times: &EventTimes) {
        let recording_ns = times.ended.saturating_sub(times.launched);
        let waited_ns = waited_for_launch_ns(&work, times);
        let net_ns = work.duration.saturating_sub(waited_ns);
        if recording_ns > LONGEST_RECORDING_NS && net_ns < recording_ns + LONGEST_RECORDING_NS {
            return self.add_estimated(work, kernel, shape, times.launched);
        }
        let on_busy_stream = if work.kind() == GpuKind::Kernel { GAPS_ON_BUSY_STREAM } else { 1.0 };
        let added_ns =
            self.gaps(on_busy_stream).max(waited_ns.saturating_add(self.gaps(GAPS_ON_IDLE_STREAM)));
        let duration = work.duration.saturating_sub(added_ns).max(self.gaps(0.5));
        let end = work.start.saturating_add(work.duration).saturating_sub(self.gaps(0.5));
        let error_ns = self.error_of(&work, times);
        let work = GpuWork { start: end.saturating_sub(duration), duration, error_ns, ..work };
        self.learn(shape, &work);
        self.timed += 1;
        self.all_errors_ns = self.all_errors_ns.saturating_add(error_ns);
        self.held.push(Piece { work, kernel, launched: times.launched });
    }

    fn learn(&mut self, shape: u64, work: &GpuWork) {
        if self.shapes.len() < MOST_SHAPES || self.shapes.contains_key(&shape) {
            let known = self.shapes.entry(shape).or_default();
            known.timings = TIMINGS_REMEMBERED.min(known.timings + 1);
            known.mean_ns += (work.duration as f64 - known.mean_ns) / known.timings as f64;
            known.mean_error_ns += (work.error_ns as f64 - known.mean_error_ns) / known.timings as f64;
        }
    }

    pub fn add_estimated(&mut self, work: GpuWork, kernel: u64, shape: u64, launched: u64) {
        let known = self.shapes.get(&shape);
        let duration = known.map_or(self.gaps(1.0), |known| known.mean_ns as u64);
        let error_ns = known.map_or(LONGEST_PLAIN_LAUNCH_NS, |known| known.mean_error_ns as u64);
        self.estimated += 1;
        self.held.push(Piece {
            work: GpuWork { duration, error_ns, is_estimated: true, ..work },
            kernel,
            launched,
        });
    }

    /// The pieces that were launched before `until`, or long before `now`, in the order of their launches.
    pub fn settle(&mut self, until: u64, now: u64) -> Vec<Piece> {
        let until = until.max(now.saturating_sub(PATIENCE_NS));
        self.held.sort_by_key(|piece| piece.launched);
        let later = self.held.split_off(self.held.partition_point(|piece| piece.launched < until));
        let mut settled = std::mem::replace(&mut self.held, later);
        let gap_ns = self.gaps(1.0);
        if self.stream_ends.len() >= MOST_SHAPES {
            self.stream_ends.clear();
        }
        for Piece { work, launched, .. } in &mut settled {
            let stream_end = self.stream_ends.entry(work.stream).or_default();
            if work.is_estimated {
                work.start = (*launched).max(*stream_end).saturating_add(gap_ns);
            }
            *stream_end = work.start.saturating_add(work.duration);
        }
        settled
    }
}

/// How long the GPU stood at the first event with nothing after it.
fn waited_for_launch_ns(work: &GpuWork, times: &EventTimes) -> u64 {
    let launch_ns = times.launched.saturating_sub(times.began);
    let lag_ns = work.start.saturating_sub(times.began);
    if work.kind() != GpuKind::Kernel && launch_ns > LONGEST_PLAIN_LAUNCH_NS {
        return 0;
    }
    let lead_ns = times.began.saturating_sub(work.start);
    if lead_ns > LONGEST_RECORDING_NS {
        // The thread was interrupted just after the first event.
        return launch_ns.saturating_add(lead_ns);
    }
    if lag_ns <= MOST_LAG_ON_IDLE_STREAM_NS { launch_ns } else { launch_ns.saturating_sub(lag_ns) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const US: u64 = 1000;

    /// The launch begins at 1,000 µs and takes 4. The events pass at these times.
    fn timed(clock: &mut EventClock, first_us: u64, second_ns: u64, recording_ns: u64) {
        let work =
            GpuWork { start: first_us * US, duration: second_ns - first_us * US, ..GpuWork::default() };
        let times = EventTimes { began: 1000 * US, launched: 1004 * US, ended: 1004 * US + recording_ns };
        clock.add_timed(work, 0, 7, &times);
    }

    fn settled(clock: &mut EventClock) -> Vec<(u64, u64, bool)> {
        let pieces = clock.settle(u64::MAX, 0).into_iter();
        pieces.map(|piece| (piece.work.start, piece.work.duration, piece.work.is_estimated)).collect()
    }

    #[test]
    fn a_kernel_reads_the_same_on_an_idle_and_a_busy_stream_and_after_an_interruption() {
        let clock = &mut EventClock::default();
        [5000, 1000, 2000].into_iter().for_each(|ns| clock.add_gap(ns));
        timed(clock, 1000, 1_007_200, 1500);
        timed(clock, 2000, 2_004_500, 1500);
        timed(clock, 1000, 1_504_000, 500 * US);
        let pieces = settled(clock);
        assert_eq!(pieces, [(1_004_700, 2000, false), (2_002_000, 2000, false), (2_005_000, 2000, true)]);
    }

    #[test]
    fn a_launch_that_may_be_left_in_a_time_is_within_its_error() {
        let clock = &mut EventClock::default();
        clock.add_gap(1000);
        // The stream is idle, but both events take 6 µs to reach the GPU. The kernel takes 1 µs.
        timed(clock, 1006, 1_014_000, 3000);
        timed(clock, 2000, 2_003_500, 3000);
        let pieces = Vec::from_iter(clock.settle(u64::MAX, 0).into_iter().map(|piece| piece.work));
        assert!(pieces.iter().all(|work| work.duration.abs_diff(US) <= work.error_ns));
        assert_eq!(pieces[1].error_ns, 2500);
    }

    #[test]
    fn an_estimate_waits_for_the_timed_work_before_it() {
        let clock = &mut EventClock::default();
        clock.add_gap(1000);
        timed(clock, 1000, 1_007_200, 1500);
        settled(clock);
        clock.add_estimated(GpuWork::default(), 0, 7, 1010 * US);
        assert!(clock.settle(1004 * US, 1100 * US).is_empty());
        timed(clock, 1000, 1_905_200, 1500);
        assert_eq!(settled(clock)[1], (1_905_700, 2000, true));
    }
}
