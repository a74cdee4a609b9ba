//! `lagvisor run`: one scenario, once.

use std::path::PathBuf;

use clap::Args;
use lagvisor_analysis::Observer;
use lagvisor_base::error::Result;
use lagvisor_base::text::shell_word;
use lagvisor_experiment::Experiment;
use lagvisor_scenario::{IgnoredSettings, Setup, Target};
use lagvisor_trace::TraceWriter;
use lagvisor_views::pcap::PcapWriter;

use super::network::NetworkOptions;
use super::options::{Platform, PlatformOptions, ReportOptions, ScenarioOptions};
use super::timelines::TimelineOptions;
use crate::files::{Kind, OutputFile};
use crate::running;
use crate::system::{self, interrupt};

#[derive(Args)]
pub struct Run {
    /// A built-in scenario, a file, or - for standard input
    #[arg(default_value = "stream")]
    scenario: String,
    /// The policy of the host and every guest: a name, a FILE.rhai, or `baseline` for the scenario's [baseline]
    #[arg(long, value_name = "NAME")]
    policy: Option<String>,
    #[command(flatten)]
    changes: ScenarioOptions,
    #[command(flatten)]
    platform: PlatformOptions,
    #[command(flatten)]
    outputs: RunOutputs,
}

/// What is written of one run, and how the outside reaches it.
#[derive(Args)]
pub struct RunOutputs {
    #[command(flatten)]
    report: ReportOptions,
    /// Write every event to FILE, as Linux's ftrace prints them
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    timelines: TimelineOptions,
    #[command(flatten)]
    network: NetworkOptions,
}

impl Run {
    pub fn run(self) -> Result<()> {
        let setup = self
            .changes
            .scenario(&self.scenario, &[])?
            .resolve(&self.changes.changes(self.policy.as_deref())?)?;
        let usual = if setup.plan.script().is_some() { Platform::Sim } else { Platform::Qemu };
        let target = self.platform.target(usual, setup.plan.host.topology.cpu_count())?;
        let experiment = self.outputs.prepare(setup, target)?;
        let progress = running::progress(&experiment);
        self.outputs.run(experiment, progress, self.next_steps())
    }

    /// What to try after a scenario that suggests nothing itself.
    fn next_steps(&self) -> Vec<String> {
        let name = shell_word(&self.scenario);
        let lines = [
            format!("lagvisor compare {name}"),
            format!("lagvisor explain {name} --worst"),
            format!("lagvisor sweep {name} --vary sched.slice=1ms,3ms,10ms"),
        ];
        if self.scenario == "-" { Vec::new() } else { lines.into() }
    }
}

impl RunOutputs {
    /// Checks `setup` for `target`, and writes these options into it.
    pub fn prepare(&self, mut setup: Setup, target: Target) -> Result<Experiment> {
        setup.warnings = IgnoredSettings::of(&setup).check(&[target])?;
        self.network.apply(&mut setup, target)?;
        Ok(Experiment::new(setup, target))
    }

    /// Runs `experiment` while `progress` watches, and writes every output.
    pub fn run(
        &self,
        mut experiment: Experiment,
        mut progress: impl Observer,
        next_steps: Vec<String>,
    ) -> Result<()> {
        interrupt::catch();
        let mut views = self.timelines.create()?;
        views.prepare(&mut experiment);
        let trace = self.trace.as_deref().map(|path| OutputFile::create(path, Kind::Trace)).transpose()?;
        let pcap = self.network.pcap().map(|path| OutputFile::create(path, Kind::Pcap)).transpose()?;
        let mut trace = trace.map(|file| TraceWriter::new(file, &experiment)).transpose()?;
        let mut pcap =
            pcap.map(|file| PcapWriter::new(file, experiment.setup.plan.switch.capture)).transpose()?;
        let mut prints = running::prints(&experiment.setup);
        let mut observers: Vec<&mut dyn Observer> = vec![&mut progress, &mut prints];
        observers.extend(trace.as_mut().map(|trace| trace as &mut dyn Observer));
        observers.extend(pcap.as_mut().map(|pcap| pcap as &mut dyn Observer));
        let mut outcome = views.run(&experiment, system::launch, observers)?;
        drop(progress);

        let written = trace.map_or(Ok(()), |trace| trace.finish()?.finish(outcome.was_cut_short()));
        let written = written.and(pcap.map_or(Ok(()), |pcap| pcap.finish()?.finish(outcome.was_cut_short())));
        if outcome.report.about.next.is_empty() {
            outcome.report.about.next = next_steps;
        }
        let tables = self.report.tables(&outcome.report);
        let written = written.and(views.finish(tables, |file| file.finish(outcome.was_cut_short())));
        self.report.print(&outcome.report)?;
        running::verdict(&outcome).and(written)
    }
}
