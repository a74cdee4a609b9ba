//! The registers of the MMIO transport, version 2 (section 4.2).

/// Their offsets. A 64-bit address has its high half four bytes on.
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
    pub const INTERRUPT_STATUS: u32 = 0x60;
    pub const INTERRUPT_ACK: u32 = 0x64;
    pub const STATUS: u32 = 0x70;
    pub const QUEUE_DESC: u32 = 0x80;
    pub const QUEUE_DRIVER: u32 = 0x90;
    pub const QUEUE_DEVICE: u32 = 0xa0;
    pub const SHM_LEN: u32 = 0xb0;
    pub const SHM_BASE: u32 = 0xb8;
    pub const CONFIG: u32 = 0x100;
}

/// What [`register::MAGIC`] holds.
pub const MAGIC: u32 = u32::from_le_bytes(*b"virt");
/// What [`register::VERSION`] holds on a virtio 1.x device.
pub const VERSION: u32 = 2;

/// In [`register::INTERRUPT_STATUS`]: the device has used a buffer.
pub const USED_BUFFER: u32 = 1;
/// In the same: its configuration has changed, or it needs a reset.
pub const CONFIG_CHANGE: u32 = 2;
