//! Replays one process's work on the GPU.
//!
//! A stream is like a thread that launches wake. All that a piece of work waits for was launched before it, so its
//! state can be worked out at its launch, and kept for the calls that will wait for it.

use super::lanes::{LaneState, Lanes, Part};
use crate::flow::gpu::{Engine, Piece};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::Arc;

/// The least time from the end of one piece of work to the start of the next.
const GAP_NS: u64 = 1000;
/// A longer delay before a piece has some cause that is not seen, and stays whatever is fixed.
const LONGEST_USUAL_DELAY_NS: u64 = 20_000;
/// Launches block once about a thousand are waiting in a stream.
const LEAST_IN_FULL_QUEUE: usize = 200;
const MOST_IN_QUEUE: usize = 2048;
/// A queue that has stayed about its longest for so many launches is full.
const LAUNCHES_AT_LIMIT: u32 = 32;
/// The cap on streams, on events and on devices.
const MOST_KNOWN: usize = 4096;

/// An instant at which something had been done, and the state then.
#[derive(Clone)]
pub struct Point {
    pub time: u64,
    pub state: Arc<LaneState>,
}

/// What would happen to a piece of work in some lanes.
#[derive(Default)]
pub struct Changes {
    /// It would be gone.
    pub removed: Option<usize>,
    /// It would be shorter by this many nanoseconds.
    pub shortened: Option<(usize, f64)>,
    /// It would start as soon as it could.
    pub batched: Option<usize>,
}

#[derive(Clone, Default)]
struct Stream {
    /// The ends of the work that was still to finish at the latest launch. The last is never dropped.
    queue: VecDeque<Point>,
    /// The events that its next piece waits for.
    awaited: Vec<Point>,
    longest_queue: usize,
    /// The latest launches, at each of which the queue was about that long.
    launches_at_limit: u32,
}

impl Stream {
    fn add(&mut self, launched: u64, end: Point) {
        const LEEWAY: usize = 8;
        self.awaited.clear();
        while self.queue.pop_front_if(|point| point.time < launched).is_some() {}
        self.queue.drain(..self.queue.len().saturating_sub(MOST_IN_QUEUE));
        self.queue.push_back(end);
        let is_at_limit = self.queue.len().abs_diff(self.longest_queue) <= LEEWAY;
        self.launches_at_limit = if is_at_limit { self.launches_at_limit.saturating_add(1) } else { 0 };
        if !is_at_limit {
            self.longest_queue = self.longest_queue.max(self.queue.len());
        }
    }
}

#[derive(Clone, Default)]
pub struct Streams {
    streams: FxHashMap<u32, Stream>,
    events: FxHashMap<u64, Vec<Point>>,
    /// By device: the end of the latest work in each of its engines, and of any work.
    engines: FxHashMap<(u32, Engine), Point>,
    devices: FxHashMap<u32, Point>,
}

impl Streams {
    pub fn clear_lane(&mut self, lane: usize) {
        let in_streams =
            self.streams.values_mut().flat_map(|stream| stream.queue.iter_mut().chain(&mut stream.awaited));
        let others = self
            .events
            .values_mut()
            .flatten()
            .chain(self.engines.values_mut())
            .chain(self.devices.values_mut());
        in_streams.chain(others).for_each(|point| Arc::make_mut(&mut point.state).clear_lane(lane));
    }

    /// What a wait for the stream waits for.
    pub fn of_stream(&self, stream: u32) -> Vec<Point> {
        let stream = self.streams.get(&stream).into_iter();
        stream.flat_map(|stream| stream.queue.back().into_iter().chain(&stream.awaited)).cloned().collect()
    }

    pub fn of_event(&self, event: u64) -> Vec<Point> {
        self.events.get(&event).cloned().unwrap_or_default()
    }

    /// Each stream's latest work, if that ended within these times.
    pub fn ended_in(&self, times: std::ops::RangeInclusive<u64>) -> Vec<Point> {
        let latest = self.streams.values().filter_map(|stream| stream.queue.back());
        latest.filter(|point| times.contains(&point.time)).cloned().collect()
    }

