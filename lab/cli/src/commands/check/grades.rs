//! What a check found, as a table and as JSON. Autograders read the JSON: add to it, but change nothing.

use std::fmt;

use lagvisor_base::error::{Error, Result};
use lagvisor_base::table::{Table, fill};
use lagvisor_base::terminal::{as_typed, bold};
use lagvisor_base::text::{one_line, printable, shell_word};
use lagvisor_base::units::{count, percent, quantity};
use lagvisor_experiment::trials::{Limit, Reading};
use lagvisor_report::Platform;
use lagvisor_scenario::Target;
use serde_json::{Value, json};

pub struct Grades {
    pub policy: String,
    set: Vec<String>,
    target: Target,
    /// Empty if they were not asked for, or a run broke down.
    pub promises: Vec<PromiseGrade>,
    /// A random scenario that could not be run to its end.
    pub breakdown: Option<Counterexample>,
    pub cases: Vec<CaseGrade>,
}

pub struct PromiseGrade {
    pub name: &'static str,
    pub trials: u64,
    pub misses: u64,
    /// Of the first miss.
    pub seed: Option<u64>,
    pub example: Option<Counterexample>,
}

#[derive(Default)]
pub struct CaseGrade {
    pub name: &'static str,
    pub readings: Vec<Reading>,
    /// Why there are none.
    pub error: Option<String>,
    pub example: Option<Counterexample>,
}

/// A scenario that shows a miss.
pub struct Counterexample {
    text: String,
    pub scenario: String,
    /// Where it has been written.
    pub file: Option<String>,
}

impl Counterexample {
    pub fn new(text: String, scenario: String) -> Self {
        Self { text, scenario, file: None }
    }

    fn json(&self) -> Value {
        json!({ "text": self.text, "file": self.file, "scenario": self.scenario })
    }
}

impl CaseGrade {
    /// What went wrong first, if anything did.
    pub fn miss(&self) -> Option<String> {
        let missed = self.readings.iter().find(|reading| !reading.holds()).map(|reading| {
            format!(
                "{}: {} is {}, and must be {}",
                self.name,
                figure(reading),
                value(reading),
                limit(reading)
            )
        });
        self.error.clone().or(missed)
    }
}

impl Grades {
    pub fn new(policy: String, set: Vec<String>, target: Target) -> Self {
        Self { policy, set, target, promises: Vec::new(), breakdown: None, cases: Vec::new() }
    }

    /// The options that make a run like the check's, for a shell.
    pub fn options(&self) -> String {
        let quoted = |set: &String| format!(" --set {}", shell_word(&one_line(set)));
        format!(
            "--policy {}{}",
            shell_word(&one_line(&self.policy)),
            self.set.iter().map(quoted).collect::<String>()
        )
    }

    /// Each miss, and the name of what was missed.
    pub fn examples_mut(&mut self) -> impl Iterator<Item = (&'static str, &mut Counterexample)> {
        let promises = self.promises.iter_mut().map(|grade| (grade.name, &mut grade.example));
        let cases = self.cases.iter_mut().map(|grade| (grade.name, &mut grade.example));
        let all = promises.chain([("breakdown", &mut self.breakdown)]).chain(cases);
        all.filter_map(|(name, example)| Some((name, example.as_mut()?)))
    }

    /// How many checks passed, and how many there were. A breakdown fails all six promises.
    fn score(&self) -> (usize, usize) {
        let promises = self.promises.iter().map(|grade| grade.example.is_none());
        let untried = self.breakdown.iter().flat_map(|_| [false; 6]);
        let all = promises.chain(untried).chain(self.cases.iter().map(|grade| grade.example.is_none()));
        (all.clone().filter(|&passed| passed).count(), all.count())
    }

    /// Fails unless every check passed.
    pub fn verdict(&self) -> Result<()> {
        match self.score() {
            (passed, all) if passed == all => Ok(()),
            (passed, all) => {
                Err(Error::failed(format!("{} failed {} of {all} checks", self.policy, all - passed)))
            }
        }
    }

    pub fn json(&self) -> Value {
        let miss = |example: &Option<Counterexample>| example.as_ref().map(Counterexample::json);
        let promise = |grade: &PromiseGrade| {
            let PromiseGrade { name, trials, misses, seed, example } = grade;
            json!({
                "name": name, "pass": example.is_none(), "trials": trials, "misses": misses, "seed": seed,
                "miss": miss(example),
            })
        };
        let figure = |reading: &Reading| {
            let (claim, (least, most)) = (reading.claim, bounds(reading));
            json!({
                "name": claim.what, "baseline": claim.of_baseline, "pass": reading.holds(),
                "value": reading.value, "unit": claim.unit, "at_least": least, "at_most": most,
            })
        };
        let case = |CaseGrade { name, readings, example, .. }: &CaseGrade| {
            let figures: Vec<_> = readings.iter().map(figure).collect();
            json!({ "name": name, "pass": example.is_none(), "figures": figures, "miss": miss(example) })
        };
        let (Platform { platform, arch, clock, .. }, (passed, checks)) = (self.target.into(), self.score());
        json!({
            "version": lagvisor_report::VERSION, "platform": platform, "arch": arch, "clock": clock,
            "policy": self.policy, "set": self.set, "pass": passed == checks, "passed": passed, "checks": checks,
            "promises": self.promises.iter().map(promise).collect::<Vec<_>>(),
            "breakdown": miss(&self.breakdown),
            "cases": self.cases.iter().map(case).collect::<Vec<_>>(),
        })
    }

