//! From reset to `lagvisor_main`, for the first CPU and for the others.

use core::arch::{asm, global_asm};
use core::ptr;

use lagvisor_sched::CpuId;

use super::{Cpu, IMAGE, RAM, apic, tables};
use crate::{AREA_SHIFT, AREAS, lagvisor_main, ram};

/// Where the other CPUs start: a page below 1 MiB that the firmware has finished with.
const TRAMPOLINE: usize = 0x8000;

global_asm!(
    include_str!("boot.s"),
    image = const IMAGE as i64,
    first_stack = const (RAM + AREAS + (1 << AREA_SHIFT)) as i64,
    area_shift = const AREA_SHIFT,
    start = sym start,
    options(att_syntax),
);

extern "C" fn start(id: u16) -> ! {
    // This function never returns, so its stack is as good as a static of this CPU.
    let mut tables = tables::Tables::new();
    // SAFETY: the tables stay where they are for ever, and only the `Cpu` touches them from now on.
    let ring0_stack = unsafe { tables::load(&raw mut tables) };
    apic::init();
    lagvisor_main(Cpu::new(CpuId(id), ring0_stack))
}

/// Starts CPUs 1 to `count - 1`.
///
/// # Panics
///
/// If the machine has another number of CPUs.
pub fn start_cpus(count: usize) {
    unsafe extern "C" {
        safe static start16: [u8; 64];
    }
    let present = cpu_count();
    assert!(present == count, "the plan has {count} CPUs, but the machine has {present}");
    // SAFETY: the page is RAM that nothing else uses.
    unsafe { ptr::write_volatile(ram(TRAMPOLINE).cast().as_ptr(), start16) };
    apic::start_others(TRAMPOLINE);
}

/// Asks QEMU's firmware configuration device, which saves waiting for a CPU that will never come.
fn cpu_count() -> usize {
    const SELECTOR: u16 = 0x510;
    const DATA: u16 = 0x511;
    const NUMBER_OF_CPUS: u16 = 5;
    let low_byte: u8;
    // SAFETY: the two ports select an item and read it, and touch no memory.
    unsafe {
        asm!("out dx, ax", in("dx") SELECTOR, in("ax") NUMBER_OF_CPUS, options(nomem, nostack));
        asm!("in al, dx", in("dx") DATA, out("al") low_byte, options(nomem, nostack));
    }
    low_byte.into()
}
