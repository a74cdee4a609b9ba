//! Puts a policy to the test: random scenarios for the six promises, and the figures of the six cases.

mod cases;
mod dice;
mod draw;
mod gaming;
mod production;
mod shapes;
mod shrink;
#[cfg(test)]
mod tests;
mod threads;

pub use lagvisor_analysis::promises::Promise;
use lagvisor_base::error::{Error, Kind, Result};
use lagvisor_report::Report;
use lagvisor_scenario::{Changes, Launcher, Scenario, Target};

pub use self::cases::{Case, Limit, Reading};
use crate::Experiment;

/// A policy under test: the changes that every run gets, and where it runs.
#[derive(Clone)]
pub struct Subject {
    pub changes: Changes,
    pub target: Target,
    pub launch: Launcher,
}

/// A scenario in which a promise was not kept.
#[derive(Clone, Debug)]
pub struct Miss {
    /// The seed from which it was drawn.
    pub seed: u64,
    /// What happened.
    pub text: String,
    scenario: toml::Table,
}

/// The name of the promise that takes two runs to check.
pub const NO_GAMING: &str = "no gaming";

impl Miss {
    /// The scenario, as a file.
    pub fn scenario(&self) -> String {
        format!("# {}\n{}", self.text.replace('\n', "\n# "), self.scenario)
    }
}

impl Subject {
    /// Runs one random scenario, and returns each promise that it broke in the host.
    pub fn try_promises(&self, seed: u64) -> Result<Vec<(Promise, Miss)>> {
        let scenario = draw::scenario(seed);
        let report = self.run(&parse(&scenario)?, None).map_err(|error| error.at(format!("seed {seed}")))?;
        let miss = |promise| {
            Some((promise, Miss { seed, text: breach(&report, promise)?, scenario: scenario.clone() }))
        };
        Ok(Promise::ALL.into_iter().filter_map(miss).collect())
    }

    /// Runs one random pair of scenarios, and returns it if the trick in it paid.
    pub fn try_gaming(&self, seed: u64) -> Result<Option<Miss>> {
        let scenario = gaming::scenario(seed);
        Ok(gaming::profit(self, &parse(&scenario)?)?.map(|text| Miss { seed, text, scenario }))
    }

    /// The smallest scenario that can be cut from that of `miss` and still breaks `promise`, or for
    /// `None` promise 5.
    pub fn shrink(&self, miss: Miss, promise: Option<Promise>) -> Miss {
        let fails = |scenario: &toml::Table| {
            let scenario = parse(scenario).ok()?;
            match promise {
                Some(promise) => breach(&self.run(&scenario, None).ok()?, promise),
                None => gaming::profit(self, &scenario).ok()?,
            }
        };
        let (scenario, text) = shrink::shrink(miss.scenario, miss.text, fails);
        Miss { scenario, text, ..miss }
    }

    /// The scenario of `seed` that cannot be run to its end, as when the policy panics; shrunk, if that is quick.
    pub fn breakdown(&self, seed: u64) -> Option<Miss> {
        let error_in = |scenario: &toml::Table| {
            self.run(&parse(scenario).ok()?, None).err().filter(|error| error.status() == 1)
        };
        let drawn = [draw::scenario(seed), gaming::scenario(seed)];
        let (first, scenario) =
            drawn.into_iter().find_map(|scenario| Some((error_in(&scenario)?, scenario)))?;
        // A cut can cause a failure of its own, such as a deadlock.
        let fails = |scenario: &toml::Table| {
            error_in(scenario).filter(|error| signature(error) == signature(&first)).map(|it| it.to_string())
        };
        let (scenario, text) = if self.target == Target::Sim && first.kind() != Some(Kind::Hang) {
            shrink::shrink(scenario, first.to_string(), fails)
        } else {
            (scenario, first.to_string())
        };
        Some(Miss { seed, text, scenario })
    }

    /// The first miss of each promise that is missed in the scenarios of `seeds`, shrunk, by its name.
    #[cfg(test)]
    fn misses(&self, seeds: std::ops::Range<u64>) -> Result<Vec<(&'static str, Miss)>> {
        let mut first = std::collections::BTreeMap::new();
        for seed in seeds {
            let broken = self.try_promises(seed)?.into_iter().map(|(promise, miss)| (Some(promise), miss));
            for (promise, miss) in broken.chain(self.try_gaming(seed)?.map(|miss| (None, miss))) {
                first.entry((promise.is_none(), promise)).or_insert(miss);
            }
        }
        let shrunk = |((_, promise), miss): ((bool, Option<Promise>), Miss)| {
            (promise.map_or(NO_GAMING, Promise::name), self.shrink(miss, promise))
        };
        Ok(first.into_iter().map(shrunk).collect())
    }

    fn run(&self, scenario: &Scenario, variant: Option<&str>) -> Result<Report> {
        let mut changes = self.changes.clone();
        changes.variants.extend(variant.map(String::from));
        let outcome = Experiment::new(scenario.resolve(&changes)?, self.target).run(self.launch, &mut [])?;
        match (outcome.error, outcome.report.ending) {
            (Some(error), _) => Err(error),
            (None, Some("duration" | "done")) => Ok(outcome.report),
            (None, ending) => Err(Error::failed(format!("the run ended as {}", ending.unwrap_or("failed")))),
        }
    }
}

fn parse(scenario: &toml::Table) -> Result<Scenario> {
    Scenario::parse("a random scenario", &scenario.to_string())
}

/// What two failures of one kind have in common: their place in the source, or else their words. Those with a digit
/// are left out, as they are the names and numbers of tasks and CPUs.
fn signature(error: &Error) -> String {
    let text = error.to_string();
    match text.lines().find(|line| line.trim_start().starts_with("--> ")) {
        Some(place) => place.into(),
        None => text.split_whitespace().filter(|word| !word.contains(|c: char| c.is_ascii_digit())).collect(),
    }
}

/// The host's worst breach of `promise`.
fn breach(report: &Report, promise: Promise) -> Option<String> {
    let in_guest = |name: &str| report.tasks.iter().any(|task| task.name == name && task.guest.is_some());
    let mut breaches = report.violations.iter().filter(|violation| violation.promise == promise.name());
    breaches.find(|violation| !in_guest(&violation.task)).map(|violation| violation.text.clone())
}
