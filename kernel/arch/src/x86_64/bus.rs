//! The machine's virtio devices: a row of MMIO transports at a fixed address, which no firmware table lists.

use core::sync::atomic::{Ordering, fence};

use lagvisor_virtio::Width;
use lagvisor_virtio::mmio::{Mmio, Registers};

/// Where the boot tables map `microvm`'s first transport, which is at 0xfeb0_0000.
const BASE: usize = 0xffff_ffff_feb0_0000;
const STRIDE: usize = 512;
/// Without ACPI, the machine has this many.
const SLOTS: usize = 8;

/// How a driver reaches a device on this machine.
pub type Bus = Mmio<Slot>;

/// One transport's registers.
pub struct Slot(usize);

/// The first virtio 1.x device of type `id`.
pub async fn find_device(id: u32) -> Option<Bus> {
    for bus in (0..SLOTS).map(|slot| Mmio(Slot(BASE + slot * STRIDE))) {
        if bus.is_device(id).await {
            return Some(bus);
        }
    }
    None
}

impl Slot {
    fn register(&self, offset: u32, width: Width) -> *mut u32 {
        assert!(offset.is_multiple_of(width as u32) && (offset as usize) < STRIDE);
        core::ptr::with_exposed_provenance_mut(self.0 + offset as usize)
    }
}

impl Registers for Slot {
    async fn read(&self, offset: u32, width: Width) -> u32 {
        let register = self.register(offset, width);
        // SAFETY: the register is mapped and aligned, and no Rust value lives there.
        unsafe {
            match width {
                Width::U8 => register.cast::<u8>().read_volatile().into(),
                Width::U16 => register.cast::<u16>().read_volatile().into(),
                Width::U32 => register.read_volatile(),
            }
        }
    }

    async fn write(&self, offset: u32, value: u32) {
        fence(Ordering::Release);
        // SAFETY: as for `read`.
        unsafe { self.register(offset, Width::U32).write_volatile(value) }
    }
}
