//! One run, from a checked scenario to its report.

use std::ops::ControlFlow;

use lagvisor_abi::{Record, Source};

use crate::analysis::Analysis;
use crate::error::{Error, Result};
use crate::interrupt;
use crate::launch::{self, Target};
use crate::output::{self, Progress};
use crate::report::{Report, units};
use crate::scenario::Setup;

/// Watches a run beside its analysis, as a trace's writer does.
pub trait Observer {
    /// Takes a record that counts, just after `analysis` has. Its CPUs and tasks exist. An error ends the run.
    fn observe(&mut self, source: Source, record: &Record, analysis: &Analysis<'_>) -> Result<()>;
}

/// A scenario, and where it will run.
#[derive(Clone)]
pub struct Experiment {
    pub setup: Setup,
    pub target: Target,
}

/// What came of a run that started.
pub struct Outcome {
    pub report: Report,
    /// What ended it early: the platform's error, or an observer's.
    pub error: Option<Error>,
}

impl Experiment {
    pub fn new(mut setup: Setup, target: Target) -> Self {
        setup.kernels_mut().for_each(|kernel| kernel.clock = target.clock());
        Self { setup, target }
    }

    /// Runs it. An error means that there is nothing at all to report.
    pub fn run(&self, observers: &mut [&mut dyn Observer]) -> Result<Outcome> {
        self.analyse(observers, |sink| launch::run(self.target, &self.setup.plan, sink))
    }

    /// Likewise, with the records that `source` gives its sink in place of a launch.
    pub fn analyse(
        &self,
        observers: &mut [&mut dyn Observer],
        source: impl FnOnce(&mut launch::Sink<'_>) -> Result<()>,
    ) -> Result<Outcome> {
        let mut analysis = Analysis::new(&self.setup);
        let (mut started, mut error) = (false, None);
        let launched = source(&mut |source, record| {
            started = true;
            if analysis.observe(source, &record) && error.is_none() {
                error = observers.iter_mut().try_for_each(|it| it.observe(source, &record, &analysis)).err();
            }
            if error.is_some() || interrupt::requested() {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
        match error.or(launched.err()) {
            Some(error) if !started => Err(error),
            error => Ok(Outcome { report: analysis.finish(self.target.into()), error }),
        }
    }

    /// An observer that shows how far the run has come.
    pub fn progress(&self) -> impl Observer + use<> {
        ProgressBar { bar: Progress::new(), duration: self.setup.plan.duration, records: 0 }
    }
}

impl Outcome {
    /// Whether the run ended before its time for a reason outside its scenario.
    pub fn was_cut_short(&self) -> bool {
        self.error.is_some() || matches!(self.report.ending, Some("interrupted" | "failed"))
    }

    /// Prints the warnings, and fails if the run did.
    pub fn verdict(&self) -> Result<()> {
        self.report.warnings.iter().for_each(|warning| output::say("warning", warning));
        self.report.excused_breach().into_iter().for_each(|breach| output::say("warning", breach));
        match (&self.error, &self.report.failures[..]) {
            (Some(error), _) => Err(error.clone()),
            (None, []) => Ok(()),
            (None, failures) => Err(Error::failed(failures.join("\n  and "))),
        }
    }
}

struct ProgressBar {
    bar: Progress,
    duration: lagvisor_sched::Nanos,
    records: u64,
}

impl Observer for ProgressBar {
    fn observe(&mut self, _: Source, _: &Record, analysis: &Analysis<'_>) -> Result<()> {
        self.records += 1;
        if self.records.is_multiple_of(256) {
            let caption =
                || format!("{} of at most {}", units::time(analysis.now()), units::time(self.duration));
            self.bar.show(analysis.now().0 as f64 / self.duration.0 as f64, caption);
        }
        Ok(())
    }
}
