//! How each OpenMP construct's work is divided among its team.
//!
//! A team's threads meet without any call that we see. But a construct lasts as long as its busiest thread works in
//! it, which samples do tell.

use super::spots::FunctionIndex;
use super::window::Window;
use crate::tally::{Tally, grow, total};
use rustc_hash::{FxHashMap, FxHashSet};

/// One thread's work in one construct, by the index of each spot in the window.
pub type Work = Tally<u32>;

#[derive(Default)]
pub struct Region {
    pub work: FxHashMap<u32, Work>,
    pub team_size: usize,
}

impl Region {
    pub fn longest_ns(&self) -> u64 {
        self.work.values().map(Work::total).max().unwrap_or(0)
    }

    /// What it would take if its work were divided evenly.
    pub fn even_ns(&self) -> u64 {
        total(self.work.values().map(Work::total)) / self.team_size.max(1) as u64
    }
}

/// By pid and body.
#[derive(Default)]
pub struct Regions(pub FxHashMap<(u32, FunctionIndex), Region>);

impl Regions {
    pub fn of(window: &Window) -> Self {
        let mut regions = Self::default();
        if !window.spot_infos.iter().any(|info| info.is_in_openmp) {
            return regions;
        }
        let mut teams = FxHashMap::<u32, FxHashSet<u32>>::default();
        for (thread, timeline, samples) in window.own_samples() {
            for sample in samples.iter().filter(|sample| window.info_of(sample).is_in_openmp) {
                teams.entry(timeline.pid).or_default().insert(thread);
                let info = window.info_of(sample);
                if !info.spins
                    && let Some(body) = info.region
                {
                    let region = regions.0.entry((timeline.pid, body)).or_default();
                    region.work.entry(thread).or_default().add(sample.info_index, sample.busy_ns());
                }
            }
        }
        for ((pid, _), region) in &mut regions.0 {
            region.team_size = teams[pid].len();
        }
        regions
    }
}

#[derive(Clone, Copy, Default)]
pub struct Balance {
    pub longest_ns: u64,
    pub even_ns: u64,
    pub team_size: usize,
}

/// By body.
#[derive(Clone, Default)]
pub struct RegionTotals(pub FxHashMap<FunctionIndex, Balance>);

impl RegionTotals {
    pub fn add(&mut self, regions: &Regions) {
        for ((_, body), region) in &regions.0 {
            let balance = self.0.entry(*body).or_default();
            grow(&mut balance.longest_ns, region.longest_ns());
            grow(&mut balance.even_ns, region.even_ns());
            balance.team_size = balance.team_size.max(region.team_size);
        }
    }
}
