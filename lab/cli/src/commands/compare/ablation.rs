//! `--ablate`: the effect of each mechanism, removed alone from the last policy and added alone to the first.
//!
//! Both are needed. Two mechanisms that each cure a fault show nothing when one is taken away, and two that
//! only work together show nothing when one is added.

use std::fmt;

use lagvisor_abi::Source;
use lagvisor_base::error::Result;
use lagvisor_base::table::{Table, fill};
use lagvisor_experiment::sample::{self, Sample};
use lagvisor_experiment::statistics::{self, Spread};
use lagvisor_scenario::{Changes, Override, Scenario, Setup};
use lagvisor_sched::Mechanism;
use serde::Serialize;

use super::super::batch::Batch;
use super::Column;

/// The trials of both kinds.
#[derive(Serialize)]
pub struct Ablation {
    /// The last policy, less one mechanism.
    without: Vec<Trial>,
    /// The first policy, plus one that it lacks and the last has.
    with: Vec<Trial>,
}

#[derive(Serialize)]
struct Trial {
    mechanism: &'static str,
    score: Option<Spread>,
    runs: Vec<Sample>,
    /// Its point in the batch.
    #[serde(skip)]
    index: usize,
}

/// Adds the trials to `batch`.
pub fn plan<'a>(
    batch: &mut Batch<'a>,
    scenario: &'a Scenario,
    first: &(Changes, Setup),
    last: &(Changes, Setup),
) -> Result<Ablation> {
    let mut ablation = Ablation { without: Vec::new(), with: Vec::new() };
    for &mechanism in Mechanism::ALL {
        let (has, lacks) = (levels(&last.1, mechanism, true), levels(&first.1, mechanism, false));
        let gains = [has[0] && lacks[0], has[1] && lacks[1]];
        let kinds = [(&mut ablation.without, last, has, false), (&mut ablation.with, first, gains, true)];
        for (trials, (changes, setup), levels, on) in kinds {
            let Some(changes) = switched(changes, mechanism, levels, on)? else { continue };
            let label =
                format!("{} {} {}", setup.policy(), if on { "with" } else { "without" }, mechanism.name());
            let (index, _) = batch.add(scenario, label, changes, false)?;
            trials.push(Trial { mechanism: mechanism.name(), score: None, runs: Vec::new(), index });
        }
    }
    Ok(ablation)
}

/// `changes`, with `mechanism` switched in the host, the guests or both, if `levels` names either.
pub fn switched(
    changes: &Changes,
    mechanism: Mechanism,
    levels: [bool; 2],
    on: bool,
) -> Result<Option<Changes>> {
    let mut changes = changes.clone();
    for (table, _) in ["sched", "vm.*.sched"].into_iter().zip(levels).filter(|&(_, switched)| switched) {
        changes.keys.push(Override::new(
            &format!("{table}.{}", mechanism.name()),
            &on.to_string(),
            "--ablate",
        )?);
    }
    Ok(levels.contains(&true).then_some(changes))
}

/// Whether the host has `mechanism` in the state `on`, and whether any guest has.
pub fn levels(setup: &Setup, mechanism: Mechanism, on: bool) -> [bool; 2] {
    [true, false].map(|host| {
        let mut kernels = setup.kernels().filter(|(source, ..)| (*source == Source::Host) == host);
        kernels.any(|(_, plan, _)| plan.config.switches.on(mechanism) == on)
    })
}

impl Ablation {
    /// Fills in what the batch found.
    pub fn finish(mut self, mut samples: impl FnMut(usize) -> Vec<Sample>) -> Self {
        for trial in self.without.iter_mut().chain(&mut self.with) {
            trial.runs = samples(trial.index);
            trial.score = Spread::of_score(&trial.runs);
        }
        self
    }

    /// Writes both tables.
    pub(super) fn write(&self, f: &mut fmt::Formatter<'_>, first: &Column, last: &Column) -> fmt::Result {
        table(f, &format!("{} without", last.policy), last, &self.without)?;
        table(f, &format!("{} with", first.policy), first, &self.with)
    }
}

/// The trials that changed a figure by more than noise. Only such a change of the first figure ranks one.
fn table(f: &mut fmt::Formatter<'_>, title: &str, from: &Column, trials: &[Trial]) -> fmt::Result {
    let Some(sample) = from.runs.first().filter(|_| !trials.is_empty()) else { return Ok(()) };
    let mut figures = sample::columns(from.runs.iter().chain(trials.iter().flat_map(|trial| &trial.runs)));
    let [.., migrations, _, longest_wait] = &sample.host;
    let is_common = |name: &String| {
        sample.host.iter().any(|it| it.name == *name) && !sample.figures.iter().any(|it| it.name == *name)
    };
    let extras =
        if sample.figures.is_empty() { vec![&migrations.name, &longest_wait.name] } else { Vec::new() };
    figures.retain(|figure| !is_common(&figure.name) || extras.contains(&&figure.name));

    let spreads =
        |runs: &[Sample]| figures.iter().map(|figure| Spread::of_figure(runs, figure)).collect::<Vec<_>>();
    let cells = |runs: &[Sample]| {
        spreads(runs)
            .into_iter()
            .zip(&figures)
            .map(|(spread, it)| statistics::cell(spread.as_ref(), it.unit))
            .collect::<Vec<_>>()
    };
    let before = spreads(&from.runs);
    let headline = |trial: &Trial| Spread::of_figure(&trial.runs, figures[0]);
    let differ = |(old, new): (&Option<Spread>, &Option<Spread>)| match (old, new) {
        (Some(old), Some(new)) => new.differs_from(old),
        _ => old.is_some() != new.is_some(),
    };
    let distance = |trial: &Trial| match (&before[0], &headline(trial)) {
        pair if !differ(pair) => 0.0,
        (Some(old), Some(new)) => (new.mean - old.mean).abs(),
        _ => f64::INFINITY,
    };
    let made = trials.iter().filter(|trial| !trial.runs.is_empty());
    let (same, others): (Vec<_>, Vec<_>) = made.partition(|trial| cells(&trial.runs) == cells(&from.runs));
    let (mut changed, noise): (Vec<_>, Vec<_>) =
        others.into_iter().partition(|trial| before.iter().zip(&spreads(&trial.runs)).any(differ));
    changed.sort_by(|a, b| distance(b).total_cmp(&distance(a)));

    let with_change = |mut cells: Vec<String>, name: String, change: String| {
        cells.insert(1, change);
        [name].into_iter().chain(cells)
    };
    let titles = figures.iter().map(|figure| figure.name.clone()).collect();
    let mut table = Table::new(with_change(titles, format!("<{title}"), "change".into()));
    table.row(with_change(cells(&from.runs), "  (as it is)".into(), String::new()));
    for trial in changed {
        let change = statistics::change(before[0].as_ref(), headline(trial).as_ref());
        table.row(with_change(cells(&trial.runs), format!("  {}", trial.mechanism), change));
    }
    write!(f, "\n{table}")?;
    for (what, trials) in [("No difference beyond noise", noise), ("No difference here", same)] {
        let names: Vec<_> = trials.iter().map(|trial| trial.mechanism).collect();
        if !names.is_empty() {
            writeln!(f, "{}", fill(&format!("{what}: {}.", names.join(", ")), "  "))?;
        }
    }
    if from.runs.len() == 1 {
        writeln!(f, "  With one seed, noise is not checked.")?;
    }
    Ok(())
}
