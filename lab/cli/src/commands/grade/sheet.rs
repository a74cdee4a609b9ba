//! The marks as a table, as CSV and as JSON. Other programs read the last two: add to them, but change nothing.

use std::fmt;

use lagvisor_base::table::{Table, csv_line, fill};
use lagvisor_base::terminal::{as_typed, bold};
use lagvisor_base::text::{one_line, printable};
use lagvisor_experiment::marking::{Mark, Marks};
use lagvisor_report::Platform;
use lagvisor_scenario::Target;
use lagvisor_scenario::assignment::{Assignment, Goal, Test};
use serde_json::{Value, json};

pub struct Sheet<'a> {
    /// The assignment's file.
    pub name: &'a str,
    pub assignment: &'a Assignment,
    /// Each policy as it was given, and its marks.
    pub submissions: Vec<(String, Marks)>,
}

impl Sheet<'_> {
    pub fn json(&self) -> Value {
        let test = |(test, mark): (&Test, &Mark)| {
            let (at_least, at_most, promise) = match &test.goal {
                Goal::Figure(bounds) => (bounds.at_least, bounds.at_most, None),
                Goal::Promise(name) => (None, None, Some(name)),
            };
            let figure = mark.figure.as_ref();
            json!({
                "name": test.name, "points": mark.points, "out_of": test.points, "pass": mark.reason.is_none(),
                "value": figure.and_then(|it| it.value), "unit": figure.map(|it| it.unit),
                "at_least": at_least, "at_most": at_most, "promise": promise,
                "reason": mark.reason, "command": mark.command,
            })
        };
        let submission = |(policy, marks): &(String, Marks)| {
            json!({
                "policy": policy, "points": marks.points(), "out_of": self.assignment.points(), "error": marks.error,
                "tests": self.assignment.tests.iter().zip(&marks.tests).map(test).collect::<Vec<_>>(),
            })
        };
        let Platform { platform, clock, .. } = Target::Sim.into();
        json!({
            "version": lagvisor_report::VERSION, "platform": platform, "clock": clock,
            "assignment": self.name, "title": self.assignment.title,
            "submissions": self.submissions.iter().map(submission).collect::<Vec<_>>(),
        })
    }

    pub fn csv(&self) -> String {
        let first = ["policy", "points", "out_of"].map(String::from);
        let mut csv =
            csv_line(first.into_iter().chain(self.test_titles()).chain(["error", "lost"].map(String::from)));
        for (policy, marks) in &self.submissions {
            let first = [policy.clone(), marks.points().to_string(), self.assignment.points().to_string()];
            let points = marks.tests.iter().map(|mark| mark.points.to_string());
            let lost: Vec<_> = match &marks.error {
                Some(_) => vec![marks.tests[0].command.clone()],
                None => self
                    .losses(marks)
                    .map(|(title, reason, command)| format!("{title}: {reason}: {command}"))
                    .collect(),
            };
            let last =
                [marks.error.clone().unwrap_or_default(), lost.join(" | ")].map(|text| one_line(&text));
            csv += &csv_line(first.into_iter().chain(points).chain(last));
        }
        csv
    }

    fn test_titles(&self) -> impl Iterator<Item = String> {
        (1..).zip(&self.assignment.tests).map(|(number, test)| format!("{number} {}", test.name))
    }

    /// The title of each test that was lost, the reason, and the command that shows it.
    fn losses<'m>(&self, marks: &'m Marks) -> impl Iterator<Item = (String, &'m str, &'m str)> {
        let loss = |(title, mark): (String, &'m Mark)| Some((title, mark.reason.as_deref()?, &*mark.command));
        self.test_titles().zip(&marks.tests).filter_map(loss)
    }

    fn tables(&self) -> [Table; 2] {
        let mut tests = Table::new(["<Test", "points"]);
        for (title, test) in self.test_titles().zip(&self.assignment.tests) {
            tests.row([title, test.points.to_string()]);
        }
        let numbers = (1..=self.assignment.tests.len()).map(|number| number.to_string());
        let mut policies = Table::new(
            ["<Policy", "points"].map(String::from).into_iter().chain(numbers).chain(["<".into()]),
        );
        for (policy, marks) in &self.submissions {
            let first = [policy.clone(), format!("{} of {}", marks.points(), self.assignment.points())];
            let points = marks.tests.iter().map(|mark| mark.points.to_string());
            policies.row(
                first
                    .into_iter()
                    .chain(points)
                    .chain(marks.error.as_ref().map(|_| "could not be run".into())),
            );
        }
        [tests, policies]
    }
}

impl fmt::Display for Sheet<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let title = self.assignment.title.as_ref().map(|title| format!(": {title}")).unwrap_or_default();
        writeln!(f, "{}\nMarked on {}", bold(&one_line(&format!("{}{title}", self.name))), Target::Sim)?;
        self.tables().iter().try_for_each(|table| write!(f, "\n{table}"))?;
        for (policy, marks) in &self.submissions {
            if let Some(error) = &marks.error {
                writeln!(f, "\n{}", bold(&format!("{} could not be run", one_line(policy))))?;
                printable(error).lines().try_for_each(|line| writeln!(f, "  {line}"))?;
                writeln!(f, "    {}", one_line(&as_typed(&marks.tests[0].command)))?;
            } else if marks.points() < self.assignment.points() {
                writeln!(f, "\n{}", bold(&format!("{} lost", one_line(policy))))?;
                for (title, reason, command) in self.losses(marks) {
                    let (reason, command) = (fill(&one_line(reason), "    "), one_line(&as_typed(command)));
                    writeln!(f, "  {}\n{reason}\n    {command}", one_line(&title))?;
                }
            }
        }
        Ok(())
    }
}
