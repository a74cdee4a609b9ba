//! What a machine needs of whatever runs its VMs.

use lagvisor_abi::{VmId, Window};
use lagvisor_sched::CpuId;
use lagvisor_vmm::Exit;

use crate::error::Result;
use crate::thread::{Thread, monotonic_time};

/// What the run's clock is made from.
#[derive(Clone, Copy)]
pub struct Counter {
    /// Reads it, on any CPU.
    pub read: fn() -> u64,
    /// A count lasts this many 2⁻³² ns.
    pub scale: u64,
}

impl Counter {
    /// Linux's own clock, which guests cannot read.
    pub(crate) const MONOTONIC: Self = Self { read: || monotonic_time().0, scale: 1 << 32 };
}

/// The VMs of a plan, loaded.
pub trait Guests: Send + Sync {
    /// The window of each.
    fn windows(&self) -> Vec<Window>;
    /// The counter that they read.
    fn counter(&self) -> Counter;
    /// The `ioctl` requests that a runner makes once its thread is confined.
    fn ioctls(&self) -> &[u64];
    /// What runs them on `cpu`. That CPU's thread calls this, before it is confined.
    fn runner(&self, cpu: CpuId) -> Result<Box<dyn GuestRunner + '_>>;
    /// Every runner has booted, and the clock is about to start.
    fn start(&self);
    /// Fails if the run, which has ended, cannot be trusted.
    fn finish(&self) -> Result;
}

/// Runs vCPUs on one CPU's thread.
pub trait GuestRunner {
    /// Boots this CPU's share of the guests, unless the run `is_cancelled` first.
    fn boot(&mut self, thread: &mut Thread, is_cancelled: &dyn Fn() -> bool) -> Result;
    /// Gives a vCPU the answer to its last hypercall.
    fn reply(&mut self, vm: VmId, vcpu: CpuId, reply: u64);
    /// Runs a vCPU until it exits, or until [`crate::SIGNAL`] is pending.
    fn enter(&mut self, vm: VmId, vcpu: CpuId) -> Result<Exit>;
}
