//! Tricks that only s390x has. Each should end in an exception, or in a fault where it names an address.

use core::arch::asm;

use crate::Trick;

/// The start of the host's image.
pub const HOST: usize = 0x2_0000;

macro_rules! execute {
    ($($instruction:literal),+) => {
        // SAFETY: none. The hypervisor is meant to stop this.
        |_| unsafe { asm!($($instruction),+, out("r0") _, out("r1") _, out("r3") _) }
    };
}

pub const TRICKS: &[Trick] = &[
    ("mask-interrupts", execute!("stnsm 0(%r15), 0")),
    ("stop-cpu", execute!("lpswe 0(%r15)")),
    ("change-space", execute!("lctlg %c1, %c1, 0(%r15)")),
    ("set-timer", execute!("sckc 0(%r15)")),
    ("signal-cpu", execute!("sigp %r0, %r2, 3")),
    ("use-device", execute!("diag %r0, %r2, 0x500")),
    ("use-vector", execute!(".short 0xe710, 0, 0x3021 # vlgvg %r1, %v0, 0")),
    ("real-address", execute!("lghi %r1, 0x200", "lurag %r0, %r1")),
    ("move-prefix", execute!("spx 0(%r15)")),
    ("odd-address", execute!("larl %r1, 0f", "0: b 1(%r1)")),
    ("storage-key", execute!("spka 0x10")),
    ("secondary-space", execute!("sacf 0x100", "lg %r0, 0x200", "sacf 0")),
    ("register-space", execute!("sacf 0x200", "lg %r0, 0x200", "sacf 0")),
    ("home-space", execute!("sacf 0x300", "lg %r0, 0x200", "sacf 0")),
    ("move-from-secondary", execute!("lghi %r1, 8", "lghi %r3, 0", "mvcp 0(%r1, %r15), 0x200, %r3")),
    ("move-from-home", execute!("lghi %r0, 0xc1", "lghi %r1, 8", "mvcos 0(%r15), 0x200, %r1")),
];

/// Every floating-point and access register, and the rounding mode.
pub fn fill_registers(value: u32) {
    // SAFETY: compiled code uses none of these registers.
    unsafe {
        asm!(
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
            "ld %f\\n, 0({words})",
            ".endr",
            "lam %a0, %a15, 0({words})",
            "sfpc {mode}",
            words = in(reg_addr) &[value; 16],
            mode = in(reg) value & 3,
        );
    }
}

pub fn registers_hold(value: u32) -> bool {
    let (mut words, mode): ([u32; 48], u32);
    words = [!value; 48];
    // SAFETY: the instructions store 192 bytes in `words`.
    unsafe {
        asm!(
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
            "std %f\\n, 8 * \\n({words})",
            ".endr",
            "stam %a0, %a15, 128({words})",
            "efpc {mode}",
            words = in(reg_addr) &raw mut words,
            mode = lateout(reg) mode,
        );
    }
    words == [value; 48] && mode == value & 3
}
