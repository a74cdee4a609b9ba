//! From the initial program load, or a restart, to `lagvisor_main`.

use core::arch::{asm, global_asm};

use lagvisor_sched::CpuId;

use super::signal::{Order, signal};
use super::{Cpu, paging, psw};
use crate::{AREA_SHIFT, AREAS, lagvisor_main};

global_asm!(
    include_str!("boot.s"),
    host_mask = const psw::ADDRESSING_64,
    areas = const AREAS,
    area_shift = const AREA_SHIFT,
    start = sym start,
);

extern "C" fn start(id: u16) -> ! {
    const ALL_FLOATING_POINT_REGISTERS: u64 = 1 << (63 - 45);
    const EMERGENCY_SIGNAL: u64 = 1 << (63 - 49);
    const CLOCK_COMPARATOR: u64 = 1 << (63 - 52);
    let mut control = [0; 16];
    // The vector facility stays off: its instructions trap, so its registers hold nothing to leak.
    control[0] = ALL_FLOATING_POINT_REGISTERS | EMERGENCY_SIGNAL | CLOCK_COMPARATOR;
    // A guest can switch itself to the secondary space. With a designation of 0 there, it would take the
    // host's low memory for a table. So that one and the home space map nothing.
    for space in [1, 7, 13] {
        control[space] = paging::empty_space();
    }
    // SAFETY: translation and interruptions are off, so the registers take effect only in a guest or a wait.
    unsafe { asm!("lctlg %c0, %c15, 0({})", in(reg_addr) &control, options(nostack)) };
    lagvisor_main(Cpu::new(CpuId(id)))
}

/// Starts CPUs 1 to `count - 1`.
///
/// # Panics
///
/// If the machine has fewer.
pub fn start_cpus(count: usize) {
    for cpu in 1..count {
        let present = signal(CpuId::from_index(cpu), Order::Restart);
        assert!(present, "the plan has {count} CPUs, but the machine has {cpu}");
    }
}
