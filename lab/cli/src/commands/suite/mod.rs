//! `lagvisor suite`: one policy against others, over many workloads.

mod export;
mod results;
mod sides;
mod text;

use std::io::Write;
use std::mem;
use std::path::PathBuf;

use clap::Args;
use lagvisor_abi::Costs;
use lagvisor_base::error::{Error, Result};
use lagvisor_experiment::suite::{Measure, Runs, Workload};
use lagvisor_scenario::{Changes, Scenario, Setup, builtin, linux};
use lagvisor_sched::Mechanism;
use lagvisor_views::Views;

use self::results::{Origin, Results, Trial};
use self::sides::{Side, SideOptions};
use super::batch::{Batch, runs};
use super::compare::ablation;
use super::options::{PlatformOptions, ScenarioOptions, command_line};
use crate::files::{Kind, OutputFile};
use crate::output;

/// The name that stands for every scenario of the built-in suite.
const BUILT_IN: &str = "built-in";

#[derive(Args)]
pub struct Suite {
    /// Scenarios, of which each is a workload, and so is each of its variants. `built-in` is all of the built-in suite
    #[arg(value_name = "SCENARIO", default_value = BUILT_IN)]
    scenarios: Vec<String>,
    #[command(flatten)]
    sides: SideOptions,
    /// Run each with N seeds
    #[arg(long, value_name = "N", default_value = "5", value_parser = runs)]
    seeds: usize,
    /// Only the workloads whose names contain TEXT, as in numa or guest; repeatable
    #[arg(long, value_name = "TEXT", value_delimiter = ',')]
    only: Vec<String>,
    /// Only every second workload of each scenario, from the first or the second: tune on one half, and check on the other
    #[arg(long, value_name = "1|2", value_parser = clap::value_parser!(u8).range(1..=2))]
    half: Option<u8>,
    /// Also take each mechanism alone from the last policy. Each takes as long as a policy does
    #[arg(long)]
    ablate: bool,
    /// Draw every ratio in FILE, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Print CSV, one line for each workload and policy
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    changes: ScenarioOptions,
    #[command(flatten)]
    platform: PlatformOptions,
}

/// A workload that is in the batch.
struct Planned {
    origin: Origin,
    /// Those of each measure's figure.
    positions: [usize; 2],
    /// Its point for each side, and for each mechanism that the last side has.
    sides: Vec<usize>,
    trials: Vec<(Mechanism, usize)>,
}

impl Suite {
    pub fn run(self) -> Result<()> {
        let (scenarios, sides) = (self.scenarios()?, self.sides.list(&self.platform)?);
        if self.ablate && sides[sides.len() - 1].kernel.is_some() {
            let help = "vary one of its own, as in --vary linux.PLACE_LAG=true,false";
            return Err(
                Error::input("--ablate turns lagvisor's switches, which Linux does not have").help(help)
            );
        }
        let mut batch = Batch::new(self.seeds);
        batch.with_shares = true;
        batch.with_shares = true;
        let (mut planned, mut left_out) = (Vec::new(), Vec::new());
        for (scenario, origin) in self.workloads(&scenarios)? {
            // A fault in the file is the user's to mend. An option may well fit only some of the scenarios.
            scenario.resolve(&Changes {
                variants: Vec::from_iter(origin.variant.clone()),
                ..Changes::default()
            })?;
            match self.changes_for(scenario, &origin, &sides) {
                Ok((changes, positions)) => {
                    planned.push(self.plan(&mut batch, scenario, origin, &sides, changes, positions)?)
                }
                Err(error) => left_out.push((origin, error)),
            }
        }
        if planned.is_empty() {
            return Err(left_out.swap_remove(0).1);
        }

        let target = self.platform.target_beside_kernels(batch.cpus)?;
        batch.check_settings(target)?;
        let plot = self.plot.as_deref().map(|path| OutputFile::create(path, Kind::Plot)).transpose()?;
        let (mut points, verdict) = batch.run(target, &mut Views::default())?;
        let was_cut_short = points.iter().any(|point| point.samples.len() < self.seeds);

        let mut results = Results {
            command: command_line(),
            options: [self.changes.words(), self.platform.words()].concat(),
            platforms: sides.iter().map(|side| side.kernel.unwrap_or(target).into()).collect(),
            seeds: self.seeds,
            sides,
            origins: Vec::new(),
            workloads: Vec::new(),
            trials: Vec::new(),
            left_out: left_out
                .into_iter()
                .map(|(it, error)| (it.name(), error.cause_and_help().0.into()))
                .collect(),
        };
        for (workload, Planned { origin, positions, sides, trials }) in planned.into_iter().enumerate() {
            let mut runs = |point: usize| Runs::new(mem::take(&mut points[point].samples), positions);
            results
                .workloads
                .push(Workload { name: origin.name(), sides: sides.into_iter().map(&mut runs).collect() });
            results.trials.extend(trials.into_iter().map(|(mechanism, point)| Trial {
                mechanism,
                workload,
                runs: runs(point),
            }));
            results.origins.push(origin);
        }
        match self {
            Self { json: true, .. } => output::print_json(&results.json()),
            Self { csv: true, .. } => output::print(results.csv()),
            _ => output::print(&results),
        }?;
        if let Some(mut file) = plot {
            file.write_all(results.plot().svg()?.as_bytes()).map_err(Error::output)?;
            file.finish(was_cut_short)?;
        }
        verdict
    }

