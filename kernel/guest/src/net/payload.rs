//! What threads send, so that a receiver can check each byte without being told anything.
//!
//! A stream is a run of little-endian 64-bit words, of which the nth is `(seed + n) * STEP`. Each
//! direction of each connection has its own seed, so bytes that are lost, repeated, reordered or
//! delivered to the wrong connection all show. Making a word takes one addition and no load.

use core::ops::Range;

use lagvisor_abi::Verify;

/// 2^64 over the golden ratio: odd, so no word repeats, and every byte of it changes.
const STEP: u64 = 0x9e37_79b9_7f4a_7c15;
/// The sample is the first bytes of each period of a stream, however that is cut into pieces.
const SAMPLE: usize = 64;
const PERIOD: usize = 16 << 10;
/// Words a turn of the loop. An emulator pays for every branch.
const UNROLL: usize = 32;

/// `STEP`, hidden from the compiler. That would load each of its multiples as a constant, which is slower than to add.
fn opaque_step() -> u64 {
    core::hint::black_box(STEP)
}

/// A place in a stream.
#[derive(Clone, Copy)]
pub struct Stream {
    seed: u64,
    offset: u64,
}

/// What a receiver has taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub bytes: u64,
    pub verified: u64,
    pub corrupt: u32,
}

impl core::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.verified += other.verified;
        self.corrupt = self.corrupt.saturating_add(other.corrupt);
    }
}

impl Tally {
    /// Moves at most `bytes` of it to `other`, with all that was found corrupt, and returns how many that was.
    #[inline]
    pub fn move_to(&mut self, other: &mut Self, bytes: u64) -> u64 {
        let bytes = bytes.min(self.bytes);
        let verified = bytes.min(self.verified);
        *other += Self { bytes, verified, corrupt: self.corrupt };
        *self = Self { bytes: self.bytes - bytes, verified: self.verified - verified, corrupt: 0 };
        bytes
    }
}

impl Stream {
    pub fn new(seed: u64) -> Self {
        Self { seed, offset: 0 }
    }

    /// Writes the next `piece.len()` bytes, or only those that are in the sample.
    #[inline]
    pub fn write(&mut self, piece: &mut [u8], how_much: Verify) {
        self.advance(piece.len(), how_much, |at, part| at.fill(&mut piece[part]));
    }

    /// Takes `piece` as the next bytes, and compares them, or its sample, with what they should be.
    #[inline]
    pub fn check(&mut self, piece: &[u8], how_much: Verify) -> Tally {
        let mut tally = Tally { bytes: piece.len() as u64, ..Tally::default() };
        self.advance(piece.len(), how_much, |at, part| {
            tally.verified += part.len() as u64;
            tally.corrupt |= u32::from(!at.matches(&piece[part]));
        });
        tally
    }

    /// Moves on by `length` bytes, and shows `visit` each part of them that is written or checked, and its place.
    #[inline]
    fn advance(&mut self, length: usize, how_much: Verify, mut visit: impl FnMut(Self, Range<usize>)) {
        let mut at = 0;
        while at < length {
            let (part, period) = match (how_much, self.plus(at as u64).offset as usize % PERIOD) {
                (Verify::All, _) => (length, length),
                (Verify::Sample, past) => (SAMPLE.saturating_sub(past), PERIOD - past),
            };
            if part > 0 {
                visit(self.plus(at as u64), at..length.min(at + part));
            }
            at += period;
        }
        *self = self.plus(length as u64);
    }

