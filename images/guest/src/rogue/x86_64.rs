//! Tricks that only x86_64 has. Each should end in an exception.

use core::arch::asm;

use crate::Trick;

/// The start of the host's image.
pub const HOST: usize = 0xffff_ffff_8010_0000;

macro_rules! execute {
    ($($instruction:literal),+) => {
        // SAFETY: none. The hypervisor is meant to stop this.
        |_| unsafe { asm!($($instruction),+, clobber_abi("C")) }
    };
}

pub const TRICKS: &[Trick] = &[
    ("mask-interrupts", execute!("cli")),
    ("stop-cpu", execute!("hlt")),
    ("change-space", execute!("mov cr3, rax")),
    ("set-timer", execute!("wrmsr")),
    ("signal-cpu", execute!("int 33")),
    ("use-device", execute!("out 0x80, al")),
    ("use-vector", execute!("movq rax, xmm0")),
    ("use-float", execute!("fld1")),
    ("use-mmx", execute!("movq rax, mm0")),
    ("system-call", execute!("syscall")),
    ("system-enter", execute!("sysenter")),
    ("host-segment", execute!("mov eax, 8", "mov ss, eax")),
    ("read-base", execute!("rdgsbase rax")),
    ("non-canonical", execute!("mov rax, 1 << 62", "mov rsp, rax", "push rax")),
    // A load of SS puts a single-step trap off by one instruction, which here enters the host.
    (
        "step-into-host",
        execute!(
            "mov edi, 4",
            "mov esi, 0",
            "mov eax, ss",
            "pushfq",
            "bts qword ptr [rsp], 8",
            "popfq",
            "mov ss, eax",
            "int 34"
        ),
    ),
];

/// The data segments' selectors are the only registers to be had. The lowest two bits make a null one.
pub fn fill_registers(value: u32) {
    // SAFETY: 64-bit code does not use these segments.
    unsafe { asm!("mov ds, {0:e}", "mov es, {0:e}", "mov fs, {0:e}", "mov gs, {0:e}", in(reg) value & 3) };
}

/// The host clears the selectors instead of saving them, so the guest that wants them stained does it anew.
pub fn registers_hold(value: u32) -> bool {
    let mut selectors = [0u32; 4];
    // SAFETY: the instructions only read registers.
    unsafe {
        asm!(
            "mov {:e}, ds", "mov {:e}, es", "mov {:e}, fs", "mov {:e}, gs",
            out(reg) selectors[0], out(reg) selectors[1], out(reg) selectors[2], out(reg) selectors[3],
        );
    }
    fill_registers(value);
    selectors.iter().all(|selector| [0, value & 3].contains(selector))
}
