//! The stack pointer in a `jmp_buf`, which glibc scrambles with a secret of the process.

/// # Safety
/// `buffer` must be a `jmp_buf` that has been set.
#[cfg(target_arch = "x86_64")]
pub unsafe fn long_jump_sp(buffer: *const usize) -> usize {
    let secret: usize;
    // SAFETY: a word of the thread's descriptor, and the caller's promise.
    unsafe {
        core::arch::asm!("mov {}, fs:[0x30]", out(reg) secret, options(nostack, pure, readonly));
        buffer.add(6).read().rotate_right(17) ^ secret
    }
}

/// # Safety
/// `buffer` must be a `jmp_buf` that has been set.
#[cfg(target_arch = "aarch64")]
pub unsafe fn long_jump_sp(buffer: *const usize) -> usize {
    // SAFETY: a word of the dynamic linker's, and the caller's promise.
    unsafe {
        crate::loader::glibc::<*const usize>("__pointer_chk_guard")
            .map_or(0, |secret| buffer.add(13).read() ^ secret.read())
    }
}
