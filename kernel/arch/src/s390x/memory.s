# Copying, filling and comparing, as QEMU's TCG does them fastest. It turns MOVE LONG EXTENDED into its
# own `memmove`, a page at a time, but takes as long to start one as to move a hundred bytes by words.

.pushsection .text.memory, "ax"
.globl memcpy, memmove, memset, memcmp, bcmp
.balign 512                             # QEMU links translated blocks only within a page

memmove:                                # (%r2: to, %r3: from, %r4: count)
    lgr %r1, %r2
    sgr %r1, %r3
    clgrjl %r1, %r4, .Lbackwards
memcpy:
    lgr %r1, %r2
    clgijl %r4, 128, 3f
    lgr %r5, %r4                        # the operands are the pairs %r2:%r3 and %r4:%r5
    lgr %r4, %r3
    lgr %r3, %r5
1:  mvcle %r2, %r4, 0
    jo 1b
    lgr %r2, %r1
    br %r14
2:  lg %r0, 0(%r3)
    stg %r0, 0(%r1)
    la %r3, 8(%r3)
    la %r1, 8(%r1)
    aghi %r4, -8
3:  clgijhe %r4, 8, 2b
    cgibe %r4, 0, 0(%r14)
4:  llc %r0, 0(%r3)
    stc %r0, 0(%r1)
    la %r3, 1(%r3)
    la %r1, 1(%r1)
    brctg %r4, 4b
    br %r14

1:  aghi %r4, -8
    lg %r0, 0(%r4, %r3)
    stg %r0, 0(%r4, %r2)
.Lbackwards:
    clgijhe %r4, 8, 1b
    cgibe %r4, 0, 0(%r14)
2:  llc %r0, -1(%r4, %r3)
    stcy %r0, -1(%r4, %r2)
    brctg %r4, 2b
    br %r14

memset:                                 # (%r2: to, %r3: byte, %r4: count)
    lgr %r0, %r2
    lgr %r1, %r3
    lgr %r3, %r4
    lghi %r5, 0                         # nothing to move, so all of it is padding
1:  mvcle %r2, %r4, 0(%r1)
    jo 1b
    lgr %r2, %r0
    br %r14

1:  lg %r0, 0(%r2)                      # big-endian words compare as their bytes do
    lg %r1, 0(%r3)
    clgrjne %r0, %r1, 4f
    la %r2, 8(%r2)
    la %r3, 8(%r3)
    aghi %r4, -8
memcmp:                                 # (%r2, %r3, %r4: count)
bcmp:
    clgijhe %r4, 8, 1b
    cgije %r4, 0, 3f
2:  llgc %r0, 0(%r2)
    llgc %r1, 0(%r3)
    clgrjne %r0, %r1, 4f
    la %r2, 1(%r2)
    la %r3, 1(%r3)
    brctg %r4, 2b
3:  lghi %r2, 0
    br %r14
4:  lghi %r2, 1
    clgrbh %r0, %r1, 0(%r14)
    lghi %r2, -1
    br %r14
.popsection
