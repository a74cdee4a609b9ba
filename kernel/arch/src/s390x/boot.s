# Every CPU starts here with a prefix of 0, in 64-bit mode, with translation and interruptions off.
# They may start together, and share low memory until each has a prefix, so they take turns.

.pushsection .text.boot, "ax"
.globl start
.balign 8
start:
    larl %r1, .Lturn
1:  ts 0(%r1)
    jnz 1b
    larl %r3, .Lnew_psws
    mvc 0x1a0(16), 0(%r3)               # a CPU that is told to restart comes here too
    stap 0x200
    llgh %r2, 0x200                     # the CPU's address is its number, and picks its area
    sllg %r15, %r2, {area_shift}
    algfi %r15, {areas}
    st %r15, 0x200
    spx 0x200                           # the first 8 KiB of the area are its low memory from now on
    mvi 0(%r1), 0

    mvc 0x1b0(48), 16(%r3)
    algfi %r15, (1 << {area_shift}) - 160
    jg {start}

.balign 8
.Lnew_psws:
    .quad {host_mask}, start
    .quad {host_mask}, external_interruption
    .quad {host_mask}, supervisor_call
    .quad {host_mask}, program_interruption
.popsection

.pushsection .data.boot, "aw"
.balign 2
.Lturn:
    .byte 0
.popsection
