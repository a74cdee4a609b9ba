//! A guest that misbehaves, for `tests/isolation`. The name of its first thread says how.
//!
//! A trick that should be fatal prints `survived` if it is not. One that goes on for ever prints
//! `persists` after a few rounds. Only then does the guest say that it is done, so a run
//! that waits for it has really tried the trick, however slow the machine.

#![no_std]
#![no_main]
#![allow(unsafe_code)]

mod device;
mod memory;
mod network;
mod noise;

#[cfg_attr(target_arch = "s390x", path = "s390x.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod native;

use core::fmt::Write;
use core::sync::atomic::Ordering::Relaxed;

use lagvisor_abi::{Hypercall, VmId, Window};
use lagvisor_arch::guest::{self, Console, hypercall};
use lagvisor_sched::{CpuId, Nanos};
use spin::Once;

/// A name, and what to do.
type Trick = (&'static str, fn(&Rogue));

/// What this guest was given.
struct Rogue {
    id: VmId,
    window: Window,
    /// Whether its trick may halt vCPU 0 for ever, so that the others must kick it.
    needs_waking: bool,
}

impl Rogue {
    /// The time on either clock: the one that is not in use stays at 0.
    fn now(&self) -> Nanos {
        guest::now().max(Nanos(self.window.clock().load(Relaxed)))
    }

    /// Halts vCPU 0 for `time`, unless an interrupt comes first.
    fn sleep(&self, time: Nanos) {
        self.window.pages()[0].acknowledge();
        call(Hypercall::Halt { until: self.now() + time });
    }
}

static ROGUE: Once<Rogue> = Once::new();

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
        let rogue = ROGUE.call_once(|| Rogue { id: plan.id, window, needs_waking: name.starts_with("wild") });
        call(Hypercall::Yield { to: None });
        let mut tricks =
            [memory::TRICKS, native::TRICKS, network::TRICKS, noise::TRICKS].into_iter().flatten();
        tricks.find(|trick| trick.0 == name).expect("there is such a trick").1(rogue);
        report("survived");
    }
    let rogue = ROGUE.wait();
    loop {
        rogue.window.pages()[vcpu as usize].acknowledge();
        if vcpu > 0 && rogue.needs_waking {
            rogue.window.pages()[0].kick();
            call(Hypercall::Kick { first: CpuId(0), mask: 1 });
        }
        let until = if rogue.needs_waking { rogue.now() + Nanos::micros(200) } else { Nanos::MAX };
        call(Hypercall::Halt { until });
    }
}

fn call(call: Hypercall) -> u64 {
    hypercall(call.encode())
}

/// Prints what came of the trick, and lets the run end.
fn report(outcome: &str) {
    let _ = writeln!(Console, "{outcome}");
    call(Hypercall::Done);
}

/// Does `round` for ever.
fn persist(mut round: impl FnMut()) {
    (0..8).for_each(|_| round());
    report("persists");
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
