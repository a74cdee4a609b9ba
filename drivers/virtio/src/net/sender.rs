//! A transmit queue. Each frame is built in place, in a circular buffer, and takes only the room that it needs.
//!
//! The device may finish with frames in any order, and their room is freed in the order in which they were sent.
//! When none is left in the queue, the next goes to the start of the buffer, which is likeliest to be in the cache.

use alloc::collections::VecDeque;

use lagvisor_virtio_wire::Features;
use lagvisor_virtio_wire::net::Header;

use super::{Config, SKEW, buffer_bytes};
use crate::dma::LINE;
use crate::queue::{self, Element, IndirectTables, Queue};
use crate::{Dma, Error};

/// The sending half of a queue pair.
pub struct Sender {
    pub(super) queue: Queue,
    tables: Option<IndirectTables>,
    memory: Dma,
    /// The frames whose room is not yet free, oldest first.
    in_flight: VecDeque<InFlight>,
    /// The buffer id of the oldest. The others follow it, modulo the size of the queue.
    first_id: usize,
    bytes_in_flight: usize,
}

struct InFlight {
    start: usize,
    end: usize,
    is_used: bool,
}

impl Sender {
    /// The most bytes that the frames of one queue take at once.
    pub const MAX_BYTES: usize = 2 << 20;

    fn memory_bytes(config: &Config) -> usize {
        Self::MAX_BYTES
            .min(usize::from(config.queue_size) * buffer_bytes(config.max_frame(Features::HOST_TSO4)))
    }

    pub(super) fn bytes(config: &Config) -> usize {
        let size = config.queue_size;
        queue::bytes(size) + IndirectTables::bytes(size) + Self::memory_bytes(config) + 2 * LINE
    }

    pub(super) fn new(dma: &mut Dma, config: &Config) -> Self {
        let &Config { queue_size, features, .. } = config;
        let mut queue = Queue::new(dma, queue_size, features);
        queue.disable_interrupts();
        let is_indirect = features.contains(Features::INDIRECT_DESC);
        let tables = is_indirect.then(|| IndirectTables::new(dma, queue_size, features));
        dma.take(SKEW, LINE);
        let memory = dma.take(Self::memory_bytes(config), 1);
        let in_flight = VecDeque::with_capacity(queue_size.into());
        Self { queue, tables, memory, in_flight, first_id: 0, bytes_in_flight: 0 }
    }

    /// How many frames have been sent and not reclaimed.
    #[inline]
    pub fn frames_in_flight(&self) -> usize {
        self.in_flight.len()
    }

    /// The room that they take.
    #[inline]
    pub fn bytes_in_flight(&self) -> usize {
        self.bytes_in_flight
    }

    /// Whether a frame of `length` bytes can be sent.
    #[inline]
    pub fn has_room(&self, length: usize) -> bool {
        self.find_room(buffer_bytes(length)).is_some()
    }

    #[inline]
    fn find_room(&self, bytes: usize) -> Option<usize> {
        let (Some(oldest), Some(newest)) = (self.in_flight.front(), self.in_flight.back()) else {
            return Some(0);
        };
        let has_wrapped = newest.start < oldest.start;
        let limit = if has_wrapped { oldest.start } else { self.memory.length() };
        if self.in_flight.len() == self.queue.layout.size.into() {
            None
        } else if newest.end + bytes <= limit {
            Some(newest.end)
        } else if !has_wrapped && bytes <= oldest.start {
            Some(0)
        } else {
            None
        }
    }

    /// Sends the frame of `length` bytes that `fill` writes, with the header that it returns. There must be room.
    #[inline]
    pub fn send(&mut self, length: usize, fill: impl FnOnce(&mut [u8]) -> Header) {
        let (room, total) = (buffer_bytes(length), Header::BYTES + length);
        let start = self.find_room(room).expect("there is room for the frame");
        let (header, frame) = self.memory.bytes_mut(start..start + total).split_at_mut(Header::BYTES);
        header.copy_from_slice(&fill(frame).encode());

        let id = self.wrap(self.first_id + self.in_flight.len());
        let address = self.memory.address(start);
        let element = match &self.tables {
            Some(tables) => {
                tables.describe(id, [(address, Header::BYTES), (address + Header::BYTES as u64, length)])
            }
            None => Element { address, length: total, flags: 0 },
        };
        self.queue.offer(id, [element]);
        self.in_flight.push_back(InFlight { start, end: start + room, is_used: false });
        self.bytes_in_flight += room;
    }

    /// Frees the room of the frames that the device has finished with.
    #[inline]
    pub fn reclaim(&mut self) -> Result<(), Error> {
        while let Some(used) = self.queue.pop_used() {
            let age = self.wrap(used.id.wrapping_sub(self.first_id));
            match self.in_flight.get_mut(age) {
                Some(frame) if !frame.is_used => frame.is_used = true,
                _ => return Err(Error::Used),
            }
            while let Some(frame) = self.in_flight.pop_front_if(|frame| frame.is_used) {
                self.first_id = self.wrap(self.first_id + 1);
                self.bytes_in_flight -= frame.end - frame.start;
            }
        }
        Ok(())
    }

    #[inline]
    fn wrap(&self, id: usize) -> usize {
        id & (usize::from(self.queue.layout.size) - 1)
    }

    /// Whether the device must be notified of the frames sent since the last call.
    #[must_use]
    #[inline]
    pub fn needs_kick(&mut self) -> bool {
        self.queue.needs_kick()
    }

    /// Asks for an interrupt when the device has finished with half of the frames that it holds, though it may come
    /// sooner. False if it has already, and none may come.
    #[must_use]
    pub fn enable_interrupts(&mut self) -> bool {
        let held = self.in_flight.iter().filter(|frame| !frame.is_used).count();
        self.queue.enable_interrupts(held.div_ceil(2) as u16)
    }

    /// Asks for no interrupts.
    pub fn disable_interrupts(&mut self) {
        self.queue.disable_interrupts();
    }
}
