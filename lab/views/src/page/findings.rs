//! What is worth looking at in a page's runs, and in which order. The page opens on the first.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use lagvisor_abi::Source;
use lagvisor_analysis::story::{Names, Story};
use lagvisor_base::units::{percent, time};
use lagvisor_report::{Report, Task, Violation};
use lagvisor_sched::Nanos;
use serde::Serialize;

use super::run::{Run, origin};
use crate::timeline::Layout;

/// Threads that do the same work end unevenly if the last takes this much longer than the first.
const UNEVEN: f64 = 1.05;
/// Two runs differ in a wait if it is this many times longer in one.
const CONTRAST: u64 = 4;

/// The kinds of finding, the most important first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Failure,
    UnevenEnds,
    Contrast,
    LongestWait,
    Warning,
    Nothing,
}

/// Something to look at.
#[derive(Serialize)]
pub struct Finding {
    #[serde(skip)]
    rank: Rank,
    label: String,
    headline: String,
    /// Questions and their answers.
    parts: Vec<(&'static str, String)>,
    run: usize,
    task: Option<usize>,
    from: Nanos,
    to: Nanos,
    /// Whether it shows only over the whole run.
    whole: bool,
}

/// The findings of each run so far.
#[derive(Default)]
pub struct Findings {
    all: Vec<Finding>,
    runs: usize,
}

impl Findings {
    /// Adds those of the next run.
    pub fn add(&mut self, report: &Report, layout: &Layout, stories: &[Story], names: &dyn Names) {
        let mut promises = HashSet::new();
        let broken = report.violations.iter().filter(|violation| promises.insert(&violation.promise));
        let found = (broken.map(|violation| breach(report, violation)))
            .chain(failure(report))
            .chain(uneven_ends(report))
            .chain(stories.iter().map(|story| longest_wait(report, story, layout, names)));
        for finding in found {
            let [from, to] = [finding.from, finding.to].map(|at| at - origin(report));
            self.all.push(Finding { run: self.runs, from, to, ..finding });
        }
        self.runs += 1;
    }

