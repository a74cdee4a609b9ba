//! The MMIO transport, version 2, over any means of reaching its registers.

use crate::{Features, Rings, Status, Transport};

/// The offsets of the registers. A 64-bit address has its high half four bytes on.
#[allow(missing_docs, reason = "these are the specification's names")]
pub mod register {
    pub const MAGIC: u32 = 0x00;
    pub const VERSION: u32 = 0x04;
    pub const DEVICE_ID: u32 = 0x08;
    pub const DEVICE_FEATURES: u32 = 0x10;
    pub const DEVICE_FEATURES_SEL: u32 = 0x14;
    pub const DRIVER_FEATURES: u32 = 0x20;
    pub const DRIVER_FEATURES_SEL: u32 = 0x24;
    pub const QUEUE_SEL: u32 = 0x30;
    pub const QUEUE_NUM_MAX: u32 = 0x34;
    pub const QUEUE_NUM: u32 = 0x38;
    pub const QUEUE_READY: u32 = 0x44;
    pub const QUEUE_NOTIFY: u32 = 0x50;
    pub const STATUS: u32 = 0x70;
    pub const QUEUE_DESC: u32 = 0x80;
    pub const QUEUE_DRIVER: u32 = 0x90;
    pub const QUEUE_DEVICE: u32 = 0xa0;
    pub const CONFIG: u32 = 0x100;
}

/// What [`register::MAGIC`] holds.
pub const MAGIC: u32 = u32::from_le_bytes(*b"virt");
/// What [`register::VERSION`] holds on a virtio 1.x device.
pub const VERSION: u32 = 2;

/// A device's 32-bit registers.
#[allow(async_fn_in_trait, reason = "callers name a concrete type, so they see whether it is `Send`")]
pub trait Registers {
    /// Reads one.
    async fn read(&self, offset: u32) -> u32;
    /// Writes one.
    async fn write(&self, offset: u32, value: u32);
}

/// The transport.
pub struct Mmio<R>(pub R);

impl<R: Registers> Mmio<R> {
    /// Whether the registers are those of a virtio 1.x device of type `id`.
    pub async fn is_device(&self, id: u32) -> bool {
        self.0.read(register::MAGIC).await == MAGIC
            && self.0.read(register::VERSION).await == VERSION
            && self.0.read(register::DEVICE_ID).await == id
    }
}

impl<R: Registers> Transport for Mmio<R> {
    async fn status(&self) -> Status {
        Status::from_bits_retain(self.0.read(register::STATUS).await as u8)
    }

    async fn set_status(&self, status: Status) {
        self.0.write(register::STATUS, status.bits().into()).await;
    }

    async fn offered(&self) -> Features {
        let mut bits = 0;
        for half in 0..2 {
            self.0.write(register::DEVICE_FEATURES_SEL, half).await;
            bits |= u64::from(self.0.read(register::DEVICE_FEATURES).await) << (32 * half);
        }
        Features::from_bits_truncate(bits)
    }

    async fn accept(&self, features: Features) {
        for half in 0..2 {
            self.0.write(register::DRIVER_FEATURES_SEL, half).await;
            self.0.write(register::DRIVER_FEATURES, (features.bits() >> (32 * half)) as u32).await;
        }
    }

    async fn read_config(&self, bytes: &mut [u8]) {
        for (word, offset) in bytes.as_chunks_mut().0.iter_mut().zip((register::CONFIG..).step_by(4)) {
            *word = self.0.read(offset).await.to_le_bytes();
        }
    }

    async fn queue_limit(&self, queue: u16) -> u16 {
        self.0.write(register::QUEUE_SEL, queue.into()).await;
        self.0.read(register::QUEUE_NUM_MAX).await.try_into().unwrap_or(u16::MAX)
    }

    async fn set_queue(&self, queue: u16, rings: Rings) {
        self.0.write(register::QUEUE_SEL, queue.into()).await;
        self.0.write(register::QUEUE_NUM, rings.size.into()).await;
        for (offset, address) in [
            (register::QUEUE_DESC, rings.descriptors),
            (register::QUEUE_DRIVER, rings.available),
            (register::QUEUE_DEVICE, rings.used),
        ] {
            self.0.write(offset, address as u32).await;
            self.0.write(offset + 4, (address >> 32) as u32).await;
        }
        self.0.write(register::QUEUE_READY, 1).await;
    }

    async fn notify(&self, queue: u16) {
        self.0.write(register::QUEUE_NOTIFY, queue.into()).await;
    }
}
