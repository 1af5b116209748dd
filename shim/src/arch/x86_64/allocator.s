// The allocator's stubs; see hooks/allocator.rs and memory/mod.rs. A program with its own allocator may keep values in
// any register that this leaves alone, so the stubs change none but the result.
//
// r11 holds the Entry. The trampoline has put the caller's r11 just below the stack, and these put rax and rcx below that.

.macro jtrace_borrow_registers
    mov [rsp - 16], rax
    mov [rsp - 24], rcx
.endm

.macro jtrace_go_on_to_real
    mov rax, [r11 + {real}]
    mov [rsp - 32], rax
    mov r11, [rsp - 8]
    mov rax, [rsp - 16]
    mov rcx, [rsp - 24]
    jmp [rsp - 32]
.endm

// Takes rcx from the bytes that are left, if there are more.
.macro jtrace_spend
    mov rax, [rip + jtrace_thread@GOTTPOFF]
    cmp fs:[rax + {bytes_left}], rcx
    jbe jtrace_allocate_saving
    sub fs:[rax + {bytes_left}], rcx
.endm

.macro jtrace_if_maybe_sampled label
    imul eax, edi, {multiplier}
    shr eax, 16
    lea rcx, [rip + {places_in_use}]
    cmp byte ptr [rcx + rax], 0
    jne \label
.endm

.macro jtrace_allocating name, size, factor
.p2align 6
jtrace_private jtrace_stub_allocate_\name
    .cfi_startproc
    jtrace_borrow_registers
    mov rcx, \size
    .ifnb \factor
    imul rcx, \factor
    .endif
    jtrace_spend
    jtrace_go_on_to_real
    .cfi_endproc
.endm

jtrace_allocating 0, rdi
jtrace_allocating 1, rsi
jtrace_allocating 2, rdx
jtrace_allocating product, rdi, rsi

.p2align 6
jtrace_private jtrace_stub_resize
    .cfi_startproc
    jtrace_borrow_registers
    jtrace_if_maybe_sampled jtrace_allocate_saving
    mov rcx, rsi
    jtrace_spend
    jtrace_go_on_to_real
    .cfi_endproc

.p2align 6
jtrace_private jtrace_stub_free
    .cfi_startproc
    jtrace_borrow_registers
    jtrace_if_maybe_sampled jtrace_free_saving
    jtrace_go_on_to_real
    .cfi_endproc

jtrace_private jtrace_stub_allocate_slowly
    .cfi_startproc
    jtrace_borrow_registers
    jmp jtrace_allocate_saving
    .cfi_endproc

jtrace_private jtrace_stub_free_slowly
    .cfi_startproc
    jtrace_borrow_registers
    jmp jtrace_free_saving
    .cfi_endproc

// Goes through the ordinary stub, with the three borrowed registers and all others kept in a frame. Its second word is
// the caller's address.
.macro jtrace_saving name, has_result
jtrace_private \name
    .cfi_startproc
    sub rsp, 24
    .cfi_adjust_cfa_offset 24
    push rbp
    .cfi_adjust_cfa_offset 8
    .cfi_offset rbp, -40
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    .irp register, rdi, rsi, rdx, r8, r9, r10
    push \register
    .endr
    sub rsp, 16 + 256
    and rsp, -16
    mov rcx, [rbp + 32]
    mov [rsp + 8], rcx
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps [rsp + 16 + 16 * \n], xmm\n
    .endr
    mov rcx, [rbp + 8]
    call jtrace_stub_call
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps xmm\n, [rsp + 16 + 16 * \n]
    .endr
    lea rsp, [rbp - 48]
    .irp register, r10, r9, r8, rdx, rsi, rdi
    pop \register
    .endr
    mov rcx, [rbp + 8]
    .if \has_result == 0
    mov rax, [rbp + 16]
    .endif
    mov r11, [rbp + 24]
    pop rbp
    .cfi_def_cfa rsp, 32
    .cfi_restore rbp
    add rsp, 24
    .cfi_adjust_cfa_offset -24
    ret
    .cfi_endproc
.endm

jtrace_label jtrace_saving_start
jtrace_saving jtrace_allocate_saving, 1
jtrace_saving jtrace_free_saving, 0
jtrace_label jtrace_saving_end
