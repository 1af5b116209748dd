//! Corrects the unwind entry of the routine with which glibc binds a symbol at its first call, on AArch64.
//!
//! The PLT pushes two words before it jumps there, the second being the return address. The entry finds that word
//! but leaves both in the caller's frame, so the caller would be unwound from the wrong place and appear twice.

use super::rule::{Base, FrameRule, Place, Rule};

const PUSHED_BYTES: i32 = 16;
const BTI_BYTES: u64 = 4;
/// No true entry has this: the stack above the CFA is the caller's.
const IN_CALLERS_FRAME: Place = (Base::Cfa, 8);
/// The same word, once the frame includes what the PLT pushed.
const IN_OWN_FRAME: Place = (Base::Cfa, -8);

/// The rule at `address` in a function of the dynamic linker, which begins at `start`. `rule_at` reads its entry.
pub fn corrected_rule(start: u64, address: u64, rule_at: impl Fn(u64) -> Option<Rule>) -> Option<Rule> {
    let as_written = rule_at(address);
    let mut corrected = as_written.and_then(with_pushed_words);
    // The entry says nothing of the two words until after a leading `bti`.
    if corrected.is_none() && address == start {
        let after_bti = start.wrapping_add(BTI_BYTES);
        corrected = rule_at(after_bti).and_then(with_pushed_words);
    }
    corrected.or(as_written)
}

/// `None` for a rule that does not have the fault.
fn with_pushed_words(rule: Rule) -> Option<Rule> {
    let Rule::Frame(frame) = rule else { return None };
    let FrameRule { cfa: (Base::Sp, offset), fp: None, return_address: Some(IN_CALLERS_FRAME), .. } = frame
    else {
        return None;
    };
    let frame_bytes = offset.checked_add(PUSHED_BYTES)?;
    // Once the words are popped, the return address is back in the link register.
    let return_address = if frame_bytes == 0 { None } else { Some(IN_OWN_FRAME) };
    Some(Rule::Frame(FrameRule::plain((Base::Sp, frame_bytes), None, return_address)))
}
