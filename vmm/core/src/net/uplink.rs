//! The switch's port to the outside, behind which a platform puts a device of its own.

use alloc::boxed::Box;
use alloc::vec::Vec;

use lagvisor_runtime::Mutex;
use lagvisor_sched::TaskId;
use lagvisor_virtio_wire::net::{ETHERNET_HEADER, Header, MAX_FRAME};

use super::device::Delivery;
use super::effects::{Effects, include};
use super::frame::Frame;
use super::ingress::Ingress;
use super::offload;
use super::switch::{PortId, Switch};

const BATCH: usize = 32;

/// An Ethernet link, which is polled. Frames fit its MTU, and have complete checksums and no virtio header.
pub trait Link: Send {
    /// The largest IP packet that it sends.
    fn mtu(&self) -> u16;
    /// Sends a frame, without waiting. If the link is full, the same frame is offered again later.
    fn send(&mut self, frame: &[u8]) -> Delivery;
    /// Puts the next frame at the start of `buffer`, which holds the largest, and returns its length.
    fn receive(&mut self, buffer: &mut [u8]) -> Option<usize>;
}

#[derive(Default)]
pub struct Uplink(Mutex<Option<Attached>>);

struct Attached {
    link: Box<dyn Link>,
    /// Senders that found no room.
    waiters: Vec<TaskId>,
    /// The task that polls it, if that sleeps until it is woken.
    sleeper: Option<TaskId>,
}

impl Uplink {
    pub fn attach(&self, link: Box<dyn Link>, sleeper: Option<TaskId>) {
        *self.0.lock() = Some(Attached { link, waiters: Vec::new(), sleeper });
    }

    /// Whether senders are waiting for the next poll.
    pub fn has_waiters(&self) -> bool {
        self.0.lock().as_ref().is_some_and(|attached| !attached.waiters.is_empty())
    }

    pub fn is_attached(&self) -> bool {
        self.0.lock().is_some()
    }

    /// Sends `frame` out. If there is no room, `waiter` is woken at the next poll.
    pub fn deliver(
        &self,
        frame: &mut Frame<'_>,
        scratch: &mut [u8],
        waiter: Option<TaskId>,
        effects: &mut Effects,
    ) -> Delivery {
        let Some(Attached { link, waiters, sleeper }) = &mut *self.0.lock() else { return Delivery::Refused };
        if !frame.fits(link.mtu()) {
            return Delivery::Refused;
        }
        let delivery = offload::send_segments(frame, scratch, effects, |segment, effects| {
            let delivery = link.send(segment);
            if delivery == Delivery::Done {
                effects.count_delivery(segment.len());
            }
            delivery
        });
        if let (Delivery::Full, Some(waiter)) = (delivery, waiter) {
            include(waiters, waiter);
            effects.wake.extend(*sleeper);
        }
        delivery
    }
}

/// Moves frames from the link into the switch.
pub struct UplinkPoller<'a> {
    uplink: &'a Uplink,
    ingress: Ingress<'a>,
    buffer: Box<[u8]>,
}

impl<'a> UplinkPoller<'a> {
    pub fn new(switch: &'a Switch, port: PortId, uplink: &'a Uplink, task: TaskId) -> Self {
        Self {
            uplink,
            ingress: Ingress::new(switch, port, task, BATCH, None),
            buffer: alloc::vec![0; MAX_FRAME].into(),
        }
    }

    /// Has waiting senders try again, and moves a batch. True if that ended at its limit.
    pub fn run(&mut self, effects: &mut Effects) -> bool {
        if let Some(attached) = &mut *self.uplink.0.lock() {
            effects.wake.append(&mut attached.waiters);
        }
        self.ingress.drain_backlog(effects);
        self.ingress.release();
        while !self.ingress.is_batch_full(effects)
            && let Some(length) = self.receive()
        {
            let bytes = self.buffer.get(..length).filter(|bytes| bytes.len() >= ETHERNET_HEADER);
            // Only a VM's frames can fail.
            let mut frame = bytes.map(|bytes| Frame::from_bytes(Header::default(), bytes));
            _ = self.ingress.forward(frame.as_mut(), effects);
            // The link's lock comes before a receive queue's, and reading it takes a system call.
            self.ingress.release();
        }
        self.ingress.finish_batch(effects);
        self.ingress.is_batch_full(effects)
    }

    fn receive(&mut self) -> Option<usize> {
        self.uplink.0.lock().as_mut()?.link.receive(&mut self.buffer)
    }
}