    /// All of them, the most important first. There is at least one.
    pub fn rank(mut self, runs: &[Run]) -> Vec<Finding> {
        if let Some(contrast) = contrast(runs) {
            let place = |finding: &Finding| (finding.run, finding.task, finding.to);
            match self.all.iter_mut().find(|it| it.rank == Rank::LongestWait && place(it) == place(&contrast))
            {
                Some(told) => told.rank = Rank::Contrast,
                None => self.all.push(contrast),
            }
        }
        if self.all.is_empty() {
            let headline = "No task had to wait for a CPU".into();
            self.all.push(Finding { whole: true, ..Finding::new(Rank::Nothing, "No waits", headline) });
        }
        self.all.sort_by_key(|finding| (finding.rank, Reverse(finding.to - finding.from)));
        self.all
    }
}

impl Finding {
    fn new(rank: Rank, label: &str, headline: String) -> Self {
        let (parts, run, task, from, to, whole) = Default::default();
        Self { rank, label: label.into(), headline, parts, run, task, from, to, whole }
    }
}

fn longest_wait(report: &Report, story: &Story, layout: &Layout, names: &dyn Names) -> Finding {
    let label = if story.source == Source::Host { "Longest wait" } else { "Longest wait in a guest" };
    let counted = (story.from < report.warmup_ns).then(|| {
        let counted = time(story.to - report.warmup_ns);
        ("What counts", format!("Its last {counted}. It began in the warm-up, which the figures leave out."))
    });
    Finding {
        parts: counted.into_iter().chain(story.parts(names)).collect(),
        task: Some(layout.firsts[story.source.index()].0 as usize + story.task.index()),
        from: story.from,
        to: story.to,
        ..Finding::new(Rank::LongestWait, label, story.headline(names))
    }
}

fn breach(report: &Report, violation: &Violation) -> Finding {
    let (rank, label) =
        if violation.binding { (Rank::Failure, "Broken") } else { (Rank::Warning, "Not kept") };
    let label = format!("{label}: {}", violation.promise);
    let alike = report.violations.iter().filter(|other| other.promise == violation.promise);
    Finding {
        parts: alike.skip(1).map(|other| ("Likewise", other.text.clone())).collect(),
        task: report.tasks.iter().position(|task| task.name == violation.task),
        from: violation.at_ns - Nanos(violation.value_ns.unsigned_abs()),
        to: violation.at_ns,
        ..Finding::new(rank, &label, violation.text.clone())
    }
}

/// A failure that is not a broken promise: a deadlock, a VM that was stopped, a run that broke off.
fn failure(report: &Report) -> Option<Finding> {
    let is_breach =
        |text: &&String| report.violations.iter().any(|violation| text.ends_with(&violation.text));
    let headline = report.failures.iter().find(|text| !is_breach(text))?.lines().next()?;
    let waiters = report.deadlock.iter().take(16);
    let first = report.deadlock.first();
    Some(Finding {
        parts: waiters.map(|it| ("Deadlocked", format!("{} waits for {}.", it.task, it.waits_for))).collect(),
        task: first.and_then(|first| report.tasks.iter().position(|task| task.name == first.task)),
        from: report.elapsed_ns,
        to: report.elapsed_ns,
        whole: true,
        ..Finding::new(Rank::Failure, "Failed", headline.to_owned())
    })
}

/// The pool whose threads started together, did the same work, and ended furthest apart.
fn uneven_ends(report: &Report) -> Option<Finding> {
    let ended = |task: &Task| task.stats.finished_ns.zip(task.stats.turnaround_ns);
    let mut extremes: HashMap<&str, [usize; 2]> = HashMap::new();
    for (index, task) in report.tasks.iter().enumerate().filter(|(_, task)| task.stats.loops.is_some()) {
        let [first, last] = extremes.entry(&task.pool).or_insert([index; 2]);
        *first = if ended(task) < ended(&report.tasks[*first]) { index } else { *first };
        *last = if ended(task) > ended(&report.tasks[*last]) { index } else { *last };
    }
    let finding = |[first, last]: [usize; 2]| {
        let (early, late) = (&report.tasks[first], &report.tasks[last]);
        let ((from, short), (to, long)) = (ended(early)?, ended(late)?);
        let work = late.stats.run_ns.0 as f64 / early.stats.run_ns.0 as f64;
        let ratio = long.0 as f64 / short.0 as f64;
        // A few slices between short threads are no finding.
        let is_uneven = ratio >= UNEVEN && to - from > Nanos::millis(100);
        (is_uneven && from - short == to - long && (work - 1.0).abs() < 0.02).then(|| {
            let longer = percent((ratio - 1.0) * 100.0);
            let headline =
                format!("{} took {longer} longer than {} for the same work", late.name, early.name);
            let story = |task: &Task, end| {
                let (ran, waited) = (time(task.stats.run_ns), time(task.stats.wait_ns.sum()));
                format!("{} ran for {ran}, waited for {waited}, and ended at {}.", task.name, time(end))
            };
            let parts = vec![("The first to end", story(early, from)), ("The last", story(late, to))];
            let finding = Finding::new(Rank::UnevenEnds, "Uneven ends", headline);
            Finding { parts, task: Some(last), from, to, whole: true, ..finding }
        })
    };
    extremes.into_values().filter_map(finding).max_by_key(|finding| (finding.to - finding.from, finding.task))
}

/// The pool whose longest wait differs most between the runs: of those that a figure of the scenario is about, or else
/// of all, if the runs' own longest waits are alike.
fn contrast(runs: &[Run]) -> Option<Finding> {
    let longest = |run: &Run| run.pools.first().map_or(Nanos::ZERO, |pool| pool.to - pool.from);
    let are_alike = runs.iter().map(longest).max()? <= runs.iter().map(longest).min()? * CONTRAST;
    let pools =
        runs.iter().enumerate().flat_map(|(index, run)| run.pools.iter().map(move |pool| (index, pool)));
    let findings = pools.filter_map(|(run, pool)| {
        let others =
            runs.iter().filter_map(|run| Some((run, run.pools.iter().find(|it| it.name == pool.name)?)));
        let (best, least) = others.map(|(run, it)| (&run.name, it.to - it.from)).min_by_key(|it| it.1)?;
        let (length, is_measured) = (pool.to - pool.from, runs[run].figures.measure_wait_of(pool.task));
        let differs = length > least * CONTRAST && length > Nanos::micros(100);
        (differs && (is_measured || are_alike)).then(|| {
            let least =
                if least == Nanos::ZERO { "never".into() } else { format!("for {} at most", time(least)) };
            let headline = format!("{} waited for up to {}; under {best}, {least}", pool.name, time(length));
            let finding = Finding::new(Rank::Contrast, "Wait that differs", headline);
            (
                (is_measured, length),
                Finding { run, task: Some(pool.task), from: pool.from, to: pool.to, ..finding },
            )
        })
    });
    findings.max_by_key(|&(order, _)| order).map(|(_, finding)| finding)
}
