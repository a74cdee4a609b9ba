//! A virtio-net device's queues, whatever its transport, and putting a frame into them.
//!
//! Locks are taken in this order: the transport's, a transmit queue, a receive queue. The last two may belong to
//! different devices. A ring is used only under its lock, so once it has been stopped the device has let go of its
//! buffers. A fault is recorded under that lock too, so it cannot outlive a reset.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use lagvisor_abi::DeviceFault;
use lagvisor_runtime::{Mutex, MutexGuard};
use lagvisor_sched::TaskId;
use lagvisor_virtio_wire::Features;
use lagvisor_virtio_wire::net::{Checksum, Header, MAX_FRAME, receive_queue};

use super::effects::{Effects, QueueId, include};
use super::frame::Frame;
use super::offload;
use super::ring::{Buffer, Ring};
use super::switch::PortId;

/// What became of a frame at a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// It has gone out.
    Done,
    /// There is no room now.
    Full,
    /// There never will be.
    Refused,
}

/// What a sender keeps from one delivery to the next.
pub struct Egress<'a> {
    /// Where segments are built.
    pub scratch: Box<[u8]>,
    /// The last frame's receive queue, which stays locked while frames go there. To take a lock the CPU must wait for
    /// all its stores, and those to a guest's cache lines are slow.
    held: Option<(QueueId, MutexGuard<'a, Queue>)>,
}

impl Egress<'_> {
    pub fn new() -> Self {
        Self { scratch: alloc::vec![0; MAX_FRAME].into(), held: None }
    }

    #[inline]
    pub fn release(&mut self) {
        self.held = None;
    }
}

pub struct Device {
    pub port: PortId,
    pub mtu: u16,
    pub pairs: Vec<QueuePair>,
    /// Whether its driver is in another process. Such a one never waits for the switch, nor the switch for it.
    pub is_external: bool,
    /// The pairs that frames are spread over, one bit each. With none, frames wait.
    receiving: AtomicU64,
    needs_reset: AtomicBool,
    /// Why, if it does.
    fault: Mutex<Option<DeviceFault>>,
    /// Whether its guest is gone.
    is_removed: AtomicBool,
}

pub struct QueuePair {
    /// The task that serves the transmit queue.
    pub worker: TaskId,
    receive: Mutex<Queue>,
    pub transmit: Mutex<Queue>,
    /// Notifications that the worker has yet to count.
    pub kicks: AtomicU32,
}

#[derive(Default)]
pub struct Queue {
    /// `None` while the queue is stopped.
    pub ring: Option<Ring>,
    pub features: Features,
    /// Of a receive queue: the senders that found no room, and are woken when there may be some.
    waiters: Vec<TaskId>,
    /// Of a receive queue: the buffers for the frame at hand, and how much goes in each.
    buffers: Vec<(Buffer, usize)>,
}

impl Device {
    /// A device without rings, with the worker of each queue pair.
    pub fn new(port: PortId, mtu: u16, is_external: bool, workers: impl Iterator<Item = TaskId>) -> Self {
        let pair = |worker| QueuePair {
            worker,
            receive: Mutex::default(),
            transmit: Mutex::default(),
            kicks: 0.into(),
        };
        Self {
            port,
            mtu,
            pairs: workers.map(pair).collect(),
            is_external,
            receiving: 1.into(),
            needs_reset: false.into(),
            fault: Mutex::default(),
            is_removed: false.into(),
        }
    }

