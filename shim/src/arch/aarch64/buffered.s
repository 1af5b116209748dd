// Counts a stdio call that stays inside its buffer, as `pre` in hooks/buffered.rs does, or else goes on to that.
.macro jtrace_buffered name, stream, bounds, has_items, locks
.p2align 6
jtrace_private jtrace_stub_\name
    .cfi_startproc
    jtrace_thread_block x11, x10
    ldr x10, [x11, {switches}]
    ldr x9, [x11, {slot}]
    cbz x10, jtrace_stub_either
    cbz x9, jtrace_stub_either
    ldrh w12, [x17, {function}]
    ldrb w10, [x10, x12]
    cbz w10, jtrace_stub_either

    lsr w13, w30, {tally_shift}
    and w13, w13, {tally_mask} // The tally's index.
    orr x12, x12, x30, lsl 16 // The key's site.
    mov x10, {binding_size}
    madd x11, x13, x10, x11
    add x11, x11, {bindings}
    ldr x14, [x11, {key_site}]
    cmp x14, x12
    b.ne jtrace_stub_either
    ldr x14, [x11, {key_stream}]
    cmp x14, \stream
    b.ne jtrace_stub_either
    adrp x14, {epoch}
    ldr w14, [x14, :lo12:{epoch}]
    ldr w15, [x11, {key_epoch}]
    cmp w14, w15
    b.ne jtrace_stub_either
    ldr w12, [x11, {calls_left}]
    cbz w12, jtrace_stub_either

    .if \has_items
    mul x14, x1, x2
    .else
    mov x14, 1
    .endif
    ldp x15, x10, [\stream, \bounds]
    subs x10, x10, x15
    b.lo jtrace_stub_either
    cmp x14, x10
    b.hi jtrace_stub_either
    .if \locks
    ldr x10, [\stream, {file_lock}]
    cbz x10, 3f
    ldr w10, [x10]
    cbnz w10, jtrace_stub_either
    .endif
3:  ldr x16, [x17, {real}]
    cbz x16, jtrace_stub_either

    sub w12, w12, 1
    str w12, [x11, {calls_left}]
    add x9, x9, {tallies}
    add x9, x9, x13, lsl 4
    jtrace_count
    add x9, x9, 8
    jtrace_count x14
    br x16
    .cfi_endproc
.endm

.irp locks, 0, 1
jtrace_buffered read_items_\locks, x3, {file_unread}, 1, \locks
jtrace_buffered write_items_\locks, x3, {file_room}, 1, \locks
jtrace_buffered read_char_\locks, x0, {file_unread}, 0, \locks
jtrace_buffered write_char_\locks, x1, {file_room}, 0, \locks
.endr
