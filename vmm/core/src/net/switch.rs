//! The switch: which port a frame goes to, and what happens when that port is full.
//!
//! A VM's address is bound to its port, so no other port can claim it. Addresses behind the uplink are
//! learnt. Known unicast is never dropped for want of room: its sender keeps it, and tries again when
//! woken. A flooded frame skips a full port.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use lagvisor_abi::wire::{self, Mac};
use lagvisor_abi::{NetEvent, VmId};
use lagvisor_runtime::Mutex;
use lagvisor_sched::TaskId;

use super::device::{Delivery, Device};
use super::effects::Effects;
use super::frame::Frame;
use super::uplink::Uplink;

/// The most addresses learnt. Past it the switch forgets them all, and learns again.
const LEARNT: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    Vm(VmId),
    Uplink,
}

/// A queue that frames wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    pub port: Port,
    pair: u16,
}

pub struct Switch {
    /// By VM.
    devices: Vec<Option<Device>>,
    pub uplink: Uplink,
    outside: Mutex<BTreeSet<Mac>>,
    /// How much of each frame is recorded.
    capture: usize,
    /// Numbers the frames that are.
    crossings: AtomicU64,
}

impl Switch {
    pub fn new(devices: Vec<Option<Device>>, capture: usize) -> Self {
        Self { devices, uplink: Uplink::default(), outside: Mutex::default(), capture, crossings: 0.into() }
    }

    pub fn device(&self, vm: VmId) -> Option<&Device> {
        self.devices.get(vm.index())?.as_ref()
    }

    /// Whether every VM's driver has started.
    pub fn is_up(&self) -> bool {
        self.devices.iter().flatten().all(|device| device.pairs[0].receive.lock().ring.is_some())
    }

    /// Whether `port` may send from `source`. If so, that is where `source` is from now on.
    pub fn learn(&self, port: Port, source: Mac) -> bool {
        let owner = wire::owner(source).filter(|&vm| self.device(vm).is_some());
        if let Port::Vm(vm) = port {
            return owner == Some(vm);
        }
        let is_group = source[0] & 1 != 0;
        if owner.is_some() || is_group {
            return false;
        }
        let mut outside = self.outside.lock();
        if outside.len() == LEARNT {
            outside.clear();
        }
        outside.insert(source);
        true
    }

    /// Where `frame` goes; `None` for everywhere.
    pub fn route(&self, frame: &Frame<'_>) -> Option<Exit> {
        let destination = frame.destination();
        match wire::owner(destination).and_then(|vm| self.device(vm)) {
            Some(device) => Some(Exit { port: Port::Vm(device.vm), pair: device.steer(frame) }),
            None => {
                self.outside.lock().contains(&destination).then_some(Exit { port: Port::Uplink, pair: 0 })
            }
        }
    }

    /// Sends `frame` out by `exit`. False if there is no room; `sender` is then woken when there may be.
    #[must_use]
    pub fn forward(&self, exit: Exit, frame: &mut Frame<'_>, sender: TaskId, effects: &mut Effects) -> bool {
        let number = self.number();
        match self.deliver(exit, frame, Some(sender), effects) {
            Delivery::Done => self.capture(number, frame, effects),
            Delivery::Refused => effects.moved.dropped += 1,
            Delivery::Full => return false,
        }
        true
    }

    /// Sends `frame` out of every port that has room, but the one that it came from.
    pub fn flood(&self, from: Port, frame: &mut Frame<'_>, effects: &mut Effects) {
        let number = self.number();
        let vms = self.devices.iter().flatten().map(|device| Port::Vm(device.vm));
        for port in vms.chain(self.uplink.is_attached().then_some(Port::Uplink)).filter(|&port| port != from)
        {
            let pair = self.behind(port).map_or(0, |device| device.steer(frame));
            if self.deliver(Exit { port, pair }, frame, None, effects) != Delivery::Done {
                effects.moved.skipped += 1;
            }
        }
        self.capture(number, frame, effects);
    }

    fn behind(&self, port: Port) -> Option<&Device> {
        if let Port::Vm(vm) = port { self.device(vm) } else { None }
    }

    fn deliver(
        &self,
        exit: Exit,
        frame: &mut Frame<'_>,
        waiter: Option<TaskId>,
        effects: &mut Effects,
    ) -> Delivery {
        let delivery = match self.behind(exit.port) {
            Some(device) => device.deliver(exit.pair, frame, waiter, effects),
            None => self.uplink.deliver(frame, waiter),
        };
        if delivery == Delivery::Done {
            effects.moved.frames += 1;
            effects.moved.bytes += frame.length() as u32;
        }
        delivery
    }

    /// With a capture, the next frame's place in it. That is settled before anyone can answer the frame.
    fn number(&self) -> Option<u64> {
        (self.capture > 0).then(|| self.crossings.fetch_add(1, Relaxed))
    }

    fn capture(&self, number: Option<u64>, frame: &mut Frame<'_>, effects: &mut Effects) {
        let Some(number) = number else { return };
        let whole = frame.whole();
        effects.events.push(NetEvent::Crossed { number, length: whole.len() as u32 });
        let pieces = whole[..whole.len().min(self.capture)].chunks(NetEvent::PIECE);
        effects.events.extend((0..).zip(pieces).map(|(piece, chunk)| {
            let mut bytes = [0; NetEvent::PIECE];
            bytes[..chunk.len()].copy_from_slice(chunk);
            NetEvent::Captured { of: number as u16, piece, bytes }
        }));
    }
}
