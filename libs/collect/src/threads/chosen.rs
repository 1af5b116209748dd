//! Pairs the calls and returns of chosen functions, by stack pointer.
//!
//! A return ends the calls that have its stack pointer: one, or a chain of tail calls. Calls above those are on
//! a coroutine that has been switched away from. They are parked, for any thread of the process to end later.

use super::chosen_cost::PARTS_PER_NS;
use super::context::Context;
use crate::facts::What;
use jtrace_protocol::plan::{EMPTY_CALLS, EMPTY_FUNCTION};
use jtrace_protocol::record::EnterChosen;
use jtrace_trace::{Call, Counted, Domain, FunctionId, StackId};
use std::ops::{Range, RangeInclusive};

/// An interpreter may make tail calls for ever. Past this many, each one ends the one before.
const MAX_TAIL_CHAIN: usize = 64;
/// A call this little above an open one is on the same stack, so that one must have been left unseen.
const SAME_STACK_BYTES: u64 = 4096;
const MAX_DEPTH: usize = 1 << 22;
/// A forked child returns from calls that it never made, so the search for a return's call is bounded.
const MOST_SEARCHED: usize = 4096;

#[derive(Clone, Copy)]
struct Activation {
    stack_pointer: u64,
    start: u64,
    nested_ns: u64,
    /// What tracing has added inside it, in parts of a nanosecond.
    overhead: u64,
    function: FunctionId,
    caller: StackId,
    parent: FunctionId,
    is_recursive: bool,
}

impl Activation {
    #[inline(always)]
    fn call(&self, end: u64) -> Call {
        let duration = end.saturating_sub(self.start);
        let overhead_ns = self.overhead.wrapping_add(PARTS_PER_NS / 2) / PARTS_PER_NS;
        Call {
            start: self.start,
            duration,
            nested_ns: self.nested_ns,
            // The cost is an average, and must not make a call shorter than those inside it.
            overhead_ns: overhead_ns.min(duration.saturating_sub(self.nested_ns)),
            function: self.function.0,
            caller: self.caller.0,
            parent: self.parent.0,
            recursive: self.is_recursive,
            ..Call::default()
        }
    }
}

/// One thread's open calls to chosen functions. Those that end are added to the `ended` that a method is given.
#[derive(Default)]
pub struct ChosenCalls {
    open: Vec<Activation>,
    /// How many are open, by function id.
    depths: Vec<u32>,
    /// The calls of the library's empty function so far.
    calibration: Vec<Range<u64>>,
}

impl ChosenCalls {
    /// The innermost function, if any.
    #[inline(always)]
    pub fn current(&self) -> FunctionId {
        self.open.last().map_or(FunctionId::NONE, |activation| activation.function)
    }

    /// Counts time, and what tracing it cost, against the innermost function.
    #[inline(always)]
    pub fn add_nested(&mut self, ns: u64, overhead: u64) {
        if let Some(outer) = self.open.last_mut() {
            outer.nested_ns = outer.nested_ns.wrapping_add(ns);
            outer.overhead = outer.overhead.wrapping_add(overhead);
        }
    }

    #[inline(always)]
    fn pop_if(&mut self, is_over: impl Fn(u64) -> bool) -> Option<Activation> {
        let activation = self.open.pop_if(|activation| is_over(activation.stack_pointer))?;
        self.depths[activation.function.0 as usize] -= 1;
        Some(activation)
    }

    #[inline(always)]
    pub fn enter(
        &mut self,
        entry: &EnterChosen,
        caller: StackId,
        time: u64,
        ended: &mut Vec<Call>,
        context: &mut Context,
    ) {
        let functions = &context.tables().functions;
        let function = FunctionId(entry.function);
        match functions.chosen_domain(function) {
            None if entry.function != EMPTY_FUNCTION => return context.tables().notes.say_damaged(),
            // MPI calls itself, and only the program's own calls are wanted.
            Some(Domain::Mpi) if functions.chosen_domain(self.current()) == Some(Domain::Mpi) => return,
            _ => {}
        }
        if entry.is_only_counted || self.open.len() >= MAX_DEPTH {
            return count_untimed(function, time, context);
        }
        let is_just_above =
            |top: &Activation| entry.stack_pointer.wrapping_sub(top.stack_pointer) < SAME_STACK_BYTES;
        if self.open.last().is_some_and(is_just_above) {
            self.make_way(entry, time, ended, context);
        }
        let index = function.0 as usize;
        if self.depths.len() <= index {
            self.depths.resize(index + 1, 0);
        }
        self.depths[index] += 1;
        self.open.push(Activation {
            stack_pointer: entry.stack_pointer,
            start: time,
            nested_ns: 0,
            overhead: context.run.chosen_cost.get().inside,
            function,
            caller,
            parent: self.current(),
            is_recursive: self.depths[index] > 1,
        });
    }

    /// Removes the open calls that cannot be this one's callers, and keeps a chain of tail calls within its limit.
    fn make_way(&mut self, entry: &EnterChosen, time: u64, ended: &mut Vec<Call>, context: &mut Context) {
        let left_unseen = u64::from(entry.is_tail_call)..SAME_STACK_BYTES;
        self.park_while(|open| left_unseen.contains(&entry.stack_pointer.wrapping_sub(open)), time, context);
        let far_caller = self.open.iter().nth_back(MAX_TAIL_CHAIN - 1);
        let chain_is_full = far_caller.is_some_and(|outer| outer.stack_pointer == entry.stack_pointer);
        if let Some(previous) = self.pop_if(|_| chain_is_full) {
            self.end(&previous, time, ended, context);
        }
    }

