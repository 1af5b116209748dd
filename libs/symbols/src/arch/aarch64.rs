use gimli::{AArch64, Register, Vendor};

pub const VENDOR: Vendor = Vendor::AArch64;
pub const SP: Register = AArch64::SP;
pub const FP: Register = AArch64::X29;
pub const CALL_PUSHES: bool = false;
/// The vDSO's signal trampoline has no unwind entry. Its frame holds fp, lr, sp and pc from this offset.
pub const SIGNAL_FRAME_FP: Option<u64> = Some(128 + 52 * 8);
/// Takes the signature off a return address.
pub const ADDRESS_MASK: u64 = (1 << 48) - 1;
