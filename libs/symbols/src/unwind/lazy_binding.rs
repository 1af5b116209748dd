//! Corrects the unwind entry of the routine with which glibc binds a symbol at its first call, on AArch64.
//!
//! The PLT pushes two words before it jumps there, the second being the return address. The entry finds that word
//! but leaves both in the caller's frame, so the caller would be unwound from the wrong place and appear twice.

use super::rule::{Base, FrameRule, Place, Rule};

const PUSHED_BYTES: i32 = 16;
const INSTRUCTION_BYTES: u64 = 4;
/// No true entry has this: the stack above the CFA is the caller's.
const IN_CALLERS_FRAME: Place = (Base::Cfa, 8);

/// `None` unless the function that begins at `start` has this fault. `rule_at` reads its entry.
pub fn corrected_rule(start: u64, address: u64, rule_at: impl Fn(u64) -> Option<Rule>) -> Option<Rule> {
    // The entry says nothing of the two words until after a leading `bti`.
    let after_first = || (address == start).then(|| rule_at(start.wrapping_add(INSTRUCTION_BYTES)))?;
    rule_at(address).and_then(correct).or_else(|| after_first().and_then(correct))
}

fn correct(rule: Rule) -> Option<Rule> {
    let Rule::Frame(frame @ FrameRule { cfa: (Base::Sp, offset), fp: None, .. }) = rule else { return None };
    if frame.return_address != Some(IN_CALLERS_FRAME) {
        return None;
    }
    let frame_bytes = offset.checked_add(PUSHED_BYTES)?;
    let is_popped = frame_bytes == 0;
    let return_address = (!is_popped).then_some((Base::Cfa, IN_CALLERS_FRAME.1 - PUSHED_BYTES));
    Some(Rule::Frame(FrameRule::plain((Base::Sp, frame_bytes), None, return_address)))
}
