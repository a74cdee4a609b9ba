//! A random stream for each thread, so that adding a thread changes no other's draws.

use lagvisor_abi::Span;
use lagvisor_sched::Nanos;

/// SplitMix64 (Steele, Lea and Flood, 2014).
pub(super) struct Random(u64);

impl Random {
    pub fn new(seed: u64, name: &str) -> Self {
        name.bytes().fold(Self(seed), |mut random, byte| Self(random.next() ^ u64::from(byte)))
    }

    pub fn draw(&mut self, Span { min, max }: Span) -> Nanos {
        match max - min {
            Nanos::ZERO => min,
            width => min + Nanos(((u128::from(self.next()) * (u128::from(width.0) + 1)) >> 64) as u64),
        }
    }

    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }
}
