//! What the user sees of one run: its progress and what its policy prints, and then its warnings and its status.

use lagvisor_abi::{Entry, Record, Source};
use lagvisor_analysis::story::{Names, words};
use lagvisor_analysis::{Analysis, Observer, PrintedLines};
use lagvisor_base::error::{Error, Result};
use lagvisor_base::units;
use lagvisor_experiment::{Experiment, Outcome};
use lagvisor_scenario::Setup;
use lagvisor_sched::{Event, Nanos};

use crate::output;

/// The most lines of a policy's that a run prints.
const MOST_SHOWN: u64 = 200;

/// Prints the warnings, and fails if the run did.
pub fn verdict(outcome: &Outcome) -> Result<()> {
    output::warn(&outcome.report.warnings);
    output::warn(outcome.report.excused_breach());
    match (&outcome.error, &outcome.report.failures[..]) {
        (Some(error), _) => Err(error.clone()),
        (None, []) => Ok(()),
        (None, failures) => Err(Error::failed(failures.join("\n  and "))),
    }
}

/// An observer that shows how far the run has come.
pub fn progress(experiment: &Experiment) -> impl Observer + use<> {
    ProgressBar { duration: experiment.setup.plan.duration, records: 0 }
}

struct ProgressBar {
    duration: Nanos,
    records: u64,
}

impl Observer for ProgressBar {
    fn observe(&mut self, _: Source, _: &Record, analysis: &Analysis<'_>) -> Result<()> {
        self.records += 1;
        if self.records.is_multiple_of(256) {
            let caption =
                || format!("{} of at most {}", units::time(analysis.now()), units::time(self.duration));
            output::progress(analysis.now().0 as f64 / self.duration.0 as f64, caption);
        }
        Ok(())
    }
}

/// An observer that shows on standard error the first lines that a policy prints.
pub fn prints(setup: &Setup) -> impl Observer {
    Prints { setup, lines: PrintedLines::default(), count: 0 }
}

struct Prints<'a> {
    setup: &'a Setup,
    lines: PrintedLines,
    count: u64,
}

impl Observer for Prints<'_> {
    fn observe(&mut self, source: Source, record: &Record, _: &Analysis<'_>) -> Result<()> {
        if matches!(record.entry, Entry::Sched(Event::Text { .. })) && self.count <= MOST_SHOWN {
            self.show(source, record);
        }
        Ok(())
    }
}

impl Prints<'_> {
    #[cold]
    fn show(&mut self, source: Source, record: &Record) {
        for line in self.lines.take(source, record, self.setup.plan.kernel(source)) {
            self.count += 1;
            if self.count > MOST_SHOWN {
                let rest = "`lagvisor explain` shows them all, and takes --from and --to";
                output::say("note", format_args!("the policy prints more than {MOST_SHOWN} lines; {rest}"));
                break;
            }
            output::say(
                &format!("{}, {}", words::instant(record.at), self.setup.cpu(source, record.cpu)),
                line,
            );
        }
    }
}
