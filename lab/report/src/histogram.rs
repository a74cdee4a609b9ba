//! A distribution of times, small enough to keep four for each of 100,000 tasks.
//!
//! Buckets are spaced as floating-point numbers are, and exist only once they hold a sample. Each keeps its
//! largest sample, so a percentile is always a time that occurred, and never below the true one. Samples
//! are sorted into the buckets in batches: one at a time, they would miss the cache four times a switch.

use std::borrow::Cow;

use lagvisor_sched::Nanos;
use serde::{Serialize, Serializer};

/// The binary places that tell two buckets apart. A percentile is high by at most one part in 2^this.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Precision(u32);

impl Precision {
    /// One bucket for each power of two.
    pub const COARSEST: Self = Self(0);

    /// The finest that is used.
    const FULL: Self = Self(7);

    /// The finest that keeps the histograms of this many tasks in modest memory.
    pub fn for_tasks(tasks: usize) -> Self {
        Self(match tasks {
            0..=1024 => Self::FULL.0,
            1025..=4096 => 5,
            4097..=16_384 => 4,
            _ => 2,
        })
    }

    /// The number of the bucket that holds `value`: its exponent, and then its leading bits.
    #[inline]
    fn bucket(self, value: u64) -> usize {
        let shift = (value | 1).ilog2().saturating_sub(self.0);
        (u64::from(shift << self.0) + (value >> shift)) as usize
    }
}

#[derive(Clone, Copy, Debug)]
struct Bucket {
    largest: u64,
    count: u64,
}

/// The fewest samples that are sorted at once.
const BATCH: usize = 16;

/// Some times.
#[derive(Clone, Debug, Default)]
pub struct Histogram {
    /// In rising order.
    buckets: Vec<Bucket>,
    /// Samples that are in no bucket yet.
    unsorted: Vec<u64>,
    precision: Precision,
    /// Whether it keeps full precision, whatever it is asked to.
    is_scored: bool,
    count: u64,
    sum: Nanos,
    min: Option<Nanos>,
    max: Option<Nanos>,
}

/// Two rising lists of buckets as one, with those joined that `precision` does not tell apart.
fn merged(old: &[Bucket], new: impl ExactSizeIterator<Item = Bucket>, precision: Precision) -> Vec<Bucket> {
    let mut all = Vec::<Bucket>::with_capacity(old.len() + new.len());
    let (mut old, mut last) = (old.iter().copied().peekable(), None);
    let mut push = |bucket: Bucket| match (last.replace(precision.bucket(bucket.largest)), all.last_mut()) {
        (before, Some(same)) if before == last => {
            *same = Bucket { count: same.count + bucket.count, ..bucket }
        }
        _ => all.push(bucket),
    };
    for bucket in new {
        std::iter::from_fn(|| old.next_if(|old| old.largest < bucket.largest)).for_each(&mut push);
        push(bucket);
    }
    old.for_each(push);
    all.shrink_to_fit();
    all
}

impl Histogram {
    /// An empty one that a score or a figure is read from, and that therefore keeps full precision.
    pub fn scored() -> Self {
        Self { is_scored: true, ..Self::default() }
    }

    /// Adds one sample.
    #[inline]
    pub fn record(&mut self, time: Nanos, precision: Precision) {
        (self.count, self.sum, self.precision) = (self.count + 1, self.sum + time, precision);
        (self.min, self.max) = (Some(self.min.map_or(time, |min| min.min(time))), self.max.max(Some(time)));
        self.unsorted.push(time.0);
        if self.unsorted.len() >= self.buckets.len().max(BATCH) {
            self.regroup(precision);
        }
    }

    /// Adds every sample of `other`.
    pub fn merge(&mut self, other: &Self) {
        (self.count, self.sum, self.max) =
            (self.count + other.count, self.sum + other.sum, self.max.max(other.max));
        self.min = self.min.into_iter().chain(other.min).min();
        self.precision = Precision::FULL;
        let others = other.all_buckets();
        // A few buckets are looked up, and many are walked through.
        if others.len() * 8 > self.buckets.len() {
            self.buckets = merged(&self.buckets, others.iter().copied(), self.precision);
            return;
        }
        let number = |bucket: &Bucket| self.precision.bucket(bucket.largest);
        for &new in others.iter() {
            match self.buckets.binary_search_by_key(&number(&new), number) {
                Ok(at) => {
                    let Bucket { largest, count } = self.buckets[at];
                    self.buckets[at] = Bucket { largest: largest.max(new.largest), count: count + new.count };
                }
                Err(at) => self.buckets.insert(at, new),
            }
        }
    }

