//! A frame on its way through the switch.
//!
//! Its first bytes are copied out of the sender's reach before anything looks at them, and it is that
//! copy that the receiver gets: a sender cannot change an address after it was checked. The rest stays
//! in the sender's buffer, and is copied once, straight into the receiver's.

use alloc::boxed::Box;
use alloc::vec::Vec;

use lagvisor_abi::DeviceFault;
use lagvisor_abi::wire::{self, Flow, Mac};
use lagvisor_virtio::net::{Checksum, ETHERNET_HEADER, Header};
use smoltcp::wire::checksum;
use vm_memory::VolatileSlice;

use super::memory::{Memory, Segment};
use super::ring::{self, Chain, MAX_SEGMENTS};

/// How much is always copied: the headers of a TCP segment and a cache line, so the rest starts on one.
const HEAD: usize = Header::BYTES + 54 + 64;
const _: () = assert!(HEAD >= Header::BYTES + wire::FLOW_BYTES);

/// Room for one frame at a time.
pub struct Frame<'a> {
    /// Room for a virtio header and a whole frame, of which the first `owned` bytes are here.
    own: Box<[u8]>,
    owned: usize,
    /// Where the others are.
    rest: Vec<Segment>,
    sender: Option<&'a Memory>,
    length: usize,
    checksum: Checksum,
}

impl<'a> Frame<'a> {
    pub fn new(mtu: u16) -> Self {
        let own = alloc::vec![0; Header::BYTES + ETHERNET_HEADER + usize::from(mtu)].into();
        let rest = Vec::with_capacity(MAX_SEGMENTS);
        Self { own, owned: 0, rest, sender: None, length: 0, checksum: Checksum::Complete }
    }

    /// Becomes the frame in a transmit buffer. False if that is no frame: it is too short or too long,
    /// or its checksum is to go outside it, or over its addresses.
    pub fn load(&mut self, chain: Chain<'_>, memory: &'a Memory) -> Result<bool, DeviceFault> {
        self.rest.clear();
        let total = ring::segments(chain, memory, &mut self.rest, usize::MAX)?;
        if !(Header::BYTES + ETHERNET_HEADER..=self.own.len()).contains(&total) {
            return Ok(false);
        }
        self.owned = ring::read(memory, &mut self.rest, &mut self.own[..HEAD])?;
        (self.sender, self.length) = (Some(memory), total - Header::BYTES);
        let header = Header::decode(self.own.first_chunk().expect("there is room for a header"));
        let Checksum::Partial { start, offset } = header.checksum else {
            // Only a device may call a checksum valid.
            self.checksum = Checksum::Complete;
            return Ok(true);
        };
        self.checksum = header.checksum;
        let start = usize::from(start);
        Ok(start >= ETHERNET_HEADER && start + usize::from(offset) + 2 <= self.length)
    }

    /// Becomes the frame that `receive` writes, whose length it returns. `None` if it has none, and
    /// false if that is no frame.
    pub fn load_with(&mut self, receive: impl FnOnce(&mut [u8]) -> Option<usize>) -> Option<bool> {
        self.length = receive(&mut self.own[Header::BYTES..])?;
        self.owned = Header::BYTES + self.length;
        (self.sender, self.checksum) = (None, Checksum::Complete);
        Some(self.length >= ETHERNET_HEADER && self.owned <= self.own.len())
    }

    /// Its length, from the Ethernet header on.
    pub fn length(&self) -> usize {
        self.length
    }

    pub fn destination(&self) -> Mac {
        core::array::from_fn(|index| self.own[Header::BYTES + index])
    }

    pub fn source(&self) -> Mac {
        core::array::from_fn(|index| self.own[Header::BYTES + 6 + index])
    }

    pub fn flow(&self) -> Option<Flow> {
        Flow::of(&self.own[Header::BYTES..self.owned])
    }

    /// Completes its checksum, for a receiver that takes no partial ones.
    pub fn complete_checksum(&mut self) {
        if matches!(self.checksum, Checksum::Partial { .. }) {
            self.whole();
        }
    }

    /// The frame as it would be on a wire: in one piece, with its checksum complete.
    pub fn whole(&mut self) -> &[u8] {
        let total = Header::BYTES + self.length;
        if let Some(memory) = self.sender.take() {
            self.owned += ring::read(memory, &mut self.rest, &mut self.own[self.owned..total])
                .expect("its segments were checked");
        }
        let frame = &mut self.own[Header::BYTES..total];
        if let Checksum::Partial { start, offset } = core::mem::take(&mut self.checksum) {
            let summed = &mut frame[start.into()..];
            // To UDP a checksum of 0 means none; 0xffff is the same number.
            let sum = Some(!checksum::data(summed)).filter(|&sum| sum != 0).unwrap_or(0xffff);
            summed[offset.into()..][..2].copy_from_slice(&sum.to_be_bytes());
        }
        frame
    }

    /// Writes a header that says `buffers`, and then the frame, to segments that have room for both.
    pub fn store(&mut self, buffers: u16, memory: &Memory, room: &mut [Segment]) -> Result<(), DeviceFault> {
        self.own[..Header::BYTES].copy_from_slice(&Header { checksum: self.checksum, buffers }.encode());
        let mut next = 0;
        let mut write = |mut source: VolatileSlice<'_>| {
            while !source.is_empty() {
                let target = memory.slice(room[next].take(source.len()))?;
                source.copy_to_volatile_slice(target);
                source = source.offset(target.len()).map_err(|_| DeviceFault::Address)?;
                next += usize::from(room[next].length == 0);
            }
            Ok(())
        };
        write(VolatileSlice::from(&mut self.own[..self.owned]))?;
        let Some(sender) = self.sender else { return Ok(()) };
        self.rest.iter().try_for_each(|&segment| write(sender.slice(segment)?))
    }
}
