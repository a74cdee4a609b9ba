//! Means and ratios over seeds, with 95% confidence intervals from Student's t.
//!
//! Two sides of a comparison run with the same seeds, so their runs are paired: what a seed does to both cancels.
//! One seed gives no interval.

use lagvisor_base::units::{quantity, significant};
use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

/// A 95% confidence interval. That of a ratio can have an infinite `high`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

/// Half the width of the interval of a mean of `count` values, in their standard deviations.
fn margin(count: usize) -> Option<f64> {
    let count = count as f64;
    Some(StudentsT::new(0.0, 1.0, count - 1.0).ok()?.inverse_cdf(0.975) / count.sqrt())
}

impl Interval {
    /// That of the mean of `values`.
    fn of_mean(values: &[f64]) -> Option<Self> {
        let (mean, margin) = (values.mean(), margin(values.len())? * values.std_dev());
        Some(Self { low: mean - margin, high: mean + margin })
    }

    pub fn contains(self, value: f64) -> bool {
        (self.low..=self.high).contains(&value)
    }
}

/// One figure over several seeds.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Spread {
    pub mean: f64,
    pub min: f64,
    pub max: f64,
    /// Of the mean.
    pub interval: Option<Interval>,
    /// In the order of the seeds.
    #[serde(skip)]
    values: Vec<f64>,
}

impl Spread {
    /// `None` unless every run has a value: a mean of the runs that happened to end would be too good.
    pub fn of(values: impl IntoIterator<Item = Option<f64>>) -> Option<Self> {
        let values: Vec<f64> = values.into_iter().collect::<Option<_>>()?;
        let (min, max) = (values.iter().copied().reduce(f64::min)?, values.iter().copied().reduce(f64::max)?);
        let mean = values.iter().mean().clamp(min, max);
        Some(Self { mean, min, max, interval: Interval::of_mean(&values), values })
    }

    /// That of `change` applied to each run.
    pub fn map(&self, change: impl Fn(f64) -> f64) -> Self {
        Self::of(self.values.iter().map(|&value| Some(change(value)))).expect("it has a value")
    }

    /// Whether it differs from `other` by more than noise. With one seed, any difference counts.
    pub fn differs_from(&self, other: &Self) -> bool {
        if let Some(ratio) = Ratio::of(self, other).filter(|ratio| ratio.interval.is_some()) {
            return ratio.differs();
        }
        let differences = Vec::from_iter(self.values.iter().zip(&other.values).map(|(a, b)| a - b));
        Interval::of_mean(&differences).map_or(self.mean != other.mean, |interval| !interval.contains(0.0))
    }
}

/// One mean divided by another.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Ratio {
    pub ratio: f64,
    pub interval: Option<Interval>,
}

impl Ratio {
    /// `new` over `old`, unless that is zero.
    ///
    /// The interval is Fieller's: the ratios r around it for which the paired t-test cannot tell y from r x.
    /// It takes no logarithm, so a run whose figure is zero does no harm.
    pub fn of(new: &Spread, old: &Spread) -> Option<Self> {
        let ratio = Some(new.mean / old.mean).filter(|ratio| ratio.is_finite())?;
        let effects = effects(new, old);
        let Some(margin) = margin(effects.len()).filter(|_| ratio > 0.0) else {
            return Some(Self { ratio, interval: None });
        };
        // With r = ratio × (1 + s) and v = x / x̄, the ends solve s² = margin² × variance(effect − s v).
        let v = Vec::from_iter(old.values[..effects.len()].iter().map(|x| x / old.mean));
        let moment = |a: &[f64], b: &[f64]| margin.powi(2) * a.covariance(b);
        let (a, b, c) = (1.0 - moment(&v, &v), moment(&effects, &v), moment(&effects, &effects));
        let ends = [-1.0, 1.0].map(|sign| ratio * (1.0 + (-b + sign * (b * b + a * c).sqrt()) / a));
        let low = ends.into_iter().filter(|&end| end <= ratio).fold(0.0, f64::max);
        let high = ends.into_iter().filter(|&end| end >= ratio).fold(f64::INFINITY, f64::min);
        Some(Self { ratio, interval: Some(Interval { low, high }) })
    }

