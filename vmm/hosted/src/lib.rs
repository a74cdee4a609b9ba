//! The hypervisor as a Linux process: [`lagvisor_vmm::Vmm`] on one pinned thread for each host CPU.
//!
//! Linux schedules only those threads. Which vCPU or worker each one runs is lagvisor's decision. The switch reaches
//! the outside through a [`Tap`] and through vhost-user [`Socket`]s. Running lagvisor's own guests is left to [`Guests`].

#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]

mod cpu;
mod error;
mod guests;
mod interrupts;
mod machine;
#[allow(unsafe_code)]
mod mapping;
mod seccomp;
mod socket;
mod steal;
#[allow(unsafe_code)]
mod tap;
#[allow(unsafe_code)]
mod thread;

pub use error::{Cannot, Error, Result};
pub use guests::{Counter, GuestRunner, Guests};
pub use machine::Machine;
pub use socket::Socket;
pub use tap::Tap;
pub use thread::{SIGNAL, Thread, allow_many_files, check};
