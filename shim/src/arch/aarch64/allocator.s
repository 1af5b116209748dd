// The allocator's stubs; see hooks/allocator.rs and memory/mod.rs. A program with its own allocator may keep values in
// any register that this leaves alone, so the stubs change none but x16, x17 and the result.
//
// x17 holds the Entry.

.macro jtrace_borrow_registers
    stp x9, x10, [sp, -16]!
    .cfi_def_cfa_offset 16
.endm

// Compare first: the flags decide between the real function and `slowly`.
.macro jtrace_leave_unless condition, slowly
    ldp x9, x10, [sp], 16
    .cfi_def_cfa_offset 0
    b.\condition \slowly
    ldr x16, [x17, {real}]
    br x16
.endm

// Takes x16 from the bytes that are left, if there are more. Otherwise the flags say `ls`.
.macro jtrace_spend
    jtrace_thread_block x9, x10
    ldr x10, [x9, {bytes_left}]
    subs x10, x10, x16
    b.ls 2f
    str x10, [x9, {bytes_left}]
2:
.endm

// The flags say `ne` if the block may have been sampled.
.macro jtrace_look_up_block
    movz w9, {multiplier} & 0xffff
    movk w9, ({multiplier} >> 16) & 0xffff, lsl 16
    mul w9, w0, w9
    lsr w9, w9, 16
    adrp x10, {places_in_use}
    add x10, x10, :lo12:{places_in_use}
    ldrb w9, [x10, x9]
    cmp w9, 0
.endm

.macro jtrace_allocating name, size, factor
.p2align 6
jtrace_private jtrace_stub_allocate_\name
    .cfi_startproc
    jtrace_borrow_registers
    .ifb \factor
    mov x16, \size
    .else
    mul x16, \size, \factor
    .endif
    jtrace_spend
    jtrace_leave_unless ls, jtrace_stub_allocate_slowly
    .cfi_endproc
.endm

jtrace_allocating 0, x0
jtrace_allocating 1, x1
jtrace_allocating 2, x2
jtrace_allocating product, x0, x1

.p2align 6
jtrace_private jtrace_stub_resize
    .cfi_startproc
    jtrace_borrow_registers
    jtrace_look_up_block
    // No thread has this many bytes left.
    csinv x16, x1, xzr, eq
    jtrace_spend
    jtrace_leave_unless ls, jtrace_stub_allocate_slowly
    .cfi_endproc

.p2align 6
jtrace_private jtrace_stub_free
    .cfi_startproc
    jtrace_borrow_registers
    jtrace_look_up_block
    jtrace_leave_unless ne, jtrace_stub_free_slowly
    .cfi_endproc

// `one` is str or ldr, and `pair` is stp or ldp.
.macro jtrace_all_but_x0 one, pair
    \one x1, [sp, 24]
    \pair x2, x3, [sp, 32]
    \pair x4, x5, [sp, 48]
    \pair x6, x7, [sp, 64]
    \pair x8, x9, [sp, 80]
    \pair x10, x11, [sp, 96]
    \pair x12, x13, [sp, 112]
    \pair x14, x15, [sp, 128]
    \one x18, [sp, 144]
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
    \one q\n, [sp, 160 + 16 * \n]
    .endr
.endm

// Goes through the ordinary stub, with all registers kept in a frame. Its second word is the caller's address.
.macro jtrace_saving name, has_result
jtrace_private \name
    .cfi_startproc
    sub sp, sp, 672
    .cfi_def_cfa_offset 672
    stp x29, x30, [sp]
    .cfi_offset x29, -672
    .cfi_offset x30, -664
    mov x29, sp
    str x0, [sp, 16]
    jtrace_all_but_x0 str, stp
    bl jtrace_stub_call
    jtrace_all_but_x0 ldr, ldp
    .if \has_result == 0
    ldr x0, [sp, 16]
    .endif
    ldp x29, x30, [sp]
    .cfi_restore x29
    .cfi_restore x30
    add sp, sp, 672
    .cfi_def_cfa_offset 0
    ret
    .cfi_endproc
.endm

jtrace_label jtrace_saving_start
jtrace_saving jtrace_stub_allocate_slowly, 1
jtrace_saving jtrace_stub_free_slowly, 0
jtrace_label jtrace_saving_end
