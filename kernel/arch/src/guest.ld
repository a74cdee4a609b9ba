/* A guest image, as a flat binary. The addresses are those of lagvisor_abi::boot. */

IMAGE = 0x200000;
RAM = 0x400000;
INFO = 0x410000;

ENTRY(_start)

SECTIONS {
    . = IMAGE;
    .text   : { KEEP(*(.text.start)) *(.text .text.*) }
    .rodata : { *(.rodata .rodata.* .data.rel.ro .data.rel.ro.* .got) }
    ASSERT(. <= RAM, "the image is too large")

    . = RAM;
    .data (NOLOAD) : { *(.data .data.*) }
    ASSERT(SIZEOF(.data) == 0, "guests share the image and are given zeroed RAM, so statics must start as zeros")
    .bss (NOLOAD) : { *(.bss .bss.*) }
    ASSERT(. <= INFO, "the statics are too large")

    /DISCARD/ : { *(.eh_frame*) }
}
