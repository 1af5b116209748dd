//! Pairs the calls and returns of chosen functions, by stack pointer.
//!
//! A return ends the calls that have its stack pointer: one, or a chain of tail calls. Calls above those are on
//! a coroutine that has been switched away from. They are parked, for any thread of the process to end later.

use super::Model;
use super::thread::{Process, Thread};
use jtrace_protocol::plan::EMPTY_FUNCTION;
use jtrace_protocol::record::{Leaving, TAIL_CALL};
use jtrace_protocol::ring::Record;
use jtrace_trace::{Call, Counted, Domain, MAX_FUNCTION_ID};

/// An interpreter may make tail calls for ever. Past this many, each one ends the one before.
const MAX_TAIL_CHAIN: usize = 64;
/// A call this little above an open one is on the same stack, so that one must have been left unseen.
const SAME_STACK_BYTES: u64 = 4096;
const MAX_DEPTH: usize = 1 << 22;

#[derive(Clone, Copy)]
pub struct Activation {
    sp: u64,
    start: u64,
    nested_ns: u64,
    /// What tracing has added inside it, in 1/256 ns.
    overhead: u64,
    function: u32,
    caller: u32,
    parent: u32,
    recursive: bool,
}

/// One thread's open calls to chosen functions.
#[derive(Default)]
pub struct Activations {
    open: Vec<Activation>,
    /// How many are open, by function id.
    depths: Vec<u32>,
}

pub struct Parked {
    activation: Activation,
    since: u64,
    thread: u32,
}

impl Activations {
    /// The innermost function, or 0.
    #[inline(always)]
    pub fn current(&self) -> u32 {
        self.open.last().map_or(0, |activation| activation.function)
    }

    /// Counts time, and what tracing it cost, against the innermost function.
    #[inline(always)]
    pub fn add_nested(&mut self, ns: u64, overhead: u64) {
        if let Some(outer) = self.open.last_mut() {
            (outer.nested_ns, outer.overhead) =
                (outer.nested_ns.wrapping_add(ns), outer.overhead.wrapping_add(overhead));
        }
    }

    #[inline(always)]
    fn pop_if(&mut self, is_over: impl Fn(&Activation) -> bool) -> Option<Activation> {
        self.open
            .pop_if(|activation| is_over(activation))
            .inspect(|activation| self.depths[activation.function as usize] -= 1)
    }
}

