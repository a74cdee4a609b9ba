//! A virtio-net device's queues, whatever its transport, and putting a frame into them.
//!
//! Locks are taken in this order: the transport's, a transmit queue, a receive queue. The last two may belong to
//! different devices. A ring is used only under its lock, so once it has been stopped the device has let go of its
//! buffers. A fault is recorded under that lock too, so it cannot outlive a reset.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU16, AtomicU32};

use lagvisor_abi::DeviceFault;
use lagvisor_runtime::{Mutex, MutexGuard};
use lagvisor_sched::TaskId;
use lagvisor_virtio_wire::net::{Checksum, Header};
use lagvisor_virtio_wire::{Features, QueueLayout};

use super::effects::{Effects, PairId, include};
use super::frame::Frame;
use super::memory::GuestMemory;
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

pub struct Device {
    pub port: PortId,
    pub mtu: u16,
    pub pairs: Vec<QueuePair>,
    memory: Mutex<GuestMemory>,
    /// How many pairs the driver uses.
    active_pairs: AtomicU16,
    needs_reset: AtomicBool,
    /// Whether its guest is gone for good.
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
    /// A device without rings, with one worker for each queue pair.
    pub fn new(port: PortId, mtu: u16, memory: GuestMemory, workers: impl Iterator<Item = TaskId>) -> Self {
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
            memory: Mutex::new(memory),
            active_pairs: 1.into(),
            needs_reset: false.into(),
            is_removed: false.into(),
        }
    }

    /// A queue, by its index in the specification's order.
    fn queue(&self, index: usize) -> MutexGuard<'_, Queue> {
        let pair = &self.pairs[index / 2];
        if index.is_multiple_of(2) { pair.receive.lock() } else { pair.transmit.lock() }
    }

    pub fn memory(&self) -> GuestMemory {
        self.memory.lock().clone()
    }

    /// Replaces the guest's memory. Rings that are running go on in the new one, and let go of the old.
    #[cfg_attr(not(test), expect(dead_code, reason = "the memory of lagvisor's own guests never changes"))]
    pub fn set_memory(&self, memory: GuestMemory, effects: &mut Effects) {
        *self.memory.lock() = memory.clone();
        for index in 0..2 * self.pairs.len() {
            let mut queue = self.queue(index);
            if let Some(Err(fault)) = queue.ring.as_mut().map(|ring| ring.set_memory(memory.clone())) {
                queue.ring = None;
                self.fail(fault, effects);
            }
        }
        self.wake_senders(effects);
    }

    /// Starts to use the ring at `layout` as queue `index`.
    pub fn start_queue(
        &self,
        index: usize,
        layout: QueueLayout,
        features: Features,
        effects: &mut Effects,
    ) -> Result<(), DeviceFault> {
        let ring = Ring::new(self.memory(), layout, features)?;
        let mut queue = self.queue(index);
        (queue.ring, queue.features) = (Some(ring), features);
        effects.wake.append(&mut queue.waiters);
        Ok(())
    }

    pub fn stop_queue(&self, index: usize) {
        self.queue(index).ring = None;
    }

    /// Stops every queue, and forgets any fault.
    pub fn reset(&self) {
        (0..2 * self.pairs.len()).for_each(|index| self.stop_queue(index));
        self.active_pairs.store(1, SeqCst);
        self.needs_reset.store(false, SeqCst);
    }

    /// Spreads frames over the first `pairs`. Once this returns, no other pair gets one.
    pub fn set_active_pairs(&self, pairs: u16, effects: &mut Effects) {
        self.active_pairs.store(pairs, SeqCst);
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

    /// Whether it neither sends nor receives.
    #[inline]
    pub fn is_dead(&self) -> bool {
        self.needs_reset() || self.is_removed.load(SeqCst)
    }

    /// Marks it as needing a reset. Hold a lock that a reset takes, and call `wake_senders` afterwards.
    pub fn fail(&self, fault: DeviceFault, effects: &mut Effects) {
        if !self.needs_reset.swap(true, SeqCst) {
            effects.faults.push((self.port, fault));
        }
    }

    /// Takes it off the switch for good.
    pub fn remove(&self, effects: &mut Effects) {
        self.is_removed.store(true, SeqCst);
        self.wake_senders(effects);
    }

    /// Has every sender that waits for room try again. The caller holds no receive queue.
    pub fn wake_senders(&self, effects: &mut Effects) {
        self.pairs.iter().for_each(|pair| effects.wake.append(&mut pair.receive.lock().waiters));
    }

    /// Copies `frame` into receive buffers. If they are too few, `waiter` is woken at the next.
    #[inline]
    pub fn deliver(
        &self,
        frame: &mut Frame<'_>,
        scratch: &mut [u8],
        waiter: Option<TaskId>,
        effects: &mut Effects,
    ) -> Delivery {
        let (pair, mut queue) = self.steer(frame);
        if self.is_dead() || !frame.fits(self.mtu) {
            return Delivery::Refused;
        }
        include(&mut effects.filled, PairId { port: self.port, pair });
        let takes_as_it_is = match frame.header {
            Header { segmentation: Some(_), .. } => {
                queue.features.contains(Features::GUEST_TSO4) && frame.segments_sent == 0
            }
            Header { checksum: Checksum::Partial { .. }, .. } => {
                queue.features.contains(Features::GUEST_CSUM)
            }
            _ => true,
        };
        let mut receive = |frame: &Frame<'_>, effects: &mut Effects| match queue.receive(frame) {
            Ok(Delivery::Done) => {
                effects.count_delivery(frame.length);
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
            offload::send_segments(frame, scratch, effects, |segment, effects| {
                receive(&Frame::from_bytes(Header::default(), segment), effects)
            })
        };
        match (delivery, waiter) {
            (Delivery::Full, Some(waiter)) => include(&mut queue.waiters, waiter),
            (Delivery::Refused, _) if self.needs_reset() => {
                drop(queue);
                self.wake_senders(effects);
            }
            _ => {}
        }
        delivery
    }

    /// The pair that receives `frame`, and its receive queue.
    #[inline]
    fn steer(&self, frame: &Frame<'_>) -> (u16, MutexGuard<'_, Queue>) {
        loop {
            let pairs = self.active_pairs.load(SeqCst);
            let pair = if pairs > 1 { frame.flow().map_or(0, |flow| flow.pair(pairs)) } else { 0 };
            let queue = self.pairs[usize::from(pair)].receive.lock();
            if pair < self.active_pairs.load(SeqCst) {
                return (pair, queue);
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
        let mut missing = Header::BYTES + frame.length;
        while missing > 0 {
            let buffer = match ring.pop()? {
                Some(buffer) => buffer,
                None if ring.enable_kicks() => {
                    ring.put_back();
                    return Ok(Delivery::Full);
                }
                // Only a driver that takes a buffer back can fail to have the one that was just seen.
                None => ring.pop()?.ok_or(DeviceFault::Index)?,
            };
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