    /// The cases, a row each.
    pub fn markdown(&self) -> String {
        let row = |grade: &CaseGrade| {
            let side = |baseline: bool| {
                let readings = grade.readings.iter().filter(|reading| reading.claim.of_baseline == baseline);
                let cell = |it: &Reading| format!("{}: **{}**", it.claim.what, value(it));
                readings.map(cell).collect::<Vec<_>>().join("<br>")
            };
            format!("| `{}` | {} | {} |\n", grade.name, side(true), side(false))
        };
        let rows: String = self.cases.iter().map(row).collect();
        format!("| case | its baseline | `{}` |\n|---|---|---|\n{rows}", self.policy)
    }

    fn tables(&self) -> [Table; 2] {
        let mut promises = Table::new(["<Promise", "<", "<in random scenarios"]);
        for (number, grade) in (1..).zip(&self.promises) {
            let tally = match grade.misses {
                0 => format!("kept in all {}", count(grade.trials)),
                misses => format!("broken in {} of {}", count(misses), count(grade.trials)),
            };
            promises.row([format!("{number} {}", grade.name), mark(grade.misses == 0), tally]);
        }
        if self.breakdown.is_some() {
            promises.row(["all six".into(), mark(false), "a run failed".into()]);
        }
        let mut cases = Table::new(["<Case", "<", "<figure", "measured", "<must be"]);
        for grade in &self.cases {
            for (index, reading) in grade.readings.iter().enumerate() {
                let name = if index == 0 { grade.name } else { "" };
                cases.row([
                    name.into(),
                    mark(reading.holds()),
                    figure(reading),
                    value(reading),
                    limit(reading),
                ]);
            }
            if grade.error.is_some() {
                cases.row([grade.name.into(), mark(false), "a run failed".into()]);
            }
        }
        [promises, cases]
    }
}

impl fmt::Display for Grades {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", bold(&format!("Checking {} on {}", &self.options()[2..], self.target)))?;
        self.tables()
            .iter()
            .filter(|table| !table.is_empty())
            .try_for_each(|table| write!(f, "\n{table}"))?;
        let promises = self.promises.iter().filter_map(|grade| grade.example.as_ref());
        let cases = self.cases.iter().filter_map(|grade| grade.example.as_ref());
        let misses: Vec<_> = promises.chain(&self.breakdown).chain(cases).collect();
        if !misses.is_empty() {
            writeln!(f, "\n{}", bold("Misses"))?;
        }
        for Counterexample { text, file, .. } in &misses {
            file.iter().try_for_each(|file| writeln!(f, "  {}", printable(file)))?;
            text.lines().try_for_each(|line| writeln!(f, "{}", fill(line, "    ")))?;
        }
        let (passed, all) = self.score();
        write!(f, "\n{}", bold(&format!("Passed {passed} of {all}.")))?;
        match misses.is_empty() {
            true => writeln!(f),
            false => writeln!(f, " To see why: {} {}", as_typed("lagvisor explain FILE"), self.options()),
        }
    }
}

fn mark(passed: bool) -> String {
    if passed { "pass" } else { "FAIL" }.into()
}

fn figure(reading: &Reading) -> String {
    format!("{}{}", if reading.claim.of_baseline { "baseline: " } else { "" }, reading.claim.what)
}

fn value(reading: &Reading) -> String {
    match (reading.value, reading.claim.unit) {
        (None, _) => "not measured".into(),
        // A limit such as 99.9% needs a second decimal to be judged by.
        (Some(value @ 1.0..), "%") => format!("{value:.2}%"),
        (Some(value), "%") => percent(value),
        (Some(value), unit) => quantity(value, unit),
    }
}

fn limit(reading: &Reading) -> String {
    let unit = reading.claim.unit;
    match bounds(reading) {
        (Some(least), _) if unit == "us" => format!("at least {}", quantity(least, unit)),
        (_, Some(most)) if unit == "us" => format!("at most {}", quantity(most, unit)),
        _ => format!("{}{unit}", reading.claim.limit),
    }
}

fn bounds(reading: &Reading) -> (Option<f64>, Option<f64>) {
    match reading.claim.limit {
        Limit::AtLeast(least) => (Some(least), None),
        Limit::AtMost(most) => (None, Some(most)),
    }
}
