//! `lagvisor sweep`: one scenario at every combination of some keys' values.

mod grid;

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use lagvisor_base::error::{Error, Result};
use lagvisor_scenario::Override;
use lagvisor_views::Views;

use self::grid::{Grid, Point};
use super::batch::{Batch, MOST_RUNS, runs};
use super::options::{Platform, PlatformOptions, ScenarioOptions, command_line};
use crate::files::{Kind, OutputFile};
use crate::output;

#[derive(Args)]
pub struct Sweep {
    /// A built-in scenario, a file, or - for standard input
    scenario: String,
    /// A key as for --set, or `policy` or `variant`, and its values: A,B,C or a TOML array; repeatable
    #[arg(long, value_name = "KEY=VALUES", required = true)]
    vary: Vec<String>,
    /// The policy of the host and every guest, or `baseline` for the scenario's [baseline]
    #[arg(long, value_name = "NAME")]
    policy: Option<String>,
    /// Run each point N times, with seeds that count up, and show 95% confidence intervals
    #[arg(long, value_name = "N", default_value = "1", alias = "seeds", value_parser = runs)]
    runs: usize,
    /// Also show this metric, such as cpu-per-byte, or wait-p99:TASKS for some tasks; repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    metric: Vec<String>,
    /// Draw the score and each --metric in FILE, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Print CSV, one line a run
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

impl Sweep {
    pub fn run(self) -> Result<()> {
        let axes = self.vary.iter().map(|vary| Override::parse_each(vary)).collect::<Result<Vec<_>>>()?;
        let keys: Vec<_> = axes.iter().map(|axis| axis[0].key()).collect();
        if let Some((_, key)) = keys.iter().enumerate().find(|&(index, key)| keys[..index].contains(key)) {
            return Err(
                Error::input(format!("`{key}` is varied twice")).help("give all its values to one --vary")
            );
        }
        let count = axes.iter().map(Vec::len).fold(1, usize::saturating_mul);
        if count.saturating_mul(self.runs) > MOST_RUNS {
            return Err(Error::input(format!("this sweep is over the limit of {MOST_RUNS} runs")));
        }

        let first: Vec<_> = axes.iter().map(|axis| axis[0].clone()).collect();
        let scenario = self.changes.scenario(&self.scenario, &first)?;
        let (mut batch, mut values) = (Batch::new(self.runs), Vec::new());
        for index in 0..count {
            let point = point(&axes, index);
            let mut changes = self.changes.changes(self.policy.as_deref())?;
            changes.metrics.clone_from(&self.metric);
            for &change in &point {
                match change.key().to_lowercase().as_str() {
                    "policy" if self.policy.is_some() => {
                        return Err(
                            Error::input("--policy has no effect beside --vary policy").help("leave it out")
                        );
                    }
                    "policy" => changes.policy = Some(change.value()),
                    "variant" => {
                        changes.variants.extend(Some(change.value()).filter(|name| name != "default"))
                    }
                    key if key.ends_with("sched.policy")
                        && self.policy.as_ref().is_some_and(|it| it != "baseline") =>
                    {
                        return Err(Error::input(format!("--policy would replace every value of `{key}`")));
                    }
                    _ => changes.keys.push(change.clone()),
                }
            }
            let label: Vec<_> = point.iter().map(|it| format!("{}={}", it.key(), it.value())).collect();
            batch.add(&scenario, label.join(" "), changes, false)?;
            values.push(point.iter().map(|it| it.value()).collect());
        }

        let target = self.platform.target(Platform::Sim, batch.cpus)?;
        batch.check_settings(target)?;
        let plot = self.plot.as_deref().map(|path| OutputFile::create(path, Kind::Plot)).transpose()?;
        let (results, verdict) = batch.run(target, &mut Views::default())?;

        let points: Vec<_> = values
            .into_iter()
            .zip(results)
            .map(|(values, it)| Point { values, samples: it.samples })
            .collect();
        let was_cut_short = points.iter().any(|point| point.samples.len() < self.runs);
        let grid = Grid {
            name: &scenario.name,
            about: scenario.about()?,
            command: command_line(),
            platform: target.into(),
            keys,
            metrics: self.metric.iter().map(|metric| metric.trim()).collect(),
            runs: self.runs,
            points,
        };
        match self {
            Self { json: true, .. } => output::print_json(&grid.json()),
            Self { csv: true, .. } => output::print(grid.csv()),
            _ => output::print(grid.text()),
        }?;
        if let Some(mut file) = plot {
            file.write_all(grid.plot().svg()?.as_bytes()).map_err(Error::output)?;
            file.finish(was_cut_short)?;
        }
        verdict
    }
}

/// The combination with this `index`. The last key changes fastest.
fn point(axes: &[Vec<Override>], mut index: usize) -> Vec<&Override> {
    let mut point = Vec::new();
    for axis in axes.iter().rev() {
        point.insert(0, &axis[index % axis.len()]);
        index /= axis.len();
    }
    point
}