    /// The geometric mean of `new` over `old`, for several pairs.
    ///
    /// The interval is by the delta method on its logarithm. It allows for the choice of seeds, not for that of the pairs.
    pub fn geometric_mean(pairs: &[(&Spread, &Spread)]) -> Option<Self> {
        if let [(new, old)] = pairs {
            return Self::of(new, old);
        }
        let ratio = pairs.iter().map(|(new, old)| new.mean / old.mean).geometric_mean();
        let effects = Vec::from_iter(pairs.iter().map(|(new, old)| effects(new, old)));
        let seeds = effects.iter().map(Vec::len).min()?;
        let means = Vec::from_iter((0..seeds).map(|seed| effects.iter().map(|it| it[seed]).mean()));
        let factor = margin(seeds).filter(|_| ratio > 0.0).map(|margin| (margin * means.std_dev()).exp());
        let interval = factor.map(|factor| Interval { low: ratio / factor, high: ratio * factor });
        ratio.is_finite().then_some(Self { ratio, interval })
    }

    /// Whether it differs from 1 by more than noise. With one seed, any difference counts.
    pub fn differs(self) -> bool {
        self.interval.map_or(self.ratio != 1.0, |interval| !interval.contains(1.0))
    }

    /// `97.1% (96.2 to 98.0)`.
    pub fn percent(self) -> String {
        let percent = |ratio: f64| match ratio * 100.0 {
            percent @ ..199.95 => format!("{percent:.1}"),
            percent => significant(percent, 3),
        };
        format!("{}%{}", percent(self.ratio), self.range(percent))
    }

    /// Its interval in brackets, unless both ends look the same.
    fn range(self, show: impl Fn(f64) -> String) -> String {
        match self.interval {
            Some(it) if it.high.is_infinite() => format!(" ({} or more)", show(it.low)),
            Some(it) if show(it.low) != show(it.high) => format!(" ({} to {})", show(it.low), show(it.high)),
            _ => String::new(),
        }
    }
}

/// For each seed, which gives y and x: y / ȳ − x / x̄. To first order, that is how it moves log(ȳ / x̄).
fn effects(new: &Spread, old: &Spread) -> Vec<f64> {
    new.values.iter().zip(&old.values).map(|(y, x)| y / new.mean - x / old.mean).collect()
}

/// The mean in `unit`, and half the width of its interval.
pub fn cell(spread: Option<&Spread>, unit: &str) -> String {
    let Some(&Spread { mean, interval, .. }) = spread else { return "-".into() };
    match interval.map(|it| (it.high - mean) / mean * 100.0) {
        Some(margin @ 0.005..) => format!("{} ±{}%", quantity(mean, unit), significant(margin, 2)),
        _ => quantity(mean, unit),
    }
}

