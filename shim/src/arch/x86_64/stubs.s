// r11 holds the Entry. A Frame ends with the return address that the caller pushed.

.macro jtrace_export name, index, stub
    .p2align 4
    .globl \name
    .type \name, @function
\name:
    lea r11, [rip + {entries} + {entry_size} * \index]
    jmp jtrace_stub_\stub
    .size \name, . - \name
.endm

.macro jtrace_save_arguments at
    mov [rsp + \at], rdi
    mov [rsp + \at + 8], rsi
    mov [rsp + \at + 16], rdx
    mov [rsp + \at + 24], rcx
    mov [rsp + \at + 32], r8
    mov [rsp + \at + 40], r9
.endm

.macro jtrace_open_frame
    sub rsp, {return_address}
    .cfi_adjust_cfa_offset {return_address}
.endm

.macro jtrace_close_frame
    add rsp, {return_address}
    .cfi_adjust_cfa_offset -{return_address}
.endm

// Leaves the real function in r11, and its arguments in their registers.
.macro jtrace_run_pre_hook
    jtrace_save_arguments {args}
    mov [rsp + {entry}], r11
    mov [rsp + {return_address} - 8], rbp
    mov rdi, rsp
    mov rsi, r11
    call [r11 + {pre}]
    mov r11, rax
    mov rdi, [rsp + {args}]
    mov rsi, [rsp + {args} + 8]
    mov rdx, [rsp + {args} + 16]
    mov rcx, [rsp + {args} + 24]
    mov r8, [rsp + {args} + 32]
    mov r9, [rsp + {args} + 40]
    xor eax, eax // No vector arguments, should the function be variadic.
.endm

.p2align 6
jtrace_private jtrace_stub_call
    .cfi_startproc
    .cfi_personality 0x1b, {call_personality}
    jtrace_open_frame
jtrace_stub_call_in_frame:
    jtrace_run_pre_hook
jtrace_stub_call_real:
    call r11
jtrace_label jtrace_stub_return
    mov rdi, rax
    mov rsi, rsp
    mov rax, [rsp + {entry}]
    call [rax + {post}]
    jtrace_close_frame
    ret
    .cfi_endproc

jtrace_private jtrace_stub_jump
    .cfi_startproc
    jtrace_open_frame
    jtrace_run_pre_hook
    jtrace_close_frame
    jmp r11
    .cfi_endproc

jtrace_private jtrace_stub_either
    .cfi_startproc
    jtrace_open_frame
    jtrace_run_pre_hook
    cmp qword ptr [rsp + {token}], 0
    jne jtrace_stub_call_real
    jtrace_close_frame
    jmp r11
    .cfi_endproc

jtrace_private jtrace_stub_variadic
    .cfi_startproc
    jtrace_open_frame
    jtrace_save_arguments {scratch}
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movups [rsp + {scratch} + 48 + 16 * \n], xmm\n
    .endr
    jmp jtrace_stub_call_in_frame
    .cfi_endproc

// Leaves the thread's slot in rax, or goes the ordinary way. See hooks/mutex.rs.
.macro jtrace_may_count function
    mov rax, [rip + jtrace_thread@GOTTPOFF]
    mov rcx, fs:[rax + {switches}]
    mov rax, fs:[rax + {slot}]
    test rcx, rcx
    jz jtrace_stub_call
    cmp byte ptr [rcx + \function], 0
    je jtrace_stub_call
    test rax, rax
    jz jtrace_stub_call
.endm

.macro jtrace_may_count_mutex function
    jtrace_may_count \function
    test byte ptr [rdi + {mutex_kind}], {special_kinds}
    jnz jtrace_stub_call
.endm

// See hooks/rwlock.rs.
.macro jtrace_may_count_rwlock function
    jtrace_may_count \function
    mov rcx, [rip + jtrace_thread@GOTTPOFF]
    mov rcx, fs:[rcx + {counts_until}]
    cmp [rax + {counts} + 8 * {rwlock_unlock}], rcx
    jae jtrace_stub_call
