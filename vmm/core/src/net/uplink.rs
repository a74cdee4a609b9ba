//! The switch's port to the outside, behind which a platform puts a device of its own.

use alloc::boxed::Box;
use alloc::vec::Vec;

use lagvisor_runtime::Mutex;
use lagvisor_sched::{Nanos, TaskId};
use lagvisor_virtio::net::ETHERNET_HEADER;

use super::device::Delivery;
use super::effects::{Effects, include};
use super::frame::Frame;
use super::mover::Work;
use super::switch::{Port, Switch};

/// How long the outside is held back for one full VM. After that the VM's frames are dropped until it
/// has room, because every other VM's frames are behind them.
pub const PATIENCE: Nanos = Nanos::millis(500);
const BATCH: usize = 32;

/// An Ethernet link, which is polled. Frames have complete checksums and no virtio header.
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
}

impl Uplink {
    pub fn attach(&self, link: Box<dyn Link>) {
        *self.0.lock() = Some(Attached { link, waiters: Vec::new() });
    }

    pub fn is_attached(&self) -> bool {
        self.0.lock().is_some()
    }

    /// Sends `frame` out. If there is no room, `waiter` is woken at the next poll.
    pub fn deliver(&self, frame: &mut Frame<'_>, waiter: Option<TaskId>) -> Delivery {
        let Some(Attached { link, waiters }) = &mut *self.0.lock() else { return Delivery::Refused };
        if frame.length() > ETHERNET_HEADER + usize::from(link.mtu()) {
            return Delivery::Refused;
        }
        let delivery = link.send(frame.whole());
        if let (Delivery::Full, Some(waiter)) = (&delivery, waiter) {
            include(waiters, waiter);
        }
        delivery
    }
}

/// Moves frames from the link through the switch.
pub struct Inlet<'a> {
    switch: &'a Switch,
    task: TaskId,
    frame: Frame<'static>,
    /// Since when `frame` has waited for room, if it does.
    held_since: Option<Nanos>,
    /// Ports that have been full for too long.
    stalled: Vec<Port>,
}

impl<'a> Inlet<'a> {
    pub fn new(switch: &'a Switch, task: TaskId) -> Self {
        Self { switch, task, frame: Frame::new(u16::MAX), held_since: None, stalled: Vec::new() }
    }

    /// Has waiting senders try again, and moves a batch.
    pub fn run(&mut self, now: Nanos, effects: &mut Effects) -> Work {
        if let Some(attached) = &mut *self.switch.uplink.0.lock() {
            effects.wake.append(&mut attached.waiters);
        }
        let before = effects.moved.bytes;
        let frames = (0..BATCH).take_while(|_| self.next(now, effects)).count();
        Work { frames, bytes: (effects.moved.bytes - before) as usize, is_full: frames == BATCH }
    }

    /// Disposes of one frame, if it can.
    fn next(&mut self, now: Nanos, effects: &mut Effects) -> bool {
        let (switch, frame) = (self.switch, &mut self.frame);
        if self.held_since.is_none() {
            let receive = |buffer: &mut [u8]| switch.uplink.0.lock().as_mut()?.link.receive(buffer);
            let Some(is_frame) = frame.load_with(receive) else { return false };
            if !is_frame || !switch.learn(Port::Uplink, frame.source()) {
                effects.moved.dropped += 1;
                return true;
            }
        }
        match switch.route(frame) {
            None => switch.flood(Port::Uplink, frame, effects),
            // Both ends are outside.
            Some(exit) if exit.port == Port::Uplink => {}
            Some(exit) if switch.forward(exit, frame, self.task, effects) => {
                self.stalled.retain(|&port| port != exit.port);
            }
            Some(exit) => {
                effects.moved.held += u32::from(self.held_since.is_none());
                let since = *self.held_since.get_or_insert(now);
                if now < since + PATIENCE && !self.stalled.contains(&exit.port) {
                    return false;
                }
                include(&mut self.stalled, exit.port);
                effects.moved.dropped += 1;
            }
        }
        self.held_since = None;
        true
    }
}
