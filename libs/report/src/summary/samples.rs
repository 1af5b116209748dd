//! Samples, added up by thread, stack and call.

use crate::capped_map::{CappedMap, Foldable};
use crate::caps::{FOLDED, MAX_SAMPLE_SUMS, kept_stack};
use crate::tally::grow;
use jtrace_trace::{Sample, Totals, Wait};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SampleKey {
    pub thread: u32,
    pub stack: u32,
    pub function: u32,
    /// A [`Wait`], in one byte.
    wait: u8,
    pub is_borrowed: bool,
}

impl SampleKey {
    pub fn wait(&self) -> Wait {
        Wait::try_from(i32::from(self.wait)).unwrap_or_default()
    }

    pub fn without_thread(&self) -> Self {
        Self { thread: 0, ..*self }
    }
}

impl Foldable for SampleKey {
    const CAP: usize = MAX_SAMPLE_SUMS;

    fn folded(self) -> Self {
        Self { stack: FOLDED, ..self }
    }
}

#[derive(Clone, Copy, Default)]
pub struct SampleSum {
    pub cpu_ns: u64,
    pub wait_ns: u64,
    pub count: u64,
}

#[derive(Clone, Default)]
pub struct Samples {
    pub sums: CappedMap<SampleKey, SampleSum>,
    /// Those of calls that never returned. They are in `sums` too.
    pub unfinished: Vec<Sample>,
}

impl Samples {
    pub fn add(&mut self, sample: &Sample) {
        self.add_several(sample, 1);
        if sample.unfinished {
            self.unfinished.push(sample.clone());
        }
    }

    fn add_several(&mut self, sample: &Sample, count: u64) {
        let sum = self.sums.sum_for(SampleKey {
            thread: sample.thread,
            stack: kept_stack(sample.stack),
            function: sample.function,
            wait: sample.wait() as u8,
            is_borrowed: sample.is_borrowed,
        });
        grow(&mut sum.cpu_ns, sample.cpu_ns);
        grow(&mut sum.wait_ns, sample.wait_ns);
        grow(&mut sum.count, count);
    }

    pub fn cpu_by_thread(&self) -> FxHashMap<u32, u64> {
        let mut threads = FxHashMap::default();
        self.sums.iter().for_each(|(key, sum)| grow(threads.entry(key.thread).or_default(), sum.cpu_ns));
        threads
    }

    pub fn add_totals(&mut self, totals: &Totals) {
        if let Some(sample) = &totals.sample {
            self.add_several(sample, totals.samples);
        }
        self.unfinished.extend(totals.unfinished.clone());
    }

    pub fn emit_totals(&self, emit: &mut dyn FnMut(Totals)) {
        for (key, sum) in self.sums.iter() {
            let sample = Sample {
                thread: key.thread,
                stack: key.stack,
                function: key.function,
                wait: key.wait.into(),
                is_borrowed: key.is_borrowed,
                cpu_ns: sum.cpu_ns,
                wait_ns: sum.wait_ns,
                ..Sample::default()
            };
            emit(Totals { sample: Some(sample), samples: sum.count, ..Totals::default() });
        }
        for sample in &self.unfinished {
            emit(Totals { unfinished: Some(sample.clone()), ..Totals::default() });
        }
    }
}
