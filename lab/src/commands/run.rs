//! `lagvisor run`: one scenario, once.

use std::fs;
use std::path::{Path, PathBuf};

use clap::Args;

use super::network::NetworkOptions;
use super::options::{Platform, PlatformOptions, ReportOptions, ScenarioOptions};
use super::pictures::PictureOptions;
use crate::error::{Error, Result};
use crate::experiment::{Experiment, Observer};
use crate::interrupt;
use crate::output::OutputFile;
use crate::pcap::PcapWriter;
use crate::report::Summary;
use crate::scenario::Scenario;
use crate::text::shell_word;
use crate::trace::TraceWriter;

#[derive(Args)]
pub struct Run {
    /// A built-in scenario, a file, or - for standard input
    #[arg(default_value = "stream")]
    scenario: String,
    /// The policy of the host and every guest, or `baseline` for the scenario's [baseline]
    #[arg(long, value_name = "NAME")]
    policy: Option<String>,
    #[command(flatten)]
    changes: ScenarioOptions,
    #[command(flatten)]
    platform: PlatformOptions,
    #[command(flatten)]
    report: ReportOptions,
    /// Write every event to FILE, as Linux's ftrace prints them
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    pictures: PictureOptions,
    #[command(flatten)]
    network: NetworkOptions,
}

impl Run {
    pub fn run(self) -> Result<()> {
        let mut setup =
            Scenario::load(&self.scenario)?.resolve(&self.changes.changes(self.policy.as_deref())?)?;
        let target = self.platform.target(Platform::Qemu, setup.plan.host.topology.cpu_count())?;
        self.network.apply(&mut setup, target)?;
        let mut experiment = Experiment::new(setup, target);

        interrupt::catch();
        let files = [Some(Path::new(&self.scenario)), self.trace.as_deref(), self.network.pcap()];
        let mut views = self.pictures.create(&files.into_iter().flatten().collect::<Vec<_>>())?;
        views.prepare(&mut experiment);
        let mut trace =
            self.trace.as_ref().map(|path| TraceWriter::new(self.create(path)?, &experiment)).transpose()?;
        let snaplen = experiment.setup.plan.switch.capture;
        let mut pcap =
            self.network.pcap().map(|path| PcapWriter::new(self.create(path)?, snaplen)).transpose()?;
        let mut progress = experiment.progress();
        let mut observers: Vec<&mut dyn Observer> = vec![&mut progress];
        observers.extend(trace.as_mut().map(|trace| trace as &mut dyn Observer));
        observers.extend(pcap.as_mut().map(|pcap| pcap as &mut dyn Observer));
        let mut outcome = views.run(&experiment, observers)?;

        let written = trace.map_or(Ok(()), |trace| trace.finish(outcome.was_cut_short()));
        let written = written.and(pcap.map_or(Ok(()), |pcap| pcap.finish(outcome.was_cut_short())));
        if outcome.report.about.next.is_empty() {
            outcome.report.about.next = self.next_steps();
        }
        let tables = Summary { report: &outcome.report, all: false };
        let written = written.and(views.finish(tables, outcome.was_cut_short()));
        self.report.print(&outcome.report)?;
        outcome.verdict().and(written)
    }

    /// What to try after a scenario that suggests nothing itself.
    fn next_steps(&self) -> Vec<String> {
        let (name, commands) = (
            shell_word(&self.scenario),
            [("compare", ""), ("explain", ""), ("sweep", " --vary sched.slice=1ms,3ms,10ms")],
        );
        let lines = commands.map(|(command, options)| format!("lagvisor {command} {name}{options}"));
        if self.scenario == "-" { Vec::new() } else { lines.into() }
    }

    /// Starts an output file, unless it would replace the scenario.
    fn create(&self, path: &Path) -> Result<OutputFile> {
        if fs::canonicalize(path)
            .is_ok_and(|path| fs::canonicalize(&self.scenario).is_ok_and(|it| it == path))
        {
            return Err(Error::input(format!(
                "{} is the scenario, and would be overwritten",
                path.display()
            )));
        }
        OutputFile::create(path)
    }
}
