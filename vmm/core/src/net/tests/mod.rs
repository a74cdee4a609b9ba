//! The device and the switch against our driver, without a kernel.

mod hostile;
mod offload;
mod specification;
mod switching;

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;

use lagvisor_abi::NetPlan;
use lagvisor_runtime::Mutex;
use lagvisor_sched::TaskId;

use super::checks::harness::Harness;
use super::effects::Effects;
use super::switch::PortId;
use super::uplink::UplinkPoller;
use super::{Delivery, Link};

/// A device with rings of 8, which are soon full.
fn small() -> NetPlan {
    NetPlan { queue_size: 8, ..NetPlan::default() }
}

/// A descriptor. Its last two words are `flags` and `next` in a split ring, and `id` and `flags` in a packed one.
fn descriptor(address: u64, length: u32, words: [u16; 2]) -> Vec<u8> {
    [&address.to_le_bytes()[..], &length.to_le_bytes(), words.map(u16::to_le_bytes).as_flattened()].concat()
}

/// What is on its way over a link.
#[derive(Default)]
struct Wire {
    incoming: VecDeque<Vec<u8>>,
    sent: Vec<Vec<u8>>,
    offers: usize,
}

/// A link that is full for every second frame that it is offered.
struct SlowLink(Arc<Mutex<Wire>>);

impl Link for SlowLink {
    fn mtu(&self) -> u16 {
        1500
    }

    fn send(&mut self, frame: &[u8]) -> Delivery {
        let mut wire = self.0.lock();
        wire.offers += 1;
        if !wire.offers.is_multiple_of(2) {
            return Delivery::Full;
        }
        wire.sent.push(frame.to_vec());
        Delivery::Done
    }

    fn receive(&mut self, buffer: &mut [u8]) -> Option<usize> {
        let frame = self.0.lock().incoming.pop_front()?;
        buffer[..frame.len()].copy_from_slice(&frame);
        Some(frame.len())
    }
}

/// The uplink's side of a harness.
struct Outside<'a> {
    wire: Arc<Mutex<Wire>>,
    poller: UplinkPoller<'a>,
    effects: Effects,
}

impl<'a> Outside<'a> {
    fn attach(harness: &'a Harness) -> Self {
        let wire = Arc::default();
        harness.uplink.attach(Box::new(SlowLink(Arc::clone(&wire))), None);
        let poller =
            UplinkPoller::new(&harness.switch, PortId(harness.devices.len()), &harness.uplink, TaskId(7));
        Self { wire, poller, effects: Effects::default() }
    }

    /// Has `frames` arrive, and polls until nothing is left to do.
    fn poll(&mut self, frames: impl IntoIterator<Item = Vec<u8>>) {
        self.wire.lock().incoming.extend(frames);
        loop {
            self.effects.work = Default::default();
            if !self.poller.run(&mut self.effects) {
                break;
            }
        }
    }
}
