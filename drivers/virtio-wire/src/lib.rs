//! What the virtio 1.2 specification lays down for both a driver and a device: feature bits, the two ring
//! layouts, the MMIO registers, and the network device's header. It has no driver or device logic.

#![no_std]

extern crate alloc;

pub mod mmio;
pub mod net;
pub mod packed;
#[allow(unsafe_code)]
mod shared;
pub mod split;

pub use shared::{Le16, Le32, Le64, Memory, Shareable, Shared};

bitflags::bitflags! {
    /// The feature bits that lagvisor knows, of the rings and of the network device.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Features: u64 {
        /// The device completes partial checksums.
        const CSUM = 1 << 0;
        /// The driver takes frames with partial checksums.
        const GUEST_CSUM = 1 << 1;
        /// The device reports an MTU.
        const MTU = 1 << 3;
        /// The device reports an address.
        const MAC = 1 << 5;
        /// The driver takes TCP/IPv4 frames that are longer than the MTU.
        const GUEST_TSO4 = 1 << 7;
        /// The driver takes such TCP/IPv6 frames.
        const GUEST_TSO6 = 1 << 8;
        /// The device takes such TCP/IPv4 frames.
        const HOST_TSO4 = 1 << 11;
        /// The device takes such TCP/IPv6 frames.
        const HOST_TSO6 = 1 << 12;
        /// A frame may span receive buffers.
        const MRG_RXBUF = 1 << 15;
        /// The device reports whether its link is up.
        const STATUS = 1 << 16;
        /// There is a control queue.
        const CTRL_VQ = 1 << 17;
        /// There are several queue pairs.
        const MQ = 1 << 22;
        /// A descriptor may name a table of descriptors.
        const INDIRECT_DESC = 1 << 28;
        /// Each side names the place in the ring at which it wants a notification.
        const EVENT_IDX = 1 << 29;
        /// Virtio 1.x, which is little-endian.
        const VERSION_1 = 1 << 32;
        /// The rings are packed, not split.
        const RING_PACKED = 1 << 34;
        /// The device uses buffers in the order in which they were offered.
        const IN_ORDER = 1 << 35;
    }

    /// How far a device's set-up has come. Empty is reset.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Status: u8 {
        /// The driver has found the device.
        const ACKNOWLEDGE = 1;
        /// It knows how to drive it.
        const DRIVER = 2;
        /// It is ready.
        const DRIVER_OK = 4;
        /// The features are agreed.
        const FEATURES_OK = 8;
        /// The device has met an error that only a reset clears.
        const NEEDS_RESET = 64;
        /// The driver has given up.
        const FAILED = 128;
    }
}

impl Features {
    /// Whether it has `VERSION_1`, and every feature that another one in it requires (section 5.1.3.1).
    pub fn is_valid(self) -> bool {
        let requirements =
            [(Self::GUEST_TSO4, Self::GUEST_CSUM), (Self::HOST_TSO4, Self::CSUM), (Self::MQ, Self::CTRL_VQ)];
        self.contains(Self::VERSION_1)
            && requirements
                .iter()
                .all(|&(feature, required)| !self.contains(feature) || self.contains(required))
    }
}

/// A descriptor's flag: the chain goes on.
pub const NEXT: u16 = 1;
/// A descriptor's flag: the device writes the buffer, rather than reads it.
pub const WRITE: u16 = 2;
/// A descriptor's flag: the buffer is a table of descriptors.
pub const INDIRECT: u16 = 4;

/// The size of a virtqueue, and the addresses of its three parts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueLayout {
    /// How many descriptors it has.
    pub size: u16,
    /// The descriptors.
    pub descriptors: u64,
    /// What the driver writes besides: the available ring, or its event suppression.
    pub driver_area: u64,
    /// What the device writes besides: the used ring, or its event suppression.
    pub device_area: u64,
}
