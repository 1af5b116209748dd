use gimli::{Register, Vendor, X86_64};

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
