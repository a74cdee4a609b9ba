//! Holds one side, the subject, against the best of its rivals in each of many workloads.

use lagvisor_report::{Better, Figure};
use lagvisor_scenario::{Metric, Setup};
use serde::Serialize;

use crate::sample::Sample;
use crate::shares::Share;
use crate::statistics::{Ratio, Spread};

/// A latency that is at most this many microseconds above its rival's is no loss, whatever the ratio.
pub const NEAR_US: f64 = 100.0;
/// A latency counts as at least this many microseconds, so that one of zero does not decide a geometric mean.
const LEAST_US: f64 = 10.0;
/// A lead, or an excess over a fair share, is a ratio above this.
const MARGIN: f64 = 1.05;

/// What the sides are compared by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    Throughput,
    Latency,
}

impl Measure {
    pub const ALL: [Self; 2] = [Self::Throughput, Self::Latency];

    pub fn name(self) -> &'static str {
        ["throughput", "latency"][self as usize]
    }

    /// The metric for a scenario that has no figure of this kind.
    pub fn default_metric(self) -> &'static str {
        ["loops-per-second", "wakeup-p99"][self as usize]
    }

    /// The first figure of this kind and its position, where the score is 0 and the other figures follow.
    pub fn figure(self, setup: &Setup) -> Option<(usize, &lagvisor_scenario::Figure)> {
        use Metric::*;
        let is_of_kind = |metric| match self {
            Self::Throughput => {
                matches!(metric, Throughput | FramesPerSecond | LoopsPerSecond | EndTime | TurnaroundTime)
            }
            Self::Latency => matches!(metric, Wait(_) | Wakeup(_) | Loop(_) | ResponseTime),
        };
        let mut figures = setup.score.iter().map(|score| (0, score)).chain((1..).zip(&setup.figures));
        figures.find(|(_, figure)| is_of_kind(figure.metric))
    }

    /// `ratio` turned so that more is better.
    pub fn merit(self, ratio: f64) -> f64 {
        if self == Self::Throughput { ratio } else { 1.0 / ratio }
    }
}

/// One side's runs of one workload.
#[derive(Serialize)]
pub struct Runs {
    /// As the scenario has it: a rate, or the time for a fixed amount of work.
    pub throughput: Option<Measured>,
    pub latency: Option<Measured>,
    /// The means over the seeds.
    pub shares: Vec<Share>,
    #[serde(rename = "runs")]
    pub samples: Vec<Sample>,
}

/// One figure of those runs.
#[derive(Serialize)]
pub struct Measured {
    pub name: String,
    pub unit: &'static str,
    #[serde(flatten)]
    pub spread: Spread,
    /// What ratios are taken of: a rate, or microseconds.
    #[serde(skip)]
    comparable: Spread,
}

impl Runs {
    /// `positions` are those of each [`Measure`]'s figure.
    pub fn new(samples: Vec<Sample>, positions: [usize; 2]) -> Self {
        let [throughput, latency] = Measure::ALL.map(|measure| {
            let figure = |sample| figure_at(sample, positions[measure as usize]);
            let spread = Spread::of(samples.iter().map(|sample| figure(sample)?.value))?;
            let Figure { name, unit, better, .. } = figure(&samples[0])?;
            let comparable = spread.map(|value| match (measure, better) {
                (Measure::Throughput, Better::Higher) => value,
                (Measure::Throughput, Better::Lower) => 1.0 / value,
                (Measure::Latency, _) => (value * if *unit == "s" { 1e6 } else { 1.0 }).max(LEAST_US),
            });
            Some(Measured { name: name.clone(), unit, spread, comparable })
        });
        Self { throughput, latency, shares: mean_shares(&samples), samples }
    }

    pub fn measured(&self, measure: Measure) -> Option<&Measured> {
        [&self.throughput, &self.latency][measure as usize].as_ref()
    }

    fn comparable(&self, measure: Measure) -> Option<&Spread> {
        self.measured(measure).map(|it| &it.comparable)
    }

    /// Its figure over `other`'s.
    pub fn ratio(&self, other: &Self, measure: Measure) -> Option<Ratio> {
        Ratio::of(self.comparable(measure)?, other.comparable(measure)?)
    }

    /// The CPUs that all but the hogs got and were due, if there are hogs and that is known.
    pub fn beside_hogs(&self) -> Option<[f64; 2]> {
        let others = || self.shares.iter().filter(|share| !share.is_hog);
        let due = others().map(|share| share.due).sum::<Option<f64>>()?;
        self.shares.iter().any(|share| share.is_hog).then(|| [others().map(|share| share.cpus).sum(), due])
    }

    /// If it leads `other` only by giving the work more than its due: the ratio of throughput with that taken off.
    fn unfair_lead(&self, other: &Self) -> Option<f64> {
        let (lead, [got, due]) = (self.ratio(other, Measure::Throughput)?.ratio, self.beside_hogs()?);
        let (excess, at_its_due) = (got / due, lead * due / got);
        (lead > MARGIN && excess > MARGIN && at_its_due < MARGIN).then_some(at_its_due)
    }
}

fn figure_at(sample: &Sample, position: usize) -> Option<&Figure> {
    position.checked_sub(1).map_or(sample.score.as_ref(), |index| sample.figures.get(index))
}

