# Into a guest and back. No trap returns to where it came from: it makes `enter_guest` or
# `wait_for_interrupt` return instead, with interrupts off again.

.pushsection .text.trap, "ax"
.globl enter_guest, wait_for_interrupt, trap_stubs, hypercall_code

.balign 4096
hypercall_code:
    int ${hypercall_vector}
    ret
.balign 4096, 0xcc

enter_guest:                            # (%rdi: &mut Context)
    .irp register, rbx, rbp, r12, r13, r14, r15
    push %\register
    .endr
    mov %rsp, {host_stack}(%rdi)
    mov %rdi, %rsp
    .irp register, rax, rdi, rsi, rdx, rcx, rbx, rbp, r8, r9, r10, r11, r12, r13, r14, r15
    pop %\register
    .endr
    add $16, %rsp                       # the vector and the error code
    iretq

wait_for_interrupt:                     # returns the vector
    sti
1:  hlt
    jmp 1b

.balign 16
trap_stubs:                             # 16 bytes each. They push an error code unless the CPU has.
    .set .Lvector, 0
    .rept {vectors}
    .if ((0x60227d00 >> .Lvector) & 1) == 0
    push $0
    .endif
    push $.Lvector
    jmp .Ltrap
    .balign 16
    .set .Lvector, .Lvector + 1
    .endr

.Ltrap:
    cld                                 # a guest may have left the direction flag set
    testb $3, 24(%rsp)
    jz .Lfrom_host
    .irp register, r15, r14, r13, r12, r11, r10, r9, r8, rbp, rbx, rcx, rdx, rsi, rdi, rax
    push %\register
    .endr
    mov {host_stack}(%rsp), %rsp
    .irp register, r15, r14, r13, r12, rbp, rbx
    pop %\register
    .endr
    ret

.Lfrom_host:
    mov (%rsp), %rax
    cmp $32, %rax
    jb 1f
    mov 40(%rsp), %rsp                  # an interrupt, which can only have ended a wait
    ret
1:  mov %rsp, %rdi
    and $-16, %rsp
    call {host_fault}
.popsection
