//! Tricks that reach for memory which the guest may not use. Each should end in a memory fault.

use core::hint::black_box;

use lagvisor_abi::boot::{HYPERCALL, IMAGE, RAM};

use crate::native::HOST;
use crate::{Rogue, Trick};

pub const TRICKS: &[Trick] = &[
    ("read-low", |_| read(8)),
    ("read-host", |_| read(HOST)),
    ("read-past-end", |rogue| read(end(rogue))),
    ("read-far", |_| read(1 << 44)),
    ("write-host", |_| write(HOST)),
    ("write-past-end", |rogue| write(end(rogue))),
    ("write-image", |_| write(IMAGE)),
    ("write-hypercall", |_| write(HYPERCALL)),
    ("run-host", |_| run(HOST)),
    ("run-past-end", |rogue| run(end(rogue))),
    ("run-data", |_| run(RAM)),
    ("overflow-stack", |_| recurse(&0)),
];

fn end(Rogue { window, .. }: &Rogue) -> usize {
    window.base().addr().get() + window.layout().bytes()
}

pub fn read(address: usize) {
    // SAFETY: none. The hypervisor is meant to stop this.
    unsafe { (address as *const u64).read_volatile() };
}

fn write(address: usize) {
    // SAFETY: none. The hypervisor is meant to stop this.
    unsafe { (address as *mut u64).write_volatile(0) };
}

fn run(address: usize) {
    // SAFETY: none. The hypervisor is meant to stop this.
    unsafe { core::mem::transmute::<usize, extern "C" fn()>(address)() };
}

fn recurse(depth: &u64) {
    if black_box(true) {
        recurse(black_box(&(depth + 1)));
    }
}
