//! Draws runs as they go, for `--html` and `--perfetto`.

use std::fmt::Display;

use crate::error::Result;
use crate::experiment::{Experiment, Observer, Outcome};
use crate::launch::Target;
use crate::page::Page;
use crate::report::Report;
use crate::scenario::Setup;
use crate::story::{Names, RunWitness, Story};
use crate::timeline::{Cast, Perfetto, Recording, Reel, RunTimeline, Timeline};

/// A pick is explained with a record for each candidate, so a kernel with more tasks a CPU is not asked to.
const MOST_EXPLAINED: usize = 32;

/// The pictures of one or more runs.
#[derive(Default)]
pub struct Views {
    page: Option<Page>,
    perfetto: Option<Perfetto>,
}

impl Views {
    pub fn new(page: Option<Page>, perfetto: Option<Perfetto>) -> Self {
        Self { page, perfetto }
    }

    pub fn are_wanted(&self) -> bool {
        self.page.is_some() || self.perfetto.is_some()
    }

    /// Has `experiment` record the numbers behind its decisions, where that changes nothing but its speed.
    pub fn prepare(&self, experiment: &mut Experiment) {
        if self.page.is_some() && experiment.target == Target::Sim {
            for kernel in experiment.setup.kernels_mut() {
                kernel.explain = kernel.tasks.len() <= MOST_EXPLAINED * kernel.topology.cpu_count();
            }
        }
    }

    /// Runs `experiment` under `observers`, and draws it.
    pub fn run(&mut self, experiment: &Experiment, observers: Vec<&mut dyn Observer>) -> Result<Outcome> {
        if !self.are_wanted() {
            return experiment.run(&mut { observers });
        }
        let run = |own: &mut [&mut dyn Observer]| {
            let mut all: Vec<&mut dyn Observer> = Vec::new();
            observers.into_iter().for_each(|observer| all.push(observer));
            own.iter_mut().for_each(|observer| all.push(&mut **observer));
            experiment.run(&mut all)
        };
        Ok(self.watch(&experiment.setup, run)?.0)
    }

    /// Draws the records of `setup` that `run` gives its observers, and tells of their longest waits.
    pub fn watch(
        &mut self,
        setup: &Setup,
        run: impl FnOnce(&mut [&mut dyn Observer]) -> Result<Outcome>,
    ) -> Result<(Outcome, Vec<Story>)> {
        let mut witness = RunWitness::new(setup);
        let mut drawn = self.timeline(|| Cast::of(setup)).map(|timeline| RunTimeline::new(timeline, setup));
        let outcome = match &mut drawn {
            Some(drawn) => run(&mut [&mut witness, drawn]),
            None => run(&mut [&mut witness]),
        }?;
        let end = outcome.report.elapsed_ns;
        let (recording, stories) =
            (drawn.and_then(|it| it.timeline.finish(end, setup.policy())), witness.finish(end));
        self.add(&outcome.report, recording, &stories, setup);
        Ok((outcome, stories))
    }

    /// The timeline of the next run, if one is wanted.
    pub fn timeline(&mut self, cast: impl FnOnce() -> Cast) -> Option<Timeline<'_>> {
        self.are_wanted()
            .then(|| Timeline::new(cast(), self.page.is_some().then(Reel::new), self.perfetto.as_mut()))
    }

    /// Adds what came of that timeline to the page.
    pub fn add(
        &mut self,
        report: &Report,
        recording: Option<Recording>,
        stories: &[Story],
        names: &dyn Names,
    ) {
        if let Some((page, recording)) = self.page.as_mut().zip(recording) {
            page.add(report, recording, stories, names);
        }
    }

    /// Gives each file its name. The page also shows the `tables`.
    pub fn finish(self, tables: impl Display, cut_short: bool) -> Result<()> {
        let page = self.page.map_or(Ok(()), |page| page.finish(&tables.to_string(), cut_short));
        self.perfetto.map_or(Ok(()), |perfetto| perfetto.finish(cut_short)).and(page)
    }
}
