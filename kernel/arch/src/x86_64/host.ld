/* The host image: loaded at 1 MiB, and run in the top 2 GiB, which leaves the low addresses to guests. */

BASE = 0xffffffff80000000;

ENTRY(start32_physical)
start32_physical = start32 - BASE;

SECTIONS {
    . = BASE + 1M;
    /* The PVH boot protocol: a note by "Xen", of type 18, names the entry point. */
    .note (TYPE = SHT_NOTE) : AT(1M) ALIGN(4) { LONG(4) LONG(8) LONG(18) LONG(0x6e6558) QUAD(start32_physical) }
    .text   : AT(ADDR(.text) - BASE) { *(.text .text.*) }
    .rodata : AT(ADDR(.rodata) - BASE) { *(.rodata .rodata.* .data.rel.ro .data.rel.ro.* .got) }
    /* QEMU takes its slow path for every store to a page that also holds code. */
    . = ALIGN(4K);
    .data   : AT(ADDR(.data) - BASE) { *(.data .data.*) }
    .bss    : AT(ADDR(.bss) - BASE) { *(.bss .bss.*) }
    ASSERT(. <= BASE + 8M, "the image reaches the CPUs' areas")

    /DISCARD/ : { *(.eh_frame*) }
}
