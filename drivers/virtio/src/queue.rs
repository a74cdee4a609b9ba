//! A virtqueue, split or packed, from the driver's side.
//!
//! Neither side may miss a notification. So each first publishes (buffers, or its wish to be told),
//! then passes a full fence, and only then reads what the other has published.

use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use core::sync::atomic::fence;

use lagvisor_virtio_wire::packed::{self, Position};
use lagvisor_virtio_wire::{Features, INDIRECT, Le64, Memory, NEXT, QueueLayout, Shared, split};

use crate::dma::{Dma, LINE};

const DESCRIPTOR_BYTES: usize = 16;

/// A part of a buffer.
#[derive(Clone, Copy)]
pub(crate) struct Element {
    pub address: u64,
    pub length: usize,
    /// `WRITE`, `INDIRECT`, or 0.
    pub flags: u16,
}

/// A buffer that the device has given back. Both fields are its word, and unchecked.
#[derive(Clone, Copy)]
pub(crate) struct Used {
    pub id: usize,
    /// How much the device wrote.
    pub length: usize,
}

/// A queue whose buffers all have `N` elements. Buffer `id` must not be offered again until it is back.
pub(crate) struct Queue<const N: usize = 1> {
    pub layout: QueueLayout,
    ring: Ring,
    event_idx: bool,
    /// The entries of the ring that have been written since `needs_kick` last answered.
    unannounced: usize,
}

enum Ring {
    Split { ring: split::Ring, next_available: u16, next_used: u16 },
    Packed { ring: packed::Ring, next_available: Position, next_used: Position },
}

/// The most memory that a queue of `size` takes.
pub(crate) const fn bytes(size: u16) -> usize {
    let [driver_area, device_area] = split::Ring::area_bytes(size);
    size as usize * DESCRIPTOR_BYTES + driver_area + device_area + 2 * LINE
}

impl<const N: usize> Queue<N> {
    /// An empty queue. `size` is a power of two, and at least 4.
    pub fn new(dma: &mut Dma, size: u16, features: Features) -> Self {
        let memory = dma.take_for_rings(bytes(size) - LINE);
        // What the driver writes and what the device writes are in different cache lines.
        let driver_area = usize::from(size) * DESCRIPTOR_BYTES;
        let device_area = (driver_area + split::Ring::area_bytes(size)[0]).next_multiple_of(LINE);
        let [descriptors, driver_area, device_area] =
            [0, driver_area, device_area].map(|at| memory.address(at));
        let layout = QueueLayout { size, descriptors, driver_area, device_area };
        let ring = if features.contains(Features::RING_PACKED) {
            let ring = packed::Ring::map(&memory, layout).expect("the layout is valid");
            Ring::Packed { ring, next_available: Position::START, next_used: Position::START }
        } else {
            let ring = split::Ring::map(&memory, layout).expect("the layout is valid");
            Ring::Split { ring, next_available: 0, next_used: 0 }
        };
        Self { layout, ring, event_idx: features.contains(Features::EVENT_IDX), unannounced: 0 }
    }

    /// Lends the device a buffer. In a split ring it takes the descriptors from `id` on.
    #[inline]
    pub fn offer(&mut self, id: usize, elements: [Element; N]) {
        let flags = |index: usize| elements[index].flags | if index + 1 < N { NEXT } else { 0 };
        match &mut self.ring {
            Ring::Split { ring, next_available, .. } => {
                for (index, element) in elements.iter().enumerate() {
                    let descriptor = &ring.descriptors[id + index];
                    descriptor.address.set(element.address);
                    descriptor.length.set(element.length as u32);
                    descriptor.flags.set(flags(index));
                    descriptor.next.set((id + index + 1) as u16);
                }
                ring.available[ring.slot(*next_available)].set(id as u16);
                *next_available = next_available.wrapping_add(1);
                fence(Release);
                ring.driver.index().set(*next_available);
                self.unannounced += 1;
            }
            Ring::Packed { ring, next_available, .. } => {
                // The first descriptor's flags publish the whole chain, so they are written last.
                for (index, element) in elements.iter().enumerate().rev() {
                    let position = ring.advance(*next_available, index);
                    let descriptor = &ring.descriptors[position.index];
                    descriptor.address.set(element.address);
                    descriptor.length.set(element.length as u32);
                    descriptor.id.set(id as u16);
                    fence(Release);
                    descriptor.flags.set(flags(index) | position.available_flags());
                }
                *next_available = ring.advance(*next_available, N);
                self.unannounced += N;
            }
        }
    }

