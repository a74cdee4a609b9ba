//! What the user sees of one run: its progress, and then its warnings and its status.

use lagvisor_abi::{Record, Source};
use lagvisor_analysis::{Analysis, Observer};
use lagvisor_base::error::{Error, Result};
use lagvisor_base::units;
use lagvisor_experiment::{Experiment, Outcome};
use lagvisor_sched::Nanos;

use crate::output;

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
