// Counts a stdio call that stays inside its buffer, as `pre` in hooks/buffered.rs does, or else goes on to that.
// These functions have at most four arguments, which leaves rax and r8 to r10 free.
.macro jtrace_buffered name, stream, bounds, has_items, locks
.p2align 6
jtrace_private jtrace_stub_\name
    .cfi_startproc
    mov r10, [rip + jtrace_thread@GOTTPOFF]
    add r10, fs:0
    mov rax, [r10 + {switches}]
    test rax, rax
    jz jtrace_stub_either
    movzx r9d, word ptr [r11 + {function}]
    cmp byte ptr [rax + r9], 0
    je jtrace_stub_either

    mov r8, [rsp]
    mov eax, r8d
    shr eax, {tally_shift}
    and eax, {tally_mask} // The tally's index.
    shl r8, 16
    or r8, r9 // The key's site.
    imul r9d, eax, {binding_size}
    lea r9, [r10 + r9 + {bindings}]
    cmp r8, [r9 + {key_site}]
    jne jtrace_stub_either
    cmp \stream, [r9 + {key_stream}]
    jne jtrace_stub_either
    mov r8d, [rip + {epoch}]
    cmp r8d, [r9 + {key_epoch}]
    jne jtrace_stub_either
    cmp dword ptr [r9 + {calls_left}], 0
    je jtrace_stub_either
    mov r10, [r10 + {slot}]
    test r10, r10
    jz jtrace_stub_either
    shl eax, 4
    lea r10, [r10 + rax + {tallies}]

    .if \has_items
    mov rax, rsi
    imul rax, rdx
    .else
    mov eax, 1
    .endif
    mov r8, [\stream + \bounds + 8]
    sub r8, [\stream + \bounds]
    jb jtrace_stub_either
    cmp rax, r8
    ja jtrace_stub_either
    .if \locks
    mov r8, [\stream + {file_lock}]
    test r8, r8
    jz 2f
    cmp dword ptr [r8], 0
    jne jtrace_stub_either
    .endif
2:  mov r8, [r11 + {real}]
    test r8, r8
    jz jtrace_stub_either

    dec dword ptr [r9 + {calls_left}]
    inc qword ptr [r10]
    add [r10 + 8], rax
    jmp r8
    .cfi_endproc
.endm

.irp locks, 0, 1
jtrace_buffered read_items_\locks, rcx, {file_unread}, 1, \locks
jtrace_buffered write_items_\locks, rcx, {file_room}, 1, \locks
jtrace_buffered read_char_\locks, rdi, {file_unread}, 0, \locks
jtrace_buffered write_char_\locks, rsi, {file_room}, 0, \locks
.endr
