use crate::frame::Frame;
use core::arch::asm;
use core::sync::atomic::AtomicU64;
use jtrace_protocol::message::Registers;

pub const REGISTER_ARGUMENTS: usize = 8;
pub const SYS_FORK: Option<libc::c_long> = None;
/// `R_AARCH64_GLOB_DAT` and `R_AARCH64_JUMP_SLOT`.
pub const GOT_RELOCATIONS: [u32; 2] = [1025, 1026];

/// # Safety
/// As for `sys::raw`.
#[inline(always)]
pub unsafe fn syscall(number: libc::c_long, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    // SAFETY: the caller's promise.
    unsafe {
        asm!("svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c,
            in("x3") d, in("x4") e, in("x5") f, options(nostack));
    }
    result
}

/// Rust's `thread_local!` would go through a TLS descriptor, which may allocate.
#[inline(always)]
pub fn thread_block() -> *const u8 {
    let block;
    // SAFETY: the initial-exec sequence, which reads only the thread pointer and our GOT.
    unsafe {
        asm!("mrs {0}, tpidr_el0", "adrp {1}, :gottprel:jtrace_thread",
            "ldr {1}, [{1}, :gottprel_lo12:jtrace_thread]", "add {0}, {0}, {1}", out(reg) block, out(reg) _,
            options(nostack, pure, nomem, preserves_flags));
    }
    block
}

/// Indivisible for this thread's signal handlers: a signal in between makes the store fail.
#[inline(always)]
pub fn add(counter: &AtomicU64, amount: u64) {
    // SAFETY: a live counter.
    unsafe {
        asm!("2: ldxr {0}, [{2}]", "add {0}, {0}, {3}", "stxr {1:w}, {0}, [{2}]", "cbnz {1:w}, 2b",
            out(reg) _, out(reg) _, in(reg) counter.as_ptr(), in(reg) amount, options(nostack, preserves_flags));
    }
}

/// Builds a `va_list` behind the 8 integer and 8 vector registers that the stub saved.
pub fn start_va_list(frame: &mut Frame, named: usize) -> usize {
    let integers_end = &raw const frame.scratch[8] as usize;
    let vectors_end = &raw const frame.scratch[24] as usize;
    // Each offset leads back from the end of its registers to the first unnamed one.
    let integer_offset = named as i32 * 8 - 64;
    let vector_offset = -128_i32;
    let offsets = integer_offset as u32 as usize | (vector_offset as u32 as usize) << 32;
    let list = [frame.stack_arguments() as usize, integers_end, vectors_end, offsets];
    frame.scratch[24..28].copy_from_slice(&list);
    vectors_end
}

/// The pc, sp, fp and lr of the function that this is inlined into, which must itself make calls.
#[inline(always)]
pub fn registers() -> Registers {
    let (pc, sp, fp);
    // SAFETY: only reads registers. Without `nostack`, the frame is whole at this point.
    unsafe { asm!("mov x10, sp", "mov x11, x29", "adr x9, .", out("x9") pc, out("x10") sp, out("x11") fp) };
    Registers { pc, sp, fp, lr: 0 }
}

/// The stack pointer in a `jmp_buf`, which glibc scrambles with a secret of the process.
///
/// # Safety
/// `buffer` must be a `jmp_buf` that has been set.
pub unsafe fn long_jump_sp(buffer: *const usize) -> usize {
    // SAFETY: a word of the dynamic linker's, and the caller's promise.
    unsafe {
        crate::loader::glibc::<*const usize>("__pointer_chk_guard")
            .map_or(0, |secret| buffer.add(13).read() ^ secret.read())
    }
}
