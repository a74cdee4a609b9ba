//! lagvisor's own guests on KVM, for the threads of [`lagvisor_hosted`] to run.
//!
//! They are the images that run under QEMU, in ring 3 of a KVM virtual machine that has no devices and no kernel.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod device;
mod guests;
#[allow(unsafe_code)]
mod kvm_vcpu;
#[allow(unsafe_code)]
mod memory;
mod paging;
mod ring0;
#[allow(unsafe_code)]
mod tsc;
mod vm;

pub use device::Device;
pub use guests::KvmGuests;
