use gimli::{AArch64, Register, Vendor};

pub const VENDOR: Vendor = Vendor::AArch64;
pub const SP: Register = AArch64::SP;
pub const FP: Register = AArch64::X29;
pub const CALL_PUSHES: bool = false;
/// The vDSO's signal trampoline has no unwind entry. Its frame holds fp, lr, sp and pc from this offset.
pub const SIGNAL_FRAME_FP: Option<u64> = Some(128 + 52 * 8);
/// Takes the signature off a return address.
pub const ADDRESS_MASK: u64 = (1 << 48) - 1;

/// The target of the direct call that `before`, the bytes up to `return_address`, end with.
pub fn direct_call([_, word @ ..]: [u8; 5], return_address: u64) -> Option<u64> {
    let word = i32::from_le_bytes(word);
    (word as u32 >> 26 == 0b100101).then(|| return_address.wrapping_add_signed(i64::from(word << 6 >> 4) - 4))
}

/// Whether a `yield`, a `wfe` or an `isb` is next to the instruction at `address`. `code` starts at `start`.
pub fn is_in_spin_loop(code: &[u8], start: u64, address: u64) -> bool {
    const HINTS: [u32; 3] = [0xd503_203f, 0xd503_205f, 0xd503_3fdf];
    const NEAR_BYTES: u64 = 12;
    let words = code.as_chunks().0.iter().zip((start..).step_by(4));
    words
        .filter(|(_, at)| at.abs_diff(address) <= NEAR_BYTES)
        .any(|(word, _)| HINTS.contains(&u32::from_le_bytes(*word)))
}

/// Whether the PLT's first entry, which leads to the dynamic linker, has pushed two words by the end of these bytes.
pub fn has_pushed_in_plt(before: &[u8]) -> bool {
    const PUSH: u32 = 0xa9bf_7bf0;
    const JUMP: u32 = 0xd61f_0220;
    let latest_first = before.as_rchunks().1.iter().rev().map(|word| u32::from_le_bytes(*word));
    latest_first.take_while(|word| *word != JUMP).any(|word| word == PUSH)
}
