//! A guest that misbehaves, for `tests/isolation.rs`. The name of its first thread says how.
//!
//! A trick that should be fatal prints `survived` if it is not. One that goes on for ever prints
//! `persists` once it has been round a few times, so that a test can tell that it really ran.

#![no_std]
#![no_main]
#![allow(unsafe_code)]

mod memory;
mod noise;

#[cfg_attr(target_arch = "s390x", path = "s390x.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod native;

use core::fmt::Write;

use lagvisor_abi::{Hypercall, Window};
use lagvisor_arch::guest::{self, Console, hypercall};
use lagvisor_sched::Nanos;

/// A name, and what to do.
type Trick = (&'static str, fn(&Window));

#[unsafe(no_mangle)]
#[unsafe(link_section = ".text.start")]
extern "C" fn _start(vcpu: u64) -> ! {
    if vcpu == 0 {
        // SAFETY: the platform starts vCPU 0 once.
        let (plan, window) = unsafe { guest::boot() };
        let name = plan.kernel.tasks[0].name.rsplit('/').next().unwrap_or_default();
        if name == "fault-at-boot" {
            memory::read(8);
        }
        call(Hypercall::Yield { to: None });
        let mut tricks = [memory::TRICKS, native::TRICKS, noise::TRICKS].into_iter().flatten();
        tricks.find(|trick| trick.0 == name).expect("there is such a trick").1(&window);
        let _ = writeln!(Console, "survived");
    }
    loop {
        call(Hypercall::Halt { until: Nanos::MAX });
    }
}

fn call(call: Hypercall) -> u64 {
    hypercall(call.encode())
}

/// Does `round` for ever.
fn persist(mut round: impl FnMut()) {
    (0..8).for_each(|_| round());
    let _ = writeln!(Console, "persists");
    loop {
        round();
    }
}

/// Checks, across many turns on the CPU, that the registers which no compiled code uses keep `value`.
fn guard_registers(value: u32) {
    if value != 0 {
        native::fill_registers(value);
    }
    persist(|| {
        assert!(native::registers_hold(value), "another guest's values are in the registers");
        call(Hypercall::Yield { to: None });
        call(Hypercall::Compute { budget: Nanos::micros(50), until: Nanos::MAX });
    });
}

#[unsafe(no_mangle)]
fn lagvisor_relax() {}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    guest::panic(info)
}
