/* The host image, where QEMU expects a kernel. The host runs without address translation. */

ENTRY(start)

SECTIONS {
    /* QEMU writes a command line into the first page of a kernel that starts at 0x10000, so start later. */
    . = 0x20000;
    .text   : { *(.text .text.*) }
    .rodata : { *(.rodata .rodata.* .data.rel.ro .data.rel.ro.* .got) }
    /* QEMU takes its slow path for every store to a page that also holds code. */
    . = ALIGN(4K);
    .data   : { *(.data .data.*) }
    .bss    : { *(.bss .bss.*) }
    ASSERT(. <= 8M, "the image reaches the CPUs' areas")

    /DISCARD/ : { *(.eh_frame*) }
}
