//! `lagvisor grade`: marks policies against an assignment.

mod sheet;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use clap::Args;
use lagvisor_base::error::{Error, Result};
use lagvisor_experiment::marking::{Marker, PreparedTest};
use lagvisor_experiment::trials::Promise;
use lagvisor_scenario::assignment::{Assignment, Test};
use lagvisor_scenario::{Scenario, builtin};

use self::sheet::Sheet;
use super::new::ASSIGNMENTS;
use super::parallel;
use crate::system::{self, Entry, interrupt, system};
use crate::{input, output};

#[derive(Args)]
pub struct Grade {
    /// An assignment's file, or the folder that has its assignment.toml
    assignment: PathBuf,
    /// The submissions: scripts, or the names of policies
    #[arg(value_name = "POLICY", required = true)]
    policies: Vec<String>,
    /// Print a line of CSV for each submission, and nothing else
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Print the marks as JSON, and nothing else
    #[arg(long)]
    json: bool,
}

impl Grade {
    pub fn run(self) -> Result<()> {
        let path = self.assignment_file()?;
        let name = path.to_string_lossy();
        let assignment = Assignment::parse(&name, &input::read(&path)?, &Promise::ALL.map(Promise::name))?;
        let mut scenarios = BTreeMap::new();
        for test in &assignment.tests {
            if !scenarios.contains_key(&test.scenario) {
                scenarios.insert(
                    &test.scenario,
                    scenario(&path, &test.scenario).map_err(|it| it.at(&test.place))?,
                );
            }
        }
        let prepare =
            |test| PreparedTest::new(test, &scenarios[&test.scenario]).map_err(|it| in_test(&it, test));
        let tests: Vec<_> = assignment.tests.iter().map(prepare).collect::<Result<_>>()?;
        output::warn(std::collections::BTreeSet::from_iter(tests.iter().flat_map(|test| &test.warnings)));
        let marker = Marker { tests, max_events: assignment.max_events, launch: system::launch_isolated };

        interrupt::catch();
        let slots: Vec<_> = self.policies.iter().map(|_| OnceLock::new()).collect();
        let job = |index| {
            _ = slots[index as usize].set(marker.mark(&self.policies[index as usize])?);
            if interrupt::requested() {
                Err(Error::failed("interrupted, so no marks are given"))
            } else {
                Ok(())
            }
        };
        parallel::run(slots.len() as u64, parallel::cores(), "submissions", job)
            .map_err(|(_, error)| error)?;

        let marks = slots.into_iter().map(|slot| slot.into_inner().expect("every job has run"));
        let sheet = Sheet {
            name: &name,
            assignment: &assignment,
            submissions: self.policies.into_iter().zip(marks).collect(),
        };
        if self.json {
            output::print_json(&sheet.json())
        } else if self.csv {
            output::print(sheet.csv())
        } else {
            output::print(sheet)
        }
    }

    fn assignment_file(&self) -> Result<PathBuf> {
        let path = &self.assignment;
        let name = path.to_string_lossy();
        let found = system().find(path);
        if found == Some(Entry::Folder) {
            Ok(path.join("assignment.toml"))
        } else if lagvisor_scenario::Script::is_named(&name) {
            Err(Error::input(format!("{name} is a policy"))
                .help("name the assignment first, and then the policies"))
        } else if found.is_none() && ASSIGNMENTS.iter().any(|(known, _)| *known == name) {
            Err(Error::input(format!("there is no folder `{name}` here"))
                .help(format!("`lagvisor new {name}` writes it")))
        } else {
            Ok(path.clone())
        }
    }
}

/// The scenario that the assignment at `path` calls `name`. It is named as `run` would take it.
fn scenario(path: &Path, name: &str) -> Result<Scenario> {
    if builtin::text(name).is_some() {
        return Scenario::builtin(name);
    }
    let file = path.parent().unwrap_or(Path::new("")).join(name).to_string_lossy().into_owned();
    let file = if file.starts_with('-') { format!("./{file}") } else { file };
    Scenario::parse(&file, &input::read(Path::new(&file))?)
}

/// `error`, at the line of `test` unless it is in a file already.
fn in_test(error: &Error, test: &Test) -> Error {
    match (error.place(), error.cause_and_help()) {
        (Some(place), _) if place.is_in_file() => error.clone(),
        (_, (cause, help)) => help.into_iter().fold(Error::input(cause).at(&test.place), Error::help),
    }
}
