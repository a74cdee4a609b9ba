#![doc = include_str!("../README.md")]
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod config;
mod cpuset;
mod event;
mod machine;
mod mechanism;
mod policy;
mod queue;
mod rules;
mod smp;
mod topology;
mod units;

pub use config::{Config, GroupSpec, TaskSpec};
pub use cpuset::CpuSet;
pub use event::{Block, Event, Finding, Migration, Placement, Preemption, Reason};
pub use machine::{Lock, Machine, Presence};
pub use mechanism::{Mechanism, Switches};
pub use policy::Policy;
pub use queue::{Entity, RunQueue, Slot};
pub use rules::{PolicyFault, Rule};
pub use smp::{Decision, Request, Scheduler};
pub use topology::{Distance, Position, Topology};
pub use units::{CpuId, GroupId, Lag, Nanos, TaskId, VirtualTime, Weight};
