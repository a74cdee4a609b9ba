# Into a guest and back. No interruption returns to where it came from: it makes `enter_guest` or
# `wait_for_interrupt` return instead, with interruptions off again.

# Low memory that the architecture leaves to programs.
.set .Lhost_stack, 0x200
.set .Lcontext, 0x208
.set .Lguest_psw, 0x210
.set .Lguest_r1, 0x220

.pushsection .text.trap, "ax"
.globl enter_guest, wait_for_interrupt, hypercall_code
.globl external_interruption, supervisor_call, program_interruption

.balign 4096
hypercall_code:
    svc 0
    br %r14
.balign 4096, 0

enter_guest:                            # (%r2: &mut Context)
    stmg %r6, %r15, 48(%r15)
    stg %r15, .Lhost_stack
    stg %r2, .Lcontext
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    ld %f\n, {floats} + 8 * \n(%r2)
    .endr
    lam %a0, %a15, {access}(%r2)
    lfpc {float_control}(%r2)
    lmg %r0, %r1, {psw}(%r2)
    stmg %r0, %r1, .Lguest_psw
    lmg %r0, %r15, 0(%r2)
    lpswe .Lguest_psw

wait_for_interrupt:
    larl %r1, .Lwait_psw
    lpswe 0(%r1)

# Saves the guest's general registers, and goes on with the context in %r1 and the old PSW's address in %r2.
.macro leave_guest old_psw
    stg %r1, .Lguest_r1
    lg %r1, .Lcontext
    stmg %r0, %r15, 0(%r1)
    lghi %r2, \old_psw
    j .Lleave
.endm

external_interruption:
    tm {external_old} + 1, 1            # from the problem state?
    bzr %r14                            # no, so it has ended a wait
    leave_guest {external_old}

supervisor_call:
    leave_guest {call_old}

program_interruption:
    tm {program_old} + 1, 1
    jgz {host_fault}
    leave_guest {program_old}

.Lleave:
    lg %r0, .Lguest_r1
    stg %r0, 8(%r1)
    lmg %r3, %r4, 0(%r2)
    stmg %r3, %r4, {psw}(%r1)
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    std %f\n, {floats} + 8 * \n(%r1)
    .endr
    stam %a0, %a15, {access}(%r1)
    stfpc {float_control}(%r1)
    lg %r15, .Lhost_stack
    lmg %r6, %r15, 48(%r15)
    br %r14

.balign 8
.Lwait_psw:
    .quad {wait_mask}, 0
.popsection
