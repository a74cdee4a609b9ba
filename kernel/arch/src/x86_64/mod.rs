//! x86_64, on QEMU's `microvm`. Guests run in ring 3.
//!
//! The host is in the upper half of every address space: all RAM from [`RAM`] on, and its image in the
//! top 2 GiB. Floating-point and vector instructions trap, so those registers hold nothing to leak.

mod apic;
mod boot;
mod bus;
mod cpu;
pub(crate) mod paging;
mod tables;

use core::arch::{asm, global_asm};

pub use self::apic::{counter_scale, send_ipi};
pub use self::boot::start_cpus;
pub use self::bus::{Bus, find_device};
pub use self::cpu::{Context, Cpu, hypercall_page};

/// Where RAM is mapped, without the hole that it has below 4 GiB.
pub(crate) const RAM: usize = 0xffff_8000_0000_0000;
/// Where the first physical GiB is mapped for the image.
const IMAGE: usize = 0xffff_ffff_8000_0000;

global_asm!(include_str!("memory.s"), fast_strings = sym crate::FAST_STRINGS, options(att_syntax));

/// A count that rises steadily, is the same on every CPU, and can be read by a guest.
#[inline]
pub fn counter() -> u64 {
    // SAFETY: every x86_64 CPU has a time-stamp counter.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// Ends QEMU, which has been told not to reboot, by a triple fault.
pub fn power_off() -> ! {
    // SAFETY: without a table of interrupts, the next exception resets the machine.
    unsafe { asm!("lidt [{}]", "ud2", in(reg) &[0u16; 5], options(noreturn)) }
}
