//! Allows for the number of processors, one slice of time after another.
//!
//! On a full machine, CPU time that one thread no longer needs shortens the others' queueing. And threads that would
//! no longer wait for each other can gain only as fast as there are processors to run them.

use super::thread::ReplayedThread;
use super::{LANES, Lanes};
use rustc_hash::FxHashMap;

const SLICE_NS: u64 = 50_000_000;
/// A stretch counts in the slice in which it ends, so this much of an unused allowance is carried over.
const CARRIED_NS: f64 = 10e6;
/// A thread that runs for a smaller part of a slice does not count as one that the processors hold back.
const LEAST_ACTIVE_PART: f64 = 0.05;

/// Between these two parts of the processors, the run's own threads come to be what keeps each other waiting.
const HALF_FULL: f64 = 0.5;
const FULL: f64 = 0.85;

/// What a thread did in the present slice.
#[derive(Clone, Default)]
pub struct Load {
    pub cpu_ns: f64,
    pub queued_ns: f64,
    /// The time that it would not have run.
    pub saved: Lanes,
    /// A bit for each processor that it may use, or 0.
    pub affinity: u64,
    /// Its gain at the slice's start, if it was active in the slice before.
    gain_before: Option<Lanes>,
    /// Freed time that it had no queueing for in earlier slices, or if negative, the reverse.
    unmatched: Lanes,
}

impl Load {
    /// Returns how much less the thread would be queued if it were offered this much time on a processor.
    fn shorten_queueing(&mut self, offered: &Lanes) -> Lanes {
        let wanted = Lanes::from_fn(|lane| self.queued_ns + (-self.unmatched[lane]).max(0.0));
        self.unmatched =
            Lanes::from_fn(|lane| (offered[lane] - wanted[lane]).clamp(-2.0 * CARRIED_NS, 2.0 * CARRIED_NS));
        Lanes::from_fn(|lane| offered[lane].min(wanted[lane]))
    }

    pub fn clear_lane(&mut self, lane: usize) {
        self.saved[lane] = 0.0;
        if let Some(gain) = &mut self.gain_before {
            gain.make_plain(lane);
        }
    }
}

#[derive(Clone, Default)]
pub struct Machine {
    slice_start: u64,
    /// The load of the threads that ended in this slice.
    departed: Load,
    /// The allowance that earlier slices left unused, or if negative, overdrew.
    carried: Lanes,
    /// The length of the slices in which the run filled its processors and wanted more, and its CPU time in them.
    full_ns: f64,
    cpu_when_full_ns: f64,
    /// The most that the processors have let the run gain so far.
    pub capacity: Lanes,
}

/// How many processors threads with these affinities may use between them. It is `u32::MAX` for no known limit.
fn allowed_processors(affinities: impl Iterator<Item = u64>) -> u32 {
    let masks = affinities.map(|mask| if mask == 0 { u64::MAX } else { mask });
    match masks.reduce(|all, mask| all | mask) {
        None | Some(u64::MAX) => u32::MAX,
        Some(all) => all.count_ones(),
    }
}

impl Machine {
    pub fn is_due(&self, time: u64) -> bool {
        time >= self.slice_start + SLICE_NS
    }

    pub fn add_departed(&mut self, load: &Load) {
        self.departed.cpu_ns += load.cpu_ns;
        self.departed.queued_ns += load.queued_ns;
        self.departed.saved.add(&load.saved);
    }

    /// How many processors the run got while it wanted more. `None` if that was only a small part of the run.
    pub fn when_full(&self) -> Option<f64> {
        (self.full_ns > self.slice_start as f64 / 4.0).then(|| self.cpu_when_full_ns / self.full_ns)
    }

    /// Every active thread gained at least `least_gained` in this slice. Returns the part that is over the allowance.
    fn excess_over(&mut self, allowance: &Lanes, least_gained: &Lanes) -> Lanes {
        self.capacity.add(allowance);
        let left = Lanes::from_fn(|lane| self.carried[lane] + allowance[lane] - least_gained[lane].max(0.0));
        let excess = Lanes::from_fn(|lane| (-left[lane]).clamp(0.0, least_gained[lane].max(0.0)));
        self.carried = Lanes::from_fn(|lane| (left[lane] + excess[lane]).clamp(-CARRIED_NS, CARRIED_NS));
        excess
    }

    /// `cpu_parts` says how much of each lane's time is CPU time.
    pub fn end_slice(
        &mut self,
        now: u64,
        processors: u32,
        cpu_parts: &[f64; LANES],
        threads: &mut FxHashMap<u32, Box<ReplayedThread>>,
    ) {
        let length_ns = (now - self.slice_start) as f64;
        self.slice_start = now;
        let mut awake = Vec::from_iter(
            threads
                .values_mut()
                .filter(|replayed| replayed.load.cpu_ns > 0.0 || replayed.load.gain_before.is_some()),
        );
        let is_active = |replayed: &ReplayedThread| {
            replayed.load.cpu_ns >= LEAST_ACTIVE_PART * length_ns && !replayed.has_ended
        };
        let active = awake.iter().filter(|replayed| is_active(replayed));
        let allowed = allowed_processors(active.map(|replayed| replayed.load.affinity));
        let processors = f64::from(processors.min(allowed).max(1));

        awake.iter().for_each(|replayed| self.add_departed(&replayed.load));
        let all = std::mem::take(&mut self.departed);
        let fullness =
            ((all.cpu_ns / (processors * length_ns) - HALF_FULL) / (FULL - HALF_FULL)).clamp(0.0, 1.0);
        if fullness > HALF_FULL && all.queued_ns > length_ns / 2.0 {
            self.full_ns += length_ns;
            self.cpu_when_full_ns += all.cpu_ns;
        }
        let freed = Lanes::from_fn(|lane| all.saved[lane] * cpu_parts[lane]);
        let mut least_gained = None::<Lanes>;
        for replayed in &mut awake {
            let load = &mut replayed.load;
            // On a machine that others fill, the processor that we give up goes to them.
            let relief =
                |lane: usize| (freed[lane] - load.saved[lane] * cpu_parts[lane]) / processors * fullness;
            let offered = Lanes::from_fn(|lane| relief(lane).max(0.0) + load.unmatched[lane].max(0.0));
            replayed.now.gain.add(&load.shorten_queueing(&offered));
            if is_active(replayed)
                && let Some(before) = replayed.load.gain_before
            {
                let gained = Lanes::from_fn(|lane| replayed.now.gain[lane] - before[lane]);
                least_gained.get_or_insert(gained).limit_to(&gained, 0.0);
            }
        }

        let allowance = Lanes::from_fn(|lane| length_ns + (freed[lane] - all.cpu_ns) / processors);
        let excess = self.excess_over(&allowance, &least_gained.unwrap_or_default());
        for replayed in awake {
            replayed.now.gain = Lanes::from_fn(|lane| (replayed.now.gain[lane] - excess[lane]).max(0.0));
            replayed.best_gain.raise_to(&replayed.now.gain);
            let gain_before = is_active(replayed).then_some(replayed.now.gain);
            replayed.load = Load {
                affinity: replayed.load.affinity,
                unmatched: replayed.load.unmatched,
                gain_before,
                ..Load::default()
            };
        }
    }
}
