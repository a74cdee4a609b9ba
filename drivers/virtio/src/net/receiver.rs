//! A receive queue. Descriptor `n` always names buffer `n`, and the buffers lie end to end.
//!
//! Buffers are lent in the order in which they came back. With a device that uses them in order, a
//! frame that spans several is therefore in one piece, and is read where it lies. Only one that
//! wraps around the end of the ring is copied.

use alloc::vec::Vec;
use core::ops::Range;

use super::{Checksum, Config, Header, LINE, SKEW};
use crate::queue::{Queue, Used, WRITE};
use crate::{Dma, Error, Features};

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
        let mergeable = config.features.contains(Features::MRG_RXBUF);
        config.whole_buffer().min(if mergeable { config.rx_buffer } else { usize::MAX })
    }

    pub(super) fn bytes(config: &Config) -> usize {
        Queue::bytes(config.queue_size)
            + usize::from(config.queue_size) * Self::buffer_bytes(config)
            + 2 * LINE
    }

    pub(super) fn new(dma: &mut Dma, config: &Config) -> Self {
        let (count, buffer_bytes) = (usize::from(config.queue_size), Self::buffer_bytes(config));
        let mut queue = Queue::new(dma, config.queue_size, config.features);
        dma.take(SKEW, LINE);
        let buffers = dma.take(count * buffer_bytes, 1);
        for id in 0..count {
            queue.descriptors[id].set(buffers.address(id * buffer_bytes), buffer_bytes, WRITE, 0);
            queue.offer(id);
        }
        Self {
            queue,
            buffers,
            buffer_bytes,
            mergeable: config.features.contains(Features::MRG_RXBUF),
            parts: Vec::with_capacity(config.whole_buffer().div_ceil(buffer_bytes)),
            joined: Vec::with_capacity(config.whole_buffer()),
        }
    }

    /// Hands the next frame, if there is one, to `take`, and then lends its buffers out again.
    #[inline]
    pub fn receive<T>(&mut self, take: impl FnOnce(Checksum, &[u8]) -> T) -> Result<Option<T>, Error> {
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
        let taken = take(header.checksum, &bytes[Header::BYTES..]);
        self.parts.drain(..).for_each(|part| self.queue.offer(part.id));
        Ok(Some(taken))
    }

    /// Takes buffers from the ring until they make a frame, whose header it returns.
    fn collect(&mut self) -> Result<Option<Header>, Error> {
        for _ in 0..self.queue.waiting() {
            let part = self.queue.take();
            if part.id >= self.queue.descriptors.len() || part.length > self.buffer_bytes {
                return Err(Error::Used);
            }
            self.parts.push(part);
            let first = self.buffers.bytes(self.range(self.parts[0]));
            let header = Header::decode(first.first_chunk().ok_or(Error::Used)?);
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
    pub fn arm(&mut self) -> bool {
        self.queue.arm(1)
    }

    /// Asks for no interrupts.
    pub fn disarm(&mut self) {
        self.queue.disarm();
    }
}
