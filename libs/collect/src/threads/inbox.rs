//! Holds a thread's records and other inputs from the first stage until its work is next done.

use crate::processes::{Edge, Ending};
use crate::sources::perf::RecordBody;
use jtrace_protocol::layout::Slot;
use jtrace_protocol::ring::Cursor;
use std::collections::VecDeque;

/// What comes for a thread from outside its ring.
pub enum Input {
    Perf { time: u64, what: RecordBody },
    Recording(Edge),
}

impl Input {
    pub fn time(&self) -> u64 {
        match self {
            Self::Perf { time, .. } | Self::Recording(Edge { time, .. }) => *time,
        }
    }
}

/// What has come for a thread since its work was last done.
#[derive(Default)]
pub struct Inbox {
    /// Its own slot. A `vfork` child writes to its parent's.
    pub slot: Option<&'static Slot>,
    pub stretches: VecDeque<Cursor<'static>>,
    pub inputs: VecDeque<Input>,
    /// It is time to pass on all that is held back, and to look at the thread from outside.
    pub is_probe: bool,
    pub ending: Option<Ending>,
}

impl Inbox {
    pub fn ring_bytes(&self) -> u64 {
        self.stretches.iter().map(Cursor::bytes_left).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.slot.is_none()
            && self.stretches.is_empty()
            && self.inputs.is_empty()
            && !self.is_probe
            && self.ending.is_none()
    }

    pub fn add_input(&mut self, input: Input) {
        self.inputs.insert(self.inputs.partition_point(|earlier| earlier.time() <= input.time()), input);
    }

    pub fn append(&mut self, later: &mut Self) {
        self.slot = self.slot.or(later.slot.take());
        self.stretches.append(&mut later.stretches);
        self.inputs.append(&mut later.inputs);
        self.is_probe |= std::mem::take(&mut later.is_probe);
        self.ending = self.ending.or(later.ending.take());
    }
}
