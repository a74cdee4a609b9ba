//! The driver side of virtio 1.x, for guests and for the hypervisor's own uplink.
//!
//! Only setting a device up and notifying it go through a [`Transport`], which is `async` because a
//! guest reaches its device by hypercall. Everything else is plain memory access, so a caller can
//! work on a ring under a lock, and notify once it has let go.

#![no_std]

extern crate alloc;

pub mod ccw;
#[allow(unsafe_code)]
mod dma;
pub mod mmio;
pub mod net;
mod queue;
mod transport;

pub use dma::Dma;
pub use transport::{Error, Transport, Width};
