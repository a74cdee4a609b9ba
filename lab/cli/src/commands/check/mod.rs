//! `lagvisor check`: grades a policy against the six promises and the six cases.

mod grades;
mod runner;

use std::path::{Path, PathBuf};

use clap::Args;
use lagvisor_base::error::{Error, Result};
use lagvisor_experiment::trials::{Case, Subject};
use lagvisor_scenario::{BASELINE, Changes, IgnoredSettings, Override, Scenario, Script, Target, values};

use self::grades::{Counterexample, Grades};
use self::runner::Runner;
use super::options::PlatformOptions;
use crate::files::{Kind, OutputFile, with_checksum};
use crate::output;
use crate::system::{self, interrupt};

#[derive(Args)]
pub struct Check {
    /// The policy of the host and every guest
    #[arg(long, value_name = "NAME", default_value = "lagvisor")]
    policy: String,
    /// Change one key in every scenario, as in sched.push=false; repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Check only the promises
    #[arg(long, conflicts_with_all = ["cases", "case", "baseline"])]
    promises: bool,
    /// Check only the cases
    #[arg(long, conflicts_with_all = ["trials", "seed"])]
    cases: bool,
    /// Check only this case; repeatable
    #[arg(long, value_name = "NAME", conflicts_with_all = ["trials", "seed"])]
    case: Vec<String>,
    /// Also check that each case's baseline shows its failure
    #[arg(long)]
    baseline: bool,
    /// The number of random scenarios for each promise
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..=10_000_000))]
    trials: u64,
    /// The seed of the first; the others count up from it
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u64).range(..1 << 62))]
    seed: u64,
    /// Where to write a failing scenario for each miss
    #[arg(long, value_name = "FOLDER", default_value = "misses")]
    out: PathBuf,
    /// Print the grades as JSON, and nothing else
    #[arg(long)]
    json: bool,
    /// Print the cases as a Markdown table, and nothing else
    #[arg(long, requires = "baseline", conflicts_with = "json")]
    markdown: bool,
    #[command(flatten)]
    platform: PlatformOptions,
}

impl Check {
    pub fn run(self) -> Result<()> {
        let keys = self.set.iter().map(|set| Override::parse(set)).collect::<Result<_>>()?;
        let changes = Changes { policy: Some(self.policy.clone()), keys, ..Changes::default() };
        if self.policy.eq_ignore_ascii_case(BASELINE) {
            return Err(Error::input("each case has a baseline of its own").help("add them with --baseline"));
        }
        let policy = Scenario::builtin("three-hogs")?
            .resolve(&Changes { keys: Vec::new(), ..changes.clone() })?
            .policy()
            .to_owned();
        self.check_settings(&changes)?;
        let runner = Runner {
            subject: Subject { changes, target: self.platform.modelled_target()?, launch: system::launch },
        };
        let cases = self.chosen_cases()?;

        interrupt::catch();
        let mut grades = Grades::new(policy, self.set.clone(), runner.subject.target);
        if !self.cases && self.case.is_empty() {
            runner.try_promises(self.seed..self.seed + self.trials, &mut grades)?;
        }
        runner.measure_cases(&cases, self.baseline, &mut grades)?;
        let options = grades.options();
        let (policy, mut saved) = (file_stem(&grades.policy), Ok(()));
        for (name, example) in grades.examples_mut() {
            saved = saved.and(self.save(&format!("{policy}-{}", name.replace(' ', "-")), example, &options));
        }

        if self.json {
            output::print_json(&grades.json())?
        } else if self.markdown {
            output::print(grades.markdown())?
        } else {
            output::print(&grades)?
        }
        saved.and(grades.verdict())
    }

    fn chosen_cases(&self) -> Result<Vec<&'static Case>> {
        let all: Vec<_> = Case::ALL.iter().map(|case| (case.name, case.name)).collect();
        let named =
            self.case.iter().map(|name| values::choice("case", &all)(name)).collect::<Result<Vec<_>>>()?;
        let is_chosen = |case: &&Case| !self.promises && (named.is_empty() || named.contains(&case.name));
        Ok(Case::ALL.iter().filter(is_chosen).collect())
    }

    /// Refuses a `--set` that has no effect in any case, and warns of one that the policy ignores.
    fn check_settings(&self, changes: &Changes) -> Result<()> {
        let mut ignored = IgnoredSettings::default();
        for case in Case::ALL.iter() {
            // A key that names a VM or a thread fits only some cases. Running one of the others says so.
            if let Ok(setup) = Scenario::builtin(case.name)?.resolve(changes) {
                ignored.add(&setup);
            }
        }
        output::warn(ignored.check(&[Target::Sim])?);
        Ok(())
    }

    /// Writes `STEM.toml`, or else `STEM-2.toml` and so on if the user has edited that.
    fn save(&self, stem: &str, example: &mut Counterexample, options: &str) -> Result<()> {
        let first = format!("{stem}.toml");
        let mut names =
            [first.clone()].into_iter().chain((2..100).map(|number| format!("{stem}-{number}.toml")));
        let name = names.find(|name| Kind::Miss.may_replace(&self.out.join(name))).unwrap_or(first);
        let text = with_checksum(&format!("# It fails with {options}.\n{}", example.scenario));
        OutputFile::save(&self.out, &name, Kind::Miss, text.as_bytes())?;
        example.file = Some(self.out.join(name).display().to_string());
        Ok(())
    }
}

/// What the names of a policy's misses start with: its name, or that of its script without folder and extension.
fn file_stem(policy: &str) -> String {
    let stem = Path::new(policy).file_stem().filter(|_| Script::is_named(policy));
    let name = stem.map_or(policy.into(), |stem| stem.to_string_lossy());
    name.replace(|c: char| !c.is_alphanumeric() && !"-_.".contains(c), "-")
}
