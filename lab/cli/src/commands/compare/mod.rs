//! `lagvisor compare`: one scenario under several policies.

pub mod ablation;
mod longest_wait;
mod text;

use std::mem;

use clap::Args;
use lagvisor_base::error::{Error, Result};
use lagvisor_experiment::sample::Sample;
use lagvisor_experiment::statistics::Spread;
use lagvisor_report::Report;
use lagvisor_scenario::{About, BASELINE, Post, Scenario, Target};
use lagvisor_sched::Policy;
use serde::Serialize;

use self::ablation::Ablation;
use self::longest_wait::LongestWait;
use super::batch::{Batch, Results, runs};
use super::options::{PlatformOptions, ScenarioOptions};
use super::timelines::TimelineOptions;
use crate::output;
use crate::system::interrupt;

/// The policy to compare with, for a scenario without a `[baseline]`.
const DEFAULT_BASELINE: &str = "eevdf-6.6";

#[derive(Args)]
pub struct Compare {
    /// A built-in scenario, a file, or - for standard input
    scenario: String,
    /// A policy to compare; repeatable. One alone is compared with lagvisor. Default: baseline and lagvisor
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    policy: Vec<String>,
    /// Run each with N seeds, and show 95% confidence intervals. Default: 1, or 5 with --ablate
    #[arg(long, value_name = "N", alias = "runs", value_parser = runs)]
    #[arg(default_value = "1", default_value_if("ablate", "true", "5"), hide_default_value = true)]
    seeds: usize,
    /// Also take each mechanism alone from the last policy, and add it alone to the first
    #[arg(long)]
    ablate: bool,
    /// Print the comparison as JSON, and nothing else
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    changes: ScenarioOptions,
    #[command(flatten)]
    platform: PlatformOptions,
    #[command(flatten)]
    timelines: TimelineOptions,
}

/// The results of a comparison. Serialised, this is its `--json`.
#[derive(Serialize)]
struct Comparison {
    version: u32,
    name: String,
    #[serde(flatten)]
    platform: lagvisor_report::Platform,
    seeds: usize,
    relative_to: Option<String>,
    policies: Vec<Column>,
    ablation: Option<Ablation>,
    post: Option<Post>,
    #[serde(skip)]
    about: About,
    #[serde(skip)]
    longest_wait: Option<LongestWait>,
}

/// One policy.
#[derive(Serialize)]
struct Column {
    policy: String,
    score: Option<Spread>,
    /// The score of the variant that the scenario's is relative to, under this policy.
    reference: Option<Spread>,
    /// The score divided by that, seed by seed.
    relative: Option<Spread>,
    runs: Vec<Sample>,
    /// Of the first seed.
    report: Option<Report>,
}

impl Compare {
    pub fn run(self) -> Result<()> {
        let scenario = self.changes.scenario(&self.scenario, &[])?;
        let mut batch = Batch::new(self.seeds);
        let (mut sides, mut points) = (Vec::new(), Vec::new());
        let kernels = self.platform.kernels()?;
        let policies = self.policies(&scenario, kernels.len()).into_iter().map(|policy| (Some(policy), None));
        for (policy, kernel) in kernels.iter().map(|&kernel| (None, Some(kernel))).chain(policies) {
            let name =
                kernel.and_then(Target::linux).map_or(policy.unwrap_or_default(), |kernel| &kernel.name);
            let mut add = |label: String, changes, keep_report| match kernel {
                Some(kernel) => batch.add_on(kernel, &scenario, label, changes, keep_report),
                None => batch.add(&scenario, label, changes, keep_report),
            };
            let changes = self.changes.changes(policy)?;
            let (own, setup) = add(name.to_owned(), changes.clone(), true)?;
            let reference = setup.relative_to.as_ref().filter(|variant| !changes.variants.contains(variant));
            let reference = reference.map(|variant| {
                let mut changes = changes.clone();
                changes.variants.push(variant.clone());
                add(format!("{name}, variant {variant}"), changes, false).map(|(index, _)| index)
            });
            points.push((setup.policy().to_owned(), own, reference.transpose()?));
            sides.push((changes, setup));
        }
        let (first, last) = (&sides[0], &sides[sides.len() - 1]);
        let target = self.platform.target_beside_kernels(batch.cpus)?;
        batch.check_settings(target)?;
        if self.ablate && !kernels.is_empty() {
            return Err(Error::input("--ablate turns lagvisor's switches, which Linux does not have").help(
                "sweep one of its own, as in `sweep --kernel 6.12 --vary linux.PLACE_LAG=true,false`",
            ));
        }
        let trials = self.ablate.then(|| ablation::plan(&mut batch, &scenario, first, last)).transpose()?;

        interrupt::catch();
        let mut views = self.timelines.create()?;
        let (mut results, verdict) = batch.run(target, &mut views)?;
        let mut take = |index: usize| mem::take(&mut results[index]);
        let has_reference = points.iter().any(|(.., reference)| reference.is_some());
        let columns = points.into_iter().map(|(policy, own, reference)| {
            Column::new(policy, take(own), &reference.map(&mut take).unwrap_or_default().samples)
        });
        let mut comparison = Comparison {
            version: lagvisor_report::VERSION,
            name: scenario.name.clone(),
            platform: last.1.linux.map_or(target, Target::Linux).into(),
            seeds: self.seeds,
            relative_to: last.1.relative_to.clone().filter(|_| has_reference),
            policies: columns.collect(),
            ablation: trials.map(|trials| trials.finish(|index| take(index).samples)),
            post: last.1.about.post.clone(),
            about: last.1.about.clone(),
            longest_wait: None,
        };
        if let ([worse, .., better], Ok(()), false) = (&comparison.policies[..], &verdict, self.json) {
            comparison.longest_wait =
                LongestWait::find(&first.1, *kernels.first().unwrap_or(&target), worse, better)?;
        }
        let cut_short = comparison.policies.iter().any(|column| column.report.is_none());
        let written = views.finish(&comparison, |file| file.finish(cut_short));
        if self.json { output::print_json(&comparison) } else { output::print(&comparison) }?;
        verdict.and(written)
    }

    /// The policies to compare. With the `kernels`, they make at least two columns.
    fn policies(&self, scenario: &Scenario, kernels: usize) -> Vec<&str> {
        let default = Policy::LAGVISOR.name;
        match &self.policy[..] {
            given if given.len() + kernels >= 2 => given.iter().map(String::as_str).collect(),
            [] if kernels == 1 && !scenario.has_baseline() => vec![default],
            [one] if one != default => vec![one, default],
            _ if scenario.has_baseline() => vec![BASELINE, default],
            _ => {
                output::say(
                    "note",
                    format_args!("{} has no [baseline], so {DEFAULT_BASELINE} stands in", scenario.name),
                );
                vec![DEFAULT_BASELINE, default]
            }
        }
    }
}

impl Column {
    fn new(policy: String, own: Results, reference: &[Sample]) -> Self {
        let score = |sample: &Sample| sample.score.as_ref()?.value;
        let ratio = |(own, reference)| Some(score(own)? / score(reference).filter(|&score| score > 0.0)?);
        Self {
            policy,
            score: Spread::of_score(&own.samples),
            reference: Spread::of_score(reference),
            relative: Spread::of(own.samples.iter().zip(reference).map(ratio)),
            runs: own.samples,
            report: own.report,
        }
    }
}
