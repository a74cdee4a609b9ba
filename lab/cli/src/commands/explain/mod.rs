//! `lagvisor explain`: a run's decisions, with the numbers and reasons that the scheduler recorded.

mod decision;
mod printer;

use clap::Args;
use lagvisor_analysis::Focus;
use lagvisor_analysis::story::LongestWaits;
use lagvisor_base::error::{Error, Result};
use lagvisor_base::terminal::bold;
use lagvisor_base::units::{plural, time};
use lagvisor_experiment::Experiment;
use lagvisor_scenario::{IgnoredSettings, Setup, values};
use lagvisor_sched::Nanos;

use self::printer::Printer;
use super::focus::FocusOptions;
use super::options::{Platform, PlatformOptions, ScenarioOptions};
use crate::system::{self, interrupt};
use crate::{output, running};

#[derive(Args)]
pub struct Explain {
    /// A built-in scenario, a file, or - for standard input
    scenario: String,
    /// The policy of the host and every guest: a name, a FILE.rhai, or `baseline` for the scenario's [baseline]
    #[arg(long, value_name = "NAME")]
    policy: Option<String>,
    /// Find the longest wait, and tell its story
    #[arg(long)]
    worst: bool,
    /// Stop after this many decisions; 0 for no limit
    #[arg(long, value_name = "N", default_value_t = 100, conflicts_with = "worst")]
    limit: u64,
    #[command(flatten)]
    focus: FocusOptions,
    #[command(flatten)]
    changes: ScenarioOptions,
    #[command(flatten)]
    platform: PlatformOptions,
}

impl Explain {
    pub fn run(self) -> Result<()> {
        let mut setup = self
            .changes
            .scenario(&self.scenario, &[])?
            .resolve(&self.changes.changes(self.policy.as_deref())?)?;
        let focus = self.focus(&setup)?;
        let target = self.platform.target(Platform::Sim, setup.plan.host.topology.cpu_count())?;
        output::warn(IgnoredSettings::of(&setup).check(&[target])?);
        setup.kernels_mut().for_each(|kernel| kernel.explain = true);
        // No figure is shown, so a run that ends early has nothing to be warned of.
        (setup.score, setup.warmup) = (None, Nanos::ZERO);
        if !self.worst {
            setup.plan.duration = setup.plan.duration.min(focus.window.end);
        }
        let experiment = Experiment::new(setup, target);

        interrupt::catch();
        let setup = &experiment.setup;
        let heading = bold(&setup.about.heading(&setup.name));
        let heading =
            format!("{heading}\nOn {target}; policy {}, seed {}\n\n", setup.policy(), setup.plan.host.seed);
        if self.worst {
            worst(&experiment, &focus, &heading)
        } else {
            self.print_decisions(&experiment, &focus, heading)
        }
    }

    fn focus(&self, setup: &Setup) -> Result<Focus> {
        let (mut selection, duration) = (self.focus.selection(values::time)?, setup.plan.duration);
        if let Some(from) = selection.from.filter(|&from| from > duration) {
            let cause = format!("--from {from} is after the run, which takes at most {}", time(duration));
            return Err(Error::input(cause).help("make it longer with --duration"));
        }
        if !self.worst {
            selection.from.get_or_insert_default();
        }
        // Instants are shown to the microsecond, so `--to` takes in all of the one that it names.
        selection.to = selection.to.map(|to| to + Nanos::micros(1));
        selection.focus(setup)
    }

    fn print_decisions(&self, experiment: &Experiment, focus: &Focus, heading: String) -> Result<()> {
        let limit = if self.limit == 0 { u64::MAX } else { self.limit };
        let mut printer = Printer::new(&experiment.setup, focus, limit, heading);
        let outcome = experiment.run(system::launch, &mut [&mut printer])?;
        let stopped_it = printer.has_stopped();
        let printed = printer.finish()?;
        if let Some(next) = printed.next {
            let (limit, next) = (plural(limit as usize, "decision"), Nanos(next.0 / 1000 * 1000));
            let more = format!("--from {next} goes on, and --limit 0 shows all");
            output::say("note", format_args!("stopped after {limit}; {more}"));
        } else if printed.count == 0 {
            output::say("note", "no decision was taken there and then");
        }
        if stopped_it { Ok(()) } else { running::verdict(&outcome) }
    }
}

fn worst(experiment: &Experiment, focus: &Focus, heading: &str) -> Result<()> {
    let setup = &experiment.setup;
    let mut waits = LongestWaits::new(setup, focus.clone());
    let outcome = experiment.run(system::launch, &mut [&mut running::progress(experiment), &mut waits])?;
    let stories: Vec<_> = waits.finish().iter().map(|it| it.text(setup)).collect();
    let text = if stories.is_empty() { "No task waited for a CPU.\n".into() } else { stories.join("\n") };
    output::print(format_args!("{heading}{text}"))?;
    running::verdict(&outcome)
}
