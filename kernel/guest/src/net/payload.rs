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

impl Stream {
    pub fn new(seed: u64) -> Self {
        Self { seed, offset: 0 }
    }

    /// Writes the next `piece.len()` bytes, or only those that are in the sample.
    pub fn write(&mut self, piece: &mut [u8], how_much: Verify) {
        for part in self.parts(piece.len(), how_much) {
            self.plus(part.start).fill(&mut piece[part]);
        }
        *self = self.plus(piece.len());
    }

    /// Takes `piece` as the next bytes, and compares them, or its sample, with what they should be.
    pub fn check(&mut self, piece: &[u8], how_much: Verify) -> Tally {
        let mut tally = Tally { bytes: piece.len() as u64, ..Tally::default() };
        for part in self.parts(piece.len(), how_much) {
            tally.verified += part.len() as u64;
            tally.corrupt |= u32::from(!self.plus(part.start).matches(&piece[part]));
        }
        *self = self.plus(piece.len());
        tally
    }

    /// The parts of the next `length` bytes that are written or checked.
    fn parts(self, length: usize, how_much: Verify) -> impl Iterator<Item = Range<usize>> + use<> {
        let (past, period, part) = match how_much {
            Verify::All => (0, usize::MAX, length),
            Verify::Sample => (self.offset as usize % PERIOD, PERIOD, SAMPLE),
        };
        let periods = (0..past + length).step_by(period);
        let parts =
            periods.map(move |at| at.saturating_sub(past)..(at + part).saturating_sub(past).min(length));
        parts.filter(|part| !part.is_empty())
    }

    fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as u64, ..self }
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
        let mut next = self.plus(head.len()).word();
        let mut put = |word: &mut [u8; 8]| {
            *word = next.to_le_bytes();
            next = next.wrapping_add(STEP);
        };
        blocks.iter_mut().for_each(|block| block.iter_mut().for_each(&mut put));
        words.iter_mut().for_each(put);
        for (at, edge) in [(0, head), (length - tail.len(), tail)] {
            edge.iter_mut().zip(self.plus(at).bytes()).for_each(|(byte, value)| *byte = value);
        }
    }

    fn matches(self, bytes: &[u8]) -> bool {
        let (head, body) = bytes.split_at(self.ragged(bytes.len()));
        let (words, tail) = body.as_chunks::<8>();
        let (blocks, words) = words.as_chunks::<UNROLL>();
        let (mut next, mut difference) = (self.plus(head.len()).word(), 0);
        let mut compare = |word: &[u8; 8]| {
            difference |= u64::from_le_bytes(*word) ^ next;
            next = next.wrapping_add(STEP);
        };
        blocks.iter().for_each(|block| block.iter().for_each(&mut compare));
        words.iter().for_each(compare);
        let edges = [(0, head), (bytes.len() - tail.len(), tail)];
        difference == 0
            && edges
                .into_iter()
                .all(|(at, edge)| edge.iter().zip(self.plus(at).bytes()).all(|(a, b)| *a == b))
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
