//! The two machines behind one interface: boot, traps, paging, a timer and IPIs.
//!
//! The host runs with interrupts off. It takes one only while it waits or runs a guest, and then as the
//! return value of [`Cpu::wait`] or [`Cpu::enter`], so there are no handlers and nothing to mask.
//!
//! A host image defines `fn lagvisor_main(Cpu) -> !`, which every CPU enters. A guest image uses only
//! [`guest`], the heap and the memory routines. Both define `fn lagvisor_relax()`, for spin locks.

#![no_std]
#![allow(unsafe_code)]

extern crate alloc;

pub mod guest;
pub mod heap;
mod paging;

#[cfg_attr(target_arch = "s390x", path = "s390x/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod native;

use core::ptr::NonNull;
use core::sync::atomic::AtomicBool;

use lagvisor_abi::{Fault, machine};
pub use native::{
    Bus, Context, Cpu, counter, counter_scale, find_device, hypercall_page, power_off, send_ipi, start_cpus,
};
pub use paging::{Access, AddressSpace};

/// Where the CPUs' areas start in RAM, after the host image. Each holds a CPU's stack.
const AREAS: usize = 8 << 20;
/// The size of each, as a power of two.
const AREA_SHIFT: usize = 17;
const _: () = assert!(AREAS + (machine::MAX_CPUS << AREA_SHIFT) <= machine::MAILBOX.start);

/// Set in a guest whose `memcpy` should use the string instruction, as [`lagvisor_abi::boot::Info`] says.
static FAST_STRINGS: AtomicBool = AtomicBool::new(false);

/// What ended a wait, or a guest's turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interrupt {
    /// The timer fired, and will not do so again until it is set.
    Timer,
    /// Another CPU called [`send_ipi`].
    Ipi,
}

/// Why a guest stopped running.
#[derive(Clone, Copy, Debug)]
pub enum Trap {
    /// The host has something to attend to.
    Interrupt(Interrupt),
    /// The guest called its hypercall page with these arguments.
    Hypercall([u64; 4]),
    /// The guest did what it may not.
    Fault(Fault),
}

/// The host's address of the byte at `offset` in RAM.
pub fn ram(offset: usize) -> NonNull<u8> {
    NonNull::new(core::ptr::with_exposed_provenance_mut(native::RAM + offset)).expect("address 0 is not used")
}

/// Where a device finds the host's memory at `host`.
pub fn device_address(host: NonNull<u8>) -> u64 {
    native::paging::physical(host.as_ptr().expose_provenance())
}

unsafe extern "Rust" {
    safe fn lagvisor_main(cpu: Cpu) -> !;
    safe fn lagvisor_relax();
}
