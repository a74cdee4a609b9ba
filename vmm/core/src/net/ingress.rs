//! The way from one queue of a port into the switch, and the backlog of its frames that are waiting for room.
//!
//! A frame is finished with as soon as it has been forwarded: if its receiver is full, it is copied to the backlog.
//! Later frames for that receiver queue behind it, so their order is kept, while frames for others pass.
//!
//! The backlog is bounded. One of lagvisor's own guests is told what it holds ([`BacklogCounters`]), and if it fills
//! up all the same, no more frames are taken from that guest, so none is lost. Any other port's are dropped, and so
//! are those for a vhost-user port, which may never take them.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use lagvisor_abi::wire::Mac;
use lagvisor_abi::{BacklogCounters, DeviceFault};
use lagvisor_sched::TaskId;
use lagvisor_virtio_wire::net::{Header, MAX_FRAME};

use super::device::{Delivery, Egress};
use super::effects::Effects;
use super::frame::Frame;
use super::switch::{PortId, Switch};

/// A batch also ends after this many bytes, which take some 50 µs.
const BATCH_BYTES: usize = 192 << 10;

/// The frames that wait for one receiver. There is at least one.
struct WaitQueue {
    receiver: PortId,
    frames: VecDeque<StoredFrame>,
    cost: usize,
}

struct StoredFrame {
    header: Header,
    bytes: Vec<u8>,
    segments_sent: usize,
}

/// An answer of the switch, kept because most frames have the same addresses as the last.
struct Route {
    addresses: [Mac; 2],
    generation: u64,
    receiver: Option<PortId>,
}

pub struct Ingress<'a> {
    switch: &'a Switch,
    port: PortId,
    /// The task that is woken when a receiver may have room.
    task: TaskId,
    /// The most frames in a batch.
    batch: usize,
    /// If the sender is to lose no frame, where it learns what the backlog holds.
    counters: Option<BacklogCounters<'a>>,
    backlog: VecDeque<WaitQueue>,
    backlog_cost: usize,
    last_route: Option<Route>,
    egress: Egress<'a>,
}

impl<'a> Ingress<'a> {
    pub fn new(
        switch: &'a Switch,
        port: PortId,
        task: TaskId,
        batch: usize,
        counters: Option<BacklogCounters<'a>>,
    ) -> Self {
        Self {
            switch,
            port,
            task,
            batch,
            counters,
            backlog: VecDeque::new(),
            backlog_cost: 0,
            last_route: None,
            egress: Egress::new(),
        }
    }

    /// Whether the work in `effects` is a whole batch.
    #[inline]
    pub fn is_batch_full(&self, effects: &Effects) -> bool {
        effects.work.frames >= self.batch || effects.work.bytes >= BATCH_BYTES
    }

    /// Unlocks the receive queue of the last frame.
    pub fn release(&mut self) {
        self.egress.release();
    }

    /// Does that, and finds out which of the batch's receivers want an interrupt.
    pub fn finish_batch(&mut self, effects: &mut Effects) {
        self.release();
        self.switch.finish_batch(effects);
    }

    /// Whether the sender must keep its frames until the backlog has room.
    #[inline]
    pub fn is_blocked(&self) -> bool {
        self.counters.is_some()
            && self.backlog_cost + BacklogCounters::cost(1, MAX_FRAME) > BacklogCounters::CAPACITY
    }

    /// Sends `frame` on its way, or drops it if it is `None` for being malformed. It fails if a VM forges its source.
    #[inline]
    pub fn forward(
        &mut self,
        frame: Option<&mut Frame<'_>>,
        effects: &mut Effects,
    ) -> Result<(), DeviceFault> {
        effects.work.frames += 1;
        let Some(frame) = frame else {
            effects.moved.dropped += 1;
            return Ok(());
        };
        let receiver = match self.route(frame.addresses()) {
            Ok(receiver) => receiver,
            Err(fault) => {
                effects.moved.dropped += 1;
                // Any other port may be a bridge, which passes on what others send.
                return self.switch.vm(self.port).map_or(Ok(()), |_| Err(fault));
            }
        };
        self.switch.capture(frame, &mut self.egress.scratch, effects);
        match receiver {
            // Both ends are behind this port, so the frame has arrived already.
            Some(receiver) if receiver == self.port && self.switch.vm(receiver).is_none() => {}
            Some(receiver) => effects.moved.dropped += u32::from(!self.send(receiver, frame, effects)),
            None => self.flood(*frame, effects),
        }
        Ok(())
    }

    #[inline]
    fn route(&mut self, addresses: [Mac; 2]) -> Result<Option<PortId>, DeviceFault> {
        let generation = self.switch.generation();
        match &self.last_route {
            Some(last) if last.addresses == addresses && last.generation == generation => Ok(last.receiver),
            _ => {
                let receiver = self.switch.route(self.port, addresses)?;
                self.last_route = Some(Route { addresses, generation, receiver });
                Ok(receiver)
            }
        }
    }

