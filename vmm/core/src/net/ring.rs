//! A virtqueue, from the device's side: `virtio-queue`, made strict.
//!
//! That crate ends a bad chain silently, publishes used buffers one by one, and ignores the driver's
//! flag against interrupts. Here a bad chain is a fault, and the buffers of a frame appear together.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::sync::atomic::fence;

use lagvisor_abi::DeviceFault;
use lagvisor_virtio::{Features, Rings};
use virtio_queue::{DescriptorChain, Queue, QueueOwnedT, QueueState, QueueT};
use vm_memory::{Bytes, GuestAddress};

use super::memory::{Memory, Segment};

/// The most descriptors that one frame may take. It bounds the work that a receiver can cause a sender.
pub const MAX_SEGMENTS: usize = 128;

/// A buffer that the driver has offered. Its descriptors are read, and so checked, only by [`segments`].
pub type Chain<'a> = DescriptorChain<&'a Memory>;

pub struct Ring {
    queue: Queue,
    /// The used index when `wants_interrupt` last answered.
    signalled: u16,
}

impl Ring {
    /// The ring that a driver has described, if it is sound.
    pub fn new(memory: &Memory, rings: Rings, limit: u16, features: Features) -> Result<Self, DeviceFault> {
        let state = QueueState {
            max_size: limit,
            size: rings.size,
            ready: true,
            event_idx_enabled: features.contains(Features::EVENT_IDX),
            desc_table: rings.descriptors,
            avail_ring: rings.available,
            used_ring: rings.used,
            ..QueueState::default()
        };
        let queue = Queue::try_from(state).ok().filter(|queue| queue.is_valid(memory));
        Ok(Self { queue: queue.ok_or(DeviceFault::Ring)?, signalled: 0 })
    }

    /// How many buffers have been taken and not given back.
    pub fn taken(&self) -> u16 {
        self.queue.next_avail().wrapping_sub(self.queue.next_used())
    }

    /// Whether every buffer that the driver can offer has been taken.
    pub fn is_exhausted(&self) -> bool {
        self.taken() == self.queue.size()
    }

    /// Takes the next buffer.
    pub fn pop<'a>(&mut self, memory: &'a Memory) -> Result<Option<Chain<'a>>, DeviceFault> {
        let chain = self.queue.iter(memory).map_err(|_| DeviceFault::Index)?.next();
        if self.taken() > self.queue.size() { Err(DeviceFault::Index) } else { Ok(chain) }
    }

    /// Leaves every buffer that was taken in the ring after all. None may have been given back since.
    pub fn put_back(&mut self) {
        self.queue.set_next_avail(self.queue.next_used());
    }

    /// Gives buffers back together: the head of each, and the bytes written to it.
    pub fn complete(&mut self, memory: &Memory, buffers: &[(u16, u32)]) -> Result<(), DeviceFault> {
        let (ring, mut index) = (self.queue.used_ring(), self.queue.next_used());
        for &(head, length) in buffers {
            let entry = ring + 4 + 8 * u64::from(index & (self.queue.size() - 1));
            let entry = memory.slice(Segment { address: entry, length: 8 })?;
            let store = |word: u32, at| entry.store(word.to_le(), at, Relaxed).map_err(|_| DeviceFault::Ring);
            store(head.into(), 0)?;
            store(length, 4)?;
            index = index.wrapping_add(1);
        }
        self.queue.set_next_used(index);
        memory.store(index.to_le(), GuestAddress(ring + 2), Release).map_err(|_| DeviceFault::Ring)
    }

    /// Whether the driver wants an interrupt for what was given back since the last call.
    pub fn wants_interrupt(&mut self, memory: &Memory) -> bool {
        let new = self.queue.next_used();
        let old = core::mem::replace(&mut self.signalled, new);
        if old == new {
            return false;
        }
        fence(SeqCst);
        let word = |at| memory.load(GuestAddress(self.queue.avail_ring() + at), Relaxed).map(u16::from_le);
        if self.queue.event_idx_enabled() {
            let event = word(4 + 2 * u64::from(self.queue.size()));
            event.is_ok_and(|event| event.wrapping_sub(old) < new.wrapping_sub(old))
        } else {
            word(0).is_ok_and(|flags| flags & 1 == 0)
        }
    }

    /// Asks for a kick at the next buffer. False if one is there already, and none may come.
    pub fn arm(&mut self, memory: &Memory) -> Result<bool, DeviceFault> {
        self.queue.enable_notification(memory).map(|more| !more).map_err(|_| DeviceFault::Ring)
    }

    /// Asks for no kicks.
    pub fn disarm(&mut self, memory: &Memory) -> Result<(), DeviceFault> {
        self.queue.disable_notification(memory).map_err(|_| DeviceFault::Ring)
    }
}

/// Appends a chain's segments to `list`, and returns their length. Each is read once, so a driver that
/// changes them meanwhile changes nothing that was checked. The device may write from byte
/// `writable_from` on, and read what comes before.
pub fn segments(
    chain: Chain<'_>,
    memory: &Memory,
    list: &mut Vec<Segment>,
    writable_from: usize,
) -> Result<usize, DeviceFault> {
    let mut total = 0;
    for descriptor in chain {
        let segment = Segment { address: descriptor.addr().0, length: descriptor.len() as usize };
        memory.slice(segment)?;
        if descriptor.is_write_only() != (total >= writable_from) {
            return Err(DeviceFault::Direction);
        }
        if list.len() == MAX_SEGMENTS {
            return Err(DeviceFault::Fragmented);
        }
        list.push(segment);
        total += segment.length;
        if !descriptor.has_next() {
            return Ok(total);
        }
    }
    Err(DeviceFault::Chain)
}

/// Fills `bytes` from the front of `list`, as far as it goes, and leaves the rest of it there.
pub fn read(memory: &Memory, list: &mut [Segment], bytes: &mut [u8]) -> Result<usize, DeviceFault> {
    let mut done = 0;
    for segment in list {
        done += memory.slice(segment.take(bytes.len() - done))?.copy_to(&mut bytes[done..]);
    }
    Ok(done)
}