    /// The place `bytes` further on.
    pub fn plus(self, bytes: u64) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }

    /// The word that holds the next byte.
    fn word(self) -> u64 {
        self.seed.wrapping_add(self.offset / 8).wrapping_mul(STEP)
    }

    fn bytes(self) -> impl Iterator<Item = u8> {
        (0..).map(move |index| self.plus(index)).map(|at| at.word().to_le_bytes()[at.offset as usize % 8])
    }

    /// How many of the next `length` bytes come before a whole word.
    fn ragged(self, length: usize) -> usize {
        length.min(self.offset.wrapping_neg() as usize % 8)
    }

    fn fill(self, bytes: &mut [u8]) {
        let length = bytes.len();
        let (head, body) = bytes.split_at_mut(self.ragged(length));
        let (words, tail) = body.as_chunks_mut::<8>();
        let (blocks, words) = words.as_chunks_mut::<UNROLL>();
        let (samples, words) = words.as_chunks_mut::<{ SAMPLE / 8 }>();
        let mut next = self.plus(head.len() as u64).word();
        let step = opaque_step();
        let mut put = |word: &mut [u8; 8]| {
            *word = next.to_le_bytes();
            next = next.wrapping_add(step);
        };
        blocks.iter_mut().for_each(|block| block.iter_mut().for_each(&mut put));
        samples.iter_mut().for_each(|sample| sample.iter_mut().for_each(&mut put));
        words.iter_mut().for_each(put);
        let put_bytes = |at: usize, edge: &mut [u8]| {
            edge.iter_mut().zip(self.plus(at as u64).bytes()).for_each(|(byte, value)| *byte = value);
        };
        put_bytes(0, head);
        put_bytes(length - tail.len(), tail);
    }

    fn matches(self, bytes: &[u8]) -> bool {
        let (head, body) = bytes.split_at(self.ragged(bytes.len()));
        let (words, tail) = body.as_chunks::<8>();
        let (blocks, words) = words.as_chunks::<UNROLL>();
        let (samples, words) = words.as_chunks::<{ SAMPLE / 8 }>();
        let (mut next, mut difference) = (self.plus(head.len() as u64).word(), 0);
        let step = opaque_step();
        let mut compare = |word: &[u8; 8]| {
            difference |= u64::from_le_bytes(*word) ^ next;
            next = next.wrapping_add(step);
        };
        blocks.iter().for_each(|block| block.iter().for_each(&mut compare));
        samples.iter().for_each(|sample| sample.iter().for_each(&mut compare));
        words.iter().for_each(compare);
        let is_right =
            |at: usize, edge: &[u8]| edge.iter().zip(self.plus(at as u64).bytes()).all(|(a, b)| *a == b);
        difference == 0 && is_right(0, head) && is_right(bytes.len() - tail.len(), tail)
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;

    fn expected(seed: u64) -> Vec<u8> {
        (seed..seed + 100).flat_map(|n| n.wrapping_mul(STEP).to_le_bytes()).collect()
    }

    #[test]
    fn a_stream_is_the_same_however_it_is_cut() {
        for size in [1, 3, 8, 13, 256, 301, 800] {
            let (mut writer, mut reader, mut bytes) = (Stream::new(7), Stream::new(7), [0; 800]);
            bytes.chunks_mut(size).for_each(|piece| writer.write(piece, Verify::All));
            assert_eq!(bytes[..], expected(7));
            let mut tally = Tally::default();
            bytes.chunks(size).for_each(|piece| tally += reader.check(piece, Verify::All));
            assert_eq!(tally, Tally { bytes: 800, verified: 800, corrupt: 0 });
        }
    }

    #[test]
    fn any_wrong_byte_is_found_and_a_sample_sees_only_its_own() {
        for wrong in 0..700 {
            let mut piece = expected(7)[3..703].to_vec();
            piece[wrong] ^= 0x10;
            assert_eq!(Stream::new(7).plus(3).check(&piece, Verify::All).corrupt, 1);
            let sampled = Stream::new(7).plus(3).check(&piece, Verify::Sample);
            assert_eq!(sampled, Tally { bytes: 700, verified: 61, corrupt: u32::from(wrong < 61) });
        }
    }

    #[test]
    fn the_sample_is_the_same_however_each_side_cuts_the_stream() {
        let mut bytes = alloc::vec![0; 3 * PERIOD + 10];
        for (written, read) in [(30 << 10, 1460), (37, 40_000), (PERIOD, PERIOD + 1)] {
            let (mut writer, mut reader, mut tally) =
                (Stream::new(read as u64), Stream::new(read as u64), Tally::default());
            bytes.chunks_mut(written).for_each(|piece| writer.write(piece, Verify::Sample));
            bytes.chunks(read).for_each(|piece| tally += reader.check(piece, Verify::Sample));
            assert_eq!((tally.verified, tally.corrupt), (3 * 64 + 10, 0));
        }
    }
}
