//! The named parts of `test`, `bench` and `soak`, and the loop that runs them.

use std::error::Error;
use std::fmt;
use std::time::Instant;

use clap::builder::{PossibleValue, PossibleValuesParser};
use lagvisor_images::{Result, status};
use xshell::Shell;

/// A part of a command that can be asked for by name.
pub struct Job {
    name: &'static str,
    about: &'static str,
    run: fn(&Shell) -> Result,
    by_default: bool,
}

impl Job {
    pub const fn new(name: &'static str, about: &'static str, run: fn(&Shell) -> Result) -> Self {
        Self { name, about, run, by_default: true }
    }

    /// Leaves it out of a command that names no job.
    pub const fn only_by_name(self) -> Self {
        Self { by_default: false, ..self }
    }
}

/// The error of a job that this machine cannot run, with the reason. It is reported, and is not a failure.
#[derive(Debug)]
pub struct Skipped(pub String);

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for Skipped {}

/// Accepts the name of any of `jobs`, and lists them in `--help`.
pub fn names(jobs: &[Job]) -> PossibleValuesParser {
    PossibleValuesParser::new(jobs.iter().map(|job| {
        let note = if job.by_default { "" } else { " (only if named)" };
        PossibleValue::new(job.name).help(format!("{}{note}", job.about))
    }))
}

/// Runs the jobs called `names`, or the default ones. A failure does not stop those that follow.
pub fn run(sh: &Shell, jobs: &[Job], names: &[String]) -> Result {
    let is_chosen = |job: &&Job| {
        if names.is_empty() { job.by_default } else { names.iter().any(|name| name == job.name) }
    };
    let mut failed = Vec::new();
    for Job { name, about, run, .. } in jobs.iter().filter(is_chosen) {
        status("Starting", &format!("{name}: {about}"));
        let start = Instant::now();
        let outcome = run(sh);
        let seconds = start.elapsed().as_secs();
        match outcome {
            Ok(()) => status("Done", &format!("{name} in {seconds} s")),
            Err(why) if why.is::<Skipped>() => status("Skipped", &format!("{name}: {why}")),
            Err(error) => {
                status("Failed", &format!("{name} in {seconds} s: {error}"));
                failed.push(*name);
            }
        }
    }
    if failed.is_empty() { Ok(()) } else { Err(format!("failed: {}", failed.join(", ")).into()) }
}
