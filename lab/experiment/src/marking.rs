//! Marks one policy against the tests of an assignment.
//!
//! A run is made from the same options as the command that is given for it, so that command shows what was marked.

use lagvisor_abi::{Record, Source};
use lagvisor_analysis::{Analysis, Observer};
use lagvisor_base::error::{Error, Kind, Result};
use lagvisor_base::text::shell_word;
use lagvisor_base::units::{count, quantity};
use lagvisor_report::{Figure, Report};
use lagvisor_scenario::assignment::{Bounds, Goal, Test};
use lagvisor_scenario::{Changes, IgnoredSettings, Launcher, Override, Scenario, Target};

use crate::Experiment;

/// A test, with its scenario read and checked.
pub struct PreparedTest<'a> {
    pub test: &'a Test,
    scenario: &'a Scenario,
    /// The test's own arguments of `--set`, and those that make its figure the score.
    set: Vec<String>,
    /// Of the settings that have no effect.
    pub warnings: Vec<String>,
}

/// What marks every policy alike.
pub struct Marker<'a> {
    pub tests: Vec<PreparedTest<'a>>,
    pub max_events: u64,
    pub launch: Launcher,
}

/// How a policy did in one test: with the first seed that it missed, or else with the last.
#[derive(Clone)]
pub struct Mark {
    pub points: u32,
    pub figure: Option<Figure>,
    /// Why the points were lost, if they were.
    pub reason: Option<String>,
    /// What repeats the run.
    pub command: String,
}

/// How a policy did.
pub struct Marks {
    /// One for each test.
    pub tests: Vec<Mark>,
    /// Why it could not be run. It then has no points, and each command shows this.
    pub error: Option<String>,
}

impl Marks {
    pub fn points(&self) -> u32 {
        self.tests.iter().map(|mark| mark.points).sum()
    }
}

impl<'a> PreparedTest<'a> {
    /// Refuses a test that no policy could be given.
    pub fn new(test: &'a Test, scenario: &'a Scenario) -> Result<Self> {
        let mut prepared = Self { test, scenario, set: test.set.clone(), warnings: Vec::new() };
        let score = scenario.resolve(&prepared.changes("lagvisor", None)?)?.score;
        if let Goal::Figure(Bounds { metric, metric_name, tasks, .. }) = &test.goal
            && score.as_ref().is_none_or(|score| (score.metric, &score.tasks) != (*metric, tasks))
        {
            if score.is_some() {
                prepared.set.push("score=default".into());
            }
            prepared.set.push(format!("score.metric={metric_name}"));
            match &tasks[..] {
                [] => {}
                [one] => prepared.set.push(format!("score.tasks={one}")),
                several => prepared.set.push(format!("score.tasks={}", toml::Value::from(several.to_vec()))),
            }
        }
        let setup = scenario.resolve(&prepared.changes("lagvisor", None)?)?;
        prepared.warnings = IgnoredSettings::of(&setup).check(&[Target::Sim])?;
        Ok(prepared)
    }

    fn changes(&self, policy: &str, seed: Option<u64>) -> Result<Changes> {
        let keys = self.set.iter().map(|set| Override::parse(set)).chain(seed.map(Override::seed));
        Ok(Changes { policy: Some(policy.into()), keys: keys.collect::<Result<_>>()?, ..Changes::default() })
    }

    fn command(&self, policy: &str, seed: Option<u64>) -> String {
        let option = |name: &str, value: &str| {
            format!(" --{name}{}{}", if value.starts_with('-') { '=' } else { ' ' }, shell_word(value))
        };
        let mut command = format!("lagvisor run {} --platform sim", shell_word(&self.scenario.name));
        command += &option("policy", policy);
        command.extend(self.set.iter().map(|set| option("set", set)));
        command.extend(seed.map(|seed| option("seed", &seed.to_string())));
        command
    }
}

