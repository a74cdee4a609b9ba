//! Moves frames from one transmit queue into the switch, a batch at a time, and completes them in order.

use core::sync::atomic::Ordering::Relaxed;

use lagvisor_abi::{BacklogCounters, DeviceFault};
use lagvisor_virtio_wire::Features;
use lagvisor_virtio_wire::net::{Segmentation, transmit_queue};

use super::device::{Device, Queue, QueuePair};
use super::effects::{Effects, QueueId, include};
use super::frame::{Frame, Head};
use super::ingress::Ingress;
use super::ring::Ring;
use super::switch::{PortId, Switch};

pub struct Transmitter<'a> {
    id: QueueId,
    device: &'a Device,
    pair: &'a QueuePair,
    ingress: Ingress<'a>,
    head: Head,
}

impl<'a> Transmitter<'a> {
    /// With `counters`, the queue loses no frame to a full receiver.
    pub fn new(
        switch: &'a Switch,
        port: PortId,
        pair: u16,
        batch: usize,
        counters: Option<BacklogCounters<'a>>,
    ) -> Self {
        let device = switch.device(port).expect("a worker's port has a device");
        let (id, pair) = (QueueId { port, index: transmit_queue(pair) }, &device.pairs[usize::from(pair)]);
        let ingress = Ingress::new(switch, port, pair.worker, batch, counters);
        Self { id, device, pair, ingress, head: [0; _] }
    }

    /// Moves a batch, with kicks turned off. True if it ended at its limit, rather than for want of frames or room.
    pub fn run(&mut self, effects: &mut Effects) -> bool {
        if self.pair.kicks.load(Relaxed) > 0 {
            effects.moved.kicks = effects.moved.kicks.saturating_add(self.pair.kicks.swap(0, Relaxed));
        }
        let mut queue = self.pair.transmit.lock();
        if self.ingress.drain_backlog(effects) {
            include(&mut effects.interrupts, self.id);
        }
        let result = if self.device.is_dead() { Ok(()) } else { self.drain_ring(&mut queue, effects) };
        // Receivers come first, so that a crash between the two repeats frames and loses none.
        self.ingress.finish_batch(effects);
        if let Err(fault) = result {
            self.device.fail(fault, effects);
            self.device.wake_senders(effects);
        }
        if queue.ring.as_mut().is_some_and(Ring::needs_interrupt) {
            include(&mut effects.interrupts, self.id);
        }
        self.ingress.is_batch_full(effects)
    }

    fn drain_ring(&mut self, queue: &mut Queue, effects: &mut Effects) -> Result<(), DeviceFault> {
        let Some(ring) = &mut queue.ring else { return Ok(()) };
        let features = queue.features;
        let may_ask = |segmentation: Segmentation| {
            features.contains(if segmentation.is_ipv6 { Features::HOST_TSO6 } else { Features::HOST_TSO4 })
        };
        ring.disable_kicks();
        while !self.ingress.is_batch_full(effects)
            && !self.ingress.is_blocked()
            && let Some(buffer) = ring.pop()?
        {
            if buffer.writable > 0 {
                return Err(DeviceFault::Direction);
            }
            let mut frame = Frame::from_guest(ring.cursor(), buffer.readable, &mut self.head);
            let frame = frame.as_mut().and_then(|frame| frame.validate(self.device.mtu).then_some(frame));
            let frame = frame.filter(|frame| frame.header.segmentation.is_none_or(may_ask));
            if let Some(frame) = frame.as_ref().filter(|_| self.device.is_external) {
                let traffic = effects.traffic_of(self.id.port);
                traffic.sent_frames += 1;
                traffic.sent_bytes += frame.length as u32;
            }
            self.ingress.forward(frame, effects)?;
            ring.complete(&[(buffer, 0)]);
        }
        Ok(())
    }

    /// Turns kicks on, before its worker sleeps. False if there are new frames already, and no kick may come for them.
    pub fn enable_kicks(&mut self) -> bool {
        match &mut self.pair.transmit.lock().ring {
            // If it is blocked, the receiver that makes room wakes the worker.
            Some(ring) if !self.device.is_dead() && !self.ingress.is_blocked() => ring.enable_kicks(),
            _ => true,
        }
    }
}
