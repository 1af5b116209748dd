//! Adds up one run's events, by id. Names are looked up only when a report is made.

use crate::definitions::Definitions;
use crate::timing::Timing;
use jtrace_trace::{Event, MAX_FUNCTION_ID, Sink};

#[derive(Default)]
pub struct Summary {
    pub definitions: Definitions,
    /// Part of its file could not be read.
    pub is_damaged: bool,
    /// By function id.
    timings: Vec<Option<Box<Timing>>>,
    pub(crate) stalled_ns: u64,
    /// The latest time seen, which stands in for the duration of a run whose end is missing.
    latest: u64,
}

impl Sink for Summary {
    fn accept(&mut self, event: &Event) {
        match event {
            Event::Calls(batch) => {
                batch.calls.iter().for_each(|call| self.timing(call.function).add(call));
                self.latest = self.latest.max(batch.calls.last().map_or(0, |call| call.end()));
            }
            Event::Counted(counted) if counted.function < MAX_FUNCTION_ID => {
                let timing = self.timing(counted.function);
                timing.counted = timing.counted.saturating_add(counted.calls);
            }
            Event::Stall(stall) => self.stalled_ns = self.stalled_ns.saturating_add(stall.duration),
            _ => self.definitions.accept(event),
        }
    }
}

impl Summary {
    #[inline(always)]
    fn timing(&mut self, function: u32) -> &mut Timing {
        if self.timings.len() <= function as usize {
            self.timings.resize(function as usize + 1, None);
        }
        self.timings[function as usize].get_or_insert_default()
    }

    pub(crate) fn timings(&self) -> impl Iterator<Item = (u32, &Timing)> {
        self.timings.iter().zip(0..).filter_map(|(timing, function)| Some((function, timing.as_deref()?)))
    }

    pub fn duration_ns(&self) -> u64 {
        self.definitions.end.as_ref().map_or(self.latest, |end| end.duration_ns)
    }
}
