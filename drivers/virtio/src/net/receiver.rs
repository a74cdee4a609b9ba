//! A receive queue. Its buffers lie end to end, in the order of their ids.
//!
//! Buffers are lent in the order in which they came back. With a device that uses them in order, a
//! frame that spans several is therefore in one piece, and is read where it lies. Only one that
//! wraps around the end of the ring is copied.

use alloc::vec::Vec;
use core::ops::Range;

use lagvisor_virtio_wire::net::Header;
use lagvisor_virtio_wire::{Features, WRITE};

use super::{Config, SKEW, buffer_bytes};
use crate::dma::LINE;
use crate::queue::{self, Element, Queue, Used};
use crate::{Dma, Error};

/// The receiving half of a queue pair.
pub struct Receiver {
    pub(super) queue: Queue,
    buffers: Dma,
    buffer_bytes: usize,
    mergeable: bool,
    /// The buffers of the next frame that have come back so far.
    parts: Vec<Used>,
    /// Where a frame that is not in one piece is put together.
    joined: Vec<u8>,
}

impl Receiver {
    fn buffer_bytes(config: &Config) -> usize {
        let whole = buffer_bytes(config.max_frame(Features::GUEST_TSO4));
        if config.features.contains(Features::MRG_RXBUF) { whole.min(config.rx_buffer) } else { whole }
    }

    pub(super) fn bytes(config: &Config) -> usize {
        queue::bytes(config.queue_size)
            + usize::from(config.queue_size) * Self::buffer_bytes(config)
            + 2 * LINE
    }

    pub(super) fn new(dma: &mut Dma, config: &Config) -> Self {
        let (count, buffer_bytes) = (usize::from(config.queue_size), Self::buffer_bytes(config));
        let queue = Queue::new(dma, config.queue_size, config.features);
        dma.take(SKEW, LINE);
        let longest = Header::BYTES + config.max_frame(Features::GUEST_TSO4);
        let mut receiver = Self {
            queue,
            buffers: dma.take(count * buffer_bytes, 1),
            buffer_bytes,
            mergeable: config.features.contains(Features::MRG_RXBUF),
            parts: Vec::with_capacity(longest.div_ceil(buffer_bytes)),
            joined: Vec::with_capacity(longest),
        };
        (0..count).for_each(|id| receiver.lend(id));
        receiver
    }

    #[inline]
    fn lend(&mut self, id: usize) {
        let address = self.buffers.address(id * self.buffer_bytes);
        self.queue.offer(id, [Element { address, length: self.buffer_bytes, flags: WRITE }]);
    }

    /// Hands the next frame, if there is one, to `take`, and then lends its buffers out again.
    #[inline]
    pub fn receive<T>(&mut self, take: impl FnOnce(Header, &[u8]) -> T) -> Result<Option<T>, Error> {
        let Some(header) = self.collect()? else { return Ok(None) };
        let first = self.range(self.parts[0]);
        let end = self.parts[1..].iter().try_fold(first.end, |end, &part| {
            let range = self.range(part);
            (range.start == end).then_some(range.end)
        });
        let bytes = match end {
            Some(end) => self.buffers.bytes(first.start..end),
            None => {
                self.joined.clear();
                for &part in &self.parts {
                    self.joined.extend_from_slice(self.buffers.bytes(self.range(part)));
                }
                &self.joined
            }
        };
        let taken = take(header, &bytes[Header::BYTES..]);
        for index in 0..self.parts.len() {
            self.lend(self.parts[index].id);
        }
        self.parts.clear();
        Ok(Some(taken))
    }

    /// Takes buffers from the ring until they make a frame, whose header it returns.
    fn collect(&mut self) -> Result<Option<Header>, Error> {
        while let Some(part) = self.queue.pop_used() {
            if part.id >= self.queue.layout.size.into() || part.length > self.buffer_bytes {
                return Err(Error::Used);
            }
            self.parts.push(part);
            let first = self.buffers.bytes(self.range(self.parts[0]));
            let header = first.first_chunk().and_then(Header::decode).ok_or(Error::Used)?;
            if !self.mergeable || self.parts.len() >= header.buffers.into() {
                return Ok(Some(header));
            }
        }
        Ok(None)
    }

    fn range(&self, part: Used) -> Range<usize> {
        let start = part.id * self.buffer_bytes;
        start..start + part.length
    }

    /// Whether the device must be notified of the buffers lent since the last call.
    #[must_use]
    pub fn needs_kick(&mut self) -> bool {
        self.queue.needs_kick()
    }

    /// Asks for an interrupt at the next frame. False if one is there already, and none may come.
    #[must_use]
    pub fn enable_interrupts(&mut self) -> bool {
        self.queue.enable_interrupts(1)
    }

    /// Asks for no interrupts.
    pub fn disable_interrupts(&mut self) {
        self.queue.disable_interrupts();
    }
}
