//! What a report says of the scheduler's promises.

use std::fmt::{self, Write};

use lagvisor_base::table::{Table, fill};
use lagvisor_base::terminal::bold;
use lagvisor_base::units::time;
use lagvisor_sched::Nanos;
use serde::Serialize;

use super::Report;

/// How one promise fared.
#[derive(Clone, Debug, Serialize)]
pub struct Verdict {
    pub name: &'static str,
    #[serde(skip)]
    pub meaning: &'static str,
    /// Whether the host's policy, with its switches, makes it.
    pub made: bool,
    /// Whether every kernel kept it, made or not; `None` if there was nothing to judge.
    pub kept: Option<bool>,
    /// The part of the host's busy time that it judged, from 0 to 1.
    pub checked: f64,
}

impl Verdict {
    /// For a table's cell.
    pub fn word(&self) -> &'static str {
        match self.kept {
            Some(true) => "kept",
            Some(false) => "not kept",
            None => "not checked",
        }
    }

    pub fn is_broken(&self) -> bool {
        self.kept == Some(false)
    }

    /// `checked` as a percentage, which rounding makes neither none nor all.
    fn coverage(&self) -> String {
        match self.checked * 100.0 {
            percent if percent > 0.0 && percent < 1.0 => "<1%".into(),
            percent => format!("{}%", percent.floor()),
        }
    }
}

/// A promise that was not kept.
#[derive(Clone, Debug, Serialize)]
pub struct Violation {
    pub promise: String,
    pub task: String,
    pub at_ns: Nanos,
    /// The time that was too long, and its bound. For a count: the interval that it is of, and zero.
    pub value_ns: i64,
    pub bound_ns: i64,
    /// Whether it fails the run.
    pub binding: bool,
    pub text: String,
}

impl Report {
    /// The first breach that does not fail the run, and why it does not.
    pub fn excused_breach(&self) -> Option<String> {
        let violation = self.violations.iter().find(|violation| !violation.binding)?;
        let is_made = self.promises.iter().any(|it| it.name == violation.promise && it.made);
        let why = match self.late_ns {
            _ if !is_made => "this policy does not promise it",
            Some(_) => "the real clock cannot judge it",
            None => "only the host's scheduler is held to it",
        };
        Some(format!("{} (no failure: {why})", violation.text))
    }
}

/// Writes each promise's verdict, and its worst breach or `all` that were reported.
pub fn write(out: &mut impl Write, report: &Report, all: bool) -> fmt::Result {
    if let Some(why) = &report.unchecked {
        let text = fill(&format!("not checked: {why}."), "  ");
        return writeln!(out, "\n{} {}", bold("Promises:"), text.trim_start());
    }
    let mut table = Table::new(["<Promises", "<", "checked", "<"]);
    for verdict in &report.promises {
        let mut breaches = report.violations.iter().filter(|violation| violation.promise == verdict.name);
        let is_binding = breaches.clone().any(|violation| violation.binding);
        let text = |violation: &Violation| {
            violation.text.split_once(": ").map_or(&*violation.text, |(_, rest)| rest).to_owned()
        };
        let word = if is_binding { "BROKEN" } else { verdict.word() };
        let detail = breaches.next().map_or(verdict.meaning.into(), text);
        table.row([verdict.name.into(), word.into(), verdict.coverage(), detail]);
        breaches
            .filter(|_| all)
            .for_each(|it| table.row([String::new(), String::new(), String::new(), text(it)]));
    }
    if table.is_empty() {
        return Ok(());
    }
    write!(out, "\n{table}")?;
    let unmade: Vec<_> = report.promises.iter().filter(|it| !it.made).map(|it| it.name).collect();
    let unmade = match unmade.len() {
        0 => None,
        all if all == report.promises.len() => Some("This policy makes none of these promises.".into()),
        _ => Some(format!("With these switches it does not promise: {}.", unmade.join(", "))),
    };
    let late = report.late_ns.filter(|&late| late > Nanos::ZERO);
    let late = late.map(|late| format!("The bounds allow for timers that came up to {} late.", time(late)));
    unmade.iter().chain(&late).try_for_each(|note| writeln!(out, "{}", fill(note, "  ")))
}
