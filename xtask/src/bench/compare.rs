//! How every group measures: contenders take turns, and the result is medians, their spread, and ratios.

use std::path::PathBuf;

use lagvisor_images::{Result, status};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

use crate::shell::target_dir;

/// How often each contender runs, unless `LAGVISOR_BENCH_ROUNDS` says otherwise.
const ROUNDS: usize = 5;

/// The commit of version 0.1.0.
const RELEASE: &str = "e53e2d7";

/// A name, and a way to take one measurement.
pub type Contender<'a> = (String, Box<dyn Fn() -> Result<f64> + 'a>);

pub fn contender<'a>(name: impl Into<String>, measure: impl Fn() -> Result<f64> + 'a) -> Contender<'a> {
    (name.into(), Box::new(measure))
}

/// Measures each contender in turn, round after round, so that a slow period of the machine affects all of
/// them. Prints a table, and returns the medians.
pub fn interleave(title: &str, unit: &str, contenders: &[Contender<'_>]) -> Result<Vec<f64>> {
    let mut samples = vec![Vec::new(); contenders.len()];
    for round in 1..=rounds()? {
        status("Measuring", &format!("{title}, round {round}"));
        for ((_, measure), samples) in contenders.iter().zip(&mut samples) {
            samples.push(measure()?);
        }
    }
    Ok(table(title, unit, contenders.iter().map(|(name, _)| name.as_str()).zip(samples)))
}

pub fn rounds() -> Result<usize> {
    let Ok(text) = std::env::var("LAGVISOR_BENCH_ROUNDS") else { return Ok(ROUNDS) };
    let rounds = text.parse().ok().filter(|&rounds| rounds > 0);
    Ok(rounds.ok_or("LAGVISOR_BENCH_ROUNDS must be a whole number from 1 up")?)
}

/// Prints the median, the least and the most of each row's samples, and returns the medians.
pub fn table<'a>(title: &str, unit: &str, rows: impl IntoIterator<Item = (&'a str, Vec<f64>)>) -> Vec<f64> {
    println!("\n{:<60} {:>9} {:>9} {:>9}", format!("{title} ({unit})"), "median", "least", "most");
    let row = |(name, mut samples): (&str, Vec<f64>)| {
        samples.sort_by(f64::total_cmp);
        let last = samples.len() - 1;
        let median = samples[last / 2].midpoint(samples[last.div_ceil(2)]);
        println!("  {name:<58} {median:>9.3} {:>9.3} {:>9.3}", samples[0], samples[last]);
        median
    };
    rows.into_iter().map(row).collect()
}

/// What a ratio is meant to be.
#[derive(Clone, Copy)]
pub enum Goal {
    AtLeast(f64),
    AtMost(f64),
    None,
}

/// Prints a ratio, and whether it meets its goal. A miss is a result, not an error.
pub fn ratio(name: &str, ratio: f64, goal: Goal) {
    let verdict = |is_met| if is_met { "met" } else { "MISSED" };
    let goal = match goal {
        Goal::AtLeast(goal) => format!("  goal: at least {goal}x, {}", verdict(ratio >= goal)),
        Goal::AtMost(goal) => format!("  goal: at most {goal}x, {}", verdict(ratio <= goal)),
        Goal::None => String::new(),
    };
    println!("  {name:<58} {ratio:>8.2}x{goal}");
}

/// The optimised `lagvisor` binary.
pub struct Lagvisor<'a> {
    pub sh: &'a Shell,
    binary: PathBuf,
}

impl<'a> Lagvisor<'a> {
    pub fn build(sh: &'a Shell) -> Result<Self> {
        Ok(Self { sh, binary: crate::lagvisor::build(sh)? })
    }

    /// That of the last release, which is built once from the repository's history.
    pub fn released(sh: &'a Shell) -> Result<Self> {
        let binary = target_dir()?.join(format!("lagvisor-{RELEASE}"));
        if !binary.exists() {
            let source = sh.create_temp_dir()?;
            let (folder, archive) = (source.path(), source.path().join("source.tar"));
            cmd!(sh, "git archive --output {archive} {RELEASE}").run()?;
            let _inside = sh.push_dir(folder);
            cmd!(sh, "tar -xf {archive}").run()?;
            cmd!(sh, "cargo build --release --locked --package lagvisor --target-dir built").run()?;
            sh.copy_file("built/release/lagvisor", &binary)?;
        }
        Ok(Self { sh, binary })
    }

    /// `lagvisor run --json LINE`, where the line is split at spaces.
    pub fn command(&self, line: &str) -> Cmd<'a> {
        let (binary, words) = (&self.binary, line.split_whitespace());
        cmd!(self.sh, "{binary} run --json {words...}")
    }

    /// The score in that command's report.
    pub fn score(&self, line: &str) -> Result<f64> {
        Report::of(&self.command(line))?.number("/score/value")
    }
}

/// A report in JSON, or a part of one. Values are named by JSON pointers, such as `/net/dropped`.
pub struct Report(Value);

impl Report {
    pub fn of(command: &Cmd<'_>) -> Result<Self> {
        Ok(Self(command.read()?.parse()?))
    }

    pub fn get(&self, pointer: &str) -> Result<&Value> {
        Ok(self.0.pointer(pointer).ok_or_else(|| format!("the report has no {pointer}"))?)
    }

    pub fn number(&self, pointer: &str) -> Result<f64> {
        Ok(self.get(pointer)?.as_f64().ok_or_else(|| format!("the report has no number at {pointer}"))?)
    }

    pub fn list(&self, pointer: &str) -> Result<&[Value]> {
        Ok(self.get(pointer)?.as_array().ok_or_else(|| format!("the report has no list at {pointer}"))?)
    }

    /// The entry of the task called `name`.
    pub fn task(&self, name: &str) -> Result<Self> {
        let task = self.list("/tasks")?.iter().find(|task| task["name"] == name);
        Ok(Self(task.ok_or_else(|| format!("the report has no task {name}"))?.clone()))
    }
}
