//! The switch: its ports, and which of them a frame goes to.
//!
//! The address of one of lagvisor's own VMs is bound to its port, so no other port can claim it. Other addresses are
//! learnt. A frame for an address that is unknown, or a group's, is flooded, and skips any port that is full.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use lagvisor_abi::wire::{self, Mac};
use lagvisor_abi::{NetEvent, VmId};
use lagvisor_runtime::Mutex;
use lagvisor_sched::TaskId;

use super::device::{Delivery, Device};
use super::effects::{Effects, include};
use super::frame::Frame;
use super::offload;
use super::uplink::Uplink;

/// The most addresses learnt. Past it the switch forgets them all, and learns again.
const MAX_LEARNT: usize = 1024;

/// A port's place in the switch. The first ports are the VMs', in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortId(pub usize);

pub enum Port {
    /// A VM's place, if it has no device.
    Empty,
    Device(Arc<Device>),
    Uplink(Arc<Uplink>),
}

pub struct Switch {
    ports: Vec<Port>,
    /// How many of them are VMs'.
    vms: usize,
    learnt: Mutex<BTreeMap<Mac, PortId>>,
    /// How much of each frame is recorded.
    snap_length: usize,
    /// How many frames have been.
    captured: AtomicU64,
}

impl Switch {
    pub fn new(ports: Vec<Port>, vms: usize, snap_length: usize) -> Self {
        Self { ports, vms, learnt: Mutex::default(), snap_length, captured: 0.into() }
    }

    #[inline]
    pub fn device(&self, port: PortId) -> Option<&Device> {
        match self.ports.get(port.0)? {
            Port::Device(device) => Some(device),
            _ => None,
        }
    }

    /// The VM that `port` belongs to.
    pub fn vm(&self, port: PortId) -> Option<VmId> {
        (port.0 < self.vms).then(|| VmId::from_index(port.0))
    }

    /// The port that `address` is bound to.
    #[inline]
    fn bound_port(&self, address: Mac) -> Option<PortId> {
        let port = PortId(wire::owner(address)?.index());
        (port.0 < self.vms && self.device(port).is_some()).then_some(port)
    }

    /// Whether `port` may send from `source`. If so, that is where `source` is from now on.
    #[inline]
    pub fn learn(&self, port: PortId, source: Mac) -> bool {
        if let Some(bound) = self.bound_port(source) {
            return bound == port;
        }
        let is_group = source[0] & 1 != 0;
        if port.0 < self.vms || is_group {
            return false;
        }
        let mut learnt = self.learnt.lock();
        if learnt.len() == MAX_LEARNT {
            learnt.clear();
        }
        learnt.insert(source, port);
        true
    }

    /// Where a frame for `destination` goes; `None` for everywhere.
    #[inline]
    pub fn route(&self, destination: Mac) -> Option<PortId> {
        self.bound_port(destination).or_else(|| self.learnt.lock().get(&destination).copied())
    }

    /// Sends `frame` out of `port`. If there is no room, `waiter` is woken when there may be.
    #[inline]
    pub fn deliver(
        &self,
        port: PortId,
        frame: &mut Frame<'_>,
        scratch: &mut [u8],
        waiter: Option<TaskId>,
        effects: &mut Effects,
    ) -> Delivery {
        match &self.ports[port.0] {
            Port::Empty => Delivery::Refused,
            Port::Device(device) => device.deliver(frame, scratch, waiter, effects),
            Port::Uplink(uplink) => uplink.deliver(frame, scratch, waiter, effects),
        }
    }

    /// Sends `frame` out of every port that has room, but the one that it came from.
    pub fn flood(&self, from: PortId, frame: Frame<'_>, scratch: &mut [u8], effects: &mut Effects) {
        for (index, port) in self.ports.iter().enumerate() {
            let is_connected = match port {
                Port::Empty => false,
                Port::Device(_) => true,
                Port::Uplink(uplink) => uplink.is_attached(),
            };
            if is_connected && index != from.0 {
                let delivery = self.deliver(PortId(index), &mut { frame }, scratch, None, effects);
                effects.moved.skipped += u32::from(delivery != Delivery::Done);
            }
        }
    }

    /// Ends a batch: finds out which of the receivers want an interrupt.
    pub fn finish_batch(&self, effects: &mut Effects) {
        for id in effects.filled.drain(..) {
            if self.device(id.port).is_some_and(|device| device.needs_receive_interrupt(id.pair)) {
                include(&mut effects.interrupts, id);
            }
        }
    }

    /// With a capture, records `frame` as it would be on a wire. This comes before anyone can answer it.
    #[inline]
    pub fn capture(&self, mut frame: Frame<'_>, scratch: &mut [u8], effects: &mut Effects) {
        if self.snap_length == 0 {
            return;
        }
        // A modelled run must take the same course with and without a capture.
        let work = effects.work;
        offload::send_segments(&mut frame, scratch, effects, |segment, effects| {
            let number = self.captured.fetch_add(1, Relaxed);
            effects.events.push(NetEvent::Crossed { number, length: segment.len() as u32 });
            for (piece, chunk) in
                (0..).zip(segment[..segment.len().min(self.snap_length)].chunks(NetEvent::PIECE))
            {
                let mut bytes = [0; NetEvent::PIECE];
                bytes[..chunk.len()].copy_from_slice(chunk);
                effects.events.push(NetEvent::Captured { of: number as u16, piece, bytes });
            }
            Delivery::Done
        });
        effects.work = work;
    }
}
