//! The network device, driven with no regard for the rules: raw registers and raw rings.

use lagvisor_abi::wire::{self, Mac};
use lagvisor_abi::{Hypercall, VmId};
use lagvisor_virtio_wire::mmio::register;
use lagvisor_virtio_wire::net::{ETHERNET_HEADER, Header};
use lagvisor_virtio_wire::{Features, Status};

use crate::{Rogue, call};

pub const RECEIVE: u32 = 0;
pub const TRANSMIT: u32 = 1;
/// The entries in each ring.
pub const SIZE: u16 = 256;

// The flags of a descriptor.
pub const NEXT: u16 = 1;
pub const WRITE: u16 = 2;
pub const INDIRECT: u16 = 4;

const PAGE: u64 = 4096;

/// A device that has been set up. Addresses are offsets in the window, as descriptors have them.
pub struct Device<'a> {
    pub rogue: &'a Rogue,
    /// The index of each available ring.
    offered: [u16; 2],
}

impl<'a> Device<'a> {
    /// Resets the device, and gives it two empty rings.
    pub fn start(rogue: &'a Rogue) -> Self {
        Self::start_with(rogue, Features::empty(), |_| ())
    }

    /// The same, with more `features`. `tamper` may change each queue's registers.
    pub fn start_with(rogue: &'a Rogue, features: Features, tamper: impl Fn(u32)) -> Self {
        let device = Self { rogue, offered: [0; 2] };
        write(register::STATUS, 0);
        let features = (features | Features::VERSION_1 | Features::MRG_RXBUF).bits();
        for half in 0..2 {
            write(register::DRIVER_FEATURES_SEL, half);
            write(register::DRIVER_FEATURES, (features >> (32 * half)) as u32);
        }
        write(register::STATUS, Status::FEATURES_OK.bits().into());
        for queue in [RECEIVE, TRANSMIT] {
            let table = device.table(queue);
            write(register::QUEUE_SEL, queue);
            write(register::QUEUE_NUM, SIZE.into());
            write(register::QUEUE_DESC, table as u32);
            write(register::QUEUE_DRIVER, (table + PAGE) as u32);
            write(register::QUEUE_DEVICE, (table + 2 * PAGE) as u32);
            tamper(queue);
            write(register::QUEUE_READY, 1);
            device.poke(table + PAGE, 0u32);
            device.poke(table + 2 * PAGE, 0u32);
        }
        write(register::STATUS, Status::DRIVER_OK.bits().into());
        device
    }

    /// A queue's descriptors. Its available ring and its used ring follow, a page each.
    pub fn table(&self, queue: u32) -> u64 {
        self.rogue.window.layout().dma.start as u64 + 3 * PAGE * u64::from(queue)
    }

    /// A page for an indirect table.
    pub fn indirect(&self) -> u64 {
        self.table(2)
    }

    /// Room for a frame. The rest of the DMA area follows it.
    pub fn buffer(&self) -> u64 {
        self.table(3)
    }

    /// Where that frame's payload starts.
    pub fn payload(&self) -> u64 {
        self.buffer() + (Header::BYTES + ETHERNET_HEADER) as u64
    }

    /// The first address past the DMA area.
    pub fn end(&self) -> u64 {
        self.rogue.window.layout().dma.end as u64
    }

    /// Writes entry `index` of the table at `table`.
    pub fn describe(&self, table: u64, index: u16, (address, length, flags, next): (u64, u32, u16, u16)) {
        let entry = table + 16 * u64::from(index);
        self.poke(entry, address.to_le());
        self.poke(entry + 8, length.to_le());
        self.poke(entry + 12, flags.to_le());
        self.poke(entry + 14, next.to_le());
    }

    /// Makes the first descriptor of the transmit queue a frame of `length` bytes.
    pub fn frame(&self, from: VmId, to: Mac, length: u32) {
        let ethernet = self.buffer() + Header::BYTES as u64;
        self.poke(self.buffer(), [0u8; Header::BYTES]);
        self.poke(ethernet, [to, wire::mac(from)]);
        self.poke(ethernet + 12, wire::RAW.to_be());
        self.describe(self.table(TRANSMIT), 0, (self.buffer(), Header::BYTES as u32 + length, 0, 0));
    }

    /// Offers the first descriptor of `queue` `times` more times, and kicks.
    pub fn offer(&mut self, queue: u32, times: u16) {
        let index = self.offered[queue as usize].wrapping_add(times);
        self.offered[queue as usize] = index;
        self.poke(self.table(queue) + PAGE + 2, index.to_le());
        write(register::QUEUE_NOTIFY, queue);
    }

    /// Offers it as many times as the ring has room for.
    pub fn fill(&mut self, queue: u32) {
        // SAFETY: the index is in this guest's DMA area, and aligned.
        let used = u16::from_le(unsafe { self.at::<u16>(self.table(queue) + 2 * PAGE + 2).read_volatile() });
        self.offer(queue, SIZE - self.offered[queue as usize].wrapping_sub(used));
    }

    pub fn needs_reset(&self) -> bool {
        let status = call(Hypercall::ReadDevice { offset: register::STATUS });
        Status::from_bits_retain(status as u8).contains(Status::NEEDS_RESET)
    }

    pub fn poke<T>(&self, address: u64, value: T) {
        // SAFETY: callers name aligned places in this guest's DMA area, to which nothing holds a reference.
        unsafe { self.at::<T>(address).write_volatile(value) };
    }

    fn at<T>(&self, address: u64) -> *mut T {
        self.rogue.window.base().as_ptr().wrapping_add(address as usize).cast()
    }
}

pub fn write(offset: u32, value: u32) {
    call(Hypercall::WriteDevice { offset, value });
}
