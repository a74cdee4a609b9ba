//! How every group measures: contenders take turns, and the result is medians, their spread, and ratios.

use std::process::Command;

use lagvisor_images::{Result, output, status};

/// How often each contender runs, unless `LAGVISOR_BENCH_ROUNDS` says otherwise.
const ROUNDS: usize = 5;

/// A name, and a way to take one measurement.
pub type Contender<'a> = (String, Box<dyn Fn() -> Result<f64> + 'a>);

pub fn contender<'a>(name: impl Into<String>, measure: impl Fn() -> Result<f64> + 'a) -> Contender<'a> {
    (name.into(), Box::new(measure))
}

/// Measures each contender in turn, round after round, so that a slow spell of the machine falls on all of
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

/// Prints a ratio, and whether it meets its goal. A miss is a result, and no error.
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
pub struct Lagvisor(std::path::PathBuf);

impl Lagvisor {
    pub fn build() -> Result<Self> {
        crate::lagvisor::build().map(Self)
    }

    /// `lagvisor run --json LINE`, where the line is split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(&self.0);
        command.args(["run", "--json"]).args(line.split_whitespace());
        command
    }

    /// The report of that command.
    pub fn run(&self, line: &str) -> Result<Report> {
        Report::of(&mut self.command(line))
    }

    /// Its score.
    pub fn score(&self, line: &str) -> Result<f64> {
        self.run(line)?.number(&["score", "value"])
    }
}

/// A report in JSON. It is searched rather than parsed, so that every `cargo xtask` starts without a parser.
pub struct Report(String);

impl Report {
    pub fn of(command: &mut Command) -> Result<Self> {
        output(command).map(Self)
    }

    /// The number that follows the first of these strings, then the next after that, and so on.
    pub fn number(&self, path: &[&str]) -> Result<f64> {
        let rest = self.after(path);
        let digits =
            rest.and_then(|rest| rest.trim_start_matches([':', ' ', '"']).split([',', '\n', '\\']).next());
        Ok(digits
            .and_then(|it| it.parse().ok())
            .ok_or_else(|| format!("the report has no number at {path:?}"))?)
    }

    /// What is between the brackets of a list without lists in it, found in the same way.
    pub fn list(&self, path: &[&str]) -> Result<&str> {
        let list = self.after(path).and_then(|rest| rest.strip_prefix(": [")?.split_once(']'));
        Ok(list.ok_or_else(|| format!("the report has no list at {path:?}"))?.0.trim())
    }

    fn after(&self, path: &[&str]) -> Option<&str> {
        path.iter().try_fold(&*self.0, |rest, word| Some(rest.split_once(&format!("\"{word}\""))?.1))
    }
}