    #[inline(always)]
    pub fn returned(&mut self, stack_pointer: u64, time: u64, ended: &mut Vec<Call>, context: &mut Context) {
        if self.open.last().is_none_or(|top| top.stack_pointer != stack_pointer) {
            self.prepare_return_out_of_order(stack_pointer, time, context);
        }
        self.end_all_in(stack_pointer..=stack_pointer, time, ended, context);
    }

    #[cold]
    fn prepare_return_out_of_order(&mut self, stack_pointer: u64, time: u64, context: &mut Context) {
        let was_own =
            self.open.iter().rev().take(MOST_SEARCHED).any(|open| open.stack_pointer == stack_pointer);
        context.tell(time, What::ReturnedOutOfOrder { stack_pointer, was_own });
        if was_own {
            self.park_while(|open| open != stack_pointer, time, context);
        }
    }

    pub fn unwound(&mut self, time: u64, ended: &mut Vec<Call>, context: &mut Context) {
        if let Some(&Activation { stack_pointer, .. }) = self.open.last() {
            self.end_all_in(stack_pointer..=stack_pointer, time, ended, context);
        }
    }

    pub fn jumped(&mut self, stack_pointer: u64, time: u64, ended: &mut Vec<Call>, context: &mut Context) {
        self.end_all_in(0..=stack_pointer, time, ended, context);
    }

    /// `pthread_exit` and cancellation jump out of the start function instead of unwinding it. The stack pointer is
    /// near the top of the thread's own stack.
    pub fn leave_start_function(
        &mut self,
        stack_pointer: u64,
        time: u64,
        ended: &mut Vec<Call>,
        context: &mut Context,
    ) {
        let near =
            stack_pointer.saturating_sub(SAME_STACK_BYTES)..=stack_pointer.saturating_add(SAME_STACK_BYTES);
        self.end_all_in(near, time, ended, context);
    }

    /// A coroutine may outlive the thread that last ran it.
    pub fn park_all(&mut self, time: u64, context: &mut Context) {
        self.park_while(|_| true, time, context);
    }

    #[inline(always)]
    fn end_all_in(
        &mut self,
        stack_pointers: RangeInclusive<u64>,
        time: u64,
        ended: &mut Vec<Call>,
        context: &Context,
    ) {
        while let Some(activation) = self.pop_if(|open| stack_pointers.contains(&open)) {
            self.end(&activation, time, ended, context);
        }
    }

    #[inline(always)]
    fn end(&mut self, activation: &Activation, time: u64, ended: &mut Vec<Call>, context: &Context) {
        let call = activation.call(time);
        if call.function == EMPTY_FUNCTION {
            return self.calibrate(&call, context);
        }
        let overhead = activation.overhead.wrapping_add(context.run.chosen_cost.get().around);
        self.add_nested(call.net_ns(), overhead);
        ended.push(call);
    }

    #[cold]
    fn calibrate(&mut self, call: &Call, context: &Context) {
        self.calibration.push(call.start..call.end());
        if let Ok(calls) = <&[_; EMPTY_CALLS]>::try_from(&self.calibration[..]) {
            context.run.chosen_cost.measure(calls);
            self.calibration = Vec::new();
        }
    }

    fn park_while(&mut self, is_left: impl Fn(u64) -> bool, time: u64, context: &mut Context) {
        while let Some(activation) = self.pop_if(&is_left) {
            let call = activation.call(time);
            self.add_nested(call.net_ns(), activation.overhead);
            if call.function != EMPTY_FUNCTION {
                let stack_pointer = activation.stack_pointer;
                context.tell(time, What::Parked { stack_pointer, call: Box::new(call) });
            }
        }
    }
}

#[cold]
fn count_untimed(function: FunctionId, time: u64, context: &mut Context) {
    if function.0 != EMPTY_FUNCTION {
        context.emit(Counted {
            thread: context.thread.0,
            time,
            function: function.0,
            calls: 1,
            ..Counted::default()
        });
        let causes = "they came from generated code or from over 49,152 call sites, or exceptions go through libunwind.so.8";
        let notes = &context.tables().notes;
        notes.say(format!("some calls to chosen functions were counted and not timed: {causes}."));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Sampling;
    use crate::threads::context::testing::context;
    use jtrace_trace::Function;

    #[test]
    fn a_return_ends_a_chain_of_tail_calls_and_parks_a_coroutine() {
        let context = &mut context(Sampling::Off);
        let chosen = Function { domain: Domain::User.into(), ..Function::default() };
        let [outer, tail, elsewhere] =
            [(); 3].map(|()| context.tables().functions.define_chosen(chosen.clone()).unwrap().0);
        let mut calls = ChosenCalls::default();
        let mut ended = Vec::new();
        for (function, stack_pointer, time) in
            [(outer, 0x9000, 0), (tail, 0x9000, 10), (elsewhere, 0x80_0000, 20)]
        {
            let entry = EnterChosen {
                function,
                thunk: 0,
                stack_pointer,
                is_tail_call: function == tail,
                is_only_counted: false,
            };
            calls.enter(&entry, StackId::NONE, time, &mut ended, context);
        }
        calls.returned(0x9000, 50, &mut ended, context);
        let ended = Vec::from_iter(
            ended.iter().map(|call| (call.function, call.parent, call.duration, call.nested_ns)),
        );
        assert_eq!(ended, [(tail, outer, 40, 30), (outer, 0, 50, 40)]);
        assert!(
            context
                .out
                .facts
                .iter()
                .any(|fact| matches!(&fact.what, What::Parked { call, .. } if call.function == elsewhere))
        );
    }
}
