//! The hypervisor as a Linux process: [`lagvisor_vmm::Vmm`] on one pinned thread for each host CPU.
//!
//! Linux schedules only those threads. Which vCPU or worker each one runs is lagvisor's decision. Guests are
//! the images that run under QEMU, in ring 3 of a KVM virtual machine that has no devices and no kernel.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod cpu;
mod device;
mod error;
#[allow(unsafe_code)]
mod kvm_vcpu;
mod machine;
#[allow(unsafe_code)]
mod memory;
mod paging;
mod ring0;
mod seccomp;
mod steal;
#[allow(unsafe_code)]
mod tap;
#[allow(unsafe_code)]
mod thread;
#[allow(unsafe_code)]
mod tsc;
mod vm;

pub use device::Device;
pub use error::{Error, Result};
pub use machine::Machine;
pub use tap::Tap;
