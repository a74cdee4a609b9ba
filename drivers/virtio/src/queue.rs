//! A split virtqueue, from the driver's side. Its user decides what each descriptor is for.
//!
//! Neither side may miss a notification. So each first publishes (buffers, or its wish to be told),
//! then passes a full fence, and only then reads what the other has published.

use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use core::sync::atomic::fence;

use crate::dma::{Descriptor, Le16, Le32, Shared};
use crate::{Dma, Features, Rings};

/// A descriptor's flags.
pub(crate) const NEXT: u16 = 1;
pub(crate) const WRITE: u16 = 2;
pub(crate) const INDIRECT: u16 = 4;

/// The words at the head of each ring.
const FLAGS: usize = 0;
const INDEX: usize = 1;
/// In either ring's flags: do not notify me.
const QUIET: u16 = 1;

/// Keeps what the driver writes and what the device writes out of each other's cache lines.
const LINE: usize = 64;

impl Descriptor {
    #[inline]
    pub(crate) fn set(&self, address: u64, length: usize, flags: u16, next: u16) {
        self.address.set(address);
        self.length.set(length as u32);
        self.flags.set(flags);
        self.next.set(next);
    }
}

/// A buffer that the device has given back.
#[derive(Clone, Copy)]
pub(crate) struct Used {
    /// The first descriptor of its chain.
    pub id: usize,
    /// How much the device wrote.
    pub length: usize,
}

pub(crate) struct Queue {
    pub descriptors: Shared<Descriptor>,
    available: Shared<Le16>,
    available_ring: Shared<Le16>,
    used_event: Shared<Le16>,
    used: Shared<Le16>,
    /// An id and a length for each entry.
    used_ring: Shared<Le32>,
    available_event: Shared<Le16>,
    event_idx: bool,
    mask: u16,
    next_available: u16,
    /// `next_available` when `needs_kick` last answered.
    announced: u16,
    next_used: u16,
}

impl Queue {
    /// The most memory that a queue of `size` takes.
    pub(crate) const fn bytes(size: u16) -> usize {
        size as usize * (16 + 2 + 8) + 4 * LINE
    }

    /// An empty queue. `size` is a power of two.
    pub(crate) fn new(dma: &mut Dma, size: u16, features: Features) -> Self {
        let entries = usize::from(size);
        let descriptors = dma.take_shared(entries);
        let mut driver = dma.take(6 + 2 * entries, LINE);
        let mut device = dma.take(6 + 8 * entries, LINE);
        Self {
            descriptors,
            available: driver.take_shared(2),
            available_ring: driver.take_shared(entries),
            used_event: driver.take_shared(1),
            used: device.take_shared(2),
            used_ring: device.take_shared(2 * entries),
            available_event: device.take_shared(1),
            event_idx: features.contains(Features::EVENT_IDX),
            mask: size - 1,
            next_available: 0,
            announced: 0,
            next_used: 0,
        }
    }

    pub(crate) fn rings(&self) -> Rings {
        Rings {
            size: self.mask + 1,
            descriptors: self.descriptors.address(0),
            available: self.available.address(0),
            used: self.used.address(0),
        }
    }

    /// Lends the device the chain that starts at descriptor `id`.
    #[inline]
    pub(crate) fn offer(&mut self, id: usize) {
        self.available_ring[usize::from(self.next_available & self.mask)].set(id as u16);
        self.next_available = self.next_available.wrapping_add(1);
        fence(Release);
        self.available[INDEX].set(self.next_available);
    }

    /// Whether the device must be notified of what was offered since the last call.
    #[inline]
    pub(crate) fn needs_kick(&mut self) -> bool {
        let (old, new) = (self.announced, self.next_available);
        if old == new {
            return false;
        }
        self.announced = new;
        fence(SeqCst);
        if self.event_idx {
            self.available_event[0].get().wrapping_sub(old) < new.wrapping_sub(old)
        } else {
            self.used[FLAGS].get() & QUIET == 0
        }
    }

    /// How many used buffers are waiting.
    #[inline]
    pub(crate) fn waiting(&self) -> u16 {
        let waiting = self.used[INDEX].get().wrapping_sub(self.next_used);
        fence(Acquire);
        waiting
    }

    /// Takes a used buffer that `waiting` has counted.
    #[inline]
    pub(crate) fn take(&mut self) -> Used {
        let entry = &self.used_ring[2 * usize::from(self.next_used & self.mask)..][..2];
        self.next_used = self.next_used.wrapping_add(1);
        Used { id: entry[0].get() as usize, length: entry[1].get() as usize }
    }

    /// Asks for an interrupt once `count` buffers are used, or without `EVENT_IDX` one. False if as many are
    /// there already, and none may come.
    pub(crate) fn arm(&mut self, count: u16) -> bool {
        let count = if self.event_idx { count.max(1) } else { 1 };
        if self.event_idx {
            self.used_event[0].set(self.next_used.wrapping_add(count - 1));
        } else {
            self.available[FLAGS].set(0);
        }
        fence(SeqCst);
        self.waiting() < count
    }

    /// Asks for no interrupts.
    pub(crate) fn disarm(&mut self) {
        if self.event_idx {
            // An index that the device has passed, and reaches again only after a whole turn.
            self.used_event[0].set(self.next_used.wrapping_sub(1));
        } else {
            self.available[FLAGS].set(QUIET);
        }
    }
}