fn mean_shares(samples: &[Sample]) -> Vec<Share> {
    let mean_of = |(index, first): (usize, &Share)| {
        let all = || samples.iter().map(|sample| &sample.shares[index]);
        let mean = |part: fn(&Share) -> Option<f64>| Spread::of(all().map(part)).map(|it| it.mean);
        Share {
            name: first.name.clone(),
            cpus: mean(|share| Some(share.cpus)).unwrap_or_default(),
            due: mean(|share| share.due),
            evenness: mean(|share| share.evenness),
            is_hog: all().all(|share| share.is_hog),
        }
    };
    samples.iter().take(1).flat_map(|first| first.shares.iter().enumerate().map(mean_of)).collect()
}

/// Every side's runs of one workload.
pub struct Workload {
    pub name: String,
    /// The rivals, and last the subject.
    pub sides: Vec<Runs>,
}

/// The subject against one rival, by one measure.
#[derive(Clone, Copy)]
pub struct Standing {
    pub rival: usize,
    pub ratio: Ratio,
    /// Whether it is a higher latency, by at most [`NEAR_US`].
    pub is_near: bool,
    /// Whether the subject is behind by more than that, and by more than noise.
    pub is_loss: bool,
}

/// A lead that unfairness explains, between the subject and a rival. It counts for neither measure.
#[derive(Clone, Copy)]
pub struct UnfairLead {
    pub rival: usize,
    /// The side that leads, and the one that it leads.
    pub sides: [usize; 2],
    /// The ratio of their throughputs, if the first's were in proportion to what its work was due.
    pub at_its_due: f64,
}

impl Workload {
    pub fn subject(&self) -> &Runs {
        self.sides.last().expect("there are two sides at least")
    }

    fn rivals(&self) -> impl Iterator<Item = usize> + use<> {
        0..self.sides.len() - 1
    }

    fn unfair_lead(&self, rival: usize) -> Option<UnfairLead> {
        let subject = self.sides.len() - 1;
        [[rival, subject], [subject, rival]].into_iter().find_map(|sides| {
            Some(UnfairLead {
                rival,
                sides,
                at_its_due: self.sides[sides[0]].unfair_lead(&self.sides[sides[1]])?,
            })
        })
    }

    pub fn unfair_leads(&self) -> impl Iterator<Item = UnfairLead> {
        self.rivals().filter_map(|rival| self.unfair_lead(rival))
    }

    /// Against `rival`, if both have the figure and neither leads unfairly.
    pub fn against(&self, rival: usize, measure: Measure) -> Option<Standing> {
        let ratio = self.subject().ratio(&self.sides[rival], measure)?;
        let (own, theirs) = (self.subject().comparable(measure)?, self.sides[rival].comparable(measure)?);
        let is_near = measure == Measure::Latency && ratio.ratio > 1.0 && own.mean - theirs.mean <= NEAR_US;
        let is_loss = measure.merit(ratio.ratio) < 1.0 && own.differs_from(theirs) && !is_near;
        self.unfair_lead(rival).is_none().then_some(Standing { rival, ratio, is_near, is_loss })
    }

    /// Against the best of those rivals.
    pub fn against_best(&self, measure: Measure) -> Option<Standing> {
        let standings = self.rivals().filter_map(|rival| self.against(rival, measure));
        standings.min_by(|a, b| measure.merit(a.ratio.ratio).total_cmp(&measure.merit(b.ratio.ratio)))
    }
}

/// The subject over all workloads, by one measure.
pub struct Summary<'a> {
    /// The workloads that have a ratio, the worst first.
    pub standings: Vec<(&'a Workload, Standing)>,
    pub geometric_mean: Option<Ratio>,
}

impl<'a> Summary<'a> {
    /// Against `rival`, or else against the best in each workload.
    pub fn new(workloads: &'a [Workload], rival: Option<usize>, measure: Measure) -> Self {
        let standing = |it: &Workload| {
            rival.map_or_else(|| it.against_best(measure), |rival| it.against(rival, measure))
        };
        let mut standings: Vec<_> = workloads.iter().filter_map(|it| Some((it, standing(it)?))).collect();
        standings
            .sort_by(|(_, a), (_, b)| measure.merit(a.ratio.ratio).total_cmp(&measure.merit(b.ratio.ratio)));
        let pairs = standings.iter().map(|(workload, it)| (workload.subject(), &workload.sides[it.rival]));
        Self { geometric_mean: geometric_mean(pairs, measure), standings }
    }

    /// The worst, of those that are not near.
    pub fn worst(&self) -> Option<&(&'a Workload, Standing)> {
        self.standings.iter().find(|(_, standing)| !standing.is_near)
    }

    /// The worst first.
    pub fn losses(&self) -> impl Iterator<Item = &(&'a Workload, Standing)> {
        self.standings.iter().filter(|(_, standing)| standing.is_loss)
    }
}

/// That of the first's figure over the second's, in those `pairs` that have a ratio.
pub fn geometric_mean<'a>(
    pairs: impl Iterator<Item = (&'a Runs, &'a Runs)>,
    measure: Measure,
) -> Option<Ratio> {
    let pairs = pairs.filter(|(new, old)| new.ratio(old, measure).is_some());
    Ratio::geometric_mean(&Vec::from_iter(
        pairs.filter_map(|(new, old)| new.comparable(measure).zip(old.comparable(measure))),
    ))
}
