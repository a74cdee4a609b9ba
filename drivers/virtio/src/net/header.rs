//! The twelve bytes in front of each frame.

const NEEDS_CSUM: u8 = 1;
const DATA_VALID: u8 = 2;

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

/// A frame's header. Segmentation is not offloaded, so its fields for that are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// The state of its checksum.
    pub checksum: Checksum,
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
        let [[a, b], [c, d], [e, f]] = [start, offset, self.buffers].map(u16::to_le_bytes);
        [flags, 0, 0, 0, 0, 0, a, b, c, d, e, f]
    }

    /// The header that these bytes make.
    #[inline]
    pub fn decode(bytes: &[u8; Self::BYTES]) -> Self {
        let word = |at: usize| u16::from_le_bytes([bytes[at], bytes[at + 1]]);
        let checksum = match bytes[0] {
            flags if flags & NEEDS_CSUM != 0 => Checksum::Partial { start: word(6), offset: word(8) },
            flags if flags & DATA_VALID != 0 => Checksum::Valid,
            _ => Checksum::Complete,
        };
        Self { checksum, buffers: word(10) }
    }
}
