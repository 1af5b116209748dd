// x17 holds the Entry. A Frame ends with a frame record.
//
// Jumps out of here go through x16, which a function's `bti c` accepts. The stubs neither sign nor
// authenticate x30, so they work with and without pointer authentication.

.macro jtrace_export name, index, stub
    .p2align 4
    .globl \name
    .type \name, @function
\name:
    adrp x17, {entries} + {entry_size} * \index
    add x17, x17, :lo12:{entries} + {entry_size} * \index
    b jtrace_stub_\stub
    .size \name, . - \name
.endm

.macro jtrace_in_frame
    .cfi_def_cfa_offset {return_address} + 8
    .cfi_offset x29, -16
    .cfi_offset x30, -8
.endm

.macro jtrace_open_frame
    sub sp, sp, {return_address} + 8
    .cfi_def_cfa_offset {return_address} + 8
    stp x29, x30, [sp, {return_address} - 8]
    jtrace_in_frame
    add x29, sp, {return_address} - 8
.endm

.macro jtrace_close_frame
    ldp x29, x30, [sp, {return_address} - 8]
    .cfi_restore x29
    .cfi_restore x30
    add sp, sp, {return_address} + 8
    .cfi_def_cfa_offset 0
.endm

// Leaves the real function in x16, and its arguments in their registers.
.macro jtrace_run_pre_hook
    stp x0, x1, [sp, {args}]
    stp x2, x3, [sp, {args} + 16]
    stp x4, x5, [sp, {args} + 32]
    stp x6, x17, [sp, {entry} - 8]
    ldr x16, [x17, {pre}]
    mov x0, sp
    mov x1, x17
    blr x16
    mov x16, x0
    ldp x0, x1, [sp, {args}]
    ldp x2, x3, [sp, {args} + 16]
    ldp x4, x5, [sp, {args} + 32]
    ldr x6, [sp, {args} + 48]
.endm

.p2align 6
jtrace_private jtrace_stub_call
    .cfi_startproc
    .cfi_personality 0x1b, {call_personality}
    jtrace_open_frame
jtrace_stub_call_in_frame:
    jtrace_run_pre_hook
jtrace_stub_call_real:
    blr x16
jtrace_label jtrace_stub_return
    ldr x16, [sp, {entry}]
    ldr x16, [x16, {post}]
    mov x1, sp
    blr x16
    jtrace_close_frame
    ret
    .cfi_endproc

jtrace_private jtrace_stub_jump
    .cfi_startproc
    jtrace_open_frame
    jtrace_run_pre_hook
    jtrace_close_frame
    br x16
    .cfi_endproc

jtrace_private jtrace_stub_either
    .cfi_startproc
    jtrace_open_frame
    jtrace_run_pre_hook
    ldr x9, [sp, {token}]
    cbnz x9, jtrace_stub_call_real
    jtrace_close_frame
    br x16
    .cfi_endproc

jtrace_private jtrace_stub_variadic
    .cfi_startproc
    jtrace_open_frame
    stp x0, x1, [sp, {scratch}]
    stp x2, x3, [sp, {scratch} + 16]
    stp x4, x5, [sp, {scratch} + 32]
    stp x6, x7, [sp, {scratch} + 48]
    stp q0, q1, [sp, {scratch} + 64]
    stp q2, q3, [sp, {scratch} + 96]
    stp q4, q5, [sp, {scratch} + 128]
    stp q6, q7, [sp, {scratch} + 160]
    b jtrace_stub_call_in_frame
    .cfi_endproc

.macro jtrace_push_record bytes
    stp x29, x30, [sp, -\bytes]!
    .cfi_def_cfa_offset \bytes
    .cfi_offset x29, -\bytes
    .cfi_offset x30, 8 - \bytes
.endm

.macro jtrace_pop_record bytes
    ldp x29, x30, [sp], \bytes
    .cfi_def_cfa_offset 0
    .cfi_restore x29
    .cfi_restore x30
.endm

.macro jtrace_thread_block block, scratch
    mrs \block, tpidr_el0
    adrp \scratch, :gottprel:jtrace_thread
    ldr \scratch, [\scratch, :gottprel_lo12:jtrace_thread]
    add \block, \block, \scratch
.endm

// Leaves the thread's block in x11 and its slot in x9, or goes the ordinary way.
.macro jtrace_may_count function
    jtrace_thread_block x11, x10
    ldr x10, [x11, {switches}]
    ldr x9, [x11, {slot}]
    cbz x10, jtrace_stub_call
    cbz x9, jtrace_stub_call
    ldrb w10, [x10, \function]
    cbz w10, jtrace_stub_call
