//! Replays CUDA calls: the time that each was blocked by the GPU, and the rest, which is its own.

use super::lanes::{LANES, LaneState, Lanes, Part};
use super::streams::{Changes, Point, Streams};
use crate::capped_map::{CappedMap, Foldable};
use crate::caps::{FOLDED, MAX_WAKE_SUMS, kept_stack};
use crate::flow::gpu::{GpuCall, LONGEST_LAUNCH_NS, Piece};
use crate::flow::spots::FunctionIndex;
use crate::flow::subjects::{Subject, Subjects};
use crate::flow::wakes::WakeSum;
use jtrace_trace::{Action, GpuWaitTotal, Medium, Step};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Pinned memory copies two to eight times as fast, by machine. This much of the time is taken to go.
const PART_SAVED_BY_PINNING: f64 = 0.75;
/// About this much of any kernel's time goes to beginning and ending it.
const FIXED_NS_OF_WORK: u64 = 2000;
/// A shorter stretch between two launches is only the loop around them.
const LONGEST_BARE_LOOP_NS: u64 = 5000;
/// A slower launch may have waited for room.
const LEAST_SLOW_LAUNCH_NS: u64 = 10_000;
/// A wait returns this soon after its work has ended, by the two clocks.
const RETURN_NS: u64 = 100_000;
const MOST_PROCESSES: usize = 1024;

/// A place that waited for a kernel or a kind of copy.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct GpuWaitKey {
    pub thread: u32,
    pub stack: u32,
    pub function: u32,
    pub work: FunctionIndex,
}

impl Foldable for GpuWaitKey {
    const CAP: usize = MAX_WAKE_SUMS;

    fn folded(self) -> Self {
        Self { thread: 0, stack: FOLDED, function: 0, ..self }
    }
}

#[derive(Clone, Default)]
pub struct Gpus {
    /// By pid.
    processes: FxHashMap<u32, Streams>,
    /// By lane: how long a GPU had nothing to do while the next launch waited for that subject.
    pub idle: Lanes,
    pub waits: CappedMap<GpuWaitKey, WakeSum>,
}

/// One call, with the lanes that it bears on.
pub struct Call<'window> {
    pub step: &'window Step,
    pub effect: &'window GpuCall,
    pub subjects: &'window Subjects,
    /// The subject of each lane.
    pub owners: &'window [Option<Subject>; LANES],
    /// The lanes of the function that made the call.
    pub own_lanes: Vec<usize>,
    /// How much of the time before the call was spent in CUDA's runtime or in a framework.
    pub framework_part: f64,
}

impl Call<'_> {
    /// The fix that would do away with the call, and its lane. `None` if it has no lane.
    fn fix(&self) -> Option<(Subject, usize)> {
        self.effect.fix.and_then(|fix| Some((fix, self.subjects.lane(fix)?)))
    }

    fn changes_to(&self, piece: &Piece, work: FunctionIndex) -> Changes {
        let removed = self.subjects.lane(Subject::GpuWork(work));
        match self.fix() {
            Some((Subject::Pageable(_), lane)) => Changes {
                removed,
                shortened: Some((lane, piece.ns() as f64 * PART_SAVED_BY_PINNING)),
                batched: None,
            },
            Some((Subject::Launching(_), lane)) => Changes {
                removed,
                shortened: Some((lane, piece.ns().min(FIXED_NS_OF_WORK) as f64)),
                batched: Some(lane),
            },
            _ => Changes { removed, ..Changes::default() },
        }
    }
}

impl Gpus {
    pub fn clear_lane(&mut self, lane: usize) {
        self.processes.values_mut().for_each(|streams| streams.clear_lane(lane));
        self.idle[lane] = 0.0;
    }

    pub fn add_total(&mut self, total: &GpuWaitTotal, work: FunctionIndex) {
        let GpuWaitTotal { thread, stack, function, waits, total_ns, max_ns, .. } = *total;
        let sum = self.waits.sum_for(GpuWaitKey { thread, stack: kept_stack(stack), function, work });
        sum.merge(&WakeSum { waits, total_ns, max_ns, object: None });
    }

