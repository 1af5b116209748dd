//! x86-64. Stores become visible in program order, so a plain store of the head releases the record.

use crate::ring::{CAPACITY, Producer, Ring};
use core::mem::offset_of;

/// The kernel lists this clock source only while it trusts the counter.
pub const COUNTER_CLOCKSOURCE: &str = "tsc";

#[inline(always)]
pub fn counter() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// The processor does not state it.
pub fn counter_hz() -> Option<u64> {
    None
}

/// The words of a `ucontext_t` that hold pc, sp, fp and, in place of lr, pc again.
pub const CONTEXT_REGISTERS: [usize; 4] = [21, 20, 15, 21];

/// The kernel's numbers for the same registers in perf events.
pub const PERF_REGISTERS: [u64; 4] = [8, 7, 6, 8];

pub const ELF_MACHINE: u16 = 62;

/// Called from assembly, which spares the hooks from saving registers around it.
#[inline(always)]
pub fn commit_call(producer: &Producer, [first, second, third]: [u64; 3]) -> u64 {
    let token;
    // SAFETY: it writes three words at a masked offset of the producer's ring, if there is one.
    unsafe {
        core::arch::asm!("call jtrace_commit_call", in("r10") producer, in("r11") first, in("rdx") second,
            in("rcx") third, out("rax") token, out("r8") _, out("r9") _);
    }
    token
}

#[inline(always)]
pub fn prefetch(word: *const u64) {
    // SAFETY: a prefetch never faults.
    unsafe { core::arch::x86_64::_mm_prefetch::<{ core::arch::x86_64::_MM_HINT_T0 }>(word.cast()) }
}

core::arch::global_asm!(
    ".pushsection .text.jtrace_commit, \"ax\", @progbits",
    ".irp name, jtrace_commit_call, jtrace_commit_call_done, jtrace_commit_parts, jtrace_commit_parts_done",
    ".globl \\name; .hidden \\name",
    ".endr",
    ".p2align 6",
    ".cfi_startproc",
    "jtrace_commit_call:",
    "    mov r8, [r10 + {ring}]",
    "    test r8, r8",
    "    jz 9f",
    "    mov r9, [r8 + {head}]",
    "    lea rax, [r9 + 24]",
    "    cmp rax, [r10 + {limit}]",
    "    ja 9f",
    "    and r9d, {mask}",
    "    prefetchw [r8 + r9 + {words} + {ahead}]",
    "    mov [r8 + r9 + {words}], r11",
    "    mov [r8 + r9 + {words} + 8], rdx",
    "    mov [r8 + r9 + {words} + 16], rcx",
    "    mov [r8 + {head}], rax",
    "jtrace_commit_call_done:",
    "    ret",
    "9:  xor eax, eax",
    "    ret",
    // rsi, rdx: the words and their size. rcx, r8: the text and its size.
    "jtrace_commit_parts:",
    "    mov r9, [rdi + {ring}]",
    "    test r9, r9",
    "    jz 9b",
    "    mov r10, [r9 + {head}]",
    "    lea rax, [rdx + r8 + 7]",
    "    and rax, -8",
    "    add rax, r10",
    "    cmp rax, [rdi + {limit}]",
    "    ja 9b",
    "    and r10d, {mask}",
    "    lea r10, [r9 + r10 + {words}]",
    "    xor r11d, r11d",
    "2:  movq xmm0, [rsi + r11]",
    "    movq [r10 + r11], xmm0",
    "    add r11, 8",
    "    cmp r11, rdx",
    "    jb 2b",
    "    add r10, rdx",
    "    mov r11, r8",
    "3:  sub r11, 16",
    "    jb 4f",
    "    movups xmm0, [rcx + r11]",
    "    movups [r10 + r11], xmm0",
    "    jmp 3b",
    "4:  add r11, 16",
    "    movq xmm0, rax",
    "5:  sub r11, 1",
    "    jb 6f",
    "    mov al, [rcx + r11]",
    "    mov [r10 + r11], al",
    "    jmp 5b",
    "6:  movq rax, xmm0",
    "    mov [r9 + {head}], rax",
    "jtrace_commit_parts_done:",
    "    ret",
    ".cfi_endproc",
    ".popsection",
    ring = const offset_of!(Producer, ring),
    limit = const offset_of!(Producer, limit),
    head = const offset_of!(Ring, head),
    words = const offset_of!(Ring, words),
    mask = const CAPACITY - 8,
    ahead = const super::PREFETCH_BYTES,
);
