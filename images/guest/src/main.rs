//! The guest image: [`Guest`] behind the boot protocol of [`lagvisor_abi::boot`].

#![no_std]
#![no_main]
#![allow(unsafe_code)]

extern crate alloc;

use alloc::boxed::Box;
use core::hint::spin_loop;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use lagvisor_abi::{Clock, Hypercall};
use lagvisor_arch::guest::{self, hypercall};
use lagvisor_guest::Guest;
use lagvisor_sched::CpuId;
use spin::Once;

const YIELD: Hypercall = Hypercall::Yield { to: None };

static GUEST: Once<Guest> = Once::new();

#[unsafe(no_mangle)]
#[unsafe(link_section = ".text.start")]
extern "C" fn _start(vcpu: u64) -> ! {
    if vcpu == 0 {
        // SAFETY: the platform starts vCPU 0 once, and before the others.
        let (plan, window) = unsafe { guest::boot() };
        let counter = (plan.kernel.clock == Clock::Real).then(|| Box::new(guest::now) as Box<_>);
        GUEST.call_once(|| Guest::new(&plan, window, counter));
        hypercall(YIELD.encode());
    }
    let (guest, mut reply) = (GUEST.wait(), 0);
    loop {
        reply = hypercall(guest.resume(CpuId(vcpu as u16), reply).encode());
    }
}

/// Waits a moment for a lock. Its holder may have lost its host CPU, so now and then give ours up.
#[unsafe(no_mangle)]
fn lagvisor_relax() {
    const SPINS_PER_YIELD: u32 = 128;
    static SPINS: AtomicU32 = AtomicU32::new(0);
    if SPINS.fetch_add(1, Relaxed) % SPINS_PER_YIELD == SPINS_PER_YIELD - 1 {
        hypercall(YIELD.encode());
    }
    spin_loop();
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    guest::panic(info)
}
