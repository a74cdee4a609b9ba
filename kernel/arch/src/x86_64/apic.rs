//! The local APIC: a one-shot timer and IPIs. QEMU's TCG has neither x2APIC nor a TSC deadline, and
//! counts this timer down at exactly 1 GHz.

use core::sync::atomic::{Ordering, fence};

use lagvisor_sched::{CpuId, Nanos};

use super::counter;
use super::tables::{IPI_VECTOR, SPURIOUS_VECTOR, TIMER_VECTOR};

const BASE: usize = 0xffff_ffff_fee0_0000;

#[derive(Clone, Copy)]
enum Register {
    EndOfInterrupt = 0xb0,
    Spurious = 0xf0,
    Command = 0x300,
    Destination = 0x310,
    Timer = 0x320,
    InitialCount = 0x380,
    CurrentCount = 0x390,
    Divider = 0x3e0,
}

const ENABLE: u32 = 1 << 8;
const DIVIDE_BY_ONE: u32 = 0b1011;
const INIT: u32 = 5 << 8;
const START_UP: u32 = 6 << 8;
const ASSERT: u32 = 1 << 14;
const ALL_BUT_SELF: u32 = 3 << 18;

impl Register {
    fn read(self) -> u32 {
        // SAFETY: the boot tables map the APIC, and each CPU sees its own there.
        unsafe { ((BASE + self as usize) as *const u32).read_volatile() }
    }

    fn write(self, value: u32) {
        // SAFETY: as for `read`.
        unsafe { ((BASE + self as usize) as *mut u32).write_volatile(value) }
    }
}

pub fn init() {
    Register::Spurious.write(ENABLE | SPURIOUS_VECTOR as u32);
    Register::Divider.write(DIVIDE_BY_ONE);
    Register::Timer.write(TIMER_VECTOR as u32);
}

/// Fires after `delay`, or after four seconds if that is sooner.
pub fn set_timer(delay: Nanos) {
    Register::InitialCount.write(delay.0.clamp(1, u32::MAX.into()) as u32);
}

pub fn end_interrupt() {
    Register::EndOfInterrupt.write(0);
}

/// Interrupts `cpu`: at once if it waits or runs a guest, or else as soon as it does.
pub fn send_ipi(cpu: CpuId) {
    fence(Ordering::Release);
    Register::Destination.write(u32::from(cpu.0) << 24);
    Register::Command.write(ASSERT | IPI_VECTOR as u32);
}

/// Starts every other CPU at the page `address`. QEMU needs no delay, and no second try.
pub fn start_others(address: usize) {
    Register::Command.write(ALL_BUT_SELF | ASSERT | INIT);
    Register::Command.write(ALL_BUT_SELF | ASSERT | START_UP | (address >> 12) as u32);
}

/// How long a count of [`counter`] lasts, in 2⁻³² ns. It takes 5 ms to measure, and uses the timer.
pub fn counter_scale() -> u64 {
    const SPAN: u32 = 5_000_000;
    // QEMU's thread may lose its core at any moment, so keep the reading that took the least time.
    let sample = || {
        let readings = (0..32).map(|_| (counter(), Register::CurrentCount.read(), counter()));
        let (before, left, after) =
            readings.min_by_key(|(before, _, after)| after - before).unwrap_or_default();
        (before.midpoint(after), left)
    };
    loop {
        set_timer(Nanos::MAX);
        let (first_count, first_left) = sample();
        while Register::CurrentCount.read() > first_left.saturating_sub(SPAN) {}
        let (last_count, last_left) = sample();
        if last_left > 0 {
            return (u64::from(first_left - last_left) << 32) / (last_count - first_count);
        }
    }
}
