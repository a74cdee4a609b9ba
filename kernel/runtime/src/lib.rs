//! The kernel that the hypervisor and its guests both are.
//!
//! Its tasks are futures. It never waits by itself: asked what a CPU should do, it polls tasks until one
//! needs time to pass, and answers with a [`Next`] for the platform to carry out. It has no statics, so
//! any number of kernels can live in one process, and one inside another.

#![no_std]

extern crate alloc;

mod executor;
mod kernel;
#[allow(unsafe_code)]
mod lock;
mod mailbox;
mod platform;
mod speed;
mod task;
mod timers;
mod workload;

pub use executor::{Next, Outcome};
pub use kernel::Kernel;
pub use lock::{Mutex, MutexGuard, relax};
pub use platform::Platform;
pub use task::Task;
pub use workload::{Endpoint, Workload};
