//! The network device (section 5.1): its queues, its configuration, and the header in front of each frame.

use core::num::NonZeroU16;

/// The type of a network device.
pub const DEVICE_ID: u32 = 1;
/// The class and the code of the control command that sets the number of queue pairs in use.
pub const SET_PAIRS: [u8; 2] = [4, 0];
/// The answer to a control command that was carried out.
pub const COMMAND_OK: u8 = 0;
/// The answer to one that was not.
pub const COMMAND_ERROR: u8 = 1;
/// The bytes of a frame that its MTU does not count.
pub const ETHERNET_HEADER: usize = 14;
/// The longest frame, even with segmentation offload: an IPv4 packet's length has 16 bits.
pub const MAX_FRAME: usize = ETHERNET_HEADER + u16::MAX as usize;

/// The offsets of the configuration's fields.
pub mod config {
    /// The Ethernet address: six fields of a byte.
    pub const MAC: usize = 0;
    /// The number of queue pairs: 16 bits.
    pub const MAX_PAIRS: usize = 8;
    /// The MTU: 16 bits.
    pub const MTU: usize = 10;
    /// The end of those fields.
    pub const BYTES: usize = 12;
}

/// The index of a pair's receive queue.
pub const fn receive_queue(pair: u16) -> u16 {
    2 * pair
}

/// The index of a pair's transmit queue.
pub const fn transmit_queue(pair: u16) -> u16 {
    2 * pair + 1
}

/// The index of the control queue. `pairs` is 1 unless `MQ` was negotiated.
pub const fn control_queue(pairs: u16) -> u16 {
    2 * pairs
}

const NEEDS_CSUM: u8 = 1;
const DATA_VALID: u8 = 2;
const GSO_NONE: u8 = 0;
const GSO_TCPV4: u8 = 1;
const GSO_TCPV6: u8 = 4;

/// The state of a frame's TCP or UDP checksum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Checksum {
    /// It is complete, and nobody has checked it.
    #[default]
    Complete,
    /// The device has checked it.
    Valid,
    /// It covers the pseudo-header only. The rest need never be summed unless the frame leaves the host.
    Partial {
        /// Where in the frame the bytes still to be summed start.
        start: u16,
        /// Where the checksum is, counted from `start`.
        offset: u16,
    },
}

/// How to cut a large TCP frame into segments that fit the MTU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segmentation {
    /// The payload of each segment but the last.
    pub mss: NonZeroU16,
    /// The length of the headers that each repeats. It is only a hint, which its reader must not rely on.
    pub header_bytes: u16,
    /// Whether the frame is IPv6, and not IPv4.
    pub is_ipv6: bool,
}

/// A frame's header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// The state of its checksum.
    pub checksum: Checksum,
    /// If it stands for several segments, how to make them.
    pub segmentation: Option<Segmentation>,
    /// The receive buffers that it spans; 0 in a frame to be sent.
    pub buffers: u16,
}

impl Header {
    /// Its size.
    pub const BYTES: usize = 12;

    /// The header as it stands in memory.
    #[inline]
    pub fn encode(self) -> [u8; Self::BYTES] {
        let (flags, start, offset) = match self.checksum {
            Checksum::Complete => (0, 0, 0),
            Checksum::Valid => (DATA_VALID, 0, 0),
            Checksum::Partial { start, offset } => (NEEDS_CSUM, start, offset),
        };
        let (kind, header_bytes, mss) = match self.segmentation {
            Some(Segmentation { mss, header_bytes, is_ipv6 }) => {
                (if is_ipv6 { GSO_TCPV6 } else { GSO_TCPV4 }, header_bytes, mss.get())
            }
            None => (GSO_NONE, 0, 0),
        };
        let words = [u16::from_le_bytes([flags, kind]), header_bytes, mss, start, offset, self.buffers];
        words.map(u16::to_le_bytes).as_flattened().try_into().expect("six words make a header")
    }

    /// The header that these bytes make. `None` if they ask for an unknown kind of segmentation, or for empty
    /// segments. Unknown flags are ignored.
    #[inline]
    pub fn decode(bytes: &[u8; Self::BYTES]) -> Option<Self> {
        let word = |at: usize| u16::from_le_bytes([bytes[at], bytes[at + 1]]);
        let checksum = match bytes[0] {
            flags if flags & NEEDS_CSUM != 0 => Checksum::Partial { start: word(6), offset: word(8) },
            flags if flags & DATA_VALID != 0 => Checksum::Valid,
            _ => Checksum::Complete,
        };
        let segmentation = match bytes[1] {
            GSO_NONE => None,
            kind @ (GSO_TCPV4 | GSO_TCPV6) => Some(Segmentation {
                mss: NonZeroU16::new(word(4))?,
                header_bytes: word(2),
                is_ipv6: kind == GSO_TCPV6,
            }),
            _ => return None,
        };
        Some(Self { checksum, segmentation, buffers: word(10) })
    }
}
