//! Finds the states of an interpreter's threads from outside, where no thread can say which is its own.
//!
//! In every version a `PyThreadState` begins with its neighbours in a list, and with its interpreter.

use crate::{Interpreter, Memory};
use core::ops::Range;

const PREVIOUS: u16 = 0;
const NEXT: u16 = 8;
const INTERPRETER: u16 = 16;
/// An interpreter's state has the head of that list among its first words, until 3.13 gives the runtime a pointer.
const HEAD_WITHIN_BYTES: u16 = 128;
/// Where glibc keeps the tid, in what a `pthread_t` points to.
const TID_IN_PTHREAD: u16 = if cfg!(target_arch = "x86_64") { 0x2d0 } else { 0xd0 };
const MOST_THREADS: usize = 1 << 14;

/// A variable of the interpreter's that leads to a thread's state: directly, or by a field of what it points to.
#[derive(Clone, Copy)]
pub struct WayToThreads {
    variable: u64,
    field: Option<u16>,
}

impl WayToThreads {
    fn follow(self, memory: &mut impl Memory) -> Option<u64> {
        let pointer = memory.word(self.variable)?;
        self.field.map_or(Some(pointer), |field| memory.field(pointer, field))
    }
}

impl Interpreter {
    /// The tid is the one that the process itself sees.
    pub fn tid_of(&self, state: u64, memory: &mut impl Memory) -> Option<u32> {
        let handle = self.layout.state.thread;
        let pthread = memory.field(state, handle)?;
        let tid = match self.layout.minor {
            ..11 => memory.short_field(pthread, TID_IN_PTHREAD)?,
            _ => memory.field(state, handle + 8)?,
        };
        (pthread != 0).then_some(tid as u32)
    }

    fn is_state(&self, state: u64, is_thread: &impl Fn(u32) -> bool, memory: &mut impl Memory) -> bool {
        let mut links_back = |out, back| match memory.field(state, out) {
            Some(0) => true,
            neighbour => neighbour.and_then(|neighbour| memory.field(neighbour, back)) == Some(state),
        };
        links_back(PREVIOUS, NEXT)
            && links_back(NEXT, PREVIOUS)
            && memory.field(state, INTERPRETER).and_then(|interpreter| memory.word(interpreter)).is_some()
            && self.tid_of(state, memory).is_some_and(is_thread)
    }

    /// Searches the interpreter's `variables`.
    pub fn find_way_to_threads(
        &self,
        variables: Range<u64>,
        is_thread: impl Fn(u32) -> bool,
        memory: &mut impl Memory,
    ) -> Option<WayToThreads> {
        let fields = || (0..HEAD_WITHIN_BYTES).step_by(8).map(Some).chain([None]);
        let mut ways = variables
            .step_by(8)
            .flat_map(|variable| fields().map(move |field| WayToThreads { variable, field }));
        ways.find(|way| {
            let Some(state) = way.follow(memory).filter(|state| self.is_state(*state, &is_thread, memory))
            else {
                return false;
            };
            way.field.is_none() || memory.field(state, INTERPRETER) == memory.word(way.variable)
        })
    }

    /// Returns false if the way no longer leads to a state.
    pub fn visit_states<M: Memory>(
        &self,
        way: WayToThreads,
        is_thread: impl Fn(u32) -> bool,
        memory: &mut M,
        mut visit: impl FnMut(u64, &mut M),
    ) -> bool {
        let Some(first) = way.follow(memory).filter(|state| self.is_state(*state, &is_thread, memory)) else {
            return false;
        };
        visit(first, memory);
        for link in [PREVIOUS, NEXT] {
            let mut state = first;
            for _ in 0..MOST_THREADS {
                let Some(neighbour @ 1..) = memory.field(state, link) else { break };
                state = neighbour;
                visit(state, memory);
            }
        }
        true
    }
}
