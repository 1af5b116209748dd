use gimli::{Register, Vendor, X86_64};
use iced_x86::{Decoder, DecoderOptions, Mnemonic};

pub const VENDOR: Vendor = Vendor::Default;
pub const SP: Register = X86_64::RSP;
pub const FP: Register = X86_64::RBP;
/// A call leaves the return address on the stack, not in a register.
pub const CALL_PUSHES: bool = true;
/// glibc's signal trampoline has unwind entries of its own.
pub const SIGNAL_FRAME_FP: Option<u64> = None;
pub const ADDRESS_MASK: u64 = u64::MAX;

/// The target of the direct call that `before`, the bytes up to `return_address`, seem to end with.
pub fn direct_call(before: [u8; 5], return_address: u64) -> Option<u64> {
    let [0xe8, offset @ ..] = before else { return None };
    Some(return_address.wrapping_add_signed(i32::from_le_bytes(offset).into()))
}

/// Whether the instruction at `address` is in a short loop with a `pause`. `code` starts at `start`.
pub fn is_in_spin_loop(code: &[u8], start: u64, address: u64) -> bool {
    const MOST_INSTRUCTIONS: usize = 10;
    if !code.windows(2).any(|bytes| bytes == [0xf3, 0x90]) {
        return false;
    }
    // Those bytes may be parts of other instructions, and only decoding forwards tells.
    let mut at = address;
    for _ in 0..MOST_INSTRUCTIONS {
        let Some(rest) = at.checked_sub(start).and_then(|offset| code.get(offset as usize..)) else {
            return false;
        };
        let instruction = Decoder::with_ip(64, rest, at, DecoderOptions::NONE).decode();
        let target = instruction.near_branch_target();
        at = match instruction.mnemonic() {
            Mnemonic::Pause => return true,
            Mnemonic::INVALID | Mnemonic::Ret | Mnemonic::Call => return false,
            Mnemonic::Jmp => target,
            _ if (start..at).contains(&target) => target,
            _ => instruction.next_ip(),
        };
    }
    false
}

/// Here the linker gives the PLT an unwind entry.
pub fn has_pushed_in_plt(_: &[u8]) -> bool {
    false
}

#[cfg(test)]
mod tests {
    use super::is_in_spin_loop;

    #[test]
    fn a_pause_is_found_around_its_loop_and_not_inside_other_instructions() {
        let pause_compare_branch = [0xf3, 0x90, 0x39, 0x07, 0x75, 0xfa, 0xc3];
        assert_eq!(
            [0, 2, 4, 6].map(|at| is_in_spin_loop(&pause_compare_branch, 0x100, 0x100 + at)),
            [true, true, true, false]
        );
        let move_nop_return = [0x89, 0xf3, 0x90, 0xc3];
        assert!(!is_in_spin_loop(&move_nop_return, 0x100, 0x100));
    }
}
