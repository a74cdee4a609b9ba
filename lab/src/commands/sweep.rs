//! `lagvisor sweep`: one scenario at every combination of some keys' values.

use std::collections::BTreeSet;

use clap::Args;
use lagvisor_base::error::{Error, Result};
use lagvisor_base::table::{Table, csv_line};
use lagvisor_base::terminal::bold;
use lagvisor_experiment::sample::{self, Sample, Spread};
use lagvisor_report::Figure;
use lagvisor_scenario::Override;
use lagvisor_views::Views;
use serde_json::json;

use super::batch::{Batch, MOST_RUNS, Results, runs, spread_caption};
use super::options::{Platform, PlatformOptions, ScenarioOptions};
use crate::{input, output};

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
    /// Run each point N times, with seeds that count up
    #[arg(long, value_name = "N", default_value = "1", alias = "seeds", value_parser = runs)]
    runs: usize,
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

/// The results of a sweep.
struct Grid<'a> {
    keys: Vec<&'a str>,
    /// Each point's value of each key, and its results.
    points: Vec<(Vec<String>, Results)>,
    platform: lagvisor_report::Platform,
}

impl Sweep {
    pub fn run(self) -> Result<()> {
        let scenario = input::scenario(&self.scenario)?;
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

        let (mut batch, mut values) = (Batch::new(&scenario, self.runs), Vec::new());
        for index in 0..count {
            let point = point(&axes, index);
            let mut changes = self.changes.changes(self.policy.as_deref())?;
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
            batch.add(label.join(" "), changes, false)?;
            values.push(point.iter().map(|it| it.value()).collect());
        }

        let target = self.platform.target(Platform::Sim, batch.cpus)?;
        batch.check_settings(target)?;
        let (results, verdict) = batch.run(target, &mut Views::default())?;
        let grid = Grid { keys, points: values.into_iter().zip(results).collect(), platform: target.into() };
        match self {
            Self { json: true, .. } => output::print_json(&grid.json(&scenario.name)),
            Self { csv: true, .. } => output::print(grid.csv()),
            _ => output::print(grid.text(&scenario.about()?.heading(&scenario.name), self.runs)),
        }?;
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

impl Grid<'_> {
    fn columns(&self) -> Vec<&Figure> {
        sample::columns(self.points.iter().flat_map(|(_, results)| &results.samples))
    }

    fn text(&self, heading: &str, runs: usize) -> String {
        let columns = self.columns();
        let keys = self.keys.iter().map(|key| format!("<{key}"));
        let mut table = Table::new(keys.chain(columns.iter().map(|it| it.name.clone())).chain(["<".into()]));
        for (values, Results { samples, .. }) in &self.points {
            let cells =
                columns.iter().map(|figure| sample::cell(Spread::of_figure(samples, figure), figure.unit));
            table.row(values.iter().cloned().chain(cells).chain([remark(samples)]));
        }
        let runs = if runs > 1 {
            format!("; {}", spread_caption(runs, &self.points[0].1.samples))
        } else {
            String::new()
        };
        format!("{}\nOn {}{runs}\n\n{table}", bold(heading), self.platform.text)
    }

    fn csv(&self) -> String {
        let columns = self.columns();
        let keys =
            self.keys.iter().map(|key| key.to_string()).chain(columns.iter().map(|figure| csv_title(figure)));
        let mut csv = csv_line(
            keys.chain(
                ["run_jitter", "run_seed", "failed", "platform", "arch", "clock", "unscored", "unchecked"]
                    .map(String::from),
            ),
        );
        let lagvisor_report::Platform { platform, arch, clock, .. } = &self.platform;
        for (values, results) in &self.points {
            for sample in &results.samples {
                let cells =
                    columns.iter().map(|it| sample.value(it).map(|it| it.to_string()).unwrap_or_default());
                let run = [
                    sample.jitter.unwrap_or_default().into(),
                    sample.seed.to_string(),
                    (!sample.failures.is_empty()).to_string(),
                ];
                let place = [platform, arch, clock, &sample.unscored, &sample.unchecked]
                    .map(|it| it.clone().unwrap_or_default());
                csv += &csv_line(values.iter().cloned().chain(cells).chain(run).chain(place));
            }
        }
        csv
    }

    fn json(&self, name: &str) -> serde_json::Value {
        let points = self.points.iter().map(|(values, Results { samples, .. })| {
            let values: serde_json::Map<_, _> =
                self.keys.iter().zip(values).map(|(key, it)| (key.to_string(), json!(it))).collect();
            json!({ "values": values, "score": Spread::of_score(samples), "runs": samples })
        });
        let lagvisor_report::Platform { platform, arch, clock, .. } = &self.platform;
        json!({
            "version": lagvisor_report::VERSION, "name": name, "platform": platform, "arch": arch, "clock": clock,
            "points": points.collect::<Vec<_>>(),
        })
    }
}

/// What went wrong at one point.
fn remark(samples: &[Sample]) -> String {
    let failed = samples.iter().any(|sample| !sample.failures.is_empty());
    let broken = samples.iter().flat_map(|sample| &sample.promises).filter(|it| it.is_broken());
    let broken = Vec::from_iter(broken.map(|it| it.name).collect::<BTreeSet<_>>());
    let broken = (!broken.is_empty()).then(|| format!("not kept: {}", broken.join(", ")));
    let unscored = samples.iter().any(|sample| sample.unscored.is_some());
    let unchecked = samples.iter().any(|sample| sample.unchecked.is_some());
    let flags = [(failed, "failed"), (unscored, "no score"), (unchecked, "promises not checked")];
    let flags = flags.into_iter().filter(|&(is_set, _)| is_set).map(|(_, text)| text.to_owned());
    flags.chain(broken).collect::<Vec<_>>().join("; ")
}

/// `wait_p99_us`.
fn csv_title(figure: &Figure) -> String {
    let unit = match figure.unit {
        "/s" if figure.name.ends_with("per-second") => "",
        "/s" => "per s",
        "Gb/s" => "gbps",
        "%" => "percent",
        "x" => "",
        unit => unit,
    };
    let title = format!("{} {unit}", figure.name).to_lowercase();
    title.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}
