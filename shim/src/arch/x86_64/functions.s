// Chosen functions; see functions.rs. Callers may keep values in any register, so these stubs change none.

.macro jtrace_push registers:vararg
    .irp register, \registers
    push \register
    .cfi_adjust_cfa_offset 8
    .endr
.endm

.macro jtrace_pop registers:vararg
    .irp register, \registers
    pop \register
    .cfi_adjust_cfa_offset -8
    .endr
.endm

// Leaves the thread's block in r10, or goes to `slowly`.
.macro jtrace_ready slowly
    mov r10, fs:[0]
    add r10, [rip + jtrace_thread@GOTTPOFF]
    mov rcx, [r10 + {switches}]
    test rcx, rcx
    jz \slowly
    cmp byte ptr [rcx + {function_switch}], 1
    jne \slowly
.endm

.macro jtrace_time_to_rdx
    rdtsc
    shl rdx, 32
    or rdx, rax
.endm

// A trampoline has pushed rax, and put the relocated function there. The word before that is a record's header.
.p2align 6
jtrace_private jtrace_function_enter
    .cfi_startproc
    .cfi_def_cfa_offset 16
    jtrace_push rax, rcx, rdx, r8, r9, r10, r11
    mov r11, [rax - 8]
    jtrace_ready 7f
    mov r8, [rsp + 64]
    lea r9, [rip + jtrace_thunks]
    mov rcx, r8
    sub rcx, r9
    cmp rcx, {thunks} * 16
    jb 5f
    lea r9, [rip + {sites}]
    mov ecx, r8d
    shr ecx, 2
2:  movzx ecx, cx
    mov rax, [r9 + rcx * 8]
    cmp rax, r8
    jne 4f
    shl rcx, 36
    or r11, rcx
    lea rcx, [rsp + 72]
    jtrace_time_to_rdx
    call jtrace_commit_call
    test rax, rax
    jz 7f
    shr r11, 32
    and r11d, -16
    lea rax, [rip + jtrace_thunks]
    add rax, r11
    .cfi_remember_state
3:  jtrace_pop r11, r10, r9, r8, rdx, rcx
    // The thunk takes the return address's place, and its own call fills that again.
    mov [rsp + 16], rax
    mov rax, [rsp + 8]
    add rsp, 24
    .cfi_def_cfa_offset 0
    jmp [rsp - 8]
    .cfi_restore_state
4:  inc ecx
    test rax, rax
    jnz 2b
    jmp 7f
    // A tail call: the outer call's thunk will end this one too.
5:  shr ecx, 4
    shl rcx, 36
    or r11, rcx
    lea rcx, [rsp + 73]
    jtrace_time_to_rdx
    call jtrace_commit_call
    test rax, rax
    jz 7f
    .cfi_remember_state
6:  jtrace_pop r11, r10, r9, r8, rdx, rcx
    mov rax, [rsp + 8]
    add rsp, 16
    .cfi_def_cfa_offset 8
    jmp [rsp - 16]
    .cfi_restore_state
7:  lea rax, [rip + {enter_slowly}]
    mov r10, [rsp + 48]
    mov r10, [r10 - 8]
    lea r11, [rsp + 72]
    mov rdx, [rsp + 64]
    call jtrace_call_saving
    test rax, rax
    jnz 3b
    jmp 6b
    .cfi_endproc

// A thunk has pushed the real return address.
.p2align 6
jtrace_private jtrace_function_leave
    .cfi_startproc
    jtrace_push rax, rdx, rcx, r8, r9, r10, r11
    jtrace_time_to_rdx
    jtrace_ready 3f
    mov r11d, {tag_return}
    lea rcx, [rsp + 64]
    call jtrace_commit_call
    test rax, rax
    jz 3f
    .cfi_remember_state
2:  jtrace_pop r11, r10, r9, r8, rcx, rdx, rax
    ret
    .cfi_restore_state
3:  lea rax, [rip + {leave_slowly}]
    lea r10, [rsp + 64]
    mov r11, rdx
    call jtrace_call_saving
    jmp 2b
    .cfi_endproc

// Calls rax(r10, r11, rdx), and saves the registers that its callers have not. Our code uses neither x87 nor
// AVX, and SSE instructions leave the upper halves of the vector registers alone.
jtrace_private jtrace_call_saving
    .cfi_startproc
    jtrace_push rbp
    .cfi_offset rbp, -16
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    push rdi
    push rsi
    sub rsp, 256
    and rsp, -16
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps [rsp + 16 * \n], xmm\n
    .endr
    mov rdi, r10
    mov rsi, r11
    call rax
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    movaps xmm\n, [rsp + 16 * \n]
    .endr
    mov rdi, [rbp - 8]
    mov rsi, [rbp - 16]
    leave
    .cfi_def_cfa rsp, 8
    .cfi_restore rbp
    ret
    .cfi_endproc

jtrace_private jtrace_empty_function
    .cfi_startproc
    jtrace_push rax
    lea rax, [rip + 2f]
    jmp jtrace_function_enter
    .quad {tag_function}
    .cfi_def_cfa_offset 8
jtrace_label jtrace_sync_code
2:  ret
    .cfi_endproc

// One unwind entry covers the pool. A thunk has no frame, but libgcc tells frames apart by their CFA, so that
// is stated 8 too high and rsp has a rule of its own.
.section .text.thunks, "ax", @progbits
.p2align 4
    .cfi_startproc simple
    .cfi_personality 0x1b, {personality}
    .cfi_def_cfa rsp, 8
    // rsp = rsp + ((rip & 15) >= 10 ? 8 : 0)
    .cfi_escape 0x16, 7, 11, 0x77, 0, 0x80, 0, 0x3f, 0x1a, 0x3a, 0x2a, 0x33, 0x24, 0x22
    // rip = *(t + 10 + *(u32 *)(t + 6)), where t = rip & -16: the operand of the thunk's push
    .cfi_escape 0x16, 16, 14, 0x80, 0, 0x09, 0xf0, 0x1a, 0x12, 0x23, 6, 0x94, 4, 0x22, 0x23, 10, 0x06
    .fill 16, 1, 0xcc
jtrace_private jtrace_thunks
    .set jtrace_site, 0
    .rept {thunks}
    .byte 0xff, 0x54, 0x24, -24, 0xff, 0x35 // call [rsp - 24]; push [rip + ...]
    .long {sites} + 8 * jtrace_site - . - 4
    .byte 0xe9
    .long jtrace_function_leave - . - 4
    .byte 0xcc
    .set jtrace_site, jtrace_site + 1
    .endr
    .cfi_endproc
