//! The network device: setting one up gives a [`Receiver`] and a [`Sender`] for each queue pair.

mod header;
mod receiver;
mod sender;

use alloc::vec::Vec;

pub use header::{Checksum, Header};
pub use receiver::Receiver;
pub use sender::{Sender, Slot};

use crate::queue::{NEXT, Queue, WRITE};
use crate::{Dma, Error, Features, Status, Transport};

/// The type of a network device.
pub const DEVICE_ID: u32 = 1;
/// The class and the code of the control command that sets the number of queue pairs in use.
pub const SET_PAIRS: [u8; 2] = [4, 0];
/// The answer to a control command that was carried out.
pub const COMMAND_OK: u8 = 0;
/// The bytes of a frame that its MTU does not count.
pub const ETHERNET_HEADER: usize = 14;

/// Buffers start this far into a cache line, which puts a TCP payload at the start of one.
const SKEW: usize = 62;
const LINE: usize = 64;

/// The index of a pair's receive queue.
pub const fn receive_queue(pair: u16) -> u16 {
    2 * pair
}

/// The index of a pair's transmit queue.
pub const fn transmit_queue(pair: u16) -> u16 {
    2 * pair + 1
}

/// How to drive a device.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The queue pairs to use. More than one needs `MQ` and `CTRL_VQ`.
    pub pairs: u16,
    /// The descriptors in each ring: a power of two, and at least 4.
    pub queue_size: u16,
    /// The largest IP packet.
    pub mtu: u16,
    /// The most bytes in a mergeable receive buffer.
    pub rx_buffer: usize,
    /// The features to use, all of which the device must offer. They include `VERSION_1` and `MAC`.
    pub features: Features,
}

impl Config {
    /// The memory that the rings and buffers take.
    pub fn dma_bytes(&self) -> usize {
        usize::from(self.pairs) * (Receiver::bytes(self) + Sender::bytes(self))
            + Queue::bytes(self.queue_size)
            + LINE
    }

    /// The size of a buffer that holds any frame, with its header.
    fn whole_buffer(&self) -> usize {
        (Header::BYTES + ETHERNET_HEADER + usize::from(self.mtu)).next_multiple_of(LINE)
    }
}

/// A device that is ready.
pub struct Net {
    /// Its Ethernet address.
    pub mac: [u8; 6],
    /// Its queue pairs.
    pub pairs: Vec<(Receiver, Sender)>,
}

impl Net {
    /// Resets the device and sets it up, with every receive buffer lent to it.
    pub async fn open(transport: &impl Transport, config: &Config, mut dma: Dma) -> Result<Self, Error> {
        if dma.length() < config.dma_bytes() {
            return Err(Error::Memory(config.dma_bytes()));
        }
        let status = negotiate(transport, config.features).await?;
        let mut space = [0; 12];
        let multiqueue = config.features.contains(Features::MQ);
        transport.read_config(&mut space[..if multiqueue { 12 } else { 8 }]).await;
        let [mac @ .., _, _, low, high, _, _] = space;

        let mut pairs = Vec::new();
        for pair in 0..config.pairs {
            let (receiver, sender) = (Receiver::new(&mut dma, config), Sender::new(&mut dma, config));
            install(transport, receive_queue(pair), &receiver.queue).await?;
            install(transport, transmit_queue(pair), &sender.queue).await?;
            pairs.push((receiver, sender));
        }
        let mut control = Queue::new(&mut dma, 4, config.features);
        // The control queue comes after the last pair that the device has.
        let control_queue = receive_queue(u16::from_le_bytes([low, high]));
        if multiqueue {
            install(transport, control_queue, &control).await?;
        }

        transport.set_status(status | Status::DRIVER_OK).await;
        if transport.status().await != status | Status::DRIVER_OK {
            return Err(Error::Refused);
        }
        if multiqueue {
            set_pairs(transport, control_queue, &mut control, dma.take(5, 2), config.pairs).await?;
        }
        for (pair, (receiver, _)) in (0..).zip(&mut pairs) {
            if receiver.needs_kick() {
                transport.notify(receive_queue(pair)).await;
            }
        }
        Ok(Self { mac, pairs })
    }
}

/// Takes the device from reset to agreed features, and returns its status then.
async fn negotiate(transport: &impl Transport, features: Features) -> Result<Status, Error> {
    let found = Status::ACKNOWLEDGE | Status::DRIVER;
    for status in [Status::empty(), Status::ACKNOWLEDGE, found] {
        transport.set_status(status).await;
    }
    let missing = features - transport.offered().await;
    if !missing.is_empty() {
        return Err(Error::Missing(missing));
    }
    transport.accept(features).await;
    let agreed = found | Status::FEATURES_OK;
    transport.set_status(agreed).await;
    if transport.status().await == agreed { Ok(agreed) } else { Err(Error::Refused) }
}

async fn install(transport: &impl Transport, index: u16, queue: &Queue) -> Result<(), Error> {
    let rings = queue.rings();
    if transport.queue_limit(index).await < rings.size {
        return Err(Error::Queue(index));
    }
    transport.set_queue(index, rings).await;
    Ok(())
}

/// Has the device spread what it receives over `pairs` queues, and waits for its answer.
async fn set_pairs(
    transport: &impl Transport,
    index: u16,
    queue: &mut Queue,
    mut buffer: Dma,
    pairs: u16,
) -> Result<(), Error> {
    let ([class, code], [low, high]) = (SET_PAIRS, pairs.to_le_bytes());
    buffer.bytes_mut(0..5).copy_from_slice(&[class, code, low, high, !COMMAND_OK]);
    queue.descriptors[0].set(buffer.address(0), 4, NEXT, 1);
    queue.descriptors[1].set(buffer.address(4), 1, WRITE, 0);
    queue.disarm();
    queue.offer(0);
    transport.notify(index).await;
    while queue.waiting() == 0 {
        if transport.status().await.contains(Status::NEEDS_RESET) {
            return Err(Error::Refused);
        }
    }
    if buffer.bytes(4..5) == [COMMAND_OK] { Ok(()) } else { Err(Error::Refused) }
}
