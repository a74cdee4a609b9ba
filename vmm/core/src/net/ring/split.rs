//! The device's side of a split ring.

use core::sync::atomic::Ordering::Acquire;
use core::sync::atomic::fence;

use lagvisor_abi::DeviceFault;
use lagvisor_virtio_wire::{INDIRECT, NEXT, QueueLayout, split};

use super::{Buffer, IndirectTable};
use crate::net::memory::{GuestMemory, ScatterList};

pub struct Split {
    ring: split::Ring,
    event_idx: bool,
    next_available: u16,
    next_used: u16,
    /// The driver's index, when it was last read.
    offered: u16,
}

impl Split {
    pub fn new(memory: &GuestMemory, layout: QueueLayout, event_idx: bool) -> Result<Self, DeviceFault> {
        let ring = split::Ring::map(memory, layout).ok_or(DeviceFault::Ring)?;
        Ok(Self { ring, event_idx, next_available: 0, next_used: 0, offered: 0 })
    }

    pub fn resume(&mut self, _base: u32) -> Result<(), DeviceFault> {
        self.next_used = self.ring.device.index().get();
        self.offered = self.next_used;
        self.put_back();
        Ok(())
    }

    pub fn base(&self) -> u32 {
        self.next_used.into()
    }

    pub fn has_available(&self) -> bool {
        self.offered != self.next_available || self.ring.driver.index().get() != self.next_available
    }

    /// The address and flags of the first descriptor of the buffer that is `ahead` of the next, if that is known.
    #[inline]
    pub fn peek(&mut self, ahead: usize) -> Option<(u64, u16)> {
        if ahead >= self.count_offered() {
            return None;
        }
        let index = self.ring.available[self.ring.slot(self.next_available.wrapping_add(ahead as u16))].get();
        self.ring.descriptors.get(usize::from(index)).map(|it| (it.address.get(), it.flags.get()))
    }

    /// How many buffers are known to be waiting. It looks for more only if that is none.
    #[inline]
    fn count_offered(&mut self) -> usize {
        if self.offered == self.next_available {
            self.offered = self.ring.driver.index().get();
            fence(Acquire);
        }
        self.offered.wrapping_sub(self.next_available).into()
    }

    #[inline(always)]
    pub fn pop(&mut self, list: &mut ScatterList) -> Result<Option<Buffer>, DeviceFault> {
        let (offered, ring) = (self.count_offered(), &self.ring);
        match offered {
            0 => return Ok(None),
            _ if offered > ring.descriptors.len() => return Err(DeviceFault::Index),
            _ => {}
        }
        let mut index = ring.available[ring.slot(self.next_available)].get();
        self.next_available = self.next_available.wrapping_add(1);
        let mut buffer = Buffer { id: index, entries: 1, ..Buffer::default() };
        // A chain that is longer than its table has a loop.
        for _ in 0..ring.descriptors.len() {
            let descriptor = ring.descriptors.get(usize::from(index)).ok_or(DeviceFault::Chain)?;
            let (address, length, flags) =
                (descriptor.address.get(), descriptor.length.get(), descriptor.flags.get());
            if flags & INDIRECT != 0 {
                return add_table(buffer, list, IndirectTable::new(address, length)?).map(Some);
            }
            buffer.add(list, address, length, flags)?;
            if flags & NEXT == 0 {
                return Ok(Some(buffer));
            }
            index = descriptor.next.get();
        }
        Err(DeviceFault::Chain)
    }

    pub fn put_back(&mut self) {
        self.next_available = self.next_used;
    }

    #[inline]
    pub fn complete(&mut self, buffers: &[(Buffer, usize)]) {
        for &(buffer, written) in buffers {
            let entry = &self.ring.used[2 * self.ring.slot(self.next_used)..][..2];
            entry[0].set(buffer.id.into());
            entry[1].set(written as u32);
            self.next_used = self.next_used.wrapping_add(1);
        }
    }

    #[inline]
    pub fn publish(&mut self) {
        self.ring.device.index().set(self.next_used);
    }

    pub fn wants_interrupt(&self, count: usize) -> bool {
        self.ring.driver.wants_notification(self.event_idx, self.next_used, count)
    }

    pub fn enable_kicks(&self) {
        self.ring.device.enable_notifications(self.event_idx, self.next_available);
    }

    pub fn disable_kicks(&self) {
        self.ring.device.disable_notifications(self.event_idx, self.next_available);
    }
}

/// Ends `buffer` with the chain that starts at the first entry of `table`.
#[inline(always)]
fn add_table(
    mut buffer: Buffer,
    list: &mut ScatterList,
    table: IndirectTable,
) -> Result<Buffer, DeviceFault> {
    let mut index = 0;
    for _ in 0..table.entries {
        let (address, length, [flags, next]) = table.entry(list.memory(), index)?;
        if flags & INDIRECT != 0 {
            break;
        }
        buffer.add(list, address, length, flags)?;
        if flags & NEXT == 0 {
            return Ok(buffer);
        }
        index = next.into();
    }
    Err(DeviceFault::Chain)
}
