//! The few figures of a run by which it is compared with others, and their spread over several runs.

use lagvisor_base::units::{quantity, significant};
use lagvisor_report::{Better, Figure, Report, Verdict};
use lagvisor_sched::Nanos;
use serde::Serialize;

/// What is kept of one run of many.
#[derive(Clone, Debug, Serialize)]
pub struct Sample {
    pub seed: u64,
    /// The value that `compare` or `sweep` gave `costs.jitter`, if it gave one.
    pub jitter: Option<&'static str>,
    pub score: Option<Figure>,
    /// Why there is none, if the scenario asks for one.
    pub unscored: Option<String>,
    /// The scenario's own.
    pub figures: Vec<Figure>,
    /// What every run has, of the host as a whole.
    pub host: [Figure; 5],
    /// None if they were not checked.
    pub promises: Vec<Verdict>,
    /// Why they were not.
    pub unchecked: Option<String>,
    pub failures: Vec<String>,
    pub warnings: Vec<String>,
}

impl Sample {
    pub fn of(report: &Report) -> Self {
        let host = report.host();
        let micros = |time: Option<Nanos>| time.map(|time| time.0 as f64 / 1e3);
        let figure = |name: &str, value: Option<f64>, unit, better| Figure {
            name: name.into(),
            value: value.filter(|_| report.disturbed.is_none()),
            unit,
            better,
        };
        Self {
            seed: report.seed.unwrap_or_default(),
            jitter: None,
            score: report.score.clone(),
            unscored: report.unscored.clone(),
            figures: report.figures.clone(),
            host: [
                figure(
                    "CPUs busy",
                    report.percent(host.run_ns / report.cpus.len() as u64),
                    "%",
                    Better::Higher,
                ),
                figure("switches", report.per_second(host.switches), "/s", Better::Lower),
                figure("migrations", report.per_second(host.migrations), "/s", Better::Lower),
                figure("wait p99", micros(host.wait_ns.percentile(0.99)), "us", Better::Lower),
                figure("longest wait", micros(host.wait_ns.max()), "us", Better::Lower),
            ],
            promises: report.promises.clone(),
            unchecked: report.unchecked.clone(),
            failures: report.failures.clone(),
            warnings: report.warnings.clone(),
        }
    }

    /// What `run` needs to repeat it, beside the options that all runs of its point share.
    pub fn options(&self) -> String {
        let jitter = self.jitter.map(|jitter| format!(" --set costs.jitter={jitter}"));
        format!("--seed {}{}", self.seed, jitter.unwrap_or_default())
    }

    /// The score, the scenario's figures, and those of the host whose names they leave free.
    pub fn all(&self) -> impl Iterator<Item = &Figure> {
        let own = || self.score.iter().chain(&self.figures);
        own().chain(self.host.iter().filter(move |host| own().all(|own| own.name != host.name)))
    }

    /// The value of the figure that is like `other`.
    pub fn value(&self, other: &Figure) -> Option<f64> {
        self.all().find(|figure| is_like(figure, other))?.value
    }
}

fn is_like(a: &Figure, b: &Figure) -> bool {
    (&a.name, a.unit) == (&b.name, b.unit)
}

/// One of each figure that any of `samples` has, scores first.
pub fn columns<'a>(samples: impl Iterator<Item = &'a Sample> + Clone) -> Vec<&'a Figure> {
    let mut columns: Vec<&Figure> = Vec::new();
    for figure in samples.clone().flat_map(|sample| &sample.score).chain(samples.flat_map(Sample::all)) {
        if !columns.iter().any(|known| is_like(known, figure)) {
            columns.push(figure);
        }
    }
    columns
}

/// One figure over several runs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Spread {
    pub mean: f64,
    pub min: f64,
    pub max: f64,
}

impl Spread {
    /// `None` unless every run has a value: a mean of the runs that happened to end would be too good.
    pub fn of(values: impl IntoIterator<Item = Option<f64>>) -> Option<Self> {
        let values: Vec<f64> = values.into_iter().collect::<Option<_>>()?;
        let (min, max) = (values.iter().copied().reduce(f64::min)?, values.iter().copied().reduce(f64::max)?);
        Some(Self { mean: (values.iter().sum::<f64>() / values.len() as f64).clamp(min, max), min, max })
    }

    /// That of the figure like `figure`.
    pub fn of_figure(samples: &[Sample], figure: &Figure) -> Option<Self> {
        Self::of(samples.iter().map(|sample| sample.value(figure)))
    }

    /// That of the score.
    pub fn of_score(samples: &[Sample]) -> Option<Self> {
        Self::of(samples.iter().map(|sample| sample.score.as_ref()?.value))
    }
}

/// The mean in `unit`, and how far the furthest run is from it.
pub fn cell(spread: Option<Spread>, unit: &str) -> String {
    let Some(Spread { mean, min, max }) = spread else { return "-".into() };
    match (max - mean).max(mean - min) / mean * 100.0 {
        furthest @ 0.005.. => format!("{} ±{}%", quantity(mean, unit), significant(furthest, 2)),
        _ => quantity(mean, unit),
    }
}

/// How `new` differs from `old`: `+3.2%`, `2.7x more`, `1,200x less`.
pub fn change(old: Option<Spread>, new: Option<Spread>) -> String {
    let Some((old, new)) = old.zip(new).map(|(old, new)| (old.mean, new.mean)) else { return String::new() };
    let factor = |ratio: f64| {
        let unit = 10f64.powf(ratio.log10().floor() - 1.0);
        significant((ratio / unit).round() * unit, 2)
    };
    match new / old {
        _ if old <= 0.0 || new <= 0.0 => String::new(),
        ratio @ 2.0.. => format!("{}x more", factor(ratio)),
        ratio @ ..=0.5 => format!("{}x less", factor(1.0 / ratio)),
        0.9995..1.0005 => "same".into(),
        ratio => format!("{:+.1}%", (ratio - 1.0) * 100.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spread_shows_its_furthest_run_and_needs_every_run() {
        assert_eq!(cell(Spread::of([9.0, 9.0, 12.0].map(Some)), "Gb/s"), "10.0 Gb/s ±20%");
        assert_eq!(cell(Spread::of([Some(0.0); 2]), "/s"), "0/s");
        assert_eq!(cell(Spread::of([Some(1.0), None]), "s"), "-");
    }

    #[test]
    fn a_large_change_is_a_factor() {
        let from_100 = |new| change(Spread::of([Some(100.0)]), Spread::of([Some(new)]));
        assert_eq!([103.2, 100.0, 270.0, 0.081].map(from_100), ["+3.2%", "same", "2.7x more", "1,200x less"]);
    }
}
