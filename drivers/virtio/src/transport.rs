//! What a driver needs of the bus that its device is on.

use core::fmt;

bitflags::bitflags! {
    /// The features that this driver knows, of the rings and of the network device.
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
        /// A frame may span receive buffers.
        const MRG_RXBUF = 1 << 15;
        /// There is a control queue.
        const CTRL_VQ = 1 << 17;
        /// There are several queue pairs.
        const MQ = 1 << 22;
        /// A descriptor may name a table of descriptors.
        const INDIRECT_DESC = 1 << 28;
        /// Each side names the index at which it wants a notification.
        const EVENT_IDX = 1 << 29;
        /// Virtio 1.x, which is little-endian.
        const VERSION_1 = 1 << 32;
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
    }
}

/// Where a device finds the three parts of a split ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rings {
    /// The entries in each.
    pub size: u16,
    /// The descriptor table.
    pub descriptors: u64,
    /// The ring that the driver writes.
    pub available: u64,
    /// The ring that the device writes.
    pub used: u64,
}

/// One device on a bus.
#[allow(async_fn_in_trait, reason = "callers name a concrete transport, so they see whether it is `Send`")]
pub trait Transport {
    /// The device's status.
    async fn status(&self) -> Status;
    /// Sets it. The empty status resets the device.
    async fn set_status(&self, status: Status);
    /// What the device offers.
    async fn offered(&self) -> Features;
    /// Tells it what the driver takes.
    async fn accept(&self, features: Features);
    /// The start of its configuration space, in a multiple of four bytes.
    async fn read_config(&self, bytes: &mut [u8]);
    /// The largest size of a queue, or 0 if there is no such queue.
    async fn queue_limit(&self, queue: u16) -> u16;
    /// Gives a queue its rings, and enables it.
    async fn set_queue(&self, queue: u16, rings: Rings);
    /// Tells the device that a queue has new buffers.
    async fn notify(&self, queue: u16);
}

/// Why a device cannot be driven.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The driver was given too little memory, and needs this much.
    Memory(usize),
    /// The device lacks these features.
    Missing(Features),
    /// It lacks this queue, or the queue is too small.
    Queue(u16),
    /// It refused the features, the rings or a command.
    Refused,
    /// It used a buffer that it was not lent, or more of one than there is.
    Used,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory(bytes) => write!(f, "the driver needs {bytes} bytes for DMA"),
            Self::Missing(features) => write!(f, "the device lacks {features:?}"),
            Self::Queue(queue) => write!(f, "the device's queue {queue} is missing or too small"),
            Self::Refused => f.write_str("the device refused its set-up"),
            Self::Used => f.write_str("the device used memory that it was not lent"),
        }
    }
}

impl core::error::Error for Error {}
