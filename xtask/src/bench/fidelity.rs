//! Each model of Linux beside its kernel, on the workloads of scenarios/fidelity. It prints the tables of docs/fidelity.md.

use std::collections::BTreeMap;
use std::path::Path;

use lagvisor_images::{Result, status};
use serde_json::Value;
use xshell::Shell;

use super::compare::{Lagvisor, Report, rounds};

const MODELS: [(&str, &str); 2] = [("6.1", "cfs"), ("6.12", "eevdf-6.12")];
/// Fewer loops or wake-ups than this give no rate or percentile worth comparing.
const FEWEST: f64 = 100.0;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// In percent of a CPU.
    Share,
    Rate,
    /// In microseconds.
    Wakeup,
}

/// Each figure of a workload, by its kind, its table of threads and its number there.
type Figures = BTreeMap<(Kind, String, usize), f64>;

impl Kind {
    /// How far the `model` is from `linux`, as a part of what is allowed.
    fn error(self, linux: f64, model: f64) -> f64 {
        let allowed = match self {
            Self::Share => 5.0,
            Self::Rate => 0.1 * linux,
            Self::Wakeup => (0.25 * linux).max(100.0),
        };
        (model - linux).abs() / allowed
    }
}

pub fn run(sh: &Shell) -> Result {
    let lagvisor = Lagvisor::build(sh)?;
    for half in ["fitted", "held-out"] {
        let (mut rows, mut within, mut all) = (String::new(), 0, 0);
        for file in sh.read_dir(Path::new("scenarios/fidelity").join(half))? {
            let name = file.file_stem().unwrap_or_default().display();
            status("Measuring", &name.to_string());
            rows += &format!("| {name} |");
            for (kernel, policy) in MODELS {
                let linux = measure(&lagvisor, &format!("--kernel {kernel}"), &file)?;
                let model = measure(&lagvisor, &format!("--platform sim --policy {policy}"), &file)?;
                for kind in [Kind::Share, Kind::Rate, Kind::Wakeup] {
                    let figures = linux.iter().filter(|(key, _)| key.0 == kind);
                    let pairs = figures.map(|(key, &linux)| (linux, model.get(key).copied().unwrap_or(0.0)));
                    let errors = pairs.map(|(linux, model)| (kind.error(linux, model), linux, model));
                    let Some((error, linux, model)) = errors.max_by(|a, b| a.0.total_cmp(&b.0)) else {
                        rows += " |";
                        continue;
                    };
                    let mark = if error > 1.0 { "**" } else { "" };
                    rows += &format!(" {mark}{linux:.0}, {model:.0}{mark} |");
                    (within, all) = (within + u32::from(error <= 1.0), all + 1);
                }
            }
            rows += "\n";
        }
        let titles = MODELS.map(|(kernel, _)| format!("{kernel}: share | rate | p99")).join(" | ");
        println!(
            "\n| {half} | {titles} |\n{}|\n{rows}\n{within} of {all} are within the target",
            "|---".repeat(7)
        );
    }
    Ok(())
}

/// The means over several seeds.
fn measure(lagvisor: &Lagvisor, options: &str, file: &Path) -> Result<Figures> {
    let (mut means, seeds) = (Figures::new(), rounds()?);
    for seed in 1..=seeds {
        let report =
            Report::of(&lagvisor.command(&format!("{options} --seed {seed}")).arg(file).ignore_stderr())?;
        for (key, value) in figures(&report)? {
            *means.entry(key).or_default() += value / seeds as f64;
        }
    }
    Ok(means)
}

/// For each table of threads: its poorest and its richest thread's share, its rate of loops, and its wake-up p99.
fn figures(report: &Report) -> Result<Figures> {
    let number = |value: &Value| value.as_f64().unwrap_or(0.0);
    let (nanos, mut figures) = (report.number("/elapsed_ns")? - report.number("/warmup_ns")?, Figures::new());
    for pool in report.list("/pools")? {
        let mut add = |kind, index, value| figures.insert((kind, pool["name"].to_string(), index), value);
        let members = report.list("/tasks")?.iter().filter(|task| task["pool"] == pool["name"]);
        let shares = members.map(|task| 100.0 * number(&task["run_ns"]) / nanos);
        add(Kind::Share, 0, shares.clone().fold(f64::MAX, f64::min));
        add(Kind::Share, 1, shares.fold(0.0, f64::max));
        if number(&pool["loops"]) >= FEWEST {
            add(Kind::Rate, 0, number(&pool["loops"]) * 1e9 / nanos);
        }
        if number(&pool["wakeup_ns"]["count"]) >= FEWEST {
            add(Kind::Wakeup, 0, number(&pool["wakeup_ns"]["p99"]) / 1e3);
        }
    }
    Ok(figures)
}
