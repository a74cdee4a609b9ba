//! What moving frames asks of the kernel and of a transport. It is gathered under the rings' locks, and done after.

use alloc::vec::Vec;

use lagvisor_abi::{DeviceFault, Moved, NetEvent, Traffic};
use lagvisor_sched::TaskId;

use super::switch::PortId;

/// One queue of one device, and so its interrupt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueId {
    pub port: PortId,
    /// Its index, in the specification's order.
    pub index: u16,
}

impl QueueId {
    #[inline]
    pub fn pair(self) -> u16 {
        self.index / 2
    }
}

/// Work done, which ends a batch and is paid for on a modelled clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    /// Frames handled, and segments made.
    pub frames: usize,
    /// Bytes copied.
    pub bytes: usize,
}

#[derive(Default)]
pub struct Effects {
    /// Receive queues that have new frames. At the end of a batch, they become `interrupts` if their drivers ask.
    pub filled: Vec<QueueId>,
    /// Interrupts to raise.
    pub interrupts: Vec<QueueId>,
    /// Devices that have just come to need a reset.
    pub faults: Vec<(PortId, DeviceFault)>,
    /// Tasks to wake.
    pub wake: Vec<TaskId>,
    /// Events to record.
    pub events: Vec<NetEvent>,
    /// The work of the current batch.
    pub work: Work,
    /// Counters since they were last recorded.
    pub moved: Moved,
    /// Likewise those of vhost-user ports.
    pub traffic: Vec<(PortId, Traffic)>,
}

impl Effects {
    /// Counts a frame of `bytes` that a port has taken.
    #[inline]
    pub fn count_delivery(&mut self, bytes: usize) {
        self.moved.frames += 1;
        self.moved.bytes += bytes as u32;
        self.work.bytes += bytes;
    }

    /// The counters of `port`.
    #[inline]
    pub fn traffic_of(&mut self, port: PortId) -> &mut Traffic {
        match self.traffic.iter().position(|&(other, _)| other == port) {
            Some(index) => &mut self.traffic[index].1,
            None => &mut self.traffic.push_mut((port, Traffic::default())).1,
        }
    }
}

/// Adds `item` to a short list unless it is there.
#[inline]
pub fn include<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}