.endm

.macro jtrace_count_and_go_on function
    mov rcx, [r11 + {real}]
    test rcx, rcx
    jz jtrace_stub_call
    inc qword ptr [rax + {counts} + 8 * \function]
    jmp rcx
.endm

.p2align 6
jtrace_private jtrace_stub_lock
    .cfi_startproc
    jtrace_may_count_mutex {lock}
    mov rcx, [rip + {trylock}]
    test rcx, rcx
    jz jtrace_stub_call
    .irp register, rdi, r11, rax
    push \register
    .cfi_adjust_cfa_offset 8
    .endr
    call rcx
    .irp register, rcx, r11, rdi
    pop \register
    .cfi_adjust_cfa_offset -8
    .endr
    test eax, eax
    jnz jtrace_stub_call
    inc qword ptr [rcx + {counts} + 8 * {lock}]
    ret
    .cfi_endproc

.p2align 6
jtrace_private jtrace_stub_unlock
    .cfi_startproc
    jtrace_may_count_mutex {unlock}
    cmp dword ptr [rdi], 1
    jne jtrace_stub_call
    jtrace_count_and_go_on {unlock}
    .cfi_endproc

.p2align 6
jtrace_private jtrace_stub_read_lock
    .cfi_startproc
    jtrace_may_count_rwlock {read_lock}
    test byte ptr [rdi], {has_writer}
    jnz jtrace_stub_call
    jtrace_count_and_go_on {read_lock}
    .cfi_endproc

.p2align 6
jtrace_private jtrace_stub_write_lock
    .cfi_startproc
    jtrace_may_count_rwlock {write_lock}
    cmp dword ptr [rdi], {has_writer}
    jae jtrace_stub_call
    jtrace_count_and_go_on {write_lock}
    .cfi_endproc

.p2align 6
jtrace_private jtrace_stub_rwlock_unlock
    .cfi_startproc
    jtrace_may_count_rwlock {rwlock_unlock}
    mov ecx, [rdi]
    test cl, {has_writer}
    jz 2f
    cmp ecx, {one_reader}
    jae jtrace_stub_call
    test byte ptr [rdi + {writers}], {writers_wait}
    jnz jtrace_stub_call
2:  jtrace_count_and_go_on {rwlock_unlock}
    .cfi_endproc

jtrace_private jtrace_stub_vfork
    .cfi_startproc
    mov rdi, [rsp]
    mov rsi, r11
    push rax
    .cfi_adjust_cfa_offset 8
    call {pre_vfork}
    pop rcx
    .cfi_adjust_cfa_offset -8
    test rdx, rdx
    jz 2f
    jmp rax
2:  pop rcx
    .cfi_undefined rip
    call rax
    mov rdi, rax
    call {post_vfork}
    push rdx
    ret
    .cfi_endproc

jtrace_private jtrace_signal_entry
    .cfi_startproc
    .irp register, rdi, rsi, rdx
    push \register
    .cfi_adjust_cfa_offset 8
    .endr
    lea rsi, [rsp + 32] // The kernel's ucontext_t, behind the return address.
    call {dispatch}
    mov r11, rax
    .irp register, rdx, rsi, rdi
    pop \register
    .cfi_adjust_cfa_offset -8
    .endr
    xor eax, eax
    jmp r11
    .cfi_endproc

// Leaves no frame of its own under the thread's start function.
jtrace_private jtrace_thread_entry
    .cfi_startproc
    push rax
    .cfi_adjust_cfa_offset 8
    call {begin_thread}
    pop rcx
    .cfi_adjust_cfa_offset -8
    mov rdi, rdx
    jmp rax
    .cfi_endproc

// Unwinders know a signal frame by these very bytes, provided that no unwind entry covers them.
    nop
jtrace_private jtrace_signal_return
    .byte 0x48, 0xc7, 0xc0, 15, 0, 0, 0
    syscall
