//! Walks a stack from frame to frame. The bytes themselves go no further.
//!
//! A stack is whole only if every step was by a table or by the code, from bytes of one instant. Frames that were
//! guessed, or read from the thread a moment later, are kept where they are plausible, in a stack that counts as cut.

use super::context::Context;
use super::missing_registers::{self, UNKNOWN};
use super::python::{NativeFrame, PythonStack, PythonWait};
use super::stack_memory::{StackCopy, StackMemory};
use crate::processes::address_space::Mapped;
use crate::sources::procfs::Blocked;
use jtrace_protocol::message;
use jtrace_symbols::{Memory, Registers, Step, StepRule};
use jtrace_trace::{LocationId, StackId};
use std::sync::atomic::Ordering::Relaxed;

const MAX_DEPTH: usize = 2048;
/// Little of a larger frame is ever written, so its inner end stays as it was after the function has returned.
/// Its caller is believed only if that calls it by name.
const LARGEST_FRAME_TRUSTED: u64 = 8 << 10;

#[derive(Default)]
pub struct Unwound {
    /// Innermost first.
    locations: Vec<LocationId>,
    pub is_whole: bool,
    /// The thread was running our hooks.
    pub is_in_jtrace: bool,
    /// A frame is that of our stub, so the thread was inside a function that we interpose.
    pub passes_stub: bool,
    /// Inside that function, or anywhere if there is none, it was running code that is not the runtime's.
    pub runs_own_code: bool,
    pub python_wait: PythonWait,
    /// The addresses of the frames inside the innermost that is not glibc's.
    pub glibc_frames: Vec<u64>,
    /// Those of the native frames, innermost first. They tell whether an allocator made a mapping.
    /// The first may be where the thread was interrupted.
    pub return_addresses: Vec<u64>,
}

impl Unwound {
    pub fn id(&self, context: &Context) -> StackId {
        context.tables().stacks.id(&self.locations, !self.is_whole)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// The program counter is where the thread was interrupted.
    Interrupted,
    /// It is a return address.
    InCall,
}

pub fn unwind(
    from: message::Registers,
    start: Start,
    memory: &mut StackMemory,
    python: Option<PythonStack>,
    context: &mut Context,
) -> Unwound {
    let mut native_frames = Vec::new();
    let message::Registers { pc, sp, fp, lr } = from;
    let mut registers = Registers::new(pc, sp, fp, lr, start == Start::Interrupted);
    let mut unwound = Unwound {
        locations: Vec::with_capacity(32),
        return_addresses: Vec::with_capacity(32),
        ..Unwound::default()
    };
    let mut is_certain = true;
    let mut is_guessed = false;
    let mut callee: Option<Registers> = None;
    for _ in 0..MAX_DEPTH {
        if !move_to_real_code(&mut registers, context) {
            unwound.is_in_jtrace |= callee.is_none();
            break;
        }
        if is_guessed && !may_be_code(&registers, context) {
            break;
        }
        if memory.has_run_out && !callee.is_some_and(|callee| could_have_called(&registers, &callee, context))
        {
            break;
        }
        let rule = add_frame(&mut unwound, &registers, callee.as_ref(), context);
        if python.is_some() {
            native_frames.push(NativeFrame::new(&registers, unwound.locations.len(), context));
        }
        is_certain &= rule.is_some();
        let process_memory = &mut ProcessMemory { stack: memory, context };
        let usable_rule = rule.unwrap_or(StepRule::GENERATED);
        let step = missing_registers::step(usable_rule, &registers, process_memory, &context.layout);
        is_guessed = rule.is_some() && matches!(step, Step::GuessedCaller(_));
        is_certain &= !memory.has_run_out && !is_guessed;
        match step {
            Step::Caller(caller) | Step::GuessedCaller(caller) => {
                callee = Some(std::mem::replace(&mut registers, caller))
            }
            Step::Root => {
                unwound.is_whole = is_certain;
                break;
            }
            Step::Lost => break,
        }
    }
    if let Some(python) = python {
        unwound.python_wait = python.kind_of_wait(&native_frames);
        unwound.locations = python.join(&unwound.locations, &native_frames, unwound.is_whole);
        unwound.is_whole &= python.is_whole;
    }
    unwound
}

/// For a thread that stands still in the kernel.
pub fn unwind_blocked(blocked: &Blocked, python: Option<PythonStack>, context: &mut Context) -> Unwound {
    let registers = message::Registers { pc: blocked.pc, sp: blocked.sp, fp: UNKNOWN, lr: UNKNOWN };
    let memory = &mut StackMemory::new(blocked.sp, StackCopy::None, Some(context.tid));
    unwind(registers, Start::Interrupted, memory, python, context)
}

struct ProcessMemory<'walk, 'bytes, 'job> {
    stack: &'walk mut StackMemory<'bytes>,
    context: &'walk Context<'job>,
}