    /// A queue, by its index in the specification's order.
    fn queue(&self, index: usize) -> MutexGuard<'_, Queue> {
        let pair = &self.pairs[index / 2];
        if index.is_multiple_of(2) { pair.receive.lock() } else { pair.transmit.lock() }
    }

    /// Starts to use `ring` as queue `index`.
    pub fn start_queue(&self, index: usize, ring: Ring, features: Features, effects: &mut Effects) {
        let mut queue = self.queue(index);
        (queue.ring, queue.features) = (Some(ring), features);
        effects.wake.append(&mut queue.waiters);
    }

    /// Stops a queue, and returns its ring if it had one.
    pub fn stop_queue(&self, index: usize) -> Option<Ring> {
        let mut queue = self.queue(index);
        queue.ring.iter_mut().for_each(Ring::publish);
        queue.ring.take()
    }

    /// Stops every queue, and forgets any fault.
    pub fn reset(&self) {
        (0..2 * self.pairs.len()).for_each(|index| _ = self.stop_queue(index));
        self.receiving.store(1, SeqCst);
        *self.fault.lock() = None;
        self.needs_reset.store(false, SeqCst);
    }

    /// Spreads frames over `pairs`, one bit each. Once this returns, no other pair gets one.
    pub fn set_receiving(&self, pairs: u64, effects: &mut Effects) {
        self.receiving.store(pairs, SeqCst);
        self.wake_senders(effects);
    }

    /// Takes a notification of queue `index`, and passes `wake` the tasks that can go on.
    #[inline]
    pub fn kick(&self, index: usize, mut wake: impl FnMut(TaskId)) {
        let Some(pair) = self.pairs.get(index / 2) else { return };
        pair.kicks.fetch_add(1, Relaxed);
        if index.is_multiple_of(2) {
            let waiters = core::mem::take(&mut pair.receive.lock().waiters);
            waiters.into_iter().for_each(wake);
        } else {
            wake(pair.worker);
        }
    }

    /// Whether its driver has started to receive.
    pub fn is_up(&self) -> bool {
        self.queue(0).ring.is_some()
    }

    pub fn needs_reset(&self) -> bool {
        self.needs_reset.load(SeqCst)
    }

    /// Why it needs a reset, if it does.
    pub fn fault(&self) -> Option<DeviceFault> {
        *self.fault.lock()
    }

    /// Whether it neither sends nor receives.
    #[inline]
    pub fn is_dead(&self) -> bool {
        self.needs_reset() || self.is_removed.load(SeqCst)
    }

    /// Marks it as needing a reset. Hold a lock that a reset takes, and call `wake_senders` afterwards.
    pub fn fail(&self, fault: DeviceFault, effects: &mut Effects) {
        if !self.needs_reset.swap(true, SeqCst) {
            *self.fault.lock() = Some(fault);
            effects.faults.push((self.port, fault));
        }
    }

    /// Takes it off the switch. Frames for it are dropped.
    pub fn remove(&self, effects: &mut Effects) {
        self.is_removed.store(true, SeqCst);
        self.wake_senders(effects);
    }

    /// Puts it back.
    pub fn insert(&self) {
        self.is_removed.store(false, SeqCst);
    }

    /// Has every sender that waits for room try again. The caller holds no receive queue.
    pub fn wake_senders(&self, effects: &mut Effects) {
        self.pairs.iter().for_each(|pair| effects.wake.append(&mut pair.receive.lock().waiters));
    }

    /// Copies `frame` into receive buffers. If they are too few, `waiter` is woken at the next.
    #[inline]
    pub fn deliver<'a>(
        &'a self,
        frame: &mut Frame<'_>,
        egress: &mut Egress<'a>,
        waiter: Option<TaskId>,
        effects: &mut Effects,
    ) -> Delivery {
        let pair = self.steer(frame, egress);
        let (_, queue) = egress.held.as_mut().expect("it has just been locked");
        if self.is_dead() || !frame.fits(self.mtu) {
            return Delivery::Refused;
        }
        let Some(pair) = pair else {
            waiter.into_iter().for_each(|waiter| include(&mut queue.waiters, waiter));
            return Delivery::Full;
        };
        include(&mut effects.filled, QueueId { port: self.port, index: receive_queue(pair) });
        let takes_as_it_is = match frame.header {
            Header { segmentation: Some(segmentation), .. } => {
                let offload = if segmentation.is_ipv6 { Features::GUEST_TSO6 } else { Features::GUEST_TSO4 };
                queue.features.contains(offload | Features::GUEST_CSUM) && frame.segments_sent == 0
            }
            Header { checksum: Checksum::Partial { .. }, .. } => {
                queue.features.contains(Features::GUEST_CSUM)
            }
            _ => true,
        };
        let mut receive = |frame: &Frame<'_>, effects: &mut Effects| match queue.receive(frame) {
            Ok(Delivery::Done) => {
                effects.count_delivery(frame.length);
                if self.is_external {
                    let traffic = effects.traffic_of(self.port);
                    traffic.received_frames += 1;
                    traffic.received_bytes += frame.length as u32;
                }
                Delivery::Done
            }
            Ok(failure) => failure,
            Err(fault) => {
                self.fail(fault, effects);
                Delivery::Refused
            }
        };
        let delivery = if takes_as_it_is {
            receive(frame, effects)
        } else {
            offload::send_segments(frame, &mut egress.scratch, effects, |segment, effects| {
                receive(&Frame::from_bytes(Header::default(), segment), effects)
            })
        };
        match (delivery, waiter) {
            (Delivery::Full, Some(waiter)) => include(&mut queue.waiters, waiter),
            (Delivery::Refused, _) if self.needs_reset() => {
                egress.release();
                self.wake_senders(effects);
            }
            _ => {}
        }
        delivery
    }

    /// The pair that receives `frame`. It leaves that pair's receive queue in `egress`, or if there is none, the first's.
    #[inline]
    fn steer<'a>(&'a self, frame: &Frame<'_>, egress: &mut Egress<'a>) -> Option<u16> {
        loop {
            let receiving = self.receiving.load(SeqCst);
            let skipped = if receiving > 1 { frame.pair(receiving.count_ones() as u16) } else { 0 };
            let rest = (0..skipped).fold(receiving, |rest, _| rest & (rest - 1));
            let pair = (rest != 0).then(|| rest.trailing_zeros() as u16);
            let id = QueueId { port: self.port, index: receive_queue(pair.unwrap_or(0)) };
            if egress.held.as_ref().is_none_or(|(held, _)| *held != id) {
                egress.release();
                egress.held = Some((id, self.queue(id.index.into())));
            }
            if receiving == self.receiving.load(SeqCst) {
                return pair;
            }
        }
    }

    /// Whether the driver wants an interrupt for what a pair has received since the last call.
    pub fn needs_receive_interrupt(&self, pair: u16) -> bool {
        self.pairs[usize::from(pair)].receive.lock().ring.as_mut().is_some_and(Ring::needs_interrupt)
    }
}

