//! Chooses which launches are put between events.
//!
//! A pair of events costs about as much as the launch itself. All work is timed while that adds little to the run.
//! Beyond that, work of a shape that has always been short is timed now and then, and the collector estimates the rest.

use super::mixed;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use jtrace_protocol::message::GpuTimed;

/// Timing may take one part in so many of the run.
const PARTS: u64 = 50;
/// So many pairs may be taken at once.
const BURST: u64 = 2000;
/// Even beyond the budget, one launch in so many is timed.
const ALWAYS_ONE_IN: u64 = 32;
const SHORT_NS: u64 = 100_000;
/// A launch is slow if it takes as long as so many pairs of events.
const SLOW_LAUNCH_IN_PAIRS: u64 = 10;
/// A shape is known to be short after so many timings.
const ENOUGH: u32 = 8;
/// In place of a count: it has been long, and is always timed.
const LONG: u32 = 0xff;

/// By shape: a part of its hash, and in the low byte how often it has been short.
#[unsafe(link_section = ".bss.large")]
static SHAPES: [AtomicU32; 8192] = [const { AtomicU32::new(0) }; _];
/// A leaky bucket: the time until which timing has been paid for.
static PAID_UNTIL: AtomicU64 = AtomicU64::new(0);
/// The least that a pair has cost, in ticks, or 0.
static LEAST_COST: AtomicU64 = AtomicU64::new(0);

/// What [`SHAPES`] knows of one shape.
struct History {
    place: &'static AtomicU32,
    tag: u32,
    /// How often it has been short, or [`LONG`].
    count: u32,
}

fn look_up(shape: u64) -> History {
    let place = &SHAPES[(shape >> 32) as usize % SHAPES.len()];
    let tag = shape as u32 & !LONG;
    let found = place.load(Relaxed);
    History { place, tag, count: if found & !LONG == tag { found & LONG } else { 0 } }
}

pub fn wants_timed(shape: u64, now: u64) -> bool {
    let count = look_up(shape).count;
    let debt = PAID_UNTIL.load(Relaxed).saturating_sub(now);
    count != ENOUGH || debt < most_debt() || (mixed(now) >> 32).is_multiple_of(ALWAYS_ONE_IN)
}

fn most_debt() -> u64 {
    LEAST_COST.load(Relaxed).wrapping_mul(BURST * PARTS)
}

pub fn pay(ticks: u64, now: u64) {
    if !(1..=ticks).contains(&LEAST_COST.load(Relaxed)) {
        LEAST_COST.store(ticks, Relaxed);
    }
    let paid_until = PAID_UNTIL.load(Relaxed).max(now).saturating_add(ticks.saturating_mul(PARTS));
    PAID_UNTIL.store(paid_until.min(now.saturating_add(most_debt().saturating_mul(2))), Relaxed);
}

pub fn learn(timed: &GpuTimed) {
    let History { place, tag, count } = look_up(timed.shape);
    let launching_ticks = timed.launch.ended.wrapping_sub(timed.launch.began);
    // The time between the events may be that of a slow launch, as a kernel's first one is.
    let is_in_doubt = launching_ticks > LEAST_COST.load(Relaxed).wrapping_mul(SLOW_LAUNCH_IN_PAIRS);
    let count = match count {
        LONG => LONG,
        _ if timed.duration_ns < SHORT_NS => ENOUGH.min(count + 1),
        _ if is_in_doubt => 0,
        _ => LONG,
    };
    place.store(tag | count, Relaxed);
}
