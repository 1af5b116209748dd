//! Divides each stretch of work between two steps among the lanes.
//!
//! Most stretches are too short to get a sample. So those between the same two call sites share theirs, and a stretch
//! goes by its own samples only if it is long and unlike the others.

use super::openmp::Regions;
use super::replay::LANES;
use super::spinning::{AwaitedWork, is_waiting};
use super::spots::{Functions, SpotInfo};
use super::subjects::{Subject, Subjects};
use super::window::{Timeline, Window, WindowSample};
use jtrace_trace::{Action, Step};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Stretches that add up to fewer sampling periods share with a wider class.
const LEAST_PERIODS_OF_CLASS: f64 = 5.0;
const LEAST_PERIODS_ALONE: u64 = 2;

#[derive(Clone, Copy, Default)]
pub struct Share {
    pub lane: usize,
    /// The part that would go without the lane's subject, and the part that is its time on the path.
    pub saved: f64,
    pub on_path: f64,
}

/// What each sample counts for in each lane.
pub struct Weights<'window> {
    window: &'window Window<'window>,
    awaited_work: &'window AwaitedWork,
    /// For each spot: a bit for each lane whose subject it is time of.
    lanes: Vec<u64>,
    /// By pid: the part of the time in OpenMP constructs that each lane saves.
    in_regions: FxHashMap<u32, [f64; LANES]>,
}

/// The lanes whose bits are set.
fn bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        if mask == 0 {
            return None;
        }
        let lane = mask.trailing_zeros() as usize;
        mask &= mask - 1;
        Some(lane)
    })
}

impl<'window> Weights<'window> {
    pub fn new(
        window: &'window Window,
        subjects: &Subjects,
        functions: &Functions,
        regions: &Regions,
        awaited_work: &'window AwaitedWork,
    ) -> Self {
        let stages = Vec::from_iter(subjects.lanes.iter().filter_map(|(subject, lane)| match subject {
            Subject::Stage(function) => Some((functions.name(*function), *lane)),
            _ => None,
        }));
        let lanes_of = |info: &SpotInfo| {
            let own = subjects.lane(Subject::Own(info.owner));
            let places = if stages.is_empty() { Vec::new() } else { info.spot.path(window.run).places };
            let under = stages.iter().filter(|(name, _)| places.iter().any(|place| place.name == *name));
            own.into_iter().chain(under.map(|(_, lane)| *lane)).fold(0, |mask, lane| mask | 1 << lane)
        };
        let lanes = Vec::from_iter(window.spot_infos.iter().map(lanes_of));
        let in_regions = savings_in_regions(regions, &lanes, subjects);
        Self { window, awaited_work, lanes, in_regions }
    }

    fn add(&self, sample: &WindowSample, pid: u32, profile: &mut Profile) {
        let ns = sample.ns() as f64;
        let is_waiting = is_waiting(sample, self.window);
        profile.sampled_ns += ns;
        profile.cpu_ns += if is_waiting { 0.0 } else { sample.cpu_ns as f64 };
        let awaited = self.awaited_work[sample.number as usize];
        let mask = match awaited {
            Some(info_index) => self.lanes[info_index as usize],
            None if is_waiting || sample.busy_ns() < sample.ns() / 2 => 0,
            None => self.lanes[sample.info_index as usize],
        };
        let own = self.window.info_of(sample);
        profile.in_gpu_framework_ns += if own.is_in_gpu_framework { ns } else { 0.0 };
        let awaits_serial_part = own.is_openmp_worker
            && awaited.is_some_and(|other| !self.window.spot_infos[other as usize].is_in_openmp);
        let parts = self.in_regions.get(&pid).filter(|_| own.is_in_openmp && !awaits_serial_part);
        for lane in bits(mask) {
            profile.add(lane, if parts.is_some() { 0.0 } else { ns }, ns);
        }
        for (lane, part) in parts.into_iter().flatten().enumerate().filter(|(_, part)| **part > 0.0) {
            profile.add(lane, ns * part, 0.0);
        }
    }

    /// The lanes in which a step's own time is saved.
    pub fn lanes_of_step(&self, index: usize) -> impl Iterator<Item = usize> + use<> {
        bits(self.lanes[self.window.info_index_of_step(index) as usize])
    }
}

/// Without a function, a construct lasts as long as the thread that then has most work.
fn savings_in_regions(regions: &Regions, lanes: &[u64], subjects: &Subjects) -> FxHashMap<u32, [f64; LANES]> {
    let mut by_pid = FxHashMap::<u32, (f64, [f64; LANES])>::default();
    for ((pid, body), region) in &regions.0 {
        let longest_ns = region.longest_ns() as f64;
        let mut longest_without = [0.0_f64; LANES];
        for work in region.work.values() {
            let mut left = [work.total() as f64; LANES];
            for (info_index, ns) in work.iter() {
                for lane in bits(lanes[info_index as usize]) {
                    left[lane] -= ns as f64;
                }
            }
            longest_without = std::array::from_fn(|lane| longest_without[lane].max(left[lane]));
        }
        if let Some(lane) = subjects.lane(Subject::Imbalance(*body)) {
            longest_without[lane] = region.even_ns() as f64;
        }
        let (all_ns, saved) = by_pid.entry(*pid).or_insert((0.0, [0.0; LANES]));
        *all_ns += longest_ns;
        *saved = std::array::from_fn(|lane| saved[lane] + longest_ns - longest_without[lane]);
    }
    by_pid.into_iter().map(|(pid, (all_ns, saved))| (pid, saved.map(|ns| ns / all_ns.max(1.0)))).collect()
}

