# The way into long mode. The first CPU comes from the firmware by the PVH protocol, in protected mode.
# The others come from a start-up IPI, in real mode. Until paging is on, addresses are physical.

.pushsection .text.boot, "ax"
.code16
.globl start16, start32
start16:                                # copied below 1 MiB, so it addresses itself through %cs
    lgdtl %cs:boot_gdt_pointer - start16
    mov $1, %eax
    mov %eax, %cr0
    ljmpl $0x10, $start32 - {image}
boot_gdt_pointer:
    .word 3 * 8 - 1
    .long boot_gdt - {image}
.org start16 + 64

.code32
start32:
    lgdt %cs:boot_gdt_pointer - {image}
    mov $0x20, %eax                     # PAE. Without OSFXSR and OSXSAVE, SSE and AVX trap.
    mov %eax, %cr4
    mov $host_root - {image}, %eax
    mov %eax, %cr3
    mov $0xc0000080, %ecx               # EFER: long mode and no-execute, but no `syscall`
    mov $0x900, %eax
    xor %edx, %edx
    wrmsr
    mov $0x8001003d, %eax               # paging and write protection. With EM and TS, x87 and MMX trap.
    mov %eax, %cr0
    ljmp $0x08, $1f - {image}

.code64
1:  mov $1, %eax                        # the APIC's id is the CPU's number, and picks its stack
    cpuid
    shr $24, %ebx
    mov %ebx, %edi
    shl ${area_shift}, %rbx
    movabs ${first_stack}, %rsp
    add %rbx, %rsp
    movabs ${start}, %rax
    call *%rax
.popsection

.pushsection .data.boot, "aw"
.balign 4096
.globl host_root
host_root:
    .quad ram_table - {image} + 0x63    # for the instructions above alone
    .fill 255, 8, 0
    .quad ram_table - {image} + 0x63
    .fill 254, 8, 0
    .quad top_table - {image} + 0x63

ram_table:                              # pages of 1 GiB, leaving out the fourth
    .set .Lgib, 0
    .rept 513
    .if .Lgib != 3
    .quad (.Lgib << 30) + 0xe3
    .endif
    .set .Lgib, .Lgib + 1
    .endr

top_table:
    .fill 510, 8, 0
    .quad 0xe3                          # the image
    .quad (3 << 30) + 0xfb              # the devices, uncached

boot_gdt:
    .quad 0, 0x00af9b000000ffff, 0x00cf9b000000ffff     # nothing, 64-bit code, 32-bit code
.popsection