impl Marker<'_> {
    /// An error is not the policy's fault: this machine has reached a limit.
    pub fn mark(&self, policy: &str) -> Result<Marks> {
        let mut tests = Vec::new();
        for prepared in &self.tests {
            let mut mark = None;
            for &seed in &prepared.test.seeds {
                let command = prepared.command(policy, seed);
                let (figure, reason) = match self.run(prepared, policy, seed) {
                    Ok(judged) => judged,
                    Err(error) if error.kind() == Some(Kind::System) => return Err(error),
                    Err(error) => return Ok(self.no_points(&error, command)),
                };
                let points = if reason.is_none() { prepared.test.points } else { 0 };
                mark = Some(Mark { points, figure, reason, command });
                if points == 0 {
                    break;
                }
            }
            tests.extend(mark);
        }
        Ok(Marks { tests, error: None })
    }

    fn no_points(&self, error: &Error, command: String) -> Marks {
        let mark =
            Mark { points: 0, figure: None, reason: Some("the policy could not be run".into()), command };
        Marks { tests: vec![mark; self.tests.len()], error: Some(error.to_string()) }
    }

    /// The test's figure, and why it is lost if it is. An error loses every test.
    fn run(
        &self,
        prepared: &PreparedTest<'_>,
        policy: &str,
        seed: Option<u64>,
    ) -> Result<(Option<Figure>, Option<String>)> {
        let experiment =
            Experiment::new(prepared.scenario.resolve(&prepared.changes(policy, seed)?)?, Target::Sim);
        let mut limit = EventLimit { events: 0, most: self.max_events };
        let report =
            experiment.run(self.launch, &mut [&mut limit]).and_then(|it| it.error.map_or(Ok(it.report), Err));
        let report = match report {
            Err(error) if limit.events > limit.most || error.kind() == Some(Kind::OutsideMask) => {
                return Ok((None, Some(error.cause_and_help().0.into())));
            }
            other => other?,
        };
        if !matches!(report.ending, Some("duration" | "done")) {
            return Ok((None, Some(format!("the run ended as {}", report.ending.unwrap_or("failed")))));
        }
        Ok(match &prepared.test.goal {
            Goal::Figure(bounds) => (report.score.clone(), why_outside(bounds, &report)),
            Goal::Promise(name) => (None, why_not_kept(name, &report)),
        })
    }
}

fn why_outside(bounds: &Bounds, report: &Report) -> Option<String> {
    let Some((score, value)) = report.score.as_ref().and_then(|score| Some((score, score.value?))) else {
        return Some(format!("not checked: {}", report.unscored.as_deref().unwrap_or("there is no score")));
    };
    if bounds.admit(value) {
        return None;
    }
    let show = |value| quantity(value, score.unit);
    let wanted = match (bounds.at_least.map(show), bounds.at_most.map(show)) {
        (Some(least), Some(most)) => format!("from {least} to {most}"),
        (Some(least), None) => format!("at least {least}"),
        (None, most) => format!("at most {}", most.unwrap_or_default()),
    };
    let what = match &bounds.tasks[..] {
        tasks @ [_, ..] if score.name == bounds.metric_name => {
            format!("{} of {}", score.name, tasks.join(", "))
        }
        _ => score.name.clone(),
    };
    // Rounding can make the figure look like its bound.
    let looks_equal =
        bounds.at_least.into_iter().chain(bounds.at_most).any(|bound| show(bound) == show(value));
    let exact = if looks_equal { format!(" ({value} {})", score.unit) } else { String::new() };
    Some(format!("{what} is {}{exact}, and must be {wanted}", show(value)))
}

fn why_not_kept(name: &str, report: &Report) -> Option<String> {
    let kept = report.promises.iter().find(|verdict| verdict.name == name).and_then(|verdict| verdict.kept);
    match (kept, report.violations.iter().find(|violation| violation.promise == name)) {
        (Some(true), _) => None,
        (_, Some(violation)) => Some(violation.text.clone()),
        _ => Some(format!("not checked: the run had nothing to judge `{name}` by")),
    }
}

/// Ends a run that makes too many records. Unlike a limit on time, it gives the same marks on every machine.
struct EventLimit {
    events: u64,
    most: u64,
}

impl Observer for EventLimit {
    fn observe(&mut self, _: Source, _: &Record, _: &Analysis<'_>) -> Result<()> {
        self.events += 1;
        if self.events > self.most {
            let most = count(self.most);
            return Err(Error::failed(format!(
                "the run was stopped after {most} events: look for a turn or a timer that is far too short"
            )));
        }
        Ok(())
    }
}
