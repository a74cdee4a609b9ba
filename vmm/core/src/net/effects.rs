//! What moving frames asks of the kernel. It is gathered under the rings' locks, and done after them.

use alloc::vec::Vec;

use lagvisor_abi::{Moved, NetEvent, VmId};
use lagvisor_sched::TaskId;

/// The interrupt of one queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line {
    pub vm: VmId,
    pub pair: u16,
}

#[derive(Default)]
pub struct Effects {
    /// Interrupts to raise.
    pub interrupts: Vec<Line>,
    /// Tasks to wake.
    pub wake: Vec<TaskId>,
    /// Events to record.
    pub events: Vec<NetEvent>,
    /// Counters since they were last recorded.
    pub moved: Moved,
}

/// Adds `item` to a short list unless it is there.
pub fn include<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}
