//! What one front end has said of its memory and its rings, and which of those rings therefore run.
//!
//! A ring runs while it has a kick descriptor and is enabled. To change anything about it, it is stopped and then
//! started again. That loses nothing, as a ring holds its own position, and each start counts as a kick and raises an
//! interrupt. So the order of the messages does not matter, and a new back end can take over from one that crashed.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::SeqCst;

use lagvisor_abi::{DeviceFault, PortEvent, PortFault, PortPlan};
use lagvisor_virtio_wire::{Features, QueueLayout};

use super::message::{Reader, RegionLayout, Request};
use super::{Connection, Descriptor, VhostPort};
use crate::net::effects::Effects;
use crate::net::memory::GuestMemory;
use crate::net::ring::Ring;

/// The feature bit that says that there are protocol features, and that rings start disabled.
const HAS_PROTOCOL_FEATURES: u64 = 1 << 30;
/// `MQ` and `REPLY_ACK`.
const PROTOCOL_FEATURES: u64 = 1 << 0 | REPLY_ACK;
const REPLY_ACK: u64 = 1 << 3;
/// These concern only the device's configuration, which the front end keeps. They are not offered, but do no harm.
const FRONT_END_FEATURES: Features = Features::MAC.union(Features::MTU).union(Features::STATUS);
/// The control queue is the front end's too, but some have one only if it is offered.
const OFFERED: u64 = Features::all().difference(FRONT_END_FEATURES).bits() | HAS_PROTOCOL_FEATURES;
/// The most memory that a front end may share, so that all ports' fits in the address space.
const MAX_MEMORY: u64 = 1 << 40;

/// Why a session is over.
pub enum Ending {
    HungUp,
    Fault(PortFault),
}

impl From<PortFault> for Ending {
    fn from(fault: PortFault) -> Self {
        Self::Fault(fault)
    }
}

#[derive(Default)]
struct Vring {
    size: u16,
    addresses: [u64; 3],
    base: u32,
    kick: Option<Box<dyn Descriptor>>,
    call: Option<Arc<dyn Descriptor>>,
    is_enabled: bool,
}

impl Vring {
    fn runs(&self) -> bool {
        self.kick.is_some() && self.is_enabled
    }
}

pub struct Session<'a> {
    port: &'a VhostPort,
    connection: Box<dyn Connection>,
    reader: Reader,
    features: Features,
    acknowledges: bool,
    regions: Vec<RegionLayout>,
    memory: GuestMemory,
    vrings: Vec<Vring>,
    /// The pairs whose receive rings run, one bit each.
    receiving: u64,
}

impl<'a> Session<'a> {
    pub fn new(port: &'a VhostPort, connection: Box<dyn Connection>) -> Self {
        Self {
            port,
            connection,
            reader: Reader::new(),
            features: Features::empty(),
            acknowledges: false,
            regions: Vec::new(),
            memory: GuestMemory::new([]),
            vrings: port.calls.iter().map(|_| Vring::default()).collect(),
            receiving: 0,
        }
    }

    pub fn has_lost_memory(&self) -> bool {
        self.connection.has_lost_memory()
    }

    /// Answers one message. False if there was none.
    pub fn run(&mut self, effects: &mut Effects) -> Result<bool, Ending> {
        if self.has_lost_memory() {
            return Err(PortFault::Shrunk.into());
        }
        if let Some(fault) = self.port.device.fault() {
            return Err(PortFault::Ring(fault).into());
        }
        let Some((header, request)) = self.reader.read(&mut *self.connection)? else { return Ok(false) };
        let answer = self.handle(request, effects);
        let status = u64::from(answer.is_err()).to_ne_bytes();
        let acknowledgement = (self.acknowledges && header.needs_reply()).then_some(status);
        let reply = answer.unwrap_or(None).or(acknowledgement);
        let is_sent = reply.is_none_or(|reply| self.connection.send(&header.reply(reply)));
        answer?;
        if is_sent { Ok(true) } else { Err(PortFault::Unread.into()) }
    }

