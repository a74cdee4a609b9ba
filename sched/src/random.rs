//! A seeded stream of random numbers, which is the same on every machine.

use core::cell::Cell;

/// SplitMix64 (Steele, Lea and Flood, 2014).
#[derive(Clone, Debug)]
pub struct Random(Cell<u64>);

impl Random {
    /// One of the streams of `seed`. Each `name` gives another.
    pub fn new(seed: u64, name: &[u8]) -> Self {
        name.iter().fold(Self(seed.into()), |random, &byte| Self((random.bits() ^ u64::from(byte)).into()))
    }

    /// A number from 0 to `most`, each as likely as the next.
    pub fn up_to(&self, most: u64) -> u64 {
        ((u128::from(self.bits()) * (u128::from(most) + 1)) >> 64) as u64
    }

    /// Goes on from where `other` is.
    pub fn follow(&self, other: &Self) {
        self.0.set(other.0.get());
    }

    fn bits(&self) -> u64 {
        self.0.update(|state| state.wrapping_add(0x9e37_79b9_7f4a_7c15));
        let mixed = (self.0.get() ^ self.0.get() >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }
}
