//! Many runs: on every core where time is modelled, and one at a time on the real clock.

use std::collections::HashSet;
use std::sync::OnceLock;

use lagvisor_abi::Clock;
use lagvisor_base::error::{Error, Result};
use lagvisor_experiment::Experiment;
use lagvisor_experiment::sample::Sample;
use lagvisor_experiment::shares::Share;
use lagvisor_report::Report;
use lagvisor_scenario::{Changes, IgnoredSettings, Override, Scenario, Setup, Target, limits, linux, values};
use lagvisor_views::Views;

use super::parallel;
use crate::files::OutputFile;
use crate::output;
use crate::system::{self, interrupt};

/// The most runs of one command.
pub const MOST_RUNS: usize = 100_000;
/// The memory that runs may take together. One that needs more runs alone.
const BYTES_AT_ONCE: usize = 1 << 30;

/// How far each cost may be from its stated value, in the runs of a point after the first.
///
/// Many scenarios draw no random number, and yet a tiny change in a cost can move their result a long way.
const JITTER: &str = "1%";

/// The value of `--seeds` or `--runs`.
pub fn runs(text: &str) -> Result<usize, String> {
    values::integer(1..=MOST_RUNS)(text).map_err(|error| error.to_string())
}

/// Says what a figure of several `runs` is, of which `samples` are those of one point.
pub fn spread_caption(runs: usize, samples: &[Sample]) -> String {
    let jitter = samples.last().and_then(|sample| sample.jitter);
    let jitter = jitter.map(|jitter| format!("; costs.jitter={jitter} after the first")).unwrap_or_default();
    format!("the mean of {runs} seeds ± its 95% interval{jitter}")
}

/// One way to run a scenario, with seeds that count up from its own.
struct Point<'a> {
    scenario: &'a Scenario,
    label: String,
    changes: Changes,
    seed: u64,
    keep_report: bool,
    /// Where it runs, if not where the others do.
    target: Option<Target>,
    /// Whether the user has set `costs.jitter`, which then holds for every run.
    has_jitter: bool,
}

/// Runs that are yet to be made.
pub struct Batch<'a> {
    /// The runs of each point.
    runs: usize,
    points: Vec<Point<'a>>,
    /// Whether each sample gets its shares.
    pub with_shares: bool,
    /// The most CPUs that any point has.
    pub cpus: usize,
    /// Roughly the most memory that any run takes.
    bytes: usize,
    ignored: IgnoredSettings,
    /// The warnings about those settings, once the clock is known.
    warnings: Vec<String>,
}

/// The results of one point. It has fewer samples than were asked for only if the batch was cut short.
#[derive(Default)]
pub struct Results {
    pub samples: Vec<Sample>,
    /// Of its first run, if it was asked for.
    pub report: Option<Report>,
}

impl<'a> Batch<'a> {
    pub fn new(runs: usize) -> Self {
        Self {
            runs,
            points: Vec::new(),
            with_shares: false,
            cpus: 0,
            bytes: 1,
            ignored: IgnoredSettings::default(),
            warnings: Vec::new(),
        }
    }

    /// Checks a point, which messages call `label`, and adds it. Returns its index, and what it resolves to.
    pub fn add(
        &mut self,
        scenario: &'a Scenario,
        label: String,
        changes: Changes,
        keep_report: bool,
    ) -> Result<(usize, Setup)> {
        if (self.points.len() + 1).saturating_mul(self.runs) > MOST_RUNS {
            return Err(Error::input(format!("this is over the limit of {MOST_RUNS} runs")));
        }
        let setup = scenario.resolve(&changes)?;
        self.cpus = self.cpus.max(setup.plan.host.topology.cpu_count());
        self.bytes = self.bytes.max(limits::memory(&setup.plan));
        let (seed, has_jitter) = (setup.plan.host.seed, setup.resolved.has_jitter());
        self.points.push(Point { scenario, label, changes, seed, keep_report, target: None, has_jitter });
        self.ignored.add(&setup);
        Ok((self.points.len() - 1, setup))
    }

    /// The same for a point that runs on `kernel`, whatever the target of the others.
    pub fn add_on(
        &mut self,
        kernel: Target,
        scenario: &'a Scenario,
        label: String,
        changes: Changes,
        keep_report: bool,
    ) -> Result<(usize, Setup)> {
        linux::job(&scenario.resolve(&changes)?.plan)?;
        let (index, setup) = self.add(scenario, label, changes, keep_report)?;
        self.points[index].target = Some(kernel);
        Ok((index, Experiment::new(setup, kernel).setup))
    }

    /// Refuses an option that no point so far would use on `target`.
    pub fn check_settings(&mut self, target: Target) -> Result<()> {
        let targets = Vec::from_iter(self.points.iter().map(|point| point.target.unwrap_or(target)));
        self.warnings = self.ignored.check(&targets)?;
        Ok(())
    }

