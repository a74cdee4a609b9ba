//! The network device: setting one up gives a [`Receiver`] and a [`Sender`] for each queue pair.

mod receiver;
mod sender;

use alloc::vec::Vec;

use lagvisor_virtio_wire::net::{
    COMMAND_ERROR, COMMAND_OK, ETHERNET_HEADER, Header, MAX_FRAME, SET_PAIRS, config, control_queue,
    receive_queue, transmit_queue,
};
use lagvisor_virtio_wire::{Features, QueueLayout, Status, WRITE};
pub use receiver::Receiver;
pub use sender::Sender;

use crate::dma::LINE;
use crate::queue::{self, Element, Queue};
use crate::{Dma, Error, Transport, Width};

/// Buffers start this far into a cache line, which puts a TCP payload at the start of one.
const SKEW: usize = 62;
const CONTROL_QUEUE_SIZE: u16 = 4;

/// The size of a buffer that holds a frame of `length` bytes and its header, in whole cache lines.
#[inline]
fn buffer_bytes(length: usize) -> usize {
    (Header::BYTES + length).next_multiple_of(LINE)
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
            + queue::bytes(CONTROL_QUEUE_SIZE)
            + LINE
    }

    /// The longest frame in the direction of `offload`, which is `HOST_TSO4` or `GUEST_TSO4`.
    fn max_frame(&self, offload: Features) -> usize {
        if self.features.contains(offload) { MAX_FRAME } else { ETHERNET_HEADER + usize::from(self.mtu) }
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
    pub async fn open(transport: &impl Transport, config: &Config, dma: Dma) -> Result<Self, Error> {
        if dma.length() < config.dma_bytes() {
            return Err(Error::Memory(config.dma_bytes()));
        }
        let opened = Self::set_up(transport, config, dma).await;
        if opened.is_err() {
            transport.set_status(transport.status().await | Status::FAILED).await;
        }
        opened
    }

    async fn set_up(transport: &impl Transport, config: &Config, mut dma: Dma) -> Result<Self, Error> {
        let status = negotiate(transport, config.features).await?;
        let mut mac = [0; 6];
        for (offset, byte) in (config::MAC..).zip(&mut mac) {
            *byte = transport.read_config(offset, Width::U8).await as u8;
        }
        let multiqueue = config.features.contains(Features::MQ);
        let max_pairs =
            if multiqueue { transport.read_config(config::MAX_PAIRS, Width::U16).await as u16 } else { 1 };
        if config.pairs > max_pairs {
            return Err(Error::Queue(receive_queue(max_pairs)));
        }

        let mut pairs = Vec::new();
        for pair in 0..config.pairs {
            let (receiver, sender) = (Receiver::new(&mut dma, config), Sender::new(&mut dma, config));
            install(transport, receive_queue(pair), receiver.queue.layout).await?;
            install(transport, transmit_queue(pair), sender.queue.layout).await?;
            pairs.push((receiver, sender));
        }
        let mut control = Queue::new(&mut dma, CONTROL_QUEUE_SIZE, config.features);
        if multiqueue {
            install(transport, control_queue(max_pairs), control.layout).await?;
        }

        transport.set_status(status | Status::DRIVER_OK).await;
        if transport.status().await != status | Status::DRIVER_OK {
            return Err(Error::Refused);
        }
        if multiqueue {
            set_pairs(transport, control_queue(max_pairs), &mut control, dma.take(5, 2), config.pairs)
                .await?;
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
    transport.set_status(Status::empty()).await;
    // The reset is complete only once the status says so.
    while !transport.status().await.is_empty() {}
    transport.set_status(Status::ACKNOWLEDGE).await;
    transport.set_status(found).await;
    let missing = features - transport.offered().await;
    if !missing.is_empty() {
        return Err(Error::Missing(missing));
    }
    transport.accept(features).await;
    let agreed = found | Status::FEATURES_OK;
    transport.set_status(agreed).await;
    if transport.status().await == agreed { Ok(agreed) } else { Err(Error::Refused) }
}

async fn install(transport: &impl Transport, index: u16, layout: QueueLayout) -> Result<(), Error> {
    if transport.queue_limit(index).await < layout.size {
        return Err(Error::Queue(index));
    }
    transport.set_queue(index, layout).await;
    Ok(())
}

/// Has the device spread what it receives over `pairs` queues, and waits for its answer.
async fn set_pairs(
    transport: &impl Transport,
    index: u16,
    queue: &mut Queue<2>,
    mut buffer: Dma,
    pairs: u16,
) -> Result<(), Error> {
    let ([class, code], [low, high]) = (SET_PAIRS, pairs.to_le_bytes());
    buffer.bytes_mut(0..5).copy_from_slice(&[class, code, low, high, COMMAND_ERROR]);
    let command = Element { address: buffer.address(0), length: 4, flags: 0 };
    let answer = Element { address: buffer.address(4), length: 1, flags: WRITE };
    queue.disable_interrupts();
    queue.offer(0, [command, answer]);
    transport.notify(index).await;
    while queue.pop_used().is_none() {
        if transport.status().await.contains(Status::NEEDS_RESET) {
            return Err(Error::Refused);
        }
    }
    if buffer.bytes(4..5) == [COMMAND_OK] { Ok(()) } else { Err(Error::Refused) }
}
