//! z/Architecture, on QEMU's `s390-ccw-virtio`. Guests run in the problem state.
//!
//! The host runs with address translation off, so it is in no guest's address space. The names are
//! those of the Principles of Operation, which numbers bits from the most significant.

mod boot;
mod bus;
mod cpu;
pub(crate) mod paging;
mod signal;

use core::arch::{asm, global_asm};

pub use self::boot::start_cpus;
pub use self::bus::{Bus, find_device};
pub use self::cpu::{Context, Cpu, hypercall_page};
pub use self::signal::send_ipi;

/// Where RAM starts.
pub(crate) const RAM: usize = 0;

/// Bits of the first half of a program-status word.
mod psw {
    pub const TRANSLATION: u64 = 1 << (63 - 5);
    pub const EXTERNAL: u64 = 1 << (63 - 7);
    pub const WAIT: u64 = 1 << (63 - 14);
    pub const PROBLEM_STATE: u64 = 1 << (63 - 15);
    pub const ADDRESSING_64: u64 = 3 << (63 - 32);
}

/// The time-of-day clock's counts in a microsecond.
const COUNTS_PER_MICRO: u64 = 4096;

global_asm!(include_str!("memory.s"));

/// A count that rises steadily, is the same on every CPU, and can be read by a guest.
#[inline]
pub fn counter() -> u64 {
    let mut count = 0;
    // SAFETY: the instruction stores the time-of-day clock in `count`.
    unsafe { asm!("stckf 0({})", in(reg_addr) &raw mut count, options(nostack)) };
    count
}

/// How long a count of [`counter`] lasts, in 2⁻³² ns.
pub fn counter_scale() -> u64 {
    (1000 << 32) / COUNTS_PER_MICRO
}

/// Ends QEMU, which has been told not to reboot, by asking for a reboot.
pub fn power_off() -> ! {
    const LOAD_CLEAR: u64 = 3;
    // SAFETY: the machine resets, and this CPU goes no further.
    unsafe { asm!("diag %r0, {}, 0x308", "0: j 0b", in(reg) LOAD_CLEAR, options(noreturn)) }
}
