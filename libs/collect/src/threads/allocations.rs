//! Turns a thread's messages about memory into facts. Any thread may free a block, so the last stage pairs them.

use super::context::Context;
use super::unwind::Unwound;
use crate::facts::{MemoryFact, NewBlock, What};
use jtrace_protocol::memory::{CERTAIN, Kind};
use jtrace_protocol::message::{Allocated, ExitBegan, Freed, Remapped};
use jtrace_trace::StackId;
use std::sync::atomic::Ordering::Relaxed;

/// When a message was sent, and its stack unless there was no room for it.
pub struct AllocatorCall {
    pub ticks: u64,
    pub time: u64,
    pub stack: Option<Unwound>,
}

impl AllocatorCall {
    fn block(&self, kind: Kind, address: u64, bytes: u64, mean_gap: u64, context: &Context) -> NewBlock {
        let stack = self.stack.as_ref().map_or(StackId::NONE, |stack| stack.id(context));
        NewBlock { kind, address, bytes, mean_gap, stack, ticks: self.ticks }
    }
}

pub fn take_allocated(message: &Allocated, call: &AllocatorCall, context: &mut Context) {
    let &Allocated { kind, address, bytes, mean_gap, .. } = message;
    let is_allocators =
        |stack: &Unwound| context.process.space.is_allocators_call(&context.layout, &stack.return_addresses);
    // The blocks that an allocator cuts from it are what counts.
    if kind == Kind::Mapped && call.stack.as_ref().is_some_and(is_allocators) {
        return;
    }
    let block = call.block(kind, address, bytes, mean_gap, context);
    context.tell(call.time, What::Memory(MemoryFact::Allocated(block)));
}

pub fn take_remapped(message: &Remapped, call: &AllocatorCall, context: &mut Context) {
    let &Remapped { old_address, old_bytes, since_ticks, address, bytes, .. } = message;
    let old = Freed { kind: Kind::Mapped, address: old_address, bytes: old_bytes, since_ticks };
    let new = call.block(Kind::Mapped, address, bytes, CERTAIN, context);
    context.tell(call.time, What::Memory(MemoryFact::Remapped(old, new)));
}

pub fn take_exit(message: &ExitBegan, time: u64, context: &mut Context) {
    if !message.is_only_python || context.process.is_python_itself.load(Relaxed) {
        context.tell(time, What::Memory(MemoryFact::ExitBegan));
    }
}

/// About how many calls to the allocator a sample stands for, with their frees.
pub fn calls_behind(message: &Allocated) -> u64 {
    2 * (message.mean_gap / message.bytes.max(8)).min(1 << 20)
}
