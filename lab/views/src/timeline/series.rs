//! Amounts over time, in bins that widen as a run grows.

use lagvisor_sched::Nanos;

/// The most bins of one series.
const BINS: u64 = 16_384;

/// The curves of a whole run. They cover it even where its marks are not kept.
#[derive(Default)]
pub struct Rates {
    /// Payload that receivers took.
    pub bytes: Series,
    /// Passes through their steps, of the threads that the score is about or else of all.
    pub loops: Series,
    /// Of the host's CPUs.
    pub busy: Series,
    pub switches: Series,
}

impl Rates {
    /// Each series that has anything: its name and unit, and what turns an amount per nanosecond into that.
    pub fn each(&self, cpus: usize) -> impl Iterator<Item = (&'static str, &'static str, f64, &Series)> {
        // A few passes in a whole run make no rate.
        let loops =
            (self.loops.bins.iter().sum::<f64>() >= 200.0).then_some(("Loops", "/s", 1e9, &self.loops));
        let all = [
            Some(("Throughput", "Gb/s", 8.0, &self.bytes)),
            loops,
            Some(("CPUs busy", "%", 100.0 / cpus.max(1) as f64, &self.busy)),
            Some(("Switches", "/s", 1e9, &self.switches)),
        ];
        all.into_iter().flatten().filter(|(.., series)| !series.bins.is_empty())
    }
}

/// One amount over time. Bin `n` begins at `(first + n) << shift`.
#[derive(Default)]
pub struct Series {
    shift: u32,
    first: u64,
    pub bins: Vec<f64>,
}

impl Series {
    /// When the first bin begins.
    pub fn start(&self) -> Nanos {
        Nanos(self.first << self.shift)
    }

    /// How long each lasts.
    pub fn width(&self) -> Nanos {
        Nanos(1 << self.shift)
    }

    /// Adds `amount` at one instant.
    pub fn add(&mut self, at: Nanos, amount: f64) {
        self.cover(at);
        self.bins[((at.0 >> self.shift) - self.first) as usize] += amount;
    }

    /// Adds each nanosecond between two instants.
    pub fn spread(&mut self, from: Nanos, to: Nanos) {
        self.cover(from);
        self.cover(to);
        for bin in from.0 >> self.shift..=to.0 >> self.shift {
            let start = Nanos(bin << self.shift);
            self.bins[(bin - self.first) as usize] +=
                (to.min(start + self.width()) - from.max(start)).0 as f64;
        }
    }

    /// Makes sure that `at` has a bin.
    #[inline]
    fn cover(&mut self, at: Nanos) {
        if (at.0 >> self.shift).wrapping_sub(self.first) < self.bins.len() as u64 {
            return;
        }
        if self.bins.is_empty() {
            (self.shift, self.first, self.bins) = (10, at.0 >> 10, vec![0.0]);
        }
        loop {
            let bin = at.0 >> self.shift;
            let (first, last) = (bin.min(self.first), bin.max(self.first + self.bins.len() as u64 - 1));
            if last - first < BINS {
                self.bins.splice(..0, (first..self.first).map(|_| 0.0));
                self.bins.resize((last - first + 1) as usize, 0.0);
                self.first = first;
                return;
            }
            self.bins.splice(..0, (self.first % 2 == 1).then_some(0.0));
            self.bins = self.bins.chunks(2).map(|pair| pair.iter().sum()).collect();
            (self.first, self.shift) = (self.first / 2, self.shift + 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bins_widen_in_either_direction_and_keep_each_amount_in_its_place() {
        let mut series = Series::default();
        series.add(Nanos::secs(7), 5.0);
        series.spread(Nanos::secs(1), Nanos::secs(2));
        series.add(Nanos::secs(900), 3.0);
        let at = |time: Nanos| series.bins[((time - series.start()).0 / series.width().0) as usize];
        assert_eq!([at(Nanos::secs(7)), at(Nanos::secs(900))], [5.0, 3.0]);
        assert_eq!(at(Nanos::millis(1500)), series.width().0 as f64);
        assert_eq!(series.bins.iter().sum::<f64>(), 1e9 + 8.0);
        assert!(series.bins.len() as u64 <= BINS);
    }
}
