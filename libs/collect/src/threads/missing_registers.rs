//! Finds a frame's caller without the frame pointer and the link register. A blocked thread shows neither.
//!
//! Most frames need neither, and a frame that has saved its caller's frame pointer makes that known again. Otherwise
//! the stack is searched for a frame record: a saved frame pointer, followed by a return address.

use crate::processes::address_space::Layout;
use jtrace_symbols::{ADDRESS_MASK, Memory, Registers, Step, StepRule};

/// Stands for the value of such a register. No frame and no code is at this address.
pub const UNKNOWN: u64 = 0xbad;
const MOST_SEARCHED_BYTES: u64 = 64 << 10;

pub fn step(rule: StepRule, from: &Registers, memory: &mut impl Memory, layout: &Layout) -> Step {
    if from.lr == UNKNOWN && rule.needs_link_register() {
        return step_past_caller(from, memory);
    }
    if from.fp != UNKNOWN || !rule.needs_frame_pointer() {
        return rule.step(from, memory);
    }
    let mapped = layout.find(from.address());
    let distance = mapped.and_then(|mapped| {
        mapped.module.frame_pointer_distance(mapped.in_file(from.address()), mapped.in_file(from.pc))
    });
    let by_code = distance.map(|distance| from.sp.wrapping_add(distance));
    // A function that was reached by a jump has no such call, so its own code comes first.
    let may_be_caller = |record, pc| by_code == Some(record) || may_have_called(pc, from.address(), layout);
    let Some(fp) = find_record(by_code.unwrap_or(from.sp), memory, may_be_caller) else {
        return rule.step(from, memory);
    };
    match rule.step(&Registers { fp, ..*from }, memory) {
        Step::Caller(caller) if by_code != Some(fp) => Step::GuessedCaller(caller),
        step => step,
    }
}

/// The caller of a function that calls no other is known only to the link register. Its record leads to the next.
fn step_past_caller(from: &Registers, memory: &mut impl Memory) -> Step {
    match find_record(from.sp, memory, |_, _| true) {
        Some(fp) => StepRule::GENERATED.step(&Registers { fp, interrupted: false, ..*from }, memory),
        None => Step::Lost,
    }
}

/// The unused parts of a frame hold the records of calls that are long over, most of them of other functions.
fn may_have_called(return_address: u64, callee: u64, layout: &Layout) -> bool {
    let Some(caller) = layout.find(return_address) else { return true };
    let target = caller.module.direct_call_before(caller.in_file(return_address));
    let Some(target) = target.filter(|target| !caller.module.binary.is_in_plt(*target)) else { return true };
    // A direct call stays in its file.
    caller.addresses.contains(&callee)
        && caller.module.function_start(caller.in_file(callee)).is_none_or(|start| start == target)
}

fn find_record(
    lowest: u64,
    memory: &mut impl Memory,
    may_be_caller: impl Fn(u64, u64) -> bool,
) -> Option<u64> {
    for record in (lowest..lowest.saturating_add(MOST_SEARCHED_BYTES)).step_by(8) {
        let pc = memory.word(record + 8)? & ADDRESS_MASK;
        if record.is_multiple_of(16)
            && memory.is_return_address(pc) == Some(true)
            && may_be_caller(record, pc)
        {
            return Some(record);
        }
    }
    None
}
