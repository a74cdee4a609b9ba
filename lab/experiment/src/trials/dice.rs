//! The random values that scenarios are made of.

use std::ops::RangeInclusive;

use fastrand::Rng;

/// A seeded source of values, which are the same on every machine.
pub(super) struct Dice(Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Rng::with_seed(seed))
    }

    pub fn number(&mut self, range: RangeInclusive<u32>) -> u32 {
        self.0.u32(range)
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.0.u32(..odds) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.u32(..choices.len() as u32) as usize]
    }

    /// A number from `least` to `most`, with each power of two as likely as the next.
    pub fn spread(&mut self, least: u32, most: u32) -> u32 {
        let power = self.number(least.ilog2()..=most.ilog2());
        self.number(1 << power..=(2 << power) - 1).clamp(least, most)
    }

    /// Any weight that can be asked for.
    pub fn weight(&mut self) -> u32 {
        self.spread(1, lagvisor_sched::Weight::LIMIT)
    }

    pub fn nice(&mut self) -> i32 {
        if self.one_in(4) { self.0.i32(-20..=19) } else { self.0.i32(-5..=5) }
    }

    /// Some of `cpus` CPUs, and at least one: the first few, so that masks nest; a range; or any set.
    pub fn mask(&mut self, cpus: u32) -> String {
        let (last, odds) = (self.number(0..=cpus - 1), self.pick(&[2, 4, 100]));
        match self.number(0..=3) {
            0 | 1 => format!("0-{last}"),
            2 => format!("{}-{last}", self.number(0..=last)),
            _ => {
                let members = (0..cpus).filter(|&cpu| cpu == last || self.one_in(odds));
                members.map(|cpu| cpu.to_string()).collect::<Vec<_>>().join(",")
            }
        }
    }
}

/// A time as a scenario writes it.
pub(super) fn micros(time: u32) -> String {
    format!("{time}us")
}