    /// Makes every run, until one cannot be made or the user interrupts. Returns what there is of each
    /// point, and whether all was well. The runs whose reports are kept are drawn in `views`.
    pub fn run(&self, target: Target, views: &mut Views<OutputFile>) -> Result<(Vec<Results>, Result<()>)> {
        interrupt::catch();
        let total = self.points.len() * self.runs;
        let slots: Vec<OnceLock<(Sample, Option<Report>)>> = (0..total).map(|_| OnceLock::new()).collect();
        let make = |point: usize, run: usize, views: &mut Views<OutputFile>| {
            let slot = &slots[point * self.runs + run];
            if slot.get().is_none() {
                _ = slot.set(self.run_one(&self.points[point], run, target, views)?);
            }
            Ok(())
        };
        let threads = match target.clock() {
            Clock::Real => 1,
            Clock::Modelled => parallel::cores().min(BYTES_AT_ONCE / self.bytes),
        };
        // The runs that are drawn share `views`, so they are made first, one at a time.
        let wanted = views.are_wanted();
        let mut drawn = (0..self.points.len()).filter(|&point| wanted && self.points[point].keep_report);
        let stop = drawn.try_for_each(|point| make(point, 0, views)).err().or_else(|| {
            // Each point gets its first run before any gets its second, so that a slow period affects all alike.
            let job = |job| {
                let (job, points) = (job as usize, self.points.len());
                make(job % points, job / points, &mut Views::default())
            };
            parallel::run(total as u64, threads, "runs", job).err().map(|(_, error)| error)
        });

        let mut results: Vec<Results> = self.points.iter().map(|_| Results::default()).collect();
        for (index, slot) in slots.into_iter().enumerate() {
            if let Some((sample, report)) = slot.into_inner() {
                let point = &mut results[index / self.runs];
                point.samples.push(sample);
                point.report = point.report.take().or(report);
            }
        }
        match stop {
            Some(error) if results.iter().all(|point| point.samples.is_empty()) => Err(error),
            stop => {
                let verdict = stop.map_or(self.verdict(&results), Err);
                Ok((results, verdict))
            }
        }
    }

    fn run_one(
        &self,
        point: &Point<'_>,
        run: usize,
        target: Target,
        views: &mut Views<OutputFile>,
    ) -> Result<(Sample, Option<Report>)> {
        let (mut changes, target) = (point.changes.clone(), point.target.unwrap_or(target));
        changes.keys.push(Override::seed(point.seed.wrapping_add(run as u64))?);
        let has_costs = target.clock() != Clock::Real && target.linux().is_none();
        let jitter = (run > 0 && has_costs && !point.has_jitter).then_some(JITTER);
        if let Some(jitter) = jitter {
            changes.keys.push(Override::parse(&format!("costs.jitter={jitter}"))?);
        }
        let mut experiment = Experiment::new(point.scenario.resolve(&changes)?, target);
        IgnoredSettings::attach(&self.warnings, &mut experiment.setup, target);
        experiment.setup.compared = true;
        views.prepare(&mut experiment);
        let outcome = views.run(&experiment, system::launch, Vec::new())?;
        let shares =
            if self.with_shares { Share::all(&experiment.setup, &outcome.report) } else { Vec::new() };
        match outcome.error {
            _ if interrupt::requested() => {
                Err(Error::failed("interrupted; the runs that had not ended are left out"))
            }
            Some(error) => Err(error.at(&point.label)),
            None => Ok((
                Sample { jitter, shares, ..Sample::of(&outcome.report) },
                (point.keep_report && run == 0).then_some(outcome.report),
            )),
        }
    }

    /// Prints each different warning once, and fails if any run did.
    fn verdict(&self, results: &[Results]) -> Result<()> {
        const MOST_WARNINGS: usize = 5;
        let samples = (self.points.iter().zip(results))
            .flat_map(|(point, results)| results.samples.iter().map(move |sample| (&point.label, sample)));
        let mut seen = HashSet::new();
        let warnings =
            samples.clone().flat_map(|(label, sample)| sample.warnings.iter().map(move |it| (label, it)));
        for (label, warning) in warnings.filter(|&(_, warning)| seen.insert(warning)).take(MOST_WARNINGS) {
            output::say("warning", format_args!("{label}: {warning}"));
        }
        let mut failed =
            samples.filter_map(|(label, sample)| Some((label, sample.options(), sample.failures.first()?)));
        let Some((label, options, failure)) = failed.next() else { return Ok(()) };
        let others = match failed.count() {
            0 => String::new(),
            others => format!("\n  and {others} more of the runs failed"),
        };
        Err(Error::failed(format!("{label}, with {options}: {failure}{others}")))
    }
}
