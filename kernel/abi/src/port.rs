//! The switch's vhost-user ports: what each is like, and what happens at one.

use alloc::string::String;
use core::fmt;

use lagvisor_sched::Nanos;
use serde::{Deserialize, Serialize};

use crate::DeviceFault;

/// A port of the switch that another process drives, by vhost-user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortPlan {
    /// Its name.
    pub name: String,
    /// Where its socket is. It is empty if the plan is not to be served.
    pub socket: String,
    /// The port whose workers move its frames. Usually that is itself.
    pub served_by: u16,
    /// The most frames that a worker handles before it tells the other side.
    pub batch: u16,
    /// How long a worker polls empty rings before it sleeps.
    pub poll: Nanos,
}

impl PortPlan {
    /// The most ports that a plan has.
    pub const MAX_PORTS: usize = 64;
    /// The most queue pairs that a front end may use.
    pub const MAX_PAIRS: u16 = 64;
}

/// What happened at a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PortEvent {
    /// Its socket takes connections.
    Listening,
    /// A front end has connected.
    Connected,
    /// Another tried to, while it had one.
    TurnedAway,
    /// The number of queue pairs that can receive has changed.
    Receiving {
        /// To this.
        pairs: u16,
        /// The virtio features in use.
        features: u64,
    },
    /// Its front end has gone.
    Disconnected,
    /// Its connection was closed, because its front end broke a rule.
    Closed(PortFault),
    /// Frames passed, since the same task last said so.
    Traffic(Traffic),
}

/// A port's counters. Bytes count from the Ethernet header on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Traffic {
    pub sent_frames: u32,
    pub sent_bytes: u32,
    pub received_frames: u32,
    pub received_bytes: u32,
    /// Frames for it that were dropped.
    pub missed: u32,
}

/// The rule that a front end broke. A `request` is the number of a vhost-user message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "`Display` describes each")]
pub enum PortFault {
    Version,
    Unsupported { request: u32 },
    Size { request: u32 },
    Files { request: u32 },
    Value { request: u32 },
    Queue { index: u32 },
    Features { bits: u64 },
    Legacy,
    Incomplete,
    Unread,
    Region,
    Unmappable,
    Shrunk,
    Notifier,
    Ring(DeviceFault),
}

impl fmt::Display for PortFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version => f.write_str("a message is not a request of vhost-user version 1"),
            Self::Unsupported { request } => write!(f, "request {request} is unknown, or was not offered"),
            Self::Size { request } => write!(f, "request {request} has the wrong size"),
            Self::Files { request } => write!(f, "request {request} has too few or too many descriptors"),
            Self::Value { request } => write!(f, "request {request} has a value that is out of range"),
            Self::Queue { index } => write!(f, "there is no queue {index}"),
            Self::Features { bits } => write!(f, "the features {bits:#x} were not offered"),
            Self::Legacy => f.write_str("its driver is a legacy one: VIRTIO_F_VERSION_1 is required"),
            Self::Incomplete => f.write_str("it hung up in the middle of a message"),
            Self::Unread => f.write_str("it does not read its replies"),
            Self::Region => f.write_str("a memory region is empty, is too large, wraps or overlaps another"),
            Self::Unmappable => f.write_str("a memory region is not inside a file that can be shared"),
            Self::Shrunk => f.write_str("a memory file has shrunk, or its pages cannot be had"),
            Self::Notifier => f.write_str("a queue's kick or call descriptor is not an eventfd"),
            Self::Ring(fault) => fault.fmt(f),
        }
    }
}
