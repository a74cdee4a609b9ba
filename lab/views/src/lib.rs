//! Draws runs as they go, for `--html`, `--perfetto` and `--pcap`.

#![expect(missing_docs, reason = "only the lab uses this crate")]

pub mod page;
pub mod pcap;
pub mod plot;
pub mod ratio_plot;
pub mod timeline;

use std::fmt::Display;
use std::io::Write;

use lagvisor_abi::Clock;
use lagvisor_analysis::story::{LongestWaits, Names, Story};
use lagvisor_analysis::{Focus, Observer};
use lagvisor_base::error::{Error, Result};
use lagvisor_experiment::{Experiment, Outcome};
use lagvisor_report::Report;
use lagvisor_scenario::{Launcher, Setup};

use crate::page::Page;
use crate::timeline::{Layout, MarkBuffer, Perfetto, Recording, RunTimeline, Timeline};

/// A pick is explained with a record for each candidate, so a kernel with more tasks a CPU is not asked to.
const MOST_EXPLAINED: usize = 32;

/// The page and the Perfetto export of one or more runs.
pub struct Views<W> {
    page: Option<(Page, W)>,
    perfetto: Option<Perfetto<W>>,
}

impl<W> Default for Views<W> {
    fn default() -> Self {
        Self { page: None, perfetto: None }
    }
}

impl<W: Write> Views<W> {
    /// Draws each one that is given an output.
    pub fn new(page: Option<W>, perfetto: Option<W>) -> Result<Self> {
        Ok(Self {
            page: page.map(|out| (Page::default(), out)),
            perfetto: perfetto.map(Perfetto::new).transpose()?,
        })
    }

    pub fn are_wanted(&self) -> bool {
        self.page.is_some() || self.perfetto.is_some()
    }

    /// Has `experiment` record the numbers behind its decisions, where that changes nothing but its speed.
    pub fn prepare(&self, experiment: &mut Experiment) {
        if self.page.is_some() && experiment.target.clock() == Clock::Modelled {
            for kernel in experiment.setup.kernels_mut() {
                kernel.explain = kernel.tasks.len() <= MOST_EXPLAINED * kernel.topology.cpu_count();
            }
        }
    }

    /// Runs `experiment` under `observers`, and draws it.
    pub fn run(
        &mut self,
        experiment: &Experiment,
        launch: Launcher,
        observers: Vec<&mut dyn Observer>,
    ) -> Result<Outcome> {
        if !self.are_wanted() {
            return experiment.run(launch, &mut { observers });
        }
        let run = |own: &mut [&mut dyn Observer]| {
            let mut all: Vec<&mut dyn Observer> = Vec::new();
            observers.into_iter().for_each(|observer| all.push(observer));
            own.iter_mut().for_each(|observer| all.push(&mut **observer));
            experiment.run(launch, &mut all)
        };
        Ok(self.watch(&experiment.setup, &Focus::all(&experiment.setup), run)?.0)
    }

    /// Draws the records of `setup` that `run` gives its observers, and finds the longest waits in `focus`.
    pub fn watch(
        &mut self,
        setup: &Setup,
        focus: &Focus,
        run: impl FnOnce(&mut [&mut dyn Observer]) -> Result<Outcome>,
    ) -> Result<(Outcome, Vec<Story>)> {
        let mut waits = LongestWaits::new(setup, focus.clone());
        let mut drawn = self.timeline(|| Layout::of(setup)).map(|timeline| RunTimeline::new(timeline, setup));
        let outcome = match &mut drawn {
            Some(drawn) => run(&mut [&mut waits, drawn]),
            None => run(&mut [&mut waits]),
        }?;
        let (recording, stories) = (drawn.and_then(|it| it.timeline.finish(setup.policy())), waits.finish());
        self.add(&outcome.report, recording, &stories, setup);
        Ok((outcome, stories))
    }

    /// The timeline of the next run, if one is wanted.
    pub fn timeline(&mut self, layout: impl FnOnce() -> Layout) -> Option<Timeline<'_>> {
        self.are_wanted().then(|| {
            Timeline::new(
                layout(),
                self.page.is_some().then(MarkBuffer::default),
                self.perfetto.as_mut().map(|it| it as _),
            )
        })
    }

    /// Adds what came of that timeline to the page.
    pub fn add(
        &mut self,
        report: &Report,
        recording: Option<Recording>,
        stories: &[Story],
        names: &dyn Names,
    ) {
        if let Some(perfetto) = &mut self.perfetto {
            report.warnings.iter().for_each(|warning| perfetto.warn(warning));
        }
        if let Some(((page, _), recording)) = self.page.as_mut().zip(recording) {
            page.add(report, recording, stories, names);
        }
    }

    /// Finishes both, and hands each output to `close`. The page also shows the `tables`.
    pub fn finish(self, tables: impl Display, close: impl Fn(W) -> Result<()>) -> Result<()> {
        let page = self.page.map_or(Ok(()), |(page, mut out)| {
            page.write(&mut out, &tables.to_string()).map_err(Error::output)?;
            close(out)
        });
        self.perfetto.map_or(Ok(()), |perfetto| close(perfetto.finish()?)).and(page)
    }
}
