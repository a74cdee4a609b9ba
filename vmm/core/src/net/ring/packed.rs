//! The device's side of a packed ring.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::sync::atomic::fence;

use lagvisor_abi::DeviceFault;
use lagvisor_virtio_wire::packed::{self, Position};
use lagvisor_virtio_wire::{INDIRECT, NEXT, QueueLayout, WRITE};

use super::{Buffer, IndirectTable, PUBLISH_ENTRIES};
use crate::net::memory::{GuestMemory, ScatterList};

pub struct Packed {
    ring: packed::Ring,
    event_idx: bool,
    next_available: Position,
    next_used: Position,
    /// What is to be written to the ring, in this order.
    unpublished: Vec<Used>,
}

/// A descriptor, as it is given back.
struct Used {
    index: u16,
    id: u16,
    length: u32,
    flags: u16,
}

impl Packed {
    pub fn new(memory: &GuestMemory, layout: QueueLayout, event_idx: bool) -> Result<Self, DeviceFault> {
        let ring = packed::Ring::map(memory, layout).ok_or(DeviceFault::Ring)?;
        Ok(Self {
            ring,
            event_idx,
            next_available: Position::START,
            next_used: Position::START,
            unpublished: Vec::with_capacity(2 * PUBLISH_ENTRIES),
        })
    }

    pub fn resume(&mut self, base: u32) -> Result<(), DeviceFault> {
        self.next_used = self.ring.used_position().unwrap_or(Position::from_bits(base as u16));
        self.put_back();
        if self.next_used.index < self.ring.descriptors.len() { Ok(()) } else { Err(DeviceFault::Index) }
    }

    /// The next available position and the next used one, which are the same.
    pub fn base(&self) -> u32 {
        u32::from(self.next_used.to_bits()) * 0x1_0001
    }

    #[inline]
    pub fn has_available(&self) -> bool {
        self.ring.is_available(self.next_available)
    }

    /// The address and flags of the descriptor that is `ahead` of the next, if it has been offered.
    #[inline]
    pub fn peek(&self, ahead: usize) -> Option<(u64, u16)> {
        let position = self.ring.advance(self.next_available, ahead);
        let descriptor = self.ring.descriptors.get(position.index)?;
        self.ring.is_available(position).then(|| (descriptor.address.get(), descriptor.flags.get()))
    }

    #[inline(always)]
    pub fn pop(&mut self, list: &mut ScatterList) -> Result<Option<Buffer>, DeviceFault> {
        if !self.has_available() {
            return Ok(None);
        }
        fence(Acquire);
        let mut buffer = Buffer::default();
        while buffer.entries < self.ring.descriptors.len() {
            let descriptor = &self.ring.descriptors[self.next_available.index];
            let (address, length, flags) =
                (descriptor.address.get(), descriptor.length.get(), descriptor.flags.get());
            self.next_available = self.ring.advance(self.next_available, 1);
            buffer.entries += 1;
            if flags & INDIRECT == 0 {
                buffer.add(list, address, length, flags)?;
            } else {
                // Every entry of the table belongs to the buffer, and only its WRITE flag has a meaning.
                let table = IndirectTable::new(address, length)?;
                for index in 0..table.entries {
                    let (address, length, [_, flags]) = table.entry(list.memory(), index)?;
                    buffer.add(list, address, length, flags)?;
                }
            }
            if flags & NEXT == 0 {
                // A chain's id is in its last descriptor.
                return Ok(Some(Buffer { id: descriptor.id.get(), ..buffer }));
            }
        }
        Err(DeviceFault::Chain)
    }

    pub fn put_back(&mut self) {
        self.next_available = self.next_used;
    }

    #[inline]
    pub fn complete(&mut self, buffers: &[(Buffer, usize)]) {
        // The driver stops at the first buffer until its flags are written, so that one comes last.
        let mut offset = buffers.iter().map(|(buffer, _)| buffer.entries).sum();
        let end = self.ring.advance(self.next_used, offset);
        for &(buffer, written) in buffers.iter().rev() {
            offset -= buffer.entries;
            // The driver skips the rest of a chain. Marking it too lets `resume` find its place.
            for entry in (0..buffer.entries).rev() {
                let position = self.ring.advance(self.next_used, offset + entry);
                let flags = position.used_flags() | if written > 0 { WRITE } else { 0 };
                self.unpublished.push(Used {
                    index: position.index as u16,
                    id: buffer.id,
                    length: written as u32,
                    flags,
                });
            }
        }
        self.next_used = end;
    }

    #[inline]
    pub fn publish(&mut self) {
        for Used { index, id, length, flags } in self.unpublished.drain(..) {
            let descriptor = &self.ring.descriptors[usize::from(index)];
            descriptor.id.set(id);
            descriptor.length.set(length);
            fence(Release);
            descriptor.flags.set(flags);
        }
    }

    pub fn wants_interrupt(&self, count: usize) -> bool {
        self.ring.driver.wants_notification(self.next_used, count, self.ring.descriptors.len())
    }

    pub fn enable_kicks(&self) {
        self.ring.device.enable_notifications(self.event_idx, self.next_available);
    }

    pub fn disable_kicks(&self) {
        self.ring.device.disable_notifications();
    }
}
