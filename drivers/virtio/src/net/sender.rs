//! A transmit queue. A frame is built in place, in a slot that has room for the largest.
//!
//! The device may finish with slots in any order. The one that came back last is used next, since it
//! is the likeliest to be in the cache.

use alloc::vec::Vec;

use super::{Checksum, Config, Header, LINE, SKEW};
use crate::dma::{Descriptor, Shared};
use crate::queue::{INDIRECT, NEXT, Queue};
use crate::{Dma, Error, Features};

/// With large frames, there are only as many slots as fit in this.
const SLOT_MEMORY: usize = 4 << 20;

/// A buffer for one frame: an index below [`Sender::slots`].
pub type Slot = usize;

/// The sending half of a queue pair.
pub struct Sender {
    pub(super) queue: Queue,
    buffers: Dma,
    slot_bytes: usize,
    /// With indirect descriptors, a table of two for each slot: the header, and the frame.
    tables: Option<Shared<Descriptor>>,
    free: Vec<Slot>,
    lent: Vec<bool>,
}

impl Sender {
    fn slot_count(config: &Config) -> usize {
        usize::from(config.queue_size).min(SLOT_MEMORY / config.whole_buffer())
    }

    pub(super) fn bytes(config: &Config) -> usize {
        let slot = config.whole_buffer() + 2 * size_of::<Descriptor>();
        Queue::bytes(config.queue_size) + Self::slot_count(config) * slot + 3 * LINE
    }

    pub(super) fn new(dma: &mut Dma, config: &Config) -> Self {
        let (slots, slot_bytes) = (Self::slot_count(config), config.whole_buffer());
        let mut queue = Queue::new(dma, config.queue_size, config.features);
        queue.disarm();
        let tables = config.features.contains(Features::INDIRECT_DESC).then(|| dma.take_shared(2 * slots));
        dma.take(SKEW, LINE);
        let buffers = dma.take(slots * slot_bytes, 1);
        let (free, lent) = ((0..slots).rev().collect(), alloc::vec![false; slots]);
        Self { queue, buffers, slot_bytes, tables, free, lent }
    }

    /// How many frames can be on their way at once.
    pub fn slots(&self) -> usize {
        self.lent.len()
    }

    /// How many more can be sent before some are reclaimed.
    #[inline]
    pub fn free(&self) -> usize {
        self.free.len()
    }

    /// Sends the frame of `length` bytes that `fill` writes. Panics if no slot is free, or if the frame
    /// is longer than the MTU allows.
    #[inline]
    pub fn send(&mut self, length: usize, fill: impl FnOnce(&mut [u8]) -> Checksum) -> Slot {
        let total = Header::BYTES + length;
        assert!(total <= self.slot_bytes, "a frame is longer than the MTU");
        let slot = self.free.pop().expect("a transmit slot is free");
        let start = slot * self.slot_bytes;
        let (header, frame) = self.buffers.bytes_mut(start..start + total).split_at_mut(Header::BYTES);
        header.copy_from_slice(&Header { checksum: fill(frame), buffers: 0 }.encode());

        let (descriptor, address) = (&self.queue.descriptors[slot], self.buffers.address(start));
        if let Some(tables) = &self.tables {
            tables[2 * slot].set(address, Header::BYTES, NEXT, 1);
            tables[2 * slot + 1].set(address + Header::BYTES as u64, length, 0, 0);
            descriptor.set(tables.address(2 * slot), 2 * size_of::<Descriptor>(), INDIRECT, 0);
        } else {
            descriptor.set(address, total, 0, 0);
        }
        self.lent[slot] = true;
        self.queue.offer(slot);
        slot
    }

    /// Frees the slots that the device has finished with, and names each to `freed`.
    #[inline]
    pub fn reclaim(&mut self, mut freed: impl FnMut(Slot)) -> Result<(), Error> {
        for _ in 0..self.queue.waiting() {
            let slot = self.queue.take().id;
            if !self.lent.get_mut(slot).is_some_and(core::mem::take) {
                return Err(Error::Used);
            }
            self.free.push(slot);
            freed(slot);
        }
        Ok(())
    }

    /// Whether the device must be notified of the frames sent since the last call.
    #[must_use]
    #[inline]
    pub fn needs_kick(&mut self) -> bool {
        self.queue.needs_kick()
    }

    /// Asks for an interrupt when a slot can be reclaimed. False if one can already, and none may come.
    #[must_use]
    pub fn arm(&mut self) -> bool {
        self.arm_for(1)
    }

    /// The same for `slots` slots at once, though the interrupt may come for fewer.
    #[must_use]
    pub fn arm_for(&mut self, slots: usize) -> bool {
        self.queue.arm(slots.min(self.slots() - self.free()) as u16)
    }

    /// Asks for no interrupts.
    pub fn disarm(&mut self) {
        self.queue.disarm();
    }
}
