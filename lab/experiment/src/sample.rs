//! The few figures of a run by which it is compared with others.

use lagvisor_report::{Better, Figure, Report, Verdict};
use lagvisor_sched::Nanos;
use serde::Serialize;

use crate::shares::Share;
use crate::statistics::Spread;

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
    /// Only `suite` asks for them, and gives their means.
    #[serde(skip)]
    pub shares: Vec<Share>,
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
            shares: Vec::new(),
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

impl Spread {
    /// That of the figure like `figure`.
    pub fn of_figure(samples: &[Sample], figure: &Figure) -> Option<Self> {
        Self::of(samples.iter().map(|sample| sample.value(figure)))
    }

    /// That of the score.
    pub fn of_score(samples: &[Sample]) -> Option<Self> {
        Self::of(samples.iter().map(|sample| sample.score.as_ref()?.value))
    }
}
