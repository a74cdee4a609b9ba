# Copying and filling, as QEMU's TCG does them fastest: by unrolled 8-byte moves. It runs SSE at half
# that speed, and `rep movsb` at a tenth. On KVM `rep movsb` is twice as fast as the loop.

.pushsection .text.memory, "ax"
.globl memcpy, memmove, memset
.balign 1024                            # QEMU links translated blocks only within a page

memmove:                                # (%rdi: to, %rsi: from, %rdx: count)
    mov %rdi, %rax
    sub %rsi, %rax
    cmp %rdx, %rax
    jb .Lbackwards
memcpy:
    mov %rdi, %rax
    cmp $256, %rdx
    jb 4f
    cmpb $0, {fast_strings}(%rip)
    je 1f
    mov %rdx, %rcx
    rep movsb
    ret
1:  .set .Lat, 0
    .rept 32
    mov .Lat(%rsi), %rcx
    mov %rcx, .Lat(%rdi)
    .set .Lat, .Lat + 8
    .endr
    add $256, %rsi
    add $256, %rdi
    sub $256, %rdx
    cmp $256, %rdx
    jae 1b
    jmp 4f
3:  mov (%rsi), %rcx
    mov %rcx, (%rdi)
    add $8, %rsi
    add $8, %rdi
4:  sub $8, %rdx
    jae 3b
    add $8, %rdx
    jz 6f
5:  movzbl (%rsi), %ecx
    mov %cl, (%rdi)
    inc %rsi
    inc %rdi
    dec %rdx
    jnz 5b
6:  ret

.Lbackwards:
    mov %rdi, %rax
    jmp 2f
1:  mov (%rsi, %rdx), %rcx
    mov %rcx, (%rdi, %rdx)
2:  sub $8, %rdx
    jae 1b
    add $8, %rdx
    jz 4f
3:  movzbl -1(%rsi, %rdx), %ecx
    mov %cl, -1(%rdi, %rdx)
    dec %rdx
    jnz 3b
4:  ret

memset:                                 # (%rdi: to, %sil: byte, %rdx: count)
    mov %rdi, %rax
    movzbl %sil, %esi
    movabs $0x0101010101010101, %rcx
    imul %rcx, %rsi
    jmp 2f
1:  .irp at, 0, 8, 16, 24, 32, 40, 48, 56
    mov %rsi, \at(%rdi)
    .endr
    add $64, %rdi
2:  sub $64, %rdx
    jae 1b
    add $64, %rdx
    jmp 4f
3:  mov %rsi, (%rdi)
    add $8, %rdi
4:  sub $8, %rdx
    jae 3b
    add $8, %rdx
    jz 6f
5:  mov %sil, -1(%rdi, %rdx)
    dec %rdx
    jnz 5b
6:  ret
.popsection