    /// Each one once.
    fn scenarios(&self) -> Result<Vec<Scenario>> {
        let mut scenarios = Vec::<Scenario>::new();
        for name in &self.scenarios {
            let names =
                if name == BUILT_IN { builtin::SUITE.iter().map(|it| it.0).collect() } else { vec![&**name] };
            for name in names {
                if scenarios.iter().all(|known| known.name != name) {
                    scenarios.push(self.changes.scenario(name, &[])?);
                }
            }
        }
        Ok(scenarios)
    }

    /// There is at least one. `--variant` takes the place of a scenario's own list.
    fn workloads<'a>(&self, scenarios: &'a [Scenario]) -> Result<Vec<(&'a Scenario, Origin)>> {
        let is_chosen = !self.changes.changes(None)?.variants.is_empty();
        let mut workloads = Vec::new();
        for scenario in scenarios {
            let variants =
                scenario.variants().into_iter().filter(|_| !is_chosen).map(|it| Some(it.to_owned()));
            for (index, variant) in [None].into_iter().chain(variants).enumerate() {
                if self.half.is_none_or(|half| index % 2 == usize::from(half - 1)) {
                    workloads.push((scenario, Origin { scenario: scenario.name.clone(), variant }));
                }
            }
        }
        if workloads.is_empty() {
            return Err(Error::input("no scenario has a variant, so there is no second half").at("--half 2"));
        }
        let matches = |origin: &Origin, text: &String| origin.name().contains(text);
        if let Some(text) = self.only.iter().find(|text| !workloads.iter().any(|(_, it)| matches(it, text))) {
            let help = format!("they are named as in `{}`", workloads[workloads.len() - 1].1.name());
            return Err(Error::input("no workload's name contains this")
                .at(format!("--only {text}"))
                .help(help));
        }
        workloads
            .retain(|(_, origin)| self.only.is_empty() || self.only.iter().any(|text| matches(origin, text)));
        Ok(workloads)
    }

    /// The changes that make each side of a workload, and the positions of its measures' figures.
    fn changes_for(
        &self,
        scenario: &Scenario,
        origin: &Origin,
        sides: &[Side],
    ) -> Result<(Vec<Changes>, [usize; 2])> {
        let (mut all, mut positions) = (Vec::new(), [0; 2]);
        for side in sides {
            let mut changes = self.changes.changes(side.policy())?;
            changes.variants.extend(origin.variant.clone());
            changes.keys.extend(side.key.clone());
            let setup = scenario.resolve(&changes)?;
            if side.kernel.is_some() {
                check_on_linux(&setup, sides.iter().any(|side| side.kernel.is_none()))?;
            }
            positions = Measure::ALL.map(|measure| {
                measure.figure(&setup).map(|(position, _)| position).unwrap_or_else(|| {
                    changes.metrics.push(measure.default_metric().into());
                    setup.figures.len() + changes.metrics.len()
                })
            });
            all.push(changes);
        }
        Ok((all, positions))
    }

    fn plan<'a>(
        &self,
        batch: &mut Batch<'a>,
        scenario: &'a Scenario,
        origin: Origin,
        sides: &[Side],
        changes: Vec<Changes>,
        positions: [usize; 2],
    ) -> Result<Planned> {
        let (mut points, mut trials, mut last) = (Vec::new(), Vec::new(), None);
        for (side, changes) in sides.iter().zip(changes) {
            let label = format!("{} under {}", origin.name(), side.name);
            let (point, setup) = match side.kernel {
                Some(kernel) => batch.add_on(kernel, scenario, label.clone(), changes.clone(), false),
                None => batch.add(scenario, label.clone(), changes.clone(), false),
            }?;
            points.push(point);
            last = Some((label, changes, setup));
        }
        if let Some((label, changes, setup)) = last.filter(|_| self.ablate) {
            for &mechanism in Mechanism::ALL {
                let levels = ablation::levels(&setup, mechanism, true);
                if let Some(changes) = ablation::switched(&changes, mechanism, levels, false)? {
                    let label = format!("{label} without {}", mechanism.name());
                    trials.push((mechanism, batch.add(scenario, label, changes, false)?.0));
                }
            }
        }
        Ok(Planned { origin, positions, sides: points, trials })
    }
}

/// Refuses what Linux cannot run, and what would be easier for it than for a policy that `is_beside` it.
fn check_on_linux(setup: &Setup, is_beside: bool) -> Result<()> {
    linux::job(&setup.plan)?;
    // Jitter adds half at most.
    let (own, usual) = (setup.plan.host.costs, Costs::default());
    if is_beside && (own.cold_core > usual.cold_core * 2 || own.cold_cache > usual.cold_cache * 2) {
        let error =
            Error::input("this scenario has dear cache refills, which Linux under QEMU would not pay");
        return Err(error.help("leave out `cold_core` and `cold_cache`"));
    }
    Ok(())
}
