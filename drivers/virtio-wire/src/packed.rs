//! The layout of a packed virtqueue (section 2.8): one ring of descriptors, which both sides write.

use core::sync::atomic::Ordering::{Acquire, Release};
use core::sync::atomic::fence;

use crate::{Le16, Le32, Le64, Memory, QueueLayout, Shared};

const AVAILABLE: u16 = 1 << 7;
const USED: u16 = 1 << 15;
/// Where an event's position keeps its wrap counter.
const WRAP: u16 = 1 << 15;

// The modes of event suppression.
const ENABLE: u16 = 0;
const DISABLE: u16 = 1;
const AT_DESCRIPTOR: u16 = 2;

/// An entry of the ring, or of an indirect table.
#[allow(missing_docs, reason = "these are the specification's names")]
#[repr(C)]
pub struct Descriptor {
    pub address: Le64,
    pub length: Le32,
    pub id: Le16,
    pub flags: Le16,
}

/// A place in the ring, with the wrap counter that tells one lap from the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// The descriptor.
    pub index: usize,
    wrap: bool,
}

impl Position {
    /// Where both sides start.
    pub const START: Self = Self { index: 0, wrap: true };

    /// The position whose index is in the low 15 of these bits, and whose wrap counter is in the highest.
    pub fn from_bits(bits: u16) -> Self {
        Self { index: (bits & !WRAP).into(), wrap: bits & WRAP != 0 }
    }

    /// Those bits.
    #[inline]
    pub fn to_bits(self) -> u16 {
        self.index as u16 | if self.wrap { WRAP } else { 0 }
    }

    /// The flags that make the descriptor here available.
    #[inline]
    pub fn available_flags(self) -> u16 {
        if self.wrap { AVAILABLE } else { USED }
    }

    /// The flags that mark it used.
    #[inline]
    pub fn used_flags(self) -> u16 {
        if self.wrap { AVAILABLE | USED } else { 0 }
    }
}

/// When one side wants notifications. Only that side writes it.
pub struct EventSuppression(Shared<Le16>);

impl EventSuppression {
    /// Asks for a notification: with `EVENT_IDX`, when the other side writes the descriptor `at`.
    #[inline]
    pub fn enable_notifications(&self, event_idx: bool, at: Position) {
        self.0[0].set(at.to_bits());
        fence(Release);
        self.0[1].set(if event_idx { AT_DESCRIPTOR } else { ENABLE });
    }

    /// Asks for none.
    #[inline]
    pub fn disable_notifications(&self) {
        self.0[1].set(DISABLE);
    }

    /// Whether this side wants to hear of the `count` descriptors before `next`, in a ring of `size`.
    #[inline]
    pub fn wants_notification(&self, next: Position, count: usize, size: usize) -> bool {
        let mode = self.0[1].get();
        if mode != AT_DESCRIPTOR {
            return mode != DISABLE;
        }
        fence(Acquire);
        let event = self.0[0].get();
        let (index, is_same_lap) = (usize::from(event & !WRAP), (event & WRAP != 0) == next.wrap);
        let laps = match is_same_lap {
            true if index < next.index => 0,
            true => 2,
            false => 1,
        };
        (next.index + laps * size).wrapping_sub(index) <= count
    }
}

/// The parts of a packed virtqueue.
pub struct Ring {
    /// The ring itself.
    pub descriptors: Shared<Descriptor>,
    /// When the driver wants interrupts.
    pub driver: EventSuppression,
    /// When the device wants kicks.
    pub device: EventSuppression,
}

impl Ring {
    /// The queue at `layout`. `None` if its size is impossible, or a part is misaligned or outside `memory`.
    pub fn map(memory: &impl Memory, layout: QueueLayout) -> Option<Self> {
        let is_aligned = layout.descriptors.is_multiple_of(16)
            && (layout.driver_area | layout.device_area).is_multiple_of(4);
        if !is_aligned || !(1..=1 << 15).contains(&layout.size) {
            return None;
        }
        Some(Self {
            descriptors: memory.map(layout.descriptors, layout.size.into())?,
            driver: EventSuppression(memory.map(layout.driver_area, 2)?),
            device: EventSuppression(memory.map(layout.device_area, 2)?),
        })
    }

    /// The place `count` descriptors after `position`, which is at most a lap.
    #[inline]
    pub fn advance(&self, position: Position, count: usize) -> Position {
        let index = position.index + count;
        match index.checked_sub(self.descriptors.len()) {
            Some(index) => Position { index, wrap: !position.wrap },
            None => Position { index, ..position },
        }
    }

    /// Where a device stands that works in order, and marks every descriptor of a chain as used. `None` if the ring
    /// shows that the last device did not.
    ///
    /// A driver never changes a descriptor's `USED` bit. So that bit is the device's wrap counter in those before
    /// its position, and the opposite in the rest.
    pub fn used_position(&self) -> Option<Position> {
        let mut bits = self.descriptors.iter().map(|descriptor| descriptor.flags.get() & USED != 0);
        let wrap = bits.next()?;
        match bits.position(|bit| bit != wrap) {
            Some(before) => bits.all(|bit| bit != wrap).then_some(Position { index: before + 1, wrap }),
            None => Some(Position { index: 0, wrap: !wrap }),
        }
    }

    /// Whether the driver has offered the descriptor at `position`.
    #[inline]
    pub fn is_available(&self, position: Position) -> bool {
        self.descriptors[position.index].flags.get() & (AVAILABLE | USED) == position.available_flags()
    }

    /// Whether the device has given it back.
    #[inline]
    pub fn is_used(&self, position: Position) -> bool {
        self.descriptors[position.index].flags.get() & (AVAILABLE | USED) == position.used_flags()
    }
}
