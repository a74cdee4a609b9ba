//! What a driver needs of the bus that its device is on.

use core::fmt;

use lagvisor_virtio_wire::{Features, QueueLayout, Status};

/// The size of a field, at which it must be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    /// One byte.
    U8 = 1,
    /// Two.
    U16 = 2,
    /// Four.
    U32 = 4,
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
    /// The field at `offset` in its configuration space.
    async fn read_config(&self, offset: usize, width: Width) -> u32;
    /// The largest size of a queue, or 0 if there is no such queue.
    async fn queue_limit(&self, queue: u16) -> u16;
    /// Gives a queue its rings, and enables it.
    async fn set_queue(&self, queue: u16, layout: QueueLayout);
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
    /// It used a buffer that it was not lent, or more of one than there is, or wrote a header that makes no sense.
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