impl Model<'_> {
    /// Returns false, having done nothing, if the record must wait until it is this thread's turn.
    #[inline(always)]
    pub fn enter_function(
        &mut self,
        thread: &mut Thread,
        record: &Record,
        time: u64,
        has_turn: bool,
    ) -> bool {
        let (function, site) =
            ((record.value % u64::from(MAX_FUNCTION_ID)) as u32, (record.value >> 20) as u16);
        let (sp, is_tail) = (record.word(0) & !TAIL_CALL, record.word(0) & TAIL_CALL != 0);
        let domain = self.patching.domain(function);
        match domain {
            None if function != EMPTY_FUNCTION => self.damaged(),
            // MPI calls itself, and only the program's own calls are wanted.
            Some(Domain::Mpi) if self.patching.domain(thread.activations.current()) == domain => {}
            _ if record.code != 0 || thread.activations.open.len() >= MAX_DEPTH => {
                self.count_untimed(thread, function, time)
            }
            _ => return self.push(thread, function, site, (sp, is_tail), time, has_turn),
        }
        true
    }

    #[inline(always)]
    fn push(
        &mut self,
        thread: &mut Thread,
        function: u32,
        site: u16,
        (sp, is_tail): (u64, bool),
        time: u64,
        has_turn: bool,
    ) -> bool {
        let key = u64::from(site) << 16 | u64::from(u16::MAX);
        let Some(caller) = thread.cached_stack(key).or_else(|| self.stack_of_thunk(thread, key, has_turn))
        else {
            return false;
        };
        if thread.activations.open.last().is_some_and(|top| sp.wrapping_sub(top.sp) < SAME_STACK_BYTES) {
            self.make_way(thread, sp, is_tail, time);
        }
        let (parent, Activations { open, depths }) = (thread.activations.current(), &mut thread.activations);
        if depths.len() <= function as usize {
            depths.resize(function as usize + 1, 0);
        }
        let recursive = depths[function as usize] != 0;
        depths[function as usize] += 1;
        open.push(Activation {
            sp,
            start: time,
            nested_ns: 0,
            overhead: self.function_cost.inside,
            function,
            caller,
            parent,
            recursive,
        });
        true
    }

    fn make_way(&mut self, thread: &mut Thread, sp: u64, is_tail: bool, time: u64) {
        while let Some(left) = thread
            .activations
            .pop_if(|top| (u64::from(is_tail)..SAME_STACK_BYTES).contains(&sp.wrapping_sub(top.sp)))
        {
            self.park(thread, left, time);
        }
        if thread.activations.open.iter().nth_back(MAX_TAIL_CHAIN - 1).is_some_and(|outer| outer.sp == sp)
            && let Some(previous) = thread.activations.pop_if(|_| true)
        {
            self.end(thread, &previous, time);
        }
    }

    #[cold]
    fn count_untimed(&mut self, thread: &Thread, function: u32, time: u64) {
        if function != EMPTY_FUNCTION {
            self.output.emit(Counted { thread: thread.id, time, function, calls: 1, ..Counted::default() });
            self.patching.has_untimed = true;
        }
    }

    /// As [`Self::enter_function`].
    #[inline(always)]
    pub fn leave_function(
        &mut self,
        thread: &mut Thread,
        record: &Record,
        time: u64,
        has_turn: bool,
    ) -> bool {
        let (top, sp) = (thread.activations.open.last().map(|top| top.sp), record.word(0));
        let last = match record.code {
            code if code == Leaving::Unwound as u16 => top.unwrap_or(0),
            code if code == Leaving::Jumped as u16 || top == Some(sp) => sp,
            _ if !has_turn => return false,
            _ => return self.leave_out_of_order(thread, sp, time),
        };
        let first = if record.code == Leaving::Jumped as u16 { 0 } else { last };
        while let Some(activation) = thread.activations.pop_if(|top| (first..=last).contains(&top.sp)) {
            self.end(thread, &activation, time);
        }
        true
    }

    #[inline(always)]
    fn end(&mut self, thread: &mut Thread, activation: &Activation, time: u64) {
        let call = activation.call(time);
        if call.function == EMPTY_FUNCTION {
            return self.function_cost.calibrate(call.start, call.duration);
        }
        thread.activations.add_nested(call.net_ns(), activation.overhead + self.function_cost.around);
        self.push_call(thread, call);
    }

    #[cold]
    fn leave_out_of_order(&mut self, thread: &mut Thread, sp: u64, time: u64) -> bool {
        let parked = thread.process.borrow_mut().parked.remove(&sp);
        // The search is bounded because a forked child returns from calls that it never made.
        if thread.activations.open.iter().rev().take(4096).any(|open| open.sp == sp) {
            while let Some(left) = thread.activations.pop_if(|top| top.sp != sp) {
                self.park(thread, left, time);
            }
            while let Some(activation) = thread.activations.pop_if(|top| top.sp == sp) {
                self.end(thread, &activation, time);
            }
            parked.into_iter().flatten().for_each(|stale| self.abandon_parked(&stale));
        } else {
            for Parked { mut activation, since, .. } in parked.into_iter().flatten() {
                activation.nested_ns = activation.nested_ns.wrapping_add(time.saturating_sub(since));
                self.push_call(thread, activation.call(time));
            }
        }
        true
    }

    fn park(&mut self, thread: &mut Thread, activation: Activation, since: u64) {
        thread.activations.add_nested(activation.call(since).net_ns(), activation.overhead);
        let process = &mut *thread.process.borrow_mut();
        let chain = process.parked.entry(activation.sp).or_default();
        // Only the tail calls of one chain can share a stack pointer, and those are parked together.
        chain.extract_if(.., |earlier| earlier.since != since).for_each(|stale| self.abandon_parked(&stale));
        chain.push(Parked { activation, since, thread: thread.id });
    }

    fn abandon_parked(&mut self, parked: &Parked) {
        if parked.activation.function != EMPTY_FUNCTION {
            self.output.calls(
                parked.thread,
                &mut vec![Call { unfinished: true, ..parked.activation.call(parked.since) }],
            );
        }
    }

    /// `pthread_exit` and cancellation jump out of the start function instead of unwinding it. `sp` is near the
    /// top of the thread's own stack.
    pub(super) fn leave_start_function(&mut self, thread: &mut Thread, sp: u64, time: u64) {
        while let Some(activation) = thread.activations.pop_if(|top| top.sp.abs_diff(sp) < SAME_STACK_BYTES) {
            self.end(thread, &activation, time);
        }
    }

    /// A coroutine may outlive the thread that last ran it.
    pub(super) fn park_all(&mut self, thread: &mut Thread, time: u64) {
        while let Some(left) = thread.activations.pop_if(|_| true) {
            self.park(thread, left, time);
        }
    }

    pub(super) fn abandon_all_parked(&mut self, process: &mut Process) {
        let mut parked: Vec<_> = process.parked.drain().flat_map(|(_, chain)| chain).collect();
        parked
            .sort_by_key(|parked| (parked.thread, parked.since, std::cmp::Reverse(parked.activation.start)));
        parked.iter().for_each(|parked| self.abandon_parked(parked));
    }
}

impl Activation {
    #[inline(always)]
    fn call(&self, end: u64) -> Call {
        let Self { start, nested_ns, function, caller, parent, recursive, .. } = *self;
        let duration = end.saturating_sub(start);
        // The cost is an average, and must not make a call shorter than those inside it.
        let overhead_ns = (self.overhead.wrapping_add(128) >> 8).min(duration.saturating_sub(nested_ns));
        Call {
            start,
            duration,
            nested_ns,
            overhead_ns,
            function,
            caller,
            parent,
            recursive,
            ..Call::default()
        }
    }
}
