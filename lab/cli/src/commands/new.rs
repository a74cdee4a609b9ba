//! `lagvisor new`: writes one of the assignments that the binary carries, without its solution.

use std::path::{Path, PathBuf};

use clap::Args;
use lagvisor_base::error::{Error, Result};
use lagvisor_base::terminal::as_typed;
use lagvisor_base::text::{one_line, shell_word};
use lagvisor_scenario::values;

use crate::output;
use crate::system::system;

/// Each file's name and text.
type Files = &'static [(&'static str, &'static str)];

macro_rules! embed {
    ($name:literal: $($scenario:literal)*) => {
        embed!(@files $name: "README.md" "policy.rhai" "assignment.toml" $($scenario)*)
    };
    (@files $name:literal: $($file:literal)*) => {
        ($name, &[$(($file, include_str!(concat!("../../../../assignments/", $name, "/", $file)))),*])
    };
}

/// The folders of `assignments/`.
pub const ASSIGNMENTS: [(&str, Files); 3] = [
    embed!("mlfq": "gamer.toml" "interactive.toml" "jobs.toml" "newcomer.toml" "sleeper.toml" "starved.toml"),
    embed!("lottery": "equals.toml" "napper.toml" "reformed.toml" "shares.toml" "yielder.toml"),
    embed!("stealing": "burst.toml" "heaviest.toml" "late.toml" "masks.toml" "uneven.toml" "victims.toml"),
];

#[derive(Args)]
pub struct New {
    /// mlfq, lottery or stealing
    name: String,
    /// Where to write it. Default: a folder called NAME
    folder: Option<PathBuf>,
}

impl New {
    pub fn run(self) -> Result<()> {
        let choices = ASSIGNMENTS.map(|assignment| (assignment.0, assignment));
        let (name, files) = values::choice("assignment", &choices)(&self.name)?;
        let folder = self.folder.unwrap_or(name.into());
        if let Some(taken) =
            files.iter().map(|(file, _)| folder.join(file)).find(|it| system().find(it).is_some())
        {
            let error = Error::input(format!("{} exists, so nothing was written", taken.display()));
            return Err(error.help(format!("name another folder, as in `lagvisor new {name} FOLDER`")));
        }
        system().add_files(&folder, files)?;

        let dot = if folder.to_string_lossy().starts_with('-') { Path::new(".") } else { Path::new("") };
        let show = |path: &Path| shell_word(&one_line(&dot.join(path).to_string_lossy())).into_owned();
        let (handout, policy) = (show(&folder.join("README.md")), show(&folder.join("policy.rhai")));
        let grade = as_typed(&format!("lagvisor grade {} {policy}", show(&folder)));
        output::print(format!(
            "Wrote {} files. Read {handout}, fill in {policy}, and mark it:\n  {grade}\n",
            files.len()
        ))
    }
}
