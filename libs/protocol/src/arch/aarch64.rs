//! AArch64. The head is stored with release order; the acquiring load of the tail in `Producer::renew`
//! keeps these stores from overtaking the consumer's reads.

use crate::ring::{CAPACITY, Producer, Ring};
use core::arch::asm;
use core::mem::offset_of;

/// The kernel lists this clock source only while it trusts the counter.
pub const COUNTER_CLOCKSOURCE: &str = "arch_sys_counter";

/// Read with no barrier before it: one would cost more than the tick of error that it saves.
#[inline(always)]
pub fn counter() -> u64 {
    let ticks;
    // SAFETY: Linux lets user code read the virtual counter.
    unsafe { asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nostack, preserves_flags)) };
    ticks
}

pub fn counter_hz() -> Option<u64> {
    let hz: u64;
    // SAFETY: readable wherever the counter is.
    unsafe { asm!("mrs {}, cntfrq_el0", out(reg) hz, options(nomem, nostack, preserves_flags)) };
    Some(hz).filter(|hz| *hz != 0)
}

/// The words of a `ucontext_t` that hold pc, sp, fp and lr.
pub const CONTEXT_REGISTERS: [usize; 4] = [55, 54, 52, 53];

/// The kernel's numbers for the same registers in perf events.
pub const PERF_REGISTERS: [u64; 4] = [32, 31, 29, 30];

pub const ELF_MACHINE: u16 = 183;

/// Called from assembly, which spares the hooks from saving registers around it.
#[inline(always)]
pub fn commit_call(producer: &Producer, [first, second, third]: [u64; 3]) -> u64 {
    let token;
    // SAFETY: it writes three words at a masked offset of the producer's ring, if there is one.
    unsafe {
        asm!("bl jtrace_commit_call", in("x12") producer, in("x13") first, in("x14") second, in("x15") third,
            out("x11") token, out("x8") _, out("x9") _, out("x10") _, out("x30") _, options(nostack));
    }
    token
}

#[inline(always)]
pub fn prefetch(word: *const u64) {
    // SAFETY: a prefetch never faults.
    unsafe { asm!("prfm pldl1keep, [{}]", in(reg) word, options(nostack, readonly, preserves_flags)) };
}

core::arch::global_asm!(
    ".pushsection .text.jtrace_commit, \"ax\", @progbits",
    ".irp name, jtrace_commit_call, jtrace_commit_call_done, jtrace_commit_parts, jtrace_commit_parts_done",
    ".globl \\name; .hidden \\name",
    ".endr",
    ".p2align 6",
    ".cfi_startproc",
    "jtrace_commit_call:",
    "    ldp x8, x9, [x12]",
    "    cbz x8, 9f",
    "    ldr x10, [x8]",
    "    add x11, x10, 24",
    "    cmp x11, x9",
    "    b.hi 9f",
    "    and x10, x10, {mask}",
    "    add x10, x8, x10",
    "    prfm pstl1keep, [x10, {words} + {ahead}]",
    "    stp x13, x14, [x10, {words}]",
    "    str x15, [x10, {words} + 16]",
    "    stlr x11, [x8]",
    "jtrace_commit_call_done:",
    "    ret",
    "9:  mov x11, 0",
    "    ret",
    // x1, x2: the words and their size. x3, x4: the text and its size.
    "jtrace_commit_parts:",
    "    ldp x8, x9, [x0]",
    "    cbz x8, 9f",
    "    ldr x10, [x8]",
    "    add x11, x2, x4",
    "    add x11, x11, 7",
    "    and x11, x11, -8",
    "    add x11, x11, x10",
    "    cmp x11, x9",
    "    b.hi 9f",
    "    and x10, x10, {mask}",
    "    add x10, x8, x10",
    "    add x10, x10, {words}",
    "    mov x12, 0",
    "2:  ldr x13, [x1, x12]",
    "    str x13, [x10, x12]",
    "    add x12, x12, 8",
    "    cmp x12, x2",
    "    b.lo 2b",
    "    add x10, x10, x2",
    "    mov x12, x4",
    "3:  subs x12, x12, 16",
    "    b.lo 4f",
    "    ldr q16, [x3, x12]",
    "    str q16, [x10, x12]",
    "    b 3b",
    "4:  add x12, x12, 16",
    "5:  subs x12, x12, 1",
    "    b.lo 6f",
    "    ldrb w13, [x3, x12]",
    "    strb w13, [x10, x12]",
    "    b 5b",
    "6:  stlr x11, [x8]",
    "jtrace_commit_parts_done:",
    "    mov x0, x11",
    "    ret",
    "9:  mov x0, 0",
    "    ret",
    ".cfi_endproc",
    ".popsection",
    words = const offset_of!(Ring, words),
    mask = const CAPACITY - 8,
    ahead = const super::PREFETCH_BYTES,
);

const _: () = assert!(offset_of!(Producer, ring) == 0 && offset_of!(Producer, limit) == 8);
const _: () = assert!(offset_of!(Ring, head) == 0);