impl Memory for ProcessMemory<'_, '_, '_> {
    #[inline]
    fn word(&mut self, address: u64) -> Option<u64> {
        self.stack.word(address)
    }

    fn is_return_address(&self, address: u64) -> Option<bool> {
        let mapped = self.context.layout.find(address.wrapping_sub(1))?;
        Some(mapped.module.is_return_address(mapped.in_file(address)))
    }
}

/// In assembly that uses the frame pointer for data, a guess leads anywhere.
fn may_be_code(registers: &Registers, context: &Context) -> bool {
    context.layout.find(registers.address()).is_some()
        || context.process.space.has_generated_code.load(Relaxed)
}

/// Sees through a thunk or a trampoline. Returns false for a part of one that stands for no instruction.
fn move_to_real_code(registers: &mut Registers, context: &mut Context) -> bool {
    let space = &context.process.space;
    if !registers.interrupted {
        registers.pc = space.past_thunk(&context.layout, registers.pc);
    }
    // Trampolines may be in a gap of their module, and nothing returns to them.
    let mapped = context.layout.find(registers.address());
    if let Some(mapped) = mapped
        && (!registers.interrupted || mapped.module.binary.is_code(mapped.in_file(registers.pc)))
    {
        return true;
    }
    let is_in_module = mapped.is_some();
    match space.patches_at(registers.pc).map(|patches| patches.origin(registers.pc)) {
        Some(Some(origin)) => registers.pc = origin,
        Some(None) => return false,
        None if is_in_module => {}
        None => context.look_for_new_code(),
    }
    true
}

/// Returns how to leave the frame, unless its code is in no file.
fn add_frame(
    unwound: &mut Unwound,
    registers: &Registers,
    callee: Option<&Registers>,
    context: &Context,
) -> Option<StepRule> {
    let tables = context.tables();
    let Some(mapped @ Mapped { module, .. }) = context.layout.find(registers.address()) else {
        context.process.space.has_generated_code.store(true, Relaxed);
        unwound.locations.push(context.generated_location(registers.address()));
        unwound.runs_own_code |= !unwound.passes_stub;
        return None;
    };
    let frame = module.frame(mapped.in_file(registers.address()), !registers.interrupted, tables);
    if module.is_jtrace {
        unwound.passes_stub |= registers.pc == context.layout.stub_return;
        unwound.is_in_jtrace |= callee.is_none();
        return Some(frame.rule);
    }
    if module.is_glibc && unwound.glibc_frames.len() == unwound.locations.len() {
        unwound.glibc_frames.push(registers.address());
    }
    let has_left_file = !callee.is_some_and(|callee| mapped.addresses.contains(&callee.address()));
    if has_left_file && !registers.interrupted {
        unwound.locations.extend(module.tail_caller(mapped.in_file(registers.pc), tables));
    }
    unwound.locations.push(frame.location);
    unwound.return_addresses.push(registers.pc);
    unwound.runs_own_code |= !unwound.passes_stub && !module.is_runtime;
    Some(frame.rule)
}

/// For a frame that was read late: false if its call instruction shows that it now belongs to another call.
fn could_have_called(caller: &Registers, callee: &Registers, context: &Context) -> bool {
    let Some(mapped) = context.layout.find(caller.address()) else { return false };
    let target = mapped.module.direct_call_before(mapped.in_file(caller.pc));
    if let Some(target) = target.filter(|_| mapped.addresses.contains(&callee.address())) {
        return mapped.module.function_start(mapped.in_file(callee.address())) == Some(target);
    }
    let is_small = caller.sp.wrapping_sub(callee.sp) <= LARGEST_FRAME_TRUSTED;
    is_small && target.is_none_or(|target| mapped.module.binary.is_in_plt(target))
}