.endm

// These two leave the function's counter in x9. See hooks/rwlock.rs and hooks/mutex.rs.
.macro jtrace_may_count_rwlock function
    jtrace_may_count \function
    ldr x10, [x9, {counts} + 8 * {rwlock_unlock}]
    ldr x11, [x11, {counts_until}]
    cmp x10, x11
    b.hs jtrace_stub_call
    add x9, x9, {counts} + 8 * \function
.endm

.macro jtrace_may_count_mutex function
    jtrace_may_count \function
    ldr w10, [x0, {mutex_kind}]
    tst w10, {special_kinds}
    b.ne jtrace_stub_call
    add x9, x9, {counts} + 8 * \function
.endm

// A signal in between makes the store fail.
.macro jtrace_count amount=1
2:  ldxr x10, [x9]
    add x10, x10, \amount
    stxr w11, x10, [x9]
    cbnz w11, 2b
.endm

.macro jtrace_count_and_go_on
    ldr x16, [x17, {real}]
    cbz x16, jtrace_stub_call
    jtrace_count
    br x16
.endm

.p2align 6
jtrace_private jtrace_stub_lock
    .cfi_startproc
    jtrace_may_count_mutex {lock}
    adrp x16, {trylock}
    ldr x16, [x16, :lo12:{trylock}]
    cbz x16, jtrace_stub_call
    stp x0, x17, [sp, -32]!
    .cfi_def_cfa_offset 32
    stp x9, x30, [sp, 16]
    .cfi_offset x30, -8
    blr x16
    mov w10, w0
    ldp x9, x30, [sp, 16]
    .cfi_restore x30
    ldp x0, x17, [sp], 32
    .cfi_def_cfa_offset 0
    cbnz w10, jtrace_stub_call
    jtrace_count
    mov w0, 0
    ret
    .cfi_endproc

.p2align 6
jtrace_private jtrace_stub_unlock
    .cfi_startproc
    jtrace_may_count_mutex {unlock}
    ldr w10, [x0]
    cmp w10, 1
    b.ne jtrace_stub_call
    jtrace_count_and_go_on
    .cfi_endproc

.p2align 6
jtrace_private jtrace_stub_read_lock
    .cfi_startproc
    jtrace_may_count_rwlock {read_lock}
    ldr w10, [x0]
    tst w10, {has_writer}
    b.ne jtrace_stub_call
    jtrace_count_and_go_on
    .cfi_endproc

.p2align 6
jtrace_private jtrace_stub_write_lock
    .cfi_startproc
    jtrace_may_count_rwlock {write_lock}
    ldr w10, [x0]
    cmp w10, {has_writer}
    b.hs jtrace_stub_call
    jtrace_count_and_go_on
    .cfi_endproc

.p2align 6
jtrace_private jtrace_stub_rwlock_unlock
    .cfi_startproc
    jtrace_may_count_rwlock {rwlock_unlock}
    ldr w10, [x0]
    tst w10, {has_writer}
    b.eq 3f
    cmp w10, {one_reader}
    b.hs jtrace_stub_call
    ldr w10, [x0, {writers}]
    tst w10, {writers_wait}
    b.ne jtrace_stub_call
3:  jtrace_count_and_go_on
    .cfi_endproc

jtrace_private jtrace_stub_vfork
    .cfi_startproc
    jtrace_push_record 16
    mov x0, x30
    mov x1, x17
    bl {pre_vfork}
    jtrace_pop_record 16
    mov x16, x0
    cbz x1, 2f
    br x16
2:  .cfi_undefined x30
    blr x16
    bl {post_vfork}
    mov x30, x1
    ret
    .cfi_endproc

jtrace_private jtrace_signal_entry
    .cfi_startproc
    jtrace_push_record 48
    stp x0, x1, [sp, 16]
    str x2, [sp, 32]
    add x1, sp, 48 + 128 // The kernel's ucontext_t, behind its siginfo_t.
    bl {dispatch}
    mov x16, x0
    ldp x0, x1, [sp, 16]
    ldr x2, [sp, 32]
    jtrace_pop_record 48
    br x16
    .cfi_endproc

// Leaves no frame of its own under the thread's start function.
jtrace_private jtrace_thread_entry
    .cfi_startproc
    jtrace_push_record 16
    bl {begin_thread}
    jtrace_pop_record 16
    mov x16, x0
    mov x0, x1
    br x16
    .cfi_endproc

// Unwinders know a signal frame by these very instructions, provided that no unwind entry covers them.
    nop
jtrace_private jtrace_signal_return
    mov x8, 139
    svc 0