    /// The work that made room for a launch that returned at `time`, if the stream was full.
    pub fn made_room(&self, stream: u32, time: u64, was_slow: bool) -> Option<Point> {
        let stream = self.streams.get(&stream)?;
        if !was_slow && stream.launches_at_limit < LAUNCHES_AT_LIMIT {
            return None;
        }
        let ended = stream.queue.partition_point(|point| point.time <= time);
        if ended == 0 || stream.queue.len() - ended < LEAST_IN_FULL_QUEUE {
            return None;
        }
        Some(stream.queue[ended - 1].clone())
    }

    /// The end of all the work that a device has been given.
    pub fn of_device(&self, device: u32) -> Option<&Point> {
        self.devices.get(&device)
    }

    pub fn record_event(&mut self, event: u64, stream: u32) {
        if self.events.len() >= MOST_KNOWN {
            self.events.clear();
        }
        self.events.insert(event, self.of_stream(stream));
    }

    pub fn order_after_event(&mut self, stream: u32, event: u64) {
        const MOST_AWAITED: usize = 16;
        let points = self.of_event(event);
        let awaited = &mut self.stream(stream).awaited;
        awaited.extend(points);
        awaited.sort_by_key(|point| point.time);
        awaited.dedup_by(|a, b| Arc::ptr_eq(&a.state, &b.state));
        awaited.drain(..awaited.len().saturating_sub(MOST_AWAITED));
    }

    fn stream(&mut self, stream: u32) -> &mut Stream {
        if self.streams.len() >= MOST_KNOWN && !self.streams.contains_key(&stream) {
            *self = Self::default();
        }
        self.streams.entry(stream).or_default()
    }

    /// Returns the piece's end.
    pub fn run(&mut self, piece: &Piece, launch: &Point, changes: &Changes) -> Point {
        let mut state = start_after(&self.needs_of(piece, launch), piece.start, changes.batched);
        if let Some(lane) = changes.removed {
            state.gain[lane] += piece.ns() as f64;
            state.path[lane] += piece.ns() as f64;
        }
        if let Some((lane, ns)) = changes.shortened {
            state.gain[lane] += ns;
        }
        let end = Point { time: piece.end, state: Arc::new(state) };

        self.stream(piece.stream).add(launch.time, end.clone());
        if self.devices.len() < MOST_KNOWN {
            if let Some(engine) = piece.engine {
                self.engines.insert((piece.device, engine), end.clone());
            }
            if self.of_device(piece.device).is_none_or(|latest| latest.time <= end.time) {
                self.devices.insert(piece.device, end.clone());
            }
        }
        end
    }

    fn needs_of(&self, piece: &Piece, launch: &Point) -> Vec<Point> {
        let mut needs = self.of_stream(piece.stream);
        let in_engine = piece.engine.and_then(|engine| self.engines.get(&(piece.device, engine)));
        needs.extend(in_engine.filter(|earlier| earlier.time <= piece.start).cloned());
        needs.push(launch.clone());
        // Work on the default stream waits for the other streams, and they for it, with no call that says so.
        let just_before = piece.start.saturating_sub(LONGEST_USUAL_DELAY_NS);
        if needs.iter().all(|need| need.time < just_before) {
            needs.extend(self.ended_in(just_before..=piece.start));
        }
        needs
    }
}

/// The latest of `needs` decided the start. Each of the others has as much slack as it came earlier.
fn start_after(needs: &[Point], start: u64, batched: Option<usize>) -> LaneState {
    let Some(last) = needs.iter().max_by_key(|need| need.time) else { return LaneState::default() };
    let usual_start = start.min(last.time + LONGEST_USUAL_DELAY_NS);
    let slack_ns = |need: &Point| usual_start.saturating_sub(need.time);
    let mut gain: Lanes = last.state.gain;
    for need in needs {
        gain.limit_to(&need.state.gain, slack_ns(need).saturating_sub(GAP_NS) as f64);
    }
    if let Some(lane) = batched {
        let gains = needs.iter().map(|need| need.state.gain[lane] + slack_ns(need) as f64);
        gain[lane] = gains.fold(f64::INFINITY, f64::min);
    }
    let mut state = LaneState { gain, path: last.state.path };
    state.add_part(Part::StartingGpuWork, start.saturating_sub(last.time));
    state
}
