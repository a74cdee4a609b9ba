//! Amounts over time, in bins that widen as a run grows.

use lagvisor_sched::Nanos;

/// The most bins of one series.
const BINS: u64 = 16_384;

/// The curves of a whole run. They cover it even where its marks are not kept.
#[derive(Default)]
pub struct Rates {
    /// Payload that receivers took.
    pub bytes: Series,
    pub loops: Vec<Loops>,
    /// Of the host's CPUs.
    pub busy: Series,
    /// What Linux took of their turns, which `busy` leaves out.
    pub stolen: Series,
    pub switches: Series,
}

/// The passes that some threads make through their steps.
pub struct Loops {
    /// Their pool; `None` for those that the score counts.
    pub pool: Option<String>,
    pub series: Series,
}

/// What a curve shows.
#[derive(Clone, Copy)]
pub enum Quantity<'a> {
    Throughput,
    Loops(Option<&'a str>),
    Busy,
    Stolen,
    Switches,
}

/// One series that has anything.
pub struct Curve<'a> {
    pub quantity: Quantity<'a>,
    pub name: String,
    pub unit: &'static str,
    /// What turns an amount per nanosecond into that unit.
    pub scale: f64,
    pub series: &'a Series,
}

impl Rates {
    /// The curves of a host that has this many CPUs.
    pub fn curves(&self, cpus: usize) -> impl Iterator<Item = Curve<'_>> {
        let curve = |quantity, name: &str, unit, scale, series| Curve {
            quantity,
            name: name.into(),
            unit,
            scale,
            series,
        };
        // A few passes in a whole run make no rate.
        let frequent = self.loops.iter().filter(|loops| loops.series.bins.iter().sum::<f64>() >= 200.0);
        let loops = frequent.map(move |Loops { pool, series }| {
            let name = pool.as_ref().map_or("Loops".into(), |pool| format!("Loops of {pool}"));
            curve(Quantity::Loops(pool.as_deref()), &name, "/s", 1e9, series)
        });
        let percent = 100.0 / cpus.max(1) as f64;
        let of_cpus = [
            curve(Quantity::Busy, "CPUs busy", "%", percent, &self.busy),
            curve(Quantity::Stolen, "Taken by Linux", "%", percent, &self.stolen),
            curve(Quantity::Switches, "Switches", "/s", 1e9, &self.switches),
        ];
        let throughput = curve(Quantity::Throughput, "Throughput", "Gb/s", 8.0, &self.bytes);
        [throughput].into_iter().chain(loops).chain(of_cpus).filter(|curve| !curve.series.bins.is_empty())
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

    /// Adds `amount` for each nanosecond between two instants.
    pub fn spread(&mut self, from: Nanos, to: Nanos, amount: f64) {
        self.cover(from);
        self.cover(to);
        for bin in from.0 >> self.shift..=to.0 >> self.shift {
            let start = Nanos(bin << self.shift);
            self.bins[(bin - self.first) as usize] +=
                amount * (to.min(start + self.width()) - from.max(start)).0 as f64;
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
        series.spread(Nanos::secs(1), Nanos::secs(2), 1.0);
        series.add(Nanos::secs(900), 3.0);
        let at = |time: Nanos| series.bins[((time - series.start()).0 / series.width().0) as usize];
        assert_eq!([at(Nanos::secs(7)), at(Nanos::secs(900))], [5.0, 3.0]);
        assert_eq!(at(Nanos::millis(1500)), series.width().0 as f64);
        assert_eq!(series.bins.iter().sum::<f64>(), 1e9 + 8.0);
        assert!(series.bins.len() as u64 <= BINS);
    }
}
