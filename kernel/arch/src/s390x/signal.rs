//! SIGNAL PROCESSOR: how one CPU starts or interrupts another.

use core::arch::asm;

use lagvisor_sched::CpuId;

#[derive(Clone, Copy)]
pub enum Order {
    EmergencySignal = 3,
    Restart = 6,
}

/// Gives `order` to `cpu`, and says whether there is such a CPU.
pub fn signal(cpu: CpuId, order: Order) -> bool {
    const BUSY: u32 = 2;
    const NOT_OPERATIONAL: u32 = 3;
    loop {
        let condition: u32;
        // SAFETY: neither order touches this CPU's state, apart from a status in %r0.
        unsafe {
            asm!(
                "sigp %r0, {cpu}, 0({order})",
                "ipm {condition}",
                cpu = in(reg) u64::from(cpu.0),
                order = in(reg_addr) order as u64,
                condition = lateout(reg) condition,
                out("r0") _,
                options(nostack),
            );
        }
        match (condition >> 28) & 3 {
            BUSY => {}
            code => return code != NOT_OPERATIONAL,
        }
    }
}

/// Interrupts `cpu`: at once if it waits or runs a guest, or else as soon as it does.
pub fn send_ipi(cpu: CpuId) {
    signal(cpu, Order::EmergencySignal);
}
