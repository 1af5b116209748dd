// Chosen functions; see functions.rs. Callers may keep values in any register but x16, x17 and x30, so these
// stubs change no other.

.macro jtrace_in_save_area
    .cfi_def_cfa_offset 80
    .cfi_offset x30, -8
.endm

.macro jtrace_save_scratch
    stp x8, x9, [sp, -80]!
    .cfi_def_cfa_offset 80
    stp x10, x11, [sp, 16]
    stp x12, x13, [sp, 32]
    stp x14, x15, [sp, 48]
    stp x17, x30, [sp, 64]
    jtrace_in_save_area
.endm

.macro jtrace_restore_scratch
    ldp x17, x30, [sp, 64]
    .cfi_restore x30
    ldp x14, x15, [sp, 48]
    ldp x12, x13, [sp, 32]
    ldp x10, x11, [sp, 16]
    ldp x8, x9, [sp], 80
    .cfi_def_cfa_offset 0
.endm

.macro jtrace_address register, symbol
    adrp \register, \symbol
    add \register, \register, :lo12:\symbol
.endm

// Leaves the thread's block in x12, or goes to `slowly`.
.macro jtrace_ready slowly
    jtrace_thread_block x12, x8
    ldr x8, [x12, {switches}]
    cbz x8, \slowly
    ldrb w8, [x8, {function_switch}]
    cmp w8, 1
    b.ne \slowly
.endm

// A trampoline has put the relocated function in x17. The word before that is a record's header.
.p2align 6
jtrace_private jtrace_function_enter
    .cfi_startproc
    jtrace_save_scratch
    jtrace_ready 7f
    ldur x13, [x17, -8]
    add x15, sp, 80
    jtrace_address x16, jtrace_thunks
    sub x10, x30, x16
    cmp x10, {thunks} * 16
    b.lo 5f
    jtrace_address x9, {sites}
    lsr x10, x30, 2
2:  and x10, x10, {thunks} - 1
    ldr x8, [x9, x10, lsl 3]
    cmp x8, x30
    b.ne 4f
    orr x13, x13, x10, lsl 36
    add x16, x16, x10, lsl 4
    mrs x14, cntvct_el0
    bl jtrace_commit_call
    cbz x11, 7f
3:  jtrace_restore_scratch
    // From here on, unwinders find the real return address through the thunk.
    mov x30, x16
    br x16
    jtrace_in_save_area
4:  add x10, x10, 1
    cbnz x8, 2b
    b 7f
    // A tail call: the outer call's thunk will end this one too.
5:  lsr x10, x10, 4
    orr x13, x13, x10, lsl 36
    add x15, x15, 1
    mrs x14, cntvct_el0
    bl jtrace_commit_call
    cbz x11, 7f
6:  jtrace_restore_scratch
    br x17
    jtrace_in_save_area
7:  jtrace_address x16, {enter_slowly}
    ldp x13, x15, [sp, 64]
    ldur x13, [x13, -8]
    add x14, sp, 80
    bl jtrace_call_saving
    cbnz x16, 3b
    b 6b
    .cfi_endproc

// A thunk has put the real return address in x30.
.p2align 6
jtrace_private jtrace_function_leave
    .cfi_startproc
    jtrace_save_scratch
    mrs x14, cntvct_el0
    add x15, sp, 80
    jtrace_ready 3f
    mov x13, {tag_return}
    bl jtrace_commit_call
    cbz x11, 3f
2:  jtrace_restore_scratch
    ret
    jtrace_in_save_area
3:  jtrace_address x16, {leave_slowly}
    mov x13, x15
    bl jtrace_call_saving
    b 2b
    .cfi_endproc

.macro jtrace_each_pair operation
    \operation x0, x1, [sp, 16]
    \operation x2, x3, [sp, 32]
    \operation x4, x5, [sp, 48]
    \operation x6, x7, [sp, 64]
    \operation x18, x19, [sp, 80]
    \operation q0, q1, [sp, 96]
    \operation q2, q3, [sp, 128]
    \operation q4, q5, [sp, 160]
    \operation q6, q7, [sp, 192]
    \operation q8, q9, [sp, 224]
    \operation q10, q11, [sp, 256]
    \operation q12, q13, [sp, 288]
    \operation q14, q15, [sp, 320]
    \operation q16, q17, [sp, 352]
    \operation q18, q19, [sp, 384]
    \operation q20, q21, [sp, 416]
    \operation q22, q23, [sp, 448]
    \operation q24, q25, [sp, 480]
    \operation q26, q27, [sp, 512]
    \operation q28, q29, [sp, 544]
    \operation q30, q31, [sp, 576]
.endm

// x16 = x16(x13, x14, x15), saving the registers that its callers have not.
jtrace_private jtrace_call_saving
    .cfi_startproc
    sub sp, sp, 608
    .cfi_def_cfa_offset 608
    stp x29, x30, [sp]
    .cfi_offset x30, -600
    jtrace_each_pair stp
    mov x0, x13
    mov x1, x14
    mov x2, x15
    blr x16
    mov x16, x0
    jtrace_each_pair ldp
    ldp x29, x30, [sp]
    .cfi_restore x30
    add sp, sp, 608
    .cfi_def_cfa_offset 0
    ret
    .cfi_endproc

.cfi_startproc
jtrace_private jtrace_empty_function
    adr x17, 2f
    b jtrace_function_enter
    .quad {tag_function}
2:  ret

// Makes the instructions from x0 to x1 visible to fetching. No cache line is shorter than 16 bytes.
jtrace_private jtrace_sync_code
    and x0, x0, -16
2:  dc cvau, x0
    dsb ish
    ic ivau, x0
    add x0, x0, 16
    cmp x0, x1
    b.lo 2b
    dsb ish
    isb
    ret

// x30 is still inside the thunk.
jtrace_private jtrace_thunk_done
    ldrsw x16, [x30, 8]
    ldr x30, [x30, x16]
    b jtrace_function_leave
.cfi_endproc

// One unwind entry covers the pool. A thunk has no frame, but libgcc tells frames apart by their CFA, so that
// is stated 8 too high and sp has a rule of its own.
.section .text.thunks, "ax", @progbits
.p2align 4
    .cfi_startproc
    .cfi_personality 0x1b, {personality}
    .cfi_def_cfa sp, 8
    .cfi_escape 0x16, 31, 2, 0x8f, 0
    // x30 = *(t + 4 + *(u32 *)(t + 12)), where t is x30 without its low 4 bits and the signature in its top 16
    .cfi_escape 0x16, 30, 21, 0x8e, 0, 0x0e, 0xf0, 0xff, 0xff, 0xff, 0xff, 0xff, 0, 0, 0x1a
    .cfi_escape 0x12, 0x23, 12, 0x94, 4, 0x22, 0x23, 4, 0x06
    .fill 4, 4, 0
jtrace_private jtrace_thunks
    .set jtrace_site, 0
    .rept {thunks}
    blr x17
    b jtrace_thunk_done
    .long 0
    .long {sites} + 8 * jtrace_site - . + 8
    .set jtrace_site, jtrace_site + 1
    .endr
    .cfi_endproc
