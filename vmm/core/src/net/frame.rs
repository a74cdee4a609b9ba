//! A frame on its way through the switch.
//!
//! Its first bytes are copied out of the sender's reach before anything looks at them, and it is that
//! copy that the receiver gets: a sender cannot change a header after it was checked. The rest stays
//! in the sender's buffer, and is copied once, straight into the receiver's.

use lagvisor_abi::wire::{Flow, Mac};
use lagvisor_virtio_wire::net::{Checksum, ETHERNET_HEADER, Header, MAX_FRAME};

use super::memory::Cursor;
use super::{headers, offload};

/// Room for a virtio header and any frame's headers. What follows those of a usual TCP segment starts a cache line.
pub type Head = [u8; Header::BYTES + 54 + 128];

#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub header: Header,
    /// The bytes that are in the host's memory, from the Ethernet header on.
    pub head: &'a [u8],
    /// The others.
    tail: Cursor<'a>,
    pub length: usize,
    /// If it is being delivered as segments, how many of them have been.
    pub segments_sent: usize,
}

impl<'a> Frame<'a> {
    /// The frame in a transmit buffer of `total` bytes. It must be validated. `None` if it has no valid header.
    #[inline(always)]
    pub fn from_guest(mut tail: Cursor<'a>, total: usize, head: &'a mut Head) -> Option<Self> {
        let head = head.split_at_mut(total.min(size_of::<Head>())).0;
        tail.read(head);
        let (header, head) = head.split_first_chunk()?;
        let mut header = Header::decode(header)?;
        if header.checksum == Checksum::Valid {
            // Only a device may say so.
            header.checksum = Checksum::Complete;
        }
        Some(Self { header, head, tail, length: total - Header::BYTES, segments_sent: 0 })
    }

    /// Whether a guest's frame is well formed, and no longer than `mtu` allows.
    #[inline]
    pub fn validate(&mut self, mtu: u16) -> bool {
        (ETHERNET_HEADER..=MAX_FRAME).contains(&self.length) && offload::validate(self) && self.fits(mtu)
    }

    /// A frame that is all in the host's memory. It has an Ethernet header, and `header` has been validated.
    pub fn from_bytes(header: Header, bytes: &'a [u8]) -> Self {
        Self { header, head: bytes, tail: Cursor::EMPTY, length: bytes.len(), segments_sent: 0 }
    }

    /// Whether it, or each of its segments, is within `mtu`.
    #[inline]
    pub fn fits(&self, mtu: u16) -> bool {
        let segment =
            self.header.segmentation.map(|it| usize::from(it.header_bytes) + usize::from(it.mss.get()));
        let (length, mtu) = (segment.unwrap_or(self.length), usize::from(mtu));
        // VLAN tags do not count.
        length <= ETHERNET_HEADER + mtu
            || headers::network(self.head).is_some_and(|(_, start)| length <= start + mtu)
    }

    /// Its destination and its source.
    #[inline]
    pub fn addresses(&self) -> [Mac; 2] {
        *self.head.as_chunks().0.first_chunk().expect("a frame has an Ethernet header")
    }

    /// Which of `pairs` queue pairs receives it. All the frames of a flow get the same one.
    #[inline]
    pub fn pair(&self, pairs: u16) -> u16 {
        Flow::of(self.head).or_else(|| headers::flow(self.head)).map_or(0, |flow| flow.pair(pairs))
    }

    /// Fills `bytes` from byte `offset` of the frame on.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        let in_head = self.head.get(offset..).unwrap_or_default();
        let (front, back) = bytes.split_at_mut(in_head.len().min(bytes.len()));
        front.copy_from_slice(&in_head[..front.len()]);
        let mut tail = self.tail;
        tail.skip(offset.saturating_sub(self.head.len()));
        tail.read(back);
    }

    /// Writes a virtio header that says `buffers`, and then the frame.
    #[inline]
    pub fn write_to(&self, mut target: Cursor<'_>, buffers: u16) {
        target.update(&Header { buffers, ..self.header }.encode());
        target.write(self.head);
        target.copy_from(self.tail, self.length - self.head.len());
    }
}
