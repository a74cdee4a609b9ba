//! The switch: its ports, and which of them a frame goes to.
//!
//! The address of one of lagvisor's own VMs is bound to its port, so no other port can claim it. Other addresses are
//! learnt. A frame for an address that is unknown, or a group's, is flooded.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use lagvisor_abi::wire::{self, Mac};
use lagvisor_abi::{DeviceFault, NetEvent, VmId};
use lagvisor_runtime::Mutex;
use lagvisor_sched::TaskId;

use super::device::{Delivery, Device, Egress};
use super::effects::{Effects, include};
use super::frame::Frame;
use super::offload;
use super::uplink::Uplink;

/// The most addresses learnt at one port. Past it the switch forgets that port's, and no other's.
const MAX_LEARNT: usize = 1024;

/// A port's place in the switch. The VMs' come first, in their order; then the uplink; then the vhost-user ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortId(pub usize);

pub enum Port {
    /// A VM's place, if it has no device.
    Empty,
    Device(Arc<Device>),
    Uplink(Arc<Uplink>),
}

/// Where addresses have been seen.
struct Learnt {
    ports: BTreeMap<Mac, PortId>,
    /// By port.
    counts: Vec<usize>,
}

impl Learnt {
    fn forget(&mut self, port: PortId) {
        self.ports.retain(|_, other| *other != port);
        self.counts[port.0] = 0;
    }

    /// Whether this is news.
    fn learn(&mut self, address: Mac, port: PortId) -> bool {
        if self.ports.get(&address) == Some(&port) {
            return false;
        }
        if self.counts[port.0] == MAX_LEARNT {
            self.forget(port);
        }
        if let Some(old) = self.ports.insert(address, port) {
            self.counts[old.0] -= 1;
        }
        self.counts[port.0] += 1;
        true
    }
}

pub struct Switch {
    ports: Vec<Port>,
    /// How many of them are VMs'.
    vms: usize,
    learnt: Mutex<Learnt>,
    /// How often that has changed.
    generation: AtomicU64,
    /// How much of each frame is recorded.
    snap_length: usize,
    /// How many frames have been.
    captured: AtomicU64,
}

impl Switch {
    pub fn new(ports: Vec<Port>, vms: usize, snap_length: usize) -> Self {
        let learnt = Mutex::new(Learnt { ports: BTreeMap::new(), counts: alloc::vec![0; ports.len()] });
        Self { ports, vms, learnt, generation: 0.into(), snap_length, captured: 0.into() }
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

    /// Where a frame from `port` with these addresses goes; `None` for everywhere. That is where `source` is from
    /// now on. It fails if the port may not send from `source`.
    pub fn route(
        &self,
        port: PortId,
        [destination, source]: [Mac; 2],
    ) -> Result<Option<PortId>, DeviceFault> {
        let is_group = source[0] & 1 != 0;
        match self.bound_port(source) {
            Some(bound) if bound == port => {}
            None if port.0 >= self.vms && !is_group => {
                if self.learnt.lock().learn(source, port) {
                    self.generation.fetch_add(1, Release);
                }
            }
            _ => return Err(DeviceFault::Forged),
        }
        Ok(self.bound_port(destination).or_else(|| self.learnt.lock().ports.get(&destination).copied()))
    }

    /// While this stays the same, so do the answers of `route`.
    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation.load(Acquire)
    }

    /// Forgets the addresses that were learnt at `port`.
    pub fn forget(&self, port: PortId) {
        self.learnt.lock().forget(port);
        self.generation.fetch_add(1, Release);
    }

    /// Whether `port` is a vhost-user port.
    #[inline]
    pub fn is_external(&self, port: PortId) -> bool {
        self.device(port).is_some_and(|device| device.is_external)
    }

    /// Sends `frame` out of `port`. If there is no room, `waiter` is woken when there may be.
    #[inline]
    pub fn deliver<'a>(
        &'a self,
        port: PortId,
        frame: &mut Frame<'_>,
        egress: &mut Egress<'a>,
        waiter: Option<TaskId>,
        effects: &mut Effects,
    ) -> Delivery {
        match &self.ports[port.0] {
            Port::Empty => Delivery::Refused,
            Port::Device(device) => device.deliver(frame, egress, waiter, effects),
            Port::Uplink(uplink) => {
                egress.release();
                uplink.deliver(frame, &mut egress.scratch, waiter, effects)
            }
        }
    }

    /// The ports that a flooded frame goes to, but for the one that it came from.
    pub fn connected(&self) -> impl Iterator<Item = PortId> {
        let is_connected = |port: &Port| match port {
            Port::Empty => false,
            Port::Device(device) => !(device.is_external && device.is_dead()),
            Port::Uplink(uplink) => uplink.is_attached(),
        };
        (0..self.ports.len()).filter(move |&index| is_connected(&self.ports[index])).map(PortId)
    }

    /// Ends a batch: finds out which of the receivers want an interrupt.
    pub fn finish_batch(&self, effects: &mut Effects) {
        for id in effects.filled.drain(..) {
            if self.device(id.port).is_some_and(|device| device.needs_receive_interrupt(id.pair())) {
                include(&mut effects.interrupts, id);
            }
        }
    }

    /// With a capture, records `frame` as it would be on a wire. This comes before anyone can answer it.
    #[inline]
    pub fn capture(&self, frame: &Frame<'_>, scratch: &mut [u8], effects: &mut Effects) {
        if self.snap_length == 0 {
            return;
        }
        // A modelled run must take the same course with and without a capture.
        let work = effects.work;
        offload::send_segments(&mut { *frame }, scratch, effects, |segment, effects| {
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
