//! The layout of a split virtqueue (section 2.7).

use crate::{Le16, Le32, Le64, Memory, QueueLayout, Shared};

/// In either side's flags: do not notify me.
const NO_NOTIFICATIONS: u16 = 1;

/// An entry of the descriptor table, or of an indirect table.
#[allow(missing_docs, reason = "these are the specification's names")]
#[repr(C)]
pub struct Descriptor {
    pub address: Le64,
    pub length: Le32,
    pub flags: Le16,
    pub next: Le16,
}

/// The words around one side's ring. Only that side writes them.
pub struct Header {
    flags_and_index: Shared<Le16>,
    event: Shared<Le16>,
}

impl Header {
    /// How many entries this side has ever added to its ring, modulo 2^16.
    #[inline]
    pub fn index(&self) -> &Le16 {
        &self.flags_and_index[1]
    }

    /// Asks for a notification: with `EVENT_IDX`, when the other side writes its entry number `at`.
    #[inline]
    pub fn enable_notifications(&self, event_idx: bool, at: u16) {
        if event_idx { self.event[0].set(at) } else { self.flags_and_index[0].set(0) }
    }

    /// Asks for none. `next` is the number of the next entry that this side will read.
    #[inline]
    pub fn disable_notifications(&self, event_idx: bool, next: u16) {
        if event_idx {
            // The other side has passed this entry, and comes to it again only when its index wraps.
            self.event[0].set(next.wrapping_sub(1));
        } else {
            self.flags_and_index[0].set(NO_NOTIFICATIONS);
        }
    }

    /// Whether this side wants to hear of the `count` entries that took the other's index to `next`.
    #[inline]
    pub fn wants_notification(&self, event_idx: bool, next: u16, count: usize) -> bool {
        if event_idx {
            usize::from(next.wrapping_sub(self.event[0].get()).wrapping_sub(1)) < count
        } else {
            self.flags_and_index[0].get() & NO_NOTIFICATIONS == 0
        }
    }
}

/// The parts of a split virtqueue.
pub struct Ring {
    /// The descriptor table.
    pub descriptors: Shared<Descriptor>,
    /// The driver's words.
    pub driver: Header,
    /// The first descriptor of each buffer that the driver offers.
    pub available: Shared<Le16>,
    /// The device's words.
    pub device: Header,
    /// Two words for each buffer that the device gives back: its first descriptor, and the bytes written.
    pub used: Shared<Le32>,
}

impl Ring {
    /// The bytes of the driver area and of the device area, in a queue of `size`.
    pub const fn area_bytes(size: u16) -> [usize; 2] {
        [6 + 2 * size as usize, 6 + 8 * size as usize]
    }

    /// The queue at `layout`. `None` if its size is no power of two, or a part is misaligned or outside `memory`.
    pub fn map(memory: &impl Memory, layout: QueueLayout) -> Option<Self> {
        let size = usize::from(layout.size);
        if !size.is_power_of_two() || !layout.descriptors.is_multiple_of(16) {
            return None;
        }
        let header = |area: u64, bytes: usize| {
            let event = memory.map(area.checked_add(bytes as u64 - 2)?, 1)?;
            Some(Header { flags_and_index: memory.map(area, 2)?, event })
        };
        let [driver_bytes, device_bytes] = Self::area_bytes(layout.size);
        Some(Self {
            descriptors: memory.map(layout.descriptors, size)?,
            driver: header(layout.driver_area, driver_bytes)?,
            available: memory.map(layout.driver_area + 4, size)?,
            device: header(layout.device_area, device_bytes)?,
            used: memory.map(layout.device_area + 4, 2 * size)?,
        })
    }

    /// Where entry number `entry` of either ring is.
    #[inline]
    pub fn slot(&self, entry: u16) -> usize {
        usize::from(entry) & (self.available.len() - 1)
    }
}
