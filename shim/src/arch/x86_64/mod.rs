use crate::frame::Frame;
use core::arch::asm;
use core::sync::atomic::AtomicU64;
use jtrace_protocol::message::Registers;

pub const REGISTER_ARGUMENTS: usize = 6;
pub const SYS_FORK: Option<libc::c_long> = Some(libc::SYS_fork);
/// `R_X86_64_GLOB_DAT` and `R_X86_64_JUMP_SLOT`.
pub const GOT_RELOCATIONS: [u32; 2] = [6, 7];

/// # Safety
/// As for `sys::raw`.
#[inline(always)]
pub unsafe fn syscall(number: libc::c_long, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    // SAFETY: the caller's promise.
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c,
            in("r10") d, in("r8") e, in("r9") f, lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result
}

/// Rust's `thread_local!` would go through `__tls_get_addr`, which may allocate.
#[inline(always)]
pub fn thread_block() -> *const u8 {
    let block;
    // SAFETY: the initial-exec sequence, which reads only the thread pointer and our GOT.
    unsafe {
        asm!("mov {0}, fs:[0]", "add {0}, [rip + jtrace_thread@GOTTPOFF]", out(reg) block,
            options(nostack, pure, nomem));
    }
    block
}

/// Indivisible for this thread's signal handlers, without the cost of a locked instruction.
#[inline(always)]
pub fn add(counter: &AtomicU64, amount: u64) {
    // SAFETY: a live counter that no other thread writes.
    unsafe { asm!("add [{}], {}", in(reg) counter.as_ptr(), in(reg) amount, options(nostack)) };
}

/// Builds a `va_list` behind the 6 integer and 8 vector registers that the stub saved.
pub fn start_va_list(frame: &mut Frame, named: usize) -> usize {
    // Each offset leads from the start of the saved registers to the first unnamed one of its kind.
    let integer_offset = named * 8;
    let vector_offset = REGISTER_ARGUMENTS * 8;
    let offsets = integer_offset | vector_offset << 32;
    let list = [offsets, frame.stack_arguments() as usize, frame.scratch.as_ptr() as usize];
    frame.scratch[22..25].copy_from_slice(&list);
    &raw const frame.scratch[22] as usize
}

/// The pc, sp, fp and lr of the function that this is inlined into, which must itself make calls.
#[inline(always)]
pub fn registers() -> Registers {
    let (pc, sp, fp);
    // SAFETY: only reads registers. Without `nostack`, the frame is whole at this point.
    unsafe {
        asm!("mov rcx, rsp", "mov rdx, rbp", "lea rax, [rip]", out("rax") pc, out("rcx") sp, out("rdx") fp)
    };
    Registers { pc, sp, fp, lr: 0 }
}

/// The stack pointer in a `jmp_buf`, which glibc scrambles with a secret of the process.
///
/// # Safety
/// `buffer` must be a `jmp_buf` that has been set.
pub unsafe fn long_jump_sp(buffer: *const usize) -> usize {
    let secret: usize;
    // SAFETY: a word of the thread's descriptor, and the caller's promise.
    unsafe {
        asm!("mov {}, fs:[0x30]", out(reg) secret, options(nostack, pure, readonly));
        buffer.add(6).read().rotate_right(17) ^ secret
    }
}
