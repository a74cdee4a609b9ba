//! The MMIO transport, version 2, over any means of reaching its registers.

use lagvisor_virtio_wire::mmio::{MAGIC, VERSION, register};
use lagvisor_virtio_wire::{Features, QueueLayout, Status};

use crate::{Transport, Width};

/// A device's registers. Only fields of its configuration are narrower than 32 bits.
#[allow(async_fn_in_trait, reason = "callers name a concrete type, so they see whether it is `Send`")]
pub trait Registers {
    /// Reads one.
    async fn read(&self, offset: u32, width: Width) -> u32;
    /// Writes one.
    async fn write(&self, offset: u32, value: u32);
}

/// The transport.
pub struct Mmio<R>(pub R);

impl<R: Registers> Mmio<R> {
    /// Whether the registers are those of a virtio 1.x device of type `id`.
    pub async fn is_device(&self, id: u32) -> bool {
        self.read(register::MAGIC).await == MAGIC
            && self.read(register::VERSION).await == VERSION
            && self.read(register::DEVICE_ID).await == id
    }

    async fn read(&self, offset: u32) -> u32 {
        self.0.read(offset, Width::U32).await
    }
}

impl<R: Registers> Transport for Mmio<R> {
    async fn status(&self) -> Status {
        Status::from_bits_retain(self.read(register::STATUS).await as u8)
    }

    async fn set_status(&self, status: Status) {
        self.0.write(register::STATUS, status.bits().into()).await;
    }

    async fn offered(&self) -> Features {
        let mut bits = 0;
        for half in 0..2 {
            self.0.write(register::DEVICE_FEATURES_SEL, half).await;
            bits |= u64::from(self.read(register::DEVICE_FEATURES).await) << (32 * half);
        }
        Features::from_bits_truncate(bits)
    }

    async fn accept(&self, features: Features) {
        for half in 0..2 {
            self.0.write(register::DRIVER_FEATURES_SEL, half).await;
            self.0.write(register::DRIVER_FEATURES, (features.bits() >> (32 * half)) as u32).await;
        }
    }

    async fn read_config(&self, offset: usize, width: Width) -> u32 {
        self.0.read(register::CONFIG + offset as u32, width).await
    }

    async fn queue_limit(&self, queue: u16) -> u16 {
        self.0.write(register::QUEUE_SEL, queue.into()).await;
        self.read(register::QUEUE_NUM_MAX).await.try_into().unwrap_or(u16::MAX)
    }

    async fn set_queue(&self, queue: u16, layout: QueueLayout) {
        self.0.write(register::QUEUE_SEL, queue.into()).await;
        self.0.write(register::QUEUE_NUM, layout.size.into()).await;
        for (offset, address) in [
            (register::QUEUE_DESC, layout.descriptors),
            (register::QUEUE_DRIVER, layout.driver_area),
            (register::QUEUE_DEVICE, layout.device_area),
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
