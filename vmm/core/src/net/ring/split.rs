//! The device's side of a split ring.

use core::sync::atomic::Ordering::{Acquire, Release};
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
}

impl Split {
    pub fn new(memory: &GuestMemory, layout: QueueLayout, event_idx: bool) -> Result<Self, DeviceFault> {
        let ring = split::Ring::map(memory, layout).ok_or(DeviceFault::Ring)?;
        Ok(Self { ring, event_idx, next_available: 0, next_used: 0 })
    }

    pub fn remap(&mut self, memory: &GuestMemory, layout: QueueLayout) -> Result<(), DeviceFault> {
        self.ring = split::Ring::map(memory, layout).ok_or(DeviceFault::Ring)?;
        Ok(())
    }

    pub fn has_available(&self) -> bool {
        self.ring.driver.index().get() != self.next_available
    }

    #[inline]
    pub fn pop(&mut self, list: &mut ScatterList) -> Result<Option<Buffer>, DeviceFault> {
        let ring = &self.ring;
        match usize::from(ring.driver.index().get().wrapping_sub(self.next_available)) {
            0 => return Ok(None),
            offered if offered > ring.descriptors.len() => return Err(DeviceFault::Index),
            _ => fence(Acquire),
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
        fence(Release);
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
