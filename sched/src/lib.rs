#![doc = include_str!("../README.md")]
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod balance;
mod class;
mod config;
mod cpuset;
mod data;
mod error;
mod event;
mod linux;
mod machine;
mod mechanism;
mod policy;
mod queue;
mod random;
mod rules;
mod smp;
mod topology;
mod units;

pub use balance::{Overview, TaskSample};
pub use class::{Class, Priority, Rank};
pub use config::{Config, GroupSpec, TaskSpec};
pub use cpuset::CpuSet;
pub use error::Error;
pub use event::{Block, Event, Finding, Label, Migration, Placement, Preemption, Reason};
pub use machine::{Lock, Machine, Presence};
pub use mechanism::{Mechanism, Switches};
pub use queue::{CpuStatus, Cpus, Entity, Policy, PolicyFault, Rule, RunQueue, Slot, Waking};
pub use random::Random;
pub use smp::{Decision, Removal, Request, Scheduler, Wakeup};
pub use topology::{Distance, Position, Speed, Topology};
pub use units::{CpuId, GroupId, Lag, Nanos, TaskId, VirtualTime, Weight};

/// Has the compiler lay out the code for the usual case, in which `condition` is false.
#[inline(always)]
fn unlikely(condition: bool) -> bool {
    if condition {
        core::hint::cold_path();
    }
    condition
}
