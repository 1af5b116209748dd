//! Where to start unwinding from, in Rust code that no stub has called.

/// The pc, sp, fp and lr of the function that this is inlined into, which must itself make calls.
#[inline(always)]
pub fn registers() -> [u64; 4] {
    let (pc, sp, fp): (u64, u64, u64);
    // SAFETY: only reads registers. Without `nostack`, the frame is whole at this point.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!("mov rcx, rsp", "mov rdx, rbp", "lea rax, [rip]", out("rax") pc, out("rcx") sp, out("rdx") fp);
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("mov x10, sp", "mov x11, x29", "adr x9, .", out("x9") pc, out("x10") sp, out("x11") fp);
    }
    [pc, sp, fp, 0]
}