    /// Whether the device must be notified of what was offered since the last call.
    #[inline]
    pub fn needs_kick(&mut self) -> bool {
        let count = core::mem::take(&mut self.unannounced);
        if count == 0 {
            return false;
        }
        fence(SeqCst);
        match &self.ring {
            Ring::Split { ring, next_available, .. } => {
                ring.device.wants_notification(self.event_idx, *next_available, count)
            }
            Ring::Packed { ring, next_available, .. } => {
                ring.device.wants_notification(*next_available, count, ring.descriptors.len())
            }
        }
    }

    /// Whether at least `count` used buffers are waiting.
    #[inline]
    fn has_used(&self, count: u16) -> bool {
        match &self.ring {
            Ring::Split { ring, next_used, .. } => {
                ring.device.index().get().wrapping_sub(*next_used) >= count
            }
            Ring::Packed { ring, next_used, .. } => {
                ring.is_used(ring.advance(*next_used, usize::from(count - 1) * N))
            }
        }
    }

    /// Takes the next used buffer.
    #[inline]
    pub fn pop_used(&mut self) -> Option<Used> {
        if !self.has_used(1) {
            return None;
        }
        fence(Acquire);
        Some(match &mut self.ring {
            Ring::Split { ring, next_used, .. } => {
                let entry = &ring.used[2 * ring.slot(*next_used)..][..2];
                *next_used = next_used.wrapping_add(1);
                Used { id: entry[0].get() as usize, length: entry[1].get() as usize }
            }
            Ring::Packed { ring, next_used, .. } => {
                let descriptor = &ring.descriptors[next_used.index];
                *next_used = ring.advance(*next_used, N);
                Used { id: descriptor.id.get().into(), length: descriptor.length.get() as usize }
            }
        })
    }

    /// Asks for an interrupt once `count` buffers are used, or without `EVENT_IDX` one. False if as many are
    /// there already, and none may come.
    pub fn enable_interrupts(&mut self, count: u16) -> bool {
        let count = if self.event_idx { count.max(1) } else { 1 };
        match &self.ring {
            Ring::Split { ring, next_used, .. } => {
                ring.driver.enable_notifications(self.event_idx, next_used.wrapping_add(count - 1));
            }
            Ring::Packed { ring, next_used, .. } => {
                let last = ring.advance(*next_used, usize::from(count - 1) * N);
                ring.driver.enable_notifications(self.event_idx, last);
            }
        }
        fence(SeqCst);
        !self.has_used(count)
    }

    /// Asks for no interrupts.
    pub fn disable_interrupts(&mut self) {
        match &self.ring {
            Ring::Split { ring, next_used, .. } => {
                ring.driver.disable_notifications(self.event_idx, *next_used)
            }
            Ring::Packed { ring, .. } => ring.driver.disable_notifications(),
        }
    }
}

/// For each buffer of a queue, an indirect table of two descriptors.
pub(crate) struct IndirectTables {
    address: u64,
    /// Two words a descriptor: its address, and the rest.
    words: Shared<Le64>,
    is_packed: bool,
}

impl IndirectTables {
    const TABLE_BYTES: usize = 2 * DESCRIPTOR_BYTES;

    pub const fn bytes(size: u16) -> usize {
        size as usize * Self::TABLE_BYTES + LINE
    }

    pub fn new(dma: &mut Dma, size: u16, features: Features) -> Self {
        let memory = dma.take_for_rings(usize::from(size) * Self::TABLE_BYTES);
        let words = memory.map(memory.address(0), 4 * usize::from(size)).expect("a cache line is aligned");
        Self { address: memory.address(0), words, is_packed: features.contains(Features::RING_PACKED) }
    }

    /// Fills in the table of buffer `id` with two readable parts, and returns the element that names it.
    pub fn describe(&self, id: usize, [first, second]: [(u64, usize); 2]) -> Element {
        // A split table is a chain: `flags` is NEXT, and `next` is 1. A packed one is read in order.
        let link = if self.is_packed { 0 } else { u64::from(NEXT) << 32 | 1 << 48 };
        let table = [first.0, first.1 as u64 | link, second.0, second.1 as u64];
        self.words[4 * id..].iter().zip(table).for_each(|(word, value)| word.set(value));
        let address = self.address + (id * Self::TABLE_BYTES) as u64;
        Element { address, length: Self::TABLE_BYTES, flags: INDIRECT }
    }
}