/// The samples of some stretches.
#[derive(Clone, Default)]
pub struct Profile {
    pub shares: Vec<Share>,
    sampled_ns: f64,
    cpu_ns: f64,
    in_gpu_framework_ns: f64,
    /// The stretches' length, less the time queued.
    length_ns: f64,
    stretches: u32,
}

impl Profile {
    fn add(&mut self, lane: usize, saved: f64, on_path: f64) {
        match self.shares.iter_mut().find(|share| share.lane == lane) {
            Some(share) => {
                share.saved += saved;
                share.on_path += on_path;
            }
            None => self.shares.push(Share { lane, saved, on_path }),
        }
    }

    /// What the shares are parts of. Where samples explain little of the time, the rest is no function's.
    pub fn whole_ns(&self, period_ns: u64) -> f64 {
        self.sampled_ns.max(self.length_ns / 2.0 - period_ns as f64).max(1.0)
    }

    pub fn gpu_framework_part(&self) -> f64 {
        self.in_gpu_framework_ns / self.sampled_ns.max(1.0)
    }

    pub fn cpu_part(&self) -> f64 {
        if self.sampled_ns == 0.0 { 1.0 } else { self.cpu_ns / self.sampled_ns }
    }
}

/// Stretches that share their samples.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Class {
    /// A thread, and the sites and objects at the two ends.
    Narrow(u32, u64, u64),
    Sites(u32, u32),
    Thread(u32),
}

#[derive(Clone)]
struct Stretch {
    times: Range<u64>,
    /// Into `profiles`, from the narrowest class to the widest.
    classes: [u32; 3],
    /// It does not lie between two calls, so it says nothing of the usual length in its class.
    is_cut: bool,
}

pub struct Stretches<'window> {
    pub weights: Weights<'window>,
    profiles: Vec<Profile>,
    /// By step: the stretch that leads up to it.
    stretches: Vec<Stretch>,
}

/// A hash that tells apart the steps at the ends of stretches.
fn end_of(step: &Step) -> u64 {
    let detail = match step.action {
        // Its site tells its caller, and its object may be new each time.
        _ if step.is_gpu_call() => 0,
        Action::Mark => step.stack.into(),
        _ if step.object == 0 => step.stack.into(),
        _ => step.object,
    };
    u64::from(step.site) << 32 ^ detail.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ step.action as u64
}

impl<'window> Stretches<'window> {
    pub fn new(window: &'window Window, weights: Weights<'window>) -> Self {
        let none = Stretch { times: 0..0, classes: [0; 3], is_cut: false };
        let mut all = Self { weights, profiles: Vec::new(), stretches: vec![none; window.steps.len()] };
        let mut classes = FxHashMap::default();
        for (&thread, timeline) in &window.timelines {
            all.add_thread(thread, timeline, &mut classes);
        }
        all
    }

    fn add_thread(&mut self, thread: u32, timeline: &Timeline, classes: &mut FxHashMap<Class, u32>) {
        let window = self.weights.window;
        let mut previous = &Step::default();
        let mut samples = timeline.samples.iter().peekable();
        for &index in &timeline.steps {
            let step = &window.steps[index as usize];
            let is_first = previous.thread != thread;
            let since =
                if is_first { step.start().saturating_sub(8 * window.period_ns) } else { previous.time };
            let times = since.min(step.start())..step.start();
            let keys = [
                Class::Narrow(thread, end_of(previous), end_of(step)),
                Class::Sites(previous.site, step.site),
                Class::Thread(thread),
            ];
            let indexes = keys.map(|class| {
                *classes.entry(class).or_insert_with(|| {
                    self.profiles.push(Profile::default());
                    self.profiles.len() as u32 - 1
                })
            });
            for index in indexes {
                let profile = &mut self.profiles[index as usize];
                profile.length_ns += (times.end - times.start).saturating_sub(step.queued_ns) as f64;
                profile.stretches += 1;
            }
            while let Some(sample) = samples.next_if(|sample| sample.time <= times.end) {
                if sample.time <= times.start {
                    continue;
                }
                for index in indexes {
                    self.weights.add(sample, timeline.pid, &mut self.profiles[index as usize]);
                }
            }
            let is_cut = is_first || step.action == Action::Mark || previous.action == Action::Mark;
            self.stretches[index as usize] = Stretch { times, classes: indexes, is_cut };
            previous = step;
        }
    }

    /// The samples that stand for the stretch before a step. If they are its own, they are put in `own`.
    pub fn profile<'own>(&'own self, index: usize, own: &'own mut Profile) -> &'own Profile {
        let window = self.weights.window;
        let step = &window.steps[index];
        let Stretch { times, classes, is_cut } = &self.stretches[index];
        let classes = classes.map(|class| &self.profiles[class as usize]);
        let length_ns = (times.end - times.start).saturating_sub(step.queued_ns);
        let is_large = |class: &&Profile| class.length_ns >= LEAST_PERIODS_OF_CLASS * window.period_ns as f64;
        let usual_ns = classes[0].length_ns / f64::from(classes[0].stretches);
        let is_usual = !is_cut && is_large(&classes[0]) && (length_ns as f64) < 2.0 * usual_ns;
        if length_ns >= LEAST_PERIODS_ALONE * window.period_ns && !is_usual {
            own.shares.clear();
            *own = Profile {
                shares: std::mem::take(&mut own.shares),
                length_ns: length_ns as f64,
                ..Profile::default()
            };
            for sample in window.timelines[&step.thread].samples_in(times) {
                self.weights.add(sample, step.pid, own);
            }
            return own;
        }
        classes.into_iter().find(is_large).unwrap_or(classes[2])
    }
}
