//! One run, from a checked scenario to its report; and what is made of many runs.

#![expect(missing_docs, reason = "only the lab uses this crate")]

pub mod marking;
mod policy_faults;
pub mod sample;
pub mod shares;
pub mod statistics;
pub mod suite;
pub mod trials;

use std::ops::ControlFlow;

use lagvisor_analysis::{Analysis, Focus, Observer};
use lagvisor_base::error::{Error, Result};
use lagvisor_report::Report;
use lagvisor_scenario::{Launcher, Setup, Sink, Target};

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
        setup.linux = target.linux();
        Self { setup, target }
    }

    /// Runs it. An error means that there is nothing at all to report.
    pub fn run(&self, launch: Launcher, observers: &mut [&mut dyn Observer]) -> Result<Outcome> {
        let (target, plan) = (self.target, &self.setup.plan);
        if let Some(port) = plan.switch.ports.first().filter(|_| target != Target::Serve) {
            let help = format!("use `lagvisor serve --socket {}.sock`, with this scenario", port.name);
            return Err(Error::input("a scenario with a [[port]] must be served").help(help));
        }
        self.analyse(&Focus::all(&self.setup), observers, |sink| {
            policy_faults::watch(target, plan, sink, |sink| launch(target, plan, sink))
        })
    }

    /// Likewise, with the records that `source` gives its sink in place of a launch.
    pub fn analyse(
        &self,
        focus: &Focus,
        observers: &mut [&mut dyn Observer],
        source: impl FnOnce(&mut Sink<'_>) -> Result<()>,
    ) -> Result<Outcome> {
        let mut analysis = Analysis::new(&self.setup, focus);
        let (mut started, mut error) = (false, None);
        let launched = source(&mut |source, records| {
            started |= !records.is_empty();
            analysis.take(source, records, observers, &mut error);
            if error.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        analysis.end(observers);
        match error.or(launched.err()) {
            Some(error) if !started => Err(error),
            error => Ok(Outcome { report: analysis.finish(self.target.into()), error }),
        }
    }
}

impl Outcome {
    /// Whether the run ended before its time for a reason outside its scenario.
    pub fn was_cut_short(&self) -> bool {
        let is_server = self.report.net.as_ref().is_some_and(|net| !net.ports.is_empty());
        match self.report.ending {
            Some("interrupted") if is_server => self.error.is_some(),
            ending => self.error.is_some() || matches!(ending, Some("interrupted" | "failed")),
        }
    }
}
