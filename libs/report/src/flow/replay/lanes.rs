//! A number for each subject, so that one pass replays the run without each of them.

use std::ops::{Index, IndexMut};

pub const LANES: usize = 48;
/// The lanes before this are for the parts of the critical path that are no function's.
pub const FIRST_SUBJECT_LANE: usize = Part::ALL.len();
/// No subject is taken out of it, so its gain is only what tracing cost.
pub const PLAIN_LANE: usize = 0;

/// Time on the critical path that is no function's.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Part {
    Queued,
    Waking,
    Starting,
    Paced,
    /// Waits that nothing traced has ended.
    Outside,
    StartingGpuWork,
}

impl Part {
    pub const ALL: [Self; 6] =
        [Self::Queued, Self::Waking, Self::Starting, Self::Paced, Self::Outside, Self::StartingGpuWork];
}

/// A time in nanoseconds for each lane.
#[derive(Clone, Copy, Debug)]
pub struct Lanes([f64; LANES]);

impl Default for Lanes {
    fn default() -> Self {
        Self([0.0; LANES])
    }
}

impl Index<usize> for Lanes {
    type Output = f64;

    fn index(&self, lane: usize) -> &f64 {
        &self.0[lane]
    }
}

impl IndexMut<usize> for Lanes {
    fn index_mut(&mut self, lane: usize) -> &mut f64 {
        &mut self.0[lane]
    }
}

impl Lanes {
    #[inline]
    pub fn from_fn(value: impl FnMut(usize) -> f64) -> Self {
        Self(std::array::from_fn(value))
    }

    /// Makes no lane more than the other's and `slack_ns`.
    #[inline]
    pub fn limit_to(&mut self, other: &Self, slack_ns: f64) {
        for (own, other) in self.0.iter_mut().zip(&other.0) {
            // Unlike `f64::min`, this is one instruction.
            *own = if other + slack_ns < *own { other + slack_ns } else { *own };
        }
    }

    #[inline]
    pub fn add_to_all(&mut self, ns: f64) {
        self.0.iter_mut().for_each(|lane| *lane += ns);
    }

    #[inline]
    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own += other);
    }

    /// Gives a lane the gain of the plain one, as when it passes to another subject.
    pub fn make_plain(&mut self, lane: usize) {
        self[lane] = self[PLAIN_LANE];
    }

    pub fn raise_to(&mut self, other: &Self) {
        *self = Self::from_fn(|lane| self[lane].max(other[lane]));
    }
}

/// Where a thread stands at one instant of the real run.
#[derive(Clone, Copy, Default)]
pub struct LaneState {
    /// How much earlier it would have got there without each subject.
    pub gain: Lanes,
    /// Each lane's time on the chain of waits and work that led there.
    pub path: Lanes,
}

impl LaneState {
    pub fn add_part(&mut self, part: Part, ns: u64) {
        self.path[part as usize] += ns as f64;
    }

    pub fn clear_lane(&mut self, lane: usize) {
        self.gain.make_plain(lane);
        self.path[lane] = 0.0;
    }
}
