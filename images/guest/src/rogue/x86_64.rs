//! Tricks that only x86_64 has. Each should end in an exception, but KVM may let a guest use the registers
//! that it keeps apart for each VM.

use core::arch::asm;

use lagvisor_abi::Hypercall;
use lagvisor_sched::Nanos;

use crate::{Trick, call, persist};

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
    ("stain-vectors", |_| guard_vectors(0x5ec2_e713)),
    ("snoop-vectors", |_| guard_vectors(0)),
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

/// Checks, across many turns on the CPU, that the vector and MMX registers hold 0 or this guest's `value`.
fn guard_vectors(value: u64) {
    persist(|| {
        let found: u64;
        // SAFETY: compiled code uses none of these registers.
        unsafe {
            asm!(
                "xor {found}, {found}",
                ".irp r, mm0, mm7, xmm0, xmm1, xmm7, xmm8, xmm15",
                "movq {one}, \\r",
                "or {found}, {one}",
                "movq \\r, {value}",
                ".endr",
                found = out(reg) found,
                one = out(reg) _,
                value = in(reg) value,
            );
        }
        assert!(found == 0 || found == value, "another guest's values are in the registers");
        call(Hypercall::Compute { budget: Nanos::micros(500), until: Nanos::MAX });
    });
}

/// The data segments' selectors are the only such registers here. The lowest two bits make a null one.
pub fn fill_registers(value: u32) {
    // SAFETY: 64-bit code does not use these segments.
    unsafe { asm!("mov ds, {0:e}", "mov es, {0:e}", "mov fs, {0:e}", "mov gs, {0:e}", in(reg) value & 3) };
}

/// The host clears the selectors instead of saving them, so a guest that wants a value in them sets it again.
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