    /// A process's work is not done until its GPU's is.
    pub fn limit_to_work_of(&self, pid: u32, time: u64, gain: &mut Lanes) {
        let Some(streams) = self.processes.get(&pid) else { return };
        for end in streams.ended_in(0..=u64::MAX) {
            gain.limit_to(&end.state.gain, time.saturating_sub(end.time) as f64);
        }
    }

    /// `now` is the thread's state at the call's start, and becomes that at its end.
    pub fn take_call(&mut self, call: &Call, now: &mut LaneState) {
        let step = call.step;
        if self.processes.len() >= MOST_PROCESSES && !self.processes.contains_key(&step.pid) {
            self.processes.clear();
        }
        let mut streams = self.processes.remove(&step.pid).unwrap_or_default();
        // Tracing's own time is gone in every lane, so that it is not promised as a saving.
        let tracing_ns = u64::from(step.tracing_ns).min(step.duration);
        now.gain.add_to_all(tracing_ns as f64);
        let since = step.start() + tracing_ns;
        save_lead_in(call, now);

        let mut awaited = awaited_by(call, &streams);
        match step.action {
            Action::RecordsGpuEvent => streams.record_event(step.object, step.amount as u32),
            Action::OrdersGpuStream => streams.order_after_event(step.amount as u32, step.object),
            _ => {}
        }
        if let Some((first, _)) = call.effect.pieces.first() {
            self.add_idle_time(streams.of_device(first.device), call, now);
        }
        // Work that a call blocks for, or that begins during a long call, was launched early in it.
        let starts_early =
            call.effect.pieces.first().is_some_and(|(first, _)| first.start + RETURN_NS < step.time);
        let launches_first = call.effect.blocks || starts_early;
        if launches_first {
            let end = launch(call, &mut streams, since, now);
            awaited.extend(end.filter(|_| call.effect.blocks));
        }
        let own_since = self.wait(call, &awaited, since, now);
        spend(call, step.time - own_since, now);
        if !launches_first {
            launch(call, &mut streams, step.time, now);
        }
        self.processes.insert(step.pid, streams);
    }

    /// Returns when the wait was over.
    fn wait(&mut self, call: &Call, awaited: &[Point], since: u64, now: &mut LaneState) -> u64 {
        let Some(last) = awaited.iter().max_by_key(|point| point.time) else { return since };
        let until = last.time.clamp(since, call.step.time);
        let blocked_ns = until - since;
        now.gain.add_to_all(blocked_ns as f64);
        let unhindered = now.gain;
        for point in awaited {
            now.gain.limit_to(&point.state.gain, until.saturating_sub(point.time) as f64);
        }
        if let Some((Subject::Synchronising(_) | Subject::Allocating, lane)) = call.fix() {
            now.gain[lane] = unhindered[lane];
        }
        if blocked_ns != 0 {
            self.blame_work(call, blocked_ns, &now.path, &last.state.path);
            now.path = last.state.path;
        }
        until
    }

    /// Divides a wait among the kernels and copies that are on the path after it, and were not before.
    fn blame_work(&mut self, call: &Call, blocked_ns: u64, before: &Lanes, after: &Lanes) {
        let added = call.owners.iter().enumerate().filter_map(|(lane, owner)| match owner {
            Some(Subject::GpuWork(work)) if after[lane] > before[lane] => {
                Some((*work, after[lane] - before[lane]))
            }
            _ => None,
        });
        let all_ns = added.clone().map(|(_, ns)| ns).sum::<f64>().max(blocked_ns as f64);
        let Step { thread, stack, function, .. } = *call.step;
        for (work, ns) in added {
            let share_ns = (blocked_ns as f64 * ns / all_ns) as u64;
            let sum = self.waits.sum_for(GpuWaitKey { thread, stack: kept_stack(stack), function, work });
            sum.merge(&WakeSum { waits: 1, total_ns: share_ns, max_ns: share_ns, object: None });
        }
    }