    /// Carries out `request`, and returns its answer if it has one.
    fn handle(&mut self, request: Request, effects: &mut Effects) -> Result<Option<[u8; 8]>, PortFault> {
        let (all, only) = (0..self.vrings.len(), |queue| queue..queue + 1);
        let answer = |value: u64| Ok(Some(value.to_ne_bytes()));
        let changed = match request {
            Request::GetFeatures => return answer(OFFERED),
            Request::GetProtocolFeatures => return answer(PROTOCOL_FEATURES),
            Request::GetQueueNum => return answer(PortPlan::MAX_PAIRS.into()),
            // A fault closes the connection, which says more than the error descriptor could.
            Request::SetOwner | Request::SetVringErr => return Ok(None),
            Request::SetProtocolFeatures(bits) => {
                check_offered(bits, PROTOCOL_FEATURES)?;
                self.acknowledges = bits & REPLY_ACK != 0;
                return Ok(None);
            }
            Request::GetVringBase { queue } => {
                self.vrings[queue].kick = None;
                self.restart(only(queue), effects)?;
                let state = [queue as u32, self.vrings[queue].base].map(u32::to_ne_bytes);
                return Ok(state.as_flattened().try_into().ok());
            }
            Request::SetFeatures(bits) => {
                check_offered(bits, OFFERED | FRONT_END_FEATURES.bits())?;
                self.features = Features::from_bits_truncate(bits);
                if bits & HAS_PROTOCOL_FEATURES == 0 {
                    self.vrings.iter_mut().for_each(|vring| vring.is_enabled = true);
                }
                all
            }
            Request::ResetOwner => {
                self.vrings.iter_mut().for_each(|vring| vring.kick = None);
                all
            }
            Request::SetMemTable(table) => {
                self.set_memory(&table)?;
                all
            }
            Request::SetVringNum { queue, size } => {
                self.vrings[queue].size = size;
                only(queue)
            }
            Request::SetVringAddr { queue, addresses } => {
                self.vrings[queue].addresses = addresses;
                only(queue)
            }
            Request::SetVringBase { queue, base } => {
                self.vrings[queue].base = base;
                only(queue)
            }
            Request::SetVringKick { queue, mut kick } => {
                if !kick.watch(queue as u16) {
                    return Err(PortFault::Notifier);
                }
                self.vrings[queue].kick = Some(kick);
                only(queue)
            }
            Request::SetVringCall { queue, mut call } => {
                if call.as_mut().is_some_and(|call| !call.prepare()) {
                    return Err(PortFault::Notifier);
                }
                self.vrings[queue].call = call.map(Arc::from);
                only(queue)
            }
            Request::SetVringEnable { queue, is_enabled } => {
                self.vrings[queue].is_enabled = is_enabled;
                only(queue)
            }
        };
        self.restart(changed, effects).map(|()| None)
    }

    fn set_memory(&mut self, table: &[(RegionLayout, Box<dyn Descriptor>)]) -> Result<(), PortFault> {
        let mut layouts: Vec<_> = table.iter().map(|&(layout, _)| layout).collect();
        layouts.sort_by_key(|layout| layout.guest_address);
        let total = layouts.iter().try_fold(0u64, |total, layout| total.checked_add(layout.length));
        let end = layouts.iter().try_fold(0, |last_end, layout| {
            let is_valid = layout.length > 0 && layout.guest_address >= last_end;
            layout.guest_address.checked_add(layout.length).filter(|_| is_valid)
        });
        if end.is_none() || total.is_none_or(|total| total > MAX_MEMORY) {
            return Err(PortFault::Region);
        }
        let map = |(layout, file): &(RegionLayout, Box<dyn Descriptor>)| {
            Some((layout.guest_address, file.map(layout.offset, layout.length)?))
        };
        let regions: Option<Vec<_>> = table.iter().map(map).collect();
        (self.regions, self.memory) = (layouts, GuestMemory::new(regions.ok_or(PortFault::Unmappable)?));
        Ok(())
    }

    /// Stops the rings of `queues`, and starts those that should run.
    fn restart(&mut self, queues: Range<usize>, effects: &mut Effects) -> Result<(), PortFault> {
        let VhostPort { device, calls, pairs_ever_used, .. } = self.port;
        for queue in queues {
            if let Some(ring) = device.stop_queue(queue) {
                self.vrings[queue].base = ring.base();
                *calls[queue].lock() = None;
            }
            if self.vrings[queue].runs() {
                let ring = self.open(&self.vrings[queue])?;
                calls[queue].lock().clone_from(&self.vrings[queue].call);
                pairs_ever_used.fetch_max(queue as u16 / 2 + 1, SeqCst);
                device.start_queue(queue, ring, self.features, effects);
                device.insert();
                device.kick(queue, |task| effects.wake.push(task));
                self.port.interrupt(queue as u16);
            }
        }
        let running = self.vrings.iter().step_by(2).zip(0..).filter(|(vring, _)| vring.runs());
        let receiving = running.map(|(_, pair)| 1u64 << pair).sum();
        if core::mem::replace(&mut self.receiving, receiving) != receiving {
            device.set_receiving(receiving, effects);
            let event =
                PortEvent::Receiving { pairs: receiving.count_ones() as u16, features: self.features.bits() };
            self.port.record(event, effects);
        }
        Ok(())
    }

    fn open(&self, vring: &Vring) -> Result<Ring, PortFault> {
        if !self.features.contains(Features::VERSION_1) {
            return Err(PortFault::Legacy);
        }
        let [Some(descriptors), Some(driver_area), Some(device_area)] =
            vring.addresses.map(|it| self.translate(it))
        else {
            return Err(PortFault::Ring(DeviceFault::Ring));
        };
        let layout = QueueLayout { size: vring.size, descriptors, driver_area, device_area };
        let mut ring = Ring::new(self.memory.clone(), layout, self.features).map_err(PortFault::Ring)?;
        ring.resume(vring.base).map_err(PortFault::Ring)?;
        Ok(ring)
    }

    /// The guest's address for one of the front end's own.
    fn translate(&self, address: u64) -> Option<u64> {
        self.regions.iter().find_map(|region| {
            let offset = address.checked_sub(region.user_address).filter(|&offset| offset < region.length)?;
            Some(region.guest_address + offset)
        })
    }
}

fn check_offered(bits: u64, offered: u64) -> Result<(), PortFault> {
    match bits & !offered {
        0 => Ok(()),
        bits => Err(PortFault::Features { bits }),
    }
}
