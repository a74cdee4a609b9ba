//! Computing in virtual time.
//!
//! QEMU runs one CPU at a time, and each instruction of any CPU moves the clock on by 1 ns. `pause` ends a CPU's turn.
//! So a thread computes in *laps* of NOPs, which QEMU counts almost for free, and a lap lasts until every other busy CPU
//! has had its turn too.

use core::arch::asm;
use core::arch::x86_64::__rdtscp;

use lagvisor_sched::{CpuId, Nanos};

/// The time-stamp counter, which counts the virtual clock's nanoseconds, and the calling CPU.
pub fn now() -> (Nanos, CpuId) {
    let mut place = 0;
    // SAFETY: the machine's CPU has the instruction.
    let time = unsafe { __rdtscp(&mut place) };
    (Nanos(time), CpuId(place as u16 & 0xfff))
}

/// Runs `blocks` times 500 instructions, and lets the other CPUs run.
pub fn lap(blocks: usize) {
    for _ in 0..blocks {
        // SAFETY: they do nothing.
        unsafe { asm!(".rept 497", "nop", ".endr", options(nomem, nostack)) };
    }
    core::hint::spin_loop();
}