    /// Divides the time since the device's last work among what has been on the way to this launch since then.
    fn add_idle_time(&mut self, last_work: Option<&Point>, call: &Call, now: &LaneState) {
        let Some(last_work) = last_work.filter(|last| last.time + RETURN_NS < call.step.start()) else {
            return;
        };
        let idle_ns = (call.step.start() - last_work.time) as f64;
        let added = Lanes::from_fn(|lane| (now.path[lane] - last_work.state.path[lane]).max(0.0));
        // A stage's time is its functions' over again.
        let is_apart = |lane: &usize| !matches!(call.owners[*lane], Some(Subject::Stage(_)));
        let all_ns = (0..LANES).filter(is_apart).map(|lane| added[lane]).sum::<f64>().max(idle_ns);
        self.idle.add(&Lanes::from_fn(|lane| added[lane] * idle_ns / all_ns));
    }
}

/// Batching launches also does away with what a framework does for each.
fn save_lead_in(call: &Call, now: &mut LaneState) {
    if let Some((Subject::Launching(_), lane)) = call.fix() {
        let lead_in_ns = call.effect.lead_in_ns;
        let part = if lead_in_ns <= LONGEST_BARE_LOOP_NS { 1.0 } else { call.framework_part };
        now.gain[lane] += lead_in_ns as f64 * part;
    }
}

/// The earlier work that a call could not return without.
fn awaited_by(call: &Call, streams: &Streams) -> Vec<Point> {
    let step = call.step;
    let all_work = || streams.ended_in(0..=step.time + RETURN_NS);
    let mut awaited = match (step.action, step.medium, call.effect.pieces.first()) {
        (Action::AwaitsGpu, Medium::GpuStream, _) => streams.of_stream(step.object as u32),
        (Action::AwaitsGpu, Medium::GpuEvent, _) => streams.of_event(step.object),
        (Action::AwaitsGpu, ..) => all_work(),
        (Action::FreesForGpu, ..) if call.effect.blocks => all_work(),
        (Action::StartsGpuWork, _, Some((first, _))) => {
            let was_slow = step.duration >= u64::from(step.tracing_ns) + LEAST_SLOW_LAUNCH_NS;
            Vec::from_iter(streams.made_room(first.stream, step.time, was_slow))
        }
        _ => Vec::new(),
    };
    // A graph runs on streams of its own, and a wait for the default stream waits for others too.
    let just_before_end = step.time.saturating_sub(RETURN_NS);
    let is_unexplained =
        step.start() < just_before_end && awaited.iter().all(|point| point.time < just_before_end);
    if step.action == Action::AwaitsGpu && is_unexplained {
        awaited.extend(streams.ended_in(just_before_end..=step.time + RETURN_NS));
    }
    awaited
}

/// Returns the end of the call's last piece of work.
fn launch(call: &Call, streams: &mut Streams, time: u64, now: &LaneState) -> Option<Point> {
    let (first, _) = call.effect.pieces.first()?;
    let launch = Point { time: time.min(first.start), state: Arc::new(*now) };
    let ends = call
        .effect
        .pieces
        .iter()
        .map(|(piece, work)| streams.run(piece, &launch, &call.changes_to(piece, *work)));
    ends.max_by_key(|end| end.time)
}

/// Adds the part of a call in which it was not blocked.
fn spend(call: &Call, own_ns: u64, now: &mut LaneState) {
    match call.fix() {
        Some((Subject::Pageable(_), lane)) => now.gain[lane] += own_ns as f64 * PART_SAVED_BY_PINNING,
        Some((Subject::Launching(_), lane)) => now.gain[lane] += own_ns.min(LONGEST_LAUNCH_NS) as f64,
        Some((_, lane)) => now.gain[lane] += own_ns as f64,
        None => {}
    }
    let only_returns =
        call.step.action == Action::AwaitsGpu || (call.effect.blocks && !call.effect.pieces.is_empty());
    if only_returns {
        let part = if own_ns <= RETURN_NS { Part::Waking } else { Part::Outside };
        now.add_part(part, own_ns);
        return;
    }
    for &lane in &call.own_lanes {
        now.gain[lane] += own_ns as f64;
        now.path[lane] += own_ns as f64;
    }
}
