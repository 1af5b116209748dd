// What the compiler calls. The program's own versions, or a sanitizer's, must not see our memory.

.cfi_startproc
jtrace_private memmove
    sub x3, x0, x1
    cmp x3, x2
    b.hs memcpy
2:  subs x2, x2, 1
    ldrb w3, [x1, x2]
    strb w3, [x0, x2]
    b.ne 2b
    ret
jtrace_private memcpy
    mov x3, 0
    b 3f
2:  ldrb w4, [x1, x3]
    strb w4, [x0, x3]
    add x3, x3, 1
3:  cmp x3, x2
    b.ne 2b
    ret
jtrace_private memset
    cbz x2, 3f
2:  subs x2, x2, 1
    strb w1, [x0, x2]
    b.ne 2b
3:  ret
jtrace_private memcmp
jtrace_private bcmp
    mov w3, 0
2:  cbz x2, 3f
    ldrb w3, [x0], 1
    ldrb w4, [x1], 1
    sub x2, x2, 1
    subs w3, w3, w4
    b.eq 2b
3:  mov w0, w3
    ret
// The compiler's atomics ask for the processor's features at start. With none, they work on every board.
jtrace_private getauxval
    mov x0, 0
    ret
jtrace_private strlen
    mov x1, x0
    mov x4, 0x0101010101010101
2:  tst x1, 7 // An aligned word lies in one page, and is passed over if it has no zero byte.
    b.ne 4f
3:  ldr x2, [x1]
    sub x3, x2, x4
    bic x3, x3, x2
    tst x3, 0x8080808080808080
    b.ne 4f
    add x1, x1, 8
    b 3b
4:  ldrb w2, [x1], 1
    cbnz w2, 2b
    sub x0, x1, x0
    sub x0, x0, 1
    ret
.cfi_endproc
