//! Decides whose time a sample of a running thread is: the program's, a timed call's, or jtrace's.

use super::account::Account;
use super::calls::CallTracker;
use super::context::Context;
use super::python::PythonStack;
use super::stack_memory::{StackCopy, StackMemory};
use super::unwind::{Start, Unwound, unwind};
use crate::sources::perf::CopiedStack;
use jtrace_protocol::message::Registers;

/// Frames beyond a copy are read from the thread only this soon after the copy was made.
const LATEST_READ_NS: u64 = 3_000_000;

/// Also notes in the output if the stack was deeper than its copy.
pub fn unwind_copy(
    registers: Registers,
    start: Start,
    copy: StackCopy,
    python: Option<PythonStack>,
    time: u64,
    context: &mut Context,
) -> Unwound {
    let is_fresh = context.process.is_visible && context.clock.now() < time + LATEST_READ_NS;
    let mut memory = StackMemory::new(registers.sp, copy, is_fresh.then_some(context.tid));
    let unwound = unwind(registers, start, &mut memory, python, context);
    context.out.has_deep_stacks |= memory.has_run_out;
    unwound
}

/// For a sample by perf events.
pub fn unwind_sample(stack: &CopiedStack, time: u64, context: &mut Context) -> Unwound {
    unwind_copy(stack.registers, Start::Interrupted, StackCopy::Bytes(&stack.bytes), None, time, context)
}

#[derive(PartialEq, Eq)]
enum Whose {
    Program,
    /// The program's too, in a handler or a callback.
    ProgramInsideCall,
    Call,
    Jtrace,
}

fn whose(
    unwound: &Unwound,
    time: u64,
    calls: &mut CallTracker,
    account: &mut Account,
    context: &mut Context,
) -> Whose {
    let is_stub_call =
        calls.open.innermost().is_some_and(|call| !call.info().is_cuda && !call.info().is_fork);
    // A thread may leave a call in a way that we do not see, such as by `setcontext`.
    if is_stub_call
        && unwound.is_whole
        && !unwound.passes_stub
        && !unwound.is_in_jtrace
        && unwound.runs_own_code
    {
        calls.leave_innermost(time, account, context);
    }
    if calls.open.is_empty() {
        return if unwound.is_in_jtrace { Whose::Jtrace } else { Whose::Program };
    }
    let is_callback = unwound.runs_own_code && !unwound.is_in_jtrace && !calls.open.is_in_opaque_call();
    if is_callback { Whose::ProgramInsideCall } else { Whose::Call }
}

pub fn take_cpu_sample(
    unwound: &Unwound,
    ns: u64,
    time: u64,
    calls: &mut CallTracker,
    account: &mut Account,
    context: &mut Context,
) {
    match whose(unwound, time, calls, account, context) {
        Whose::Call => account.add_sample_of_call(ns),
        Whose::Jtrace => account.add_sample_of_jtrace(ns),
        whose => {
            let stack = unwound.id(context);
            calls.python.gil.add_sample(stack);
            account.add_cpu_sample(stack, ns, time, whose == Whose::ProgramInsideCall, context)
        }
    }
    // A wait for the GIL is many calls, and a mark between two of them would cut off its earlier part.
    if calls.open.is_empty() && !calls.python.gil.is_awaited() {
        calls.steps.mark(time, account, context);
    }
}

pub fn take_fault_sample(
    unwound: &Unwound,
    time: u64,
    calls: &mut CallTracker,
    account: &mut Account,
    context: &mut Context,
) {
    if whose(unwound, time, calls, account, context) == Whose::Program {
        account.add_fault_sample(unwound.id(context), time, context);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Sampling;
    use crate::threads::context::testing::context;
    use crate::threads::open_calls::OpenCall;
    use jtrace_trace::Call;

    #[test]
    fn a_sample_between_two_timed_waits_leaves_a_wait_for_the_gil_whole() {
        const SECOND: u64 = 1_000_000_000;
        let context = &mut context(Sampling::by_timer(250, 1_000_000));
        let calls = &mut CallTracker::default();
        let account = &mut Account::default();
        let open = &OpenCall::default();
        calls.python.gil.begin_waiting(open, context);
        take_cpu_sample(&Unwound::default(), 4_000_000, SECOND, calls, account, context);
        calls.python.gil.have_waited(open, &Call { start: SECOND, duration: SECOND, ..Call::default() });
        calls.python.gil.end_wait(&mut calls.steps, account, context);
        assert_eq!(Vec::from_iter(context.out.steps.iter().map(|step| step.duration)), [2 * SECOND]);
    }
}