    /// Sends `frame` out of every other port. It skips a full one, unless that is a vhost-user port: frames for those
    /// are flooded until they have sent one themselves, and must keep their order.
    fn flood(&mut self, frame: Frame<'_>, effects: &mut Effects) {
        let (switch, from) = (self.switch, self.port);
        for port in switch.connected().filter(|&port| port != from) {
            let is_taken = if switch.is_external(port) {
                self.send(port, &mut { frame }, effects)
            } else {
                switch.deliver(port, &mut { frame }, &mut self.egress, None, effects) == Delivery::Done
            };
            effects.moved.skipped += u32::from(!is_taken);
        }
    }

    /// Delivers `frame`, or adds it to the backlog. False if it is lost.
    #[inline]
    fn send(&mut self, receiver: PortId, frame: &mut Frame<'_>, effects: &mut Effects) -> bool {
        let delivery = if self.backlog.iter().any(|queue| queue.receiver == receiver) {
            Delivery::Full
        } else {
            self.switch.deliver(receiver, frame, &mut self.egress, Some(self.task), effects)
        };
        let is_taken =
            delivery == Delivery::Done || delivery == Delivery::Full && self.store(receiver, frame, effects);
        if !is_taken {
            self.count_loss(receiver, effects);
        }
        is_taken
    }

    fn count_loss(&self, receiver: PortId, effects: &mut Effects) {
        if self.switch.is_external(receiver) {
            effects.traffic_of(receiver).missed += 1;
        }
    }

    /// The counters, if frames for `receiver` are never to be dropped.
    fn counters_for(&self, receiver: PortId) -> Option<BacklogCounters<'a>> {
        self.counters.filter(|_| !self.switch.is_external(receiver))
    }

    /// False if there is no room.
    #[cold]
    fn store(&mut self, receiver: PortId, frame: &Frame<'_>, effects: &mut Effects) -> bool {
        let cost = BacklogCounters::cost(1, frame.length);
        let index = self.backlog.iter().position(|queue| queue.receiver == receiver);
        match self.counters_for(receiver) {
            Some(counters) => counters.add(self.switch.vm(receiver), cost),
            // A receiver may hold as much as is still free (Choudhury and Hahne's dynamic threshold), so one that
            // has stalled leaves room for the others.
            None if index.map_or(0, |index| self.backlog[index].cost) + cost + self.backlog_cost
                > BacklogCounters::CAPACITY =>
            {
                return false;
            }
            None => {}
        }
        let mut bytes = alloc::vec![0; frame.length];
        frame.read(0, &mut bytes);
        let queue = match index {
            Some(index) => &mut self.backlog[index],
            None => self.backlog.push_back_mut(WaitQueue { receiver, frames: VecDeque::new(), cost: 0 }),
        };
        queue.frames.push_back(StoredFrame {
            header: frame.header,
            bytes,
            segments_sent: frame.segments_sent,
        });
        queue.cost += cost;
        self.backlog_cost += cost;
        effects.moved.held += 1;
        effects.work.bytes += frame.length;
        true
    }

    /// Delivers what it can of the backlog, within the batch. True if the sender is to be interrupted, because it
    /// waits to send to a receiver again.
    pub fn drain_backlog(&mut self, effects: &mut Effects) -> bool {
        let receivers = self.backlog.len();
        for _ in 0..receivers {
            if self.is_batch_full(effects) {
                // Those that are left come first in the next batch.
                break;
            }
            let mut queue = self.backlog.pop_front().expect("it was counted");
            while !self.is_batch_full(effects) && self.retry_first(&mut queue, effects) {}
            if !queue.frames.is_empty() {
                self.backlog.push_back(queue);
            }
        }
        self.backlog.len() < receivers && self.counters.is_some_and(BacklogCounters::needs_interrupt)
    }

    /// Tries the oldest frame of `queue` again. False if there is none, or still no room.
    fn retry_first(&mut self, queue: &mut WaitQueue, effects: &mut Effects) -> bool {
        let Some(stored) = queue.frames.front_mut() else { return false };
        let mut frame = Frame::from_bytes(stored.header, &stored.bytes);
        frame.segments_sent = stored.segments_sent;
        let delivery =
            self.switch.deliver(queue.receiver, &mut frame, &mut self.egress, Some(self.task), effects);
        stored.segments_sent = frame.segments_sent;
        if delivery == Delivery::Full {
            return false;
        }
        let cost = BacklogCounters::cost(1, frame.length);
        queue.frames.pop_front();
        queue.cost -= cost;
        self.backlog_cost -= cost;
        if let Some(counters) = self.counters_for(queue.receiver) {
            counters.remove(self.switch.vm(queue.receiver), cost);
        }
        effects.work.frames += 1;
        if delivery == Delivery::Refused {
            effects.moved.dropped += 1;
            self.count_loss(queue.receiver, effects);
        }
        true
    }
}
