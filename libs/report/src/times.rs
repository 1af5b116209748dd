//! An amount of thread time, by what the thread was doing.

use jtrace_trace::Wait;
use std::ops::AddAssign;

#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub struct Times {
    pub cpu: u64,
    /// The part of `cpu` that is a busy wait.
    pub spin: u64,
    /// By `Wait`.
    waits: [u64; 5],
}

/// Keeps the sums of a file with wild numbers from overflowing.
const MAX_NS: u64 = 1 << 60;

impl Times {
    pub fn new(cpu: u64, wait: Wait, wait_ns: u64) -> Self {
        let mut times = Self { cpu: cpu.min(MAX_NS), ..Self::default() };
        times.waits[wait as usize] = wait_ns.min(MAX_NS);
        times
    }

    pub fn of(&self, wait: Wait) -> u64 {
        self.waits[wait as usize]
    }

    pub fn idle(&self) -> u64 {
        self.of(Wait::Idle)
    }

    /// Every wait but the idle one.
    pub fn wait(&self) -> u64 {
        self.waits.iter().sum::<u64>() - self.idle()
    }

    /// What rankings go by.
    pub fn busy(&self) -> u64 {
        self.cpu + self.wait()
    }

    pub fn total(&self) -> u64 {
        self.busy() + self.idle()
    }

    /// CPU time that is not spinning.
    pub fn work(&self) -> u64 {
        self.cpu - self.spin
    }
}

impl AddAssign for Times {
    fn add_assign(&mut self, other: Self) {
        self.cpu = (self.cpu + other.cpu).min(MAX_NS);
        self.spin = (self.spin + other.spin).min(MAX_NS);
        self.waits.iter_mut().zip(other.waits).for_each(|(sum, added)| *sum = (*sum + added).min(MAX_NS));
    }
}

impl std::iter::Sum for Times {
    fn sum<Parts: Iterator<Item = Self>>(parts: Parts) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum += part);
        sum
    }
}

/// The time columns of a row. All but `own` include callees.
#[derive(Clone, Copy, Default)]
pub struct TimeSplit {
    pub cpu: u64,
    pub wait: u64,
    pub idle: u64,
    pub own: u64,
}

impl TimeSplit {
    pub fn new(all: &Times, own: &Times) -> Self {
        Self { cpu: all.cpu, wait: all.wait(), idle: all.idle(), own: own.total() }
    }

    pub fn busy(&self) -> u64 {
        self.cpu + self.wait
    }

    pub fn total(&self) -> u64 {
        self.busy() + self.idle
    }
}

impl AddAssign for TimeSplit {
    fn add_assign(&mut self, other: Self) {
        self.cpu = (self.cpu + other.cpu).min(MAX_NS);
        self.wait = (self.wait + other.wait).min(MAX_NS);
        self.idle = (self.idle + other.idle).min(MAX_NS);
        self.own = (self.own + other.own).min(MAX_NS);
    }
}