impl Queue {
    #[inline]
    fn receive(&mut self, frame: &Frame<'_>) -> Result<Delivery, DeviceFault> {
        // A driver that has not yet started is waited for, like one that is slow.
        let Some(ring) = &mut self.ring else { return Ok(Delivery::Full) };
        self.buffers.clear();
        let (mut missing, mut has_seen_one) = (Header::BYTES + frame.length, false);
        while missing > 0 {
            let Some(buffer) = ring.pop()? else {
                if ring.enable_kicks() {
                    ring.put_back();
                    return Ok(Delivery::Full);
                } else if core::mem::replace(&mut has_seen_one, true) {
                    // Only a driver that takes a buffer back can fail to have the one that was just seen.
                    return Err(DeviceFault::Index);
                }
                continue;
            };
            has_seen_one = false;
            if buffer.readable > 0 {
                return Err(DeviceFault::Direction);
            }
            let written = buffer.writable.min(missing);
            self.buffers.push((buffer, written));
            missing -= written;
            if missing > 0 && (!self.features.contains(Features::MRG_RXBUF) || ring.is_exhausted()) {
                ring.put_back();
                return Ok(Delivery::Refused);
            }
        }
        frame.write_to(ring.cursor(), self.buffers.len() as u16);
        ring.complete(&self.buffers);
        if self.waiters.is_empty() {
            ring.disable_kicks();
        }
        Ok(Delivery::Done)
    }
}
