// What the compiler calls. The program's own versions, or a sanitizer's, must not see our memory.

.cfi_startproc
jtrace_private memmove
    mov rax, rdi
    sub rax, rsi
    cmp rax, rdx
    jae memcpy
    mov rax, rdi
2:  mov cl, [rsi + rdx - 1]
    mov [rdi + rdx - 1], cl
    dec rdx
    jnz 2b
    ret
jtrace_private memcpy
    mov rax, rdi
    mov rcx, rdx
    rep movsb
    ret
jtrace_private memset
    mov r8, rdi
    mov eax, esi
    mov rcx, rdx
    rep stosb
    mov rax, r8
    ret
jtrace_private memcmp
jtrace_private bcmp
    xor eax, eax
    xor r8d, r8d
2:  cmp r8, rdx
    je 3f
    movzx eax, byte ptr [rdi + r8]
    movzx ecx, byte ptr [rsi + r8]
    inc r8
    sub eax, ecx
    jz 2b
3:  ret
jtrace_private strlen
    mov rax, rdi
    movabs rsi, 0x0101010101010101
    movabs r8, 0x8080808080808080
2:  test al, 7 // An aligned word lies in one page, and is passed over if it has no zero byte.
    jnz 4f
3:  mov rcx, [rax]
    mov rdx, rcx
    not rcx
    sub rdx, rsi
    and rdx, rcx
    test rdx, r8
    jnz 4f
    add rax, 8
    jmp 3b
4:  inc rax
    cmp byte ptr [rax - 1], 0
    jne 2b
    sub rax, rdi
    dec rax
    ret
.cfi_endproc