/// How `new` differs from `old`: `+3.2% (+2.9 to +3.5)`, `2.7x more`, `1,200x less`, `noise (-0.4% to +1.0%)`.
pub fn change(old: Option<&Spread>, new: Option<&Spread>) -> String {
    let Some((old, new)) = old.zip(new).filter(|(_, new)| new.mean > 0.0) else { return String::new() };
    let Some((up, down)) = Ratio::of(new, old).zip(Ratio::of(old, new)) else { return String::new() };
    let percent = |ratio: f64| format!("{:+.1}", (ratio - 1.0) * 100.0);
    let factor = |ratio: f64| {
        let unit = 10f64.powf(ratio.log10().floor() - 1.0);
        significant((ratio / unit).round() * unit, 2)
    };
    let is_same = |ratio| (0.9995..1.0005).contains(&ratio);
    match up.ratio {
        ratio if up.interval.map_or(is_same(ratio), |it| is_same(it.low) && is_same(it.high)) => {
            "same".into()
        }
        _ if !new.differs_from(old) => format!("noise{}", up.range(|ratio| percent(ratio) + "%")),
        2.0.. => format!("{}x more{}", factor(up.ratio), up.range(factor)),
        ..=0.5 => format!("{}x less{}", factor(down.ratio), down.range(factor)),
        ratio => format!("{}%{}", percent(ratio), up.range(percent)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spread(values: &[f64]) -> Spread {
        Spread::of(values.iter().copied().map(Some)).unwrap()
    }

    #[test]
    fn a_mean_has_students_interval_and_needs_every_run() {
        // The standard error is 1, and a table gives 4.303 for two degrees of freedom.
        assert_eq!(cell(Some(&spread(&[9.0, 9.0, 12.0])), "Gb/s"), "10.0 Gb/s ±43%");
        assert_eq!(cell(Some(&spread(&[0.0; 2])), "/s"), "0/s");
        assert_eq!((spread(&[1.0]).interval, Spread::of([Some(1.0), None])), (None, None));
    }

    #[test]
    fn a_large_change_is_a_factor() {
        let from_100 = |new| change(Some(&spread(&[100.0])), Some(&spread(&[new])));
        assert_eq!([103.2, 100.0, 270.0, 0.081].map(from_100), ["+3.2%", "same", "2.7x more", "1,200x less"]);
    }

    #[test]
    fn pairing_finds_a_small_change_among_unlike_seeds_and_calls_the_rest_noise() {
        let from = |new: [f64; 3]| change(Some(&spread(&[100.0, 120.0, 140.0])), Some(&spread(&new)));
        assert_eq!(from([102.0, 122.4, 142.8]), "+2.0%");
        assert!(from([142.8, 102.0, 122.4]).starts_with("noise (-"));
    }

    #[test]
    fn one_seed_that_gains_nothing_does_not_hide_a_cure() {
        let (old, new) = (spread(&[50.0, 52.0, 51.0, 49.0, 50.0]), spread(&[0.0, 0.0, 0.0, 0.0, 50.0]));
        assert_eq!(change(Some(&old), Some(&new)), "5.0x less (1.3 or more)");
    }

    #[test]
    fn zero_is_a_ratio_but_no_divisor() {
        let (zero, some) = (spread(&[0.0; 3]), spread(&[5.0, 6.0, 7.0]));
        assert_eq!(Ratio::of(&zero, &some), Some(Ratio { ratio: 0.0, interval: None }));
        assert_eq!((Ratio::of(&some, &zero), Ratio::of(&zero, &zero)), (None, None));
        assert!(some.differs_from(&zero) && !spread(&[0.0, 0.0, 9.0]).differs_from(&zero));
    }

    #[test]
    fn nineteen_intervals_in_twenty_hold_the_true_ratio() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut noise = || 0.8 + 0.1 * (0..4).map(|_| random.f64()).sum::<f64>();
        let mut pair = |ratio: f64| {
            let seeds: [f64; 5] = std::array::from_fn(|_| noise());
            [ratio, 1.0].map(|scale| spread(&seeds.map(|seed| seed * scale * noise())))
        };
        let mut hits = [0; 2];
        for _ in 0..2000 {
            let ([a, b], [c, d]) = (pair(0.5), pair(8.0));
            let ratios = [Ratio::of(&a, &b), Ratio::geometric_mean(&[(&a, &b), (&c, &d)])];
            for ((hits, ratio), truth) in hits.iter_mut().zip(ratios).zip([0.5, 2.0]) {
                *hits += usize::from(ratio.unwrap().interval.unwrap().contains(truth));
            }
        }
        assert!(hits.iter().all(|hits| (1870..1930).contains(hits)), "{hits:?}");
    }
}
