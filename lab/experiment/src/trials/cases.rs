//! The six cases: what each baseline must show, and what a good policy must reach.

use std::collections::HashMap;
use std::fmt;

use lagvisor_base::error::Result;
use lagvisor_report::Report;
use lagvisor_scenario::{BASELINE, Scenario};

use super::Subject;

/// A built-in scenario with figures to meet.
pub struct Case {
    pub name: &'static str,
    pub claims: &'static [Claim],
}

/// One figure, and its limit.
pub struct Claim {
    /// Whether it is a failure that the baseline must show, and not a demand on the policy.
    pub of_baseline: bool,
    pub what: &'static str,
    pub unit: &'static str,
    pub limit: Limit,
    measure: fn(&mut Runs<'_>) -> Result<Option<f64>>,
}

#[derive(Clone, Copy)]
pub enum Limit {
    AtLeast(f64),
    AtMost(f64),
}

/// What was measured for a claim; `None` if the run gave no such figure.
pub struct Reading {
    pub claim: &'static Claim,
    pub value: Option<f64>,
}

use Limit::{AtLeast, AtMost};
use Side::{Baseline, Policy};

impl Case {
    #[rustfmt::skip]
    pub const ALL: &[Self] = &[
        Self { name: "vhost-stall", claims: &[
            shows("a helper's longest wait", AtLeast(9900.0), "us", |runs| runs.figure(Baseline, 0)),
            shows("throughput, against the policy's", AtMost(70.0), "%", |runs| {
                Ok(percent(runs.score(Baseline, None)?, runs.score(Policy, None)?))
            }),
            needs("a helper's longest wait", AtMost(300.0), "us", |runs| runs.figure(Policy, 0)),
            needs("a worker's longest wait", AtMost(300.0), "us", |runs| runs.figure(Policy, 1)),
        ] },
        Self { name: "nine-on-eight", claims: &[
            shows("last end over first", AtLeast(1.1), "x", |runs| runs.score(Baseline, None)),
            needs("last end over first", AtMost(1.005), "x", |runs| runs.score(Policy, None)),
            needs("CPU use", AtLeast(798.0), "%", |runs| runs.figure(Policy, 0)),
            needs("migrations", AtMost(50.0), "/s", |runs| runs.figure(Policy, 1)),
            needs("migrations with eight threads", AtMost(0.0), "/s", |runs| {
                Ok(runs.report(Policy, Some("eight"))?.figures[1].value)
            }),
        ] },
        Self { name: "nice-hogs", claims: &[
            shows("build time, against alone", AtLeast(150.0), "%", |runs| runs.against(Baseline, "alone")),
            needs("build time, against alone", AtMost(103.0), "%", |runs| runs.against(Policy, "alone")),
            needs("the least CPU that a hog gets", AtLeast(1.0), "%", |runs| {
                let report = runs.report(Policy, None)?;
                let hogs = report.tasks.iter().filter(|task| task.name.starts_with("hog"));
                Ok(hogs.map(|hog| hog.stats.run_ns).min().and_then(|least| report.percent(least)))
            }),
        ] },
        Self { name: "halted-vcpus", claims: &[
            shows("run time, against the host", AtLeast(150.0), "%", |runs| runs.against(Baseline, "host")),
            needs("run time, against the host", AtMost(102.0), "%", |runs| runs.against(Policy, "host")),
        ] },
        Self { name: "oltp-vs-hogs", claims: &[
            shows("transactions, against alone", AtMost(85.0), "%", |runs| runs.against(Baseline, "alone")),
            needs("transactions, against alone", AtLeast(98.0), "%", |runs| runs.against(Policy, "alone")),
            needs("the poorest hog VM, against the richest", AtLeast(98.0), "%", |runs| {
                let times = runs.report(Policy, None)?.vms[1..].iter().map(|vm| vm.run_ns.0);
                Ok(percent(times.clone().min().map(|it| it as f64), times.max().map(|it| it as f64)))
            }),
            needs("client/server pairs, against the baseline", AtLeast(99.9), "%", |runs| {
                Ok(percent(runs.score(Policy, Some("pairs"))?, runs.score(Baseline, Some("pairs"))?))
            }),
        ] },
        Self { name: "schbench", claims: &[
            shows("wake-up p99", AtLeast(3000.0), "us", |runs| runs.score(Baseline, None)),
            needs("wake-up p99", AtMost(50.0), "us", |runs| runs.score(Policy, None)),
        ] },
    ];

