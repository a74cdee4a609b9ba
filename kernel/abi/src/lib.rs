//! The types that the lab, the hypervisor and its guests share: plans, hypercalls, shared memory and trace records.
//!
//! The lab, the hypervisor and its guests are always built together, so nothing here is versioned.
//! The lab may run on a machine of the other byte order: whatever it reads or writes is little-endian
//! or `postcard`.

#![no_std]

extern crate alloc;

mod backlog;
pub mod boot;
mod costs;
mod cursor;
mod hypercall;
pub mod linux;
pub mod machine;
mod net;
mod page;
mod plan;
mod port;
mod record;
mod ring;
mod step;
mod timebase;
#[allow(unsafe_code)]
mod window;
pub mod wire;

pub use backlog::BacklogCounters;
pub use costs::Costs;
pub use cursor::{Cursor, Next, Timer};
pub use hypercall::Hypercall;
pub use net::{
    DeviceFault, Moved, NetEvent, NetPlan, Published, RingFormat, Signal, SocketBuffers, SwitchPlan, Verify,
};
pub use page::{Poll, VcpuPage};
pub use plan::{Clock, GroupPlan, GuestPlan, KernelPlan, Plan, Role, ScriptRule, TaskPlan, VmId, VmPlan};
pub use port::{PortEvent, PortFault, PortPlan, Traffic};
pub use record::{Ending, Entry, Fault, Record, Source};
pub use ring::{Ring, RingReader};
pub use step::{
    BarrierId, ConditionId, MutexId, Overrun, Program, Protocol, SemaphoreId, Span, Step, TimerId,
};
pub use timebase::{ClockSetting, Timebase};
pub use window::{Layout, Window};