    /// Puts every sample in a bucket, and joins the buckets that `precision` does not tell apart.
    pub fn regroup(&mut self, precision: Precision) {
        let precision = if self.is_scored { Precision::FULL } else { precision };
        self.unsorted.sort_unstable();
        let unsorted = self.unsorted.drain(..).map(|largest| Bucket { largest, count: 1 });
        (self.buckets, self.precision) = (merged(&self.buckets, unsorted, precision), precision);
    }

    fn all_buckets(&self) -> Cow<'_, [Bucket]> {
        if self.unsorted.is_empty() {
            return Cow::Borrowed(&self.buckets);
        }
        let mut all = self.clone();
        all.regroup(self.precision);
        Cow::Owned(all.buckets)
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn sum(&self) -> Nanos {
        self.sum
    }

    pub fn min(&self) -> Option<Nanos> {
        self.min
    }

    pub fn mean(&self) -> Option<Nanos> {
        self.sum.0.checked_div(self.count).map(Nanos)
    }

    pub fn max(&self) -> Option<Nanos> {
        self.max
    }

    /// The least time that `fraction` of the samples do not exceed.
    pub fn percentile(&self, fraction: f64) -> Option<Nanos> {
        // In millionths, because 0.99 times 100 is not 99 in floating point.
        let rank = (u128::from(self.count) * (fraction * 1e6).round() as u128).div_ceil(1_000_000);
        let mut seen = 0;
        self.samples().find_map(|(time, count)| {
            seen += u128::from(count);
            (seen >= rank).then_some(time)
        })
    }

    /// Each bucket's largest sample and its count, rising. No bucket spans a power of two.
    pub fn samples(&self) -> impl Iterator<Item = (Nanos, u64)> {
        let buckets = self.all_buckets();
        (0..buckets.len()).map(move |index| (Nanos(buckets[index].largest), buckets[index].count))
    }
}

impl Serialize for Histogram {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let times = [
            ("p50", self.percentile(0.5)),
            ("p99", self.percentile(0.99)),
            ("p999", self.percentile(0.999)),
            ("max", self.max()),
            ("min", self.min),
            ("mean", self.mean()),
        ];
        let times = times.map(|(key, time)| (key, time.unwrap_or_default().0));
        out.collect_map([("count", self.count)].into_iter().chain(times))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_stay_within_their_precision_of_a_sorted_list() {
        for tasks in [1, 2000, 10_000, 100_000] {
            let precision = Precision::for_tasks(tasks);
            let scatter = |n: u64| n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (n % 64);
            let mut values: Vec<u64> = (0..5000).map(scatter).collect();
            let mut halves = [Histogram::default(), Histogram::default()];
            for (index, &value) in values.iter().enumerate() {
                halves[index % 2].record(Nanos(value), precision);
            }
            let [mut all, other] = halves;
            all.merge(&other);
            values.sort_unstable();
            for (fraction, rank) in [(0.0002, 1), (0.25, 1250), (0.5, 2500), (0.99, 4950), (1.0, 5000)] {
                let (found, exact) = (all.percentile(fraction).unwrap().0, values[rank - 1]);
                assert!(found >= exact && found - exact <= exact >> precision.0, "{found} for {exact}");
            }
            assert!(other.buckets.len() <= 64 << precision.0);
        }
    }

    #[test]
    fn equal_samples_come_back_exactly() {
        let mut histogram = Histogram::default();
        (0..99).for_each(|_| histogram.record(Nanos::millis(3), Precision(2)));
        histogram.record(Nanos::secs(1), Precision(2));
        assert_eq!(histogram.percentile(0.99), Some(Nanos::millis(3)));
        assert_eq!(histogram.percentile(0.999), Some(Nanos::secs(1)));
    }
}