    /// Measures the claims that `wanted` picks, with no more runs than they need.
    pub fn measure(&self, subject: &Subject, wanted: impl Fn(&Claim) -> bool) -> Result<Vec<Reading>> {
        let mut runs = Runs { subject, scenario: Scenario::builtin(self.name)?, reports: HashMap::new() };
        let read = |claim: &'static Claim| Ok(Reading { claim, value: (claim.measure)(&mut runs)? });
        self.claims.iter().filter(|claim| wanted(claim)).map(read).collect()
    }
}

type Measure = fn(&mut Runs<'_>) -> Result<Option<f64>>;

const fn needs(what: &'static str, limit: Limit, unit: &'static str, measure: Measure) -> Claim {
    Claim { of_baseline: false, what, unit, limit, measure }
}

const fn shows(what: &'static str, limit: Limit, unit: &'static str, measure: Measure) -> Claim {
    Claim { of_baseline: true, ..needs(what, limit, unit, measure) }
}

fn percent(part: Option<f64>, whole: Option<f64>) -> Option<f64> {
    Some(100.0 * part? / whole?)
}

impl Reading {
    pub fn holds(&self) -> bool {
        self.value.is_some_and(|value| match self.claim.limit {
            AtLeast(limit) => value >= limit,
            AtMost(limit) => value <= limit,
        })
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            AtLeast(limit) => write!(f, "at least {limit}"),
            AtMost(limit) => write!(f, "at most {limit}"),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Side {
    Baseline,
    Policy,
}

/// The runs of one case, each made when it is first asked for.
struct Runs<'a> {
    subject: &'a Subject,
    scenario: Scenario,
    reports: HashMap<(Side, Option<&'static str>), Report>,
}

impl Runs<'_> {
    fn report(&mut self, side: Side, variant: Option<&'static str>) -> Result<&Report> {
        if !self.reports.contains_key(&(side, variant)) {
            let mut subject = self.subject.clone();
            if side == Baseline {
                (subject.changes.policy, subject.changes.guest_policy) = (Some(BASELINE.into()), None);
            }
            self.reports.insert((side, variant), subject.run(&self.scenario, variant)?);
        }
        Ok(&self.reports[&(side, variant)])
    }

    fn score(&mut self, side: Side, variant: Option<&'static str>) -> Result<Option<f64>> {
        Ok(self.report(side, variant)?.score.as_ref().and_then(|score| score.value))
    }

    /// The scenario's `[[figure]]` of this number.
    fn figure(&mut self, side: Side, index: usize) -> Result<Option<f64>> {
        Ok(self.report(side, None)?.figures[index].value)
    }

    /// The score, as a percentage of that of a variant.
    fn against(&mut self, side: Side, variant: &'static str) -> Result<Option<f64>> {
        Ok(percent(self.score(side, None)?, self.score(side, Some(variant))?))
    }
}

#[cfg(test)]
mod tests {
    use lagvisor_scenario::{Changes, Target};

    use super::*;

    #[test]
    fn every_figure_of_every_case_holds_in_the_simulator() {
        let subject =
            Subject { changes: Changes::default(), target: Target::Sim, launch: lagvisor_launch::run };
        for case in Case::ALL {
            for reading in case.measure(&subject, |_| true).unwrap() {
                let Reading { claim: Claim { what, limit, unit, of_baseline, .. }, value } = reading;
                let side = if *of_baseline { "baseline" } else { "lagvisor" };
                assert!(reading.holds(), "{}, {side}: {what} is {value:?} {unit}, not {limit}", case.name);
            }
        }
    }
}
