//! Feeds a timeline from lagvisor's own records, with their reasons and each task's lag.

use lagvisor_abi::{Entry, NetEvent, Record, Role, Source};
use lagvisor_analysis::promises::Standing;
use lagvisor_analysis::tracker::Change;
use lagvisor_analysis::{Analysis, Observer};
use lagvisor_base::error::Result;
use lagvisor_scenario::{Metric, Setup};
use lagvisor_sched::{Event, Nanos, TaskId};

use super::Timeline;
use super::decisions::Decisions;
use super::series::{Loops, Series};

/// The most curves of loops. Those of the threads that a figure is about come first.
const LOOP_CURVES: usize = 8;

/// Watches a run.
pub struct RunTimeline<'a> {
    pub timeline: Timeline<'a>,
    /// Only a page shows them.
    decisions: Option<Decisions>,
    tasks: Vec<Task>,
    warmup: Nanos,
}

#[derive(Clone, Default)]
struct Task {
    /// The curve that counts its loops.
    curve: Option<usize>,
    received: u64,
}

impl<'a> RunTimeline<'a> {
    /// `timeline` has the layout of `setup`.
    pub fn new(mut timeline: Timeline<'a>, setup: &Setup) -> Self {
        let mut tasks = vec![Task::default(); timeline.layout.tasks.len()];
        let figures = || setup.score.iter().chain(&setup.figures);
        let threads =
            setup.tasks().enumerate().filter(|(_, (task, ..))| matches!(task.role, Role::Thread { .. }));
        let mut threads = Vec::from_iter(threads.map(|(index, (task, pool, source))| {
            let figure = figures().position(|figure| {
                matches!(figure.metric, Metric::Loop(_) | Metric::LoopsPerSecond)
                    && figure.covers(task, pool, source == Source::Host)
            });
            let is_scored = figure == Some(0)
                && setup.score.as_ref().is_some_and(|score| score.metric == Metric::LoopsPerSecond);
            (figure.unwrap_or(usize::MAX), index, (!is_scored).then_some(pool))
        }));
        threads.sort_unstable();
        for (_, index, pool) in threads {
            let curves = &mut timeline.rates.loops;
            if curves.len() < LOOP_CURVES && curves.iter().all(|curve| curve.pool.as_deref() != pool) {
                curves.push(Loops { pool: pool.map(str::to_owned), series: Series::default() });
            }
            tasks[index].curve = curves.iter().position(|curve| curve.pool.as_deref() == pool);
        }
        let decisions = timeline.is_kept().then(|| Decisions::new(&timeline));
        Self { timeline, decisions, tasks, warmup: setup.warmup }
    }
}

impl Observer for RunTimeline<'_> {
    fn follow(&mut self, source: Source, changes: &[Change], analysis: &Analysis<'_>) {
        for change in changes {
            // A move can outlast the warm-up, when the CPU that makes it is held up. The report leaves out a lag from
            // before that, so it is not drawn after it.
            let is_current = |lag: &Standing| lag.judged_at >= self.warmup || change.at < self.warmup;
            self.timeline.follow(source, change, |task| analysis.standing(source, task).filter(is_current));
        }
    }

    fn observe(&mut self, source: Source, record: &Record, analysis: &Analysis<'_>) -> Result<()> {
        let (timeline, &Record { at, cpu, entry }) = (&mut self.timeline, record);
        let first = timeline.layout.firsts[source.index()].0;
        let number = |task: TaskId| first + task.0;
        match entry {
            Entry::Loop { task, took } => {
                if let Some(curve) = self.tasks[number(task) as usize].curve {
                    timeline.rates.loops[curve].series.add(at, 1.0);
                }
                if at >= self.warmup {
                    let [from, to] = timeline.slowest_loops.entry(number(task)).or_default();
                    if took > *to - *from {
                        (*from, *to) = (at - took, at);
                    }
                }
            }
            Entry::Net { task, event: NetEvent::Received { bytes, .. } } => {
                let before = std::mem::replace(&mut self.tasks[number(task) as usize].received, bytes);
                timeline.rates.bytes.add(at, bytes.saturating_sub(before) as f64);
            }
            Entry::Sched(Event::Value { task, name, value }) => {
                timeline.values.note(at, number(task), name, value)
            }
            // What a guest calls stolen is its vCPU's waits, which the host has told.
            Entry::Sched(Event::Stolen { time }) if source == Source::Host => {
                analysis.runner(cpu).inspect(|&task| timeline.steal(at, cpu, task, time));
            }
            Entry::Sched(event) => {
                if let Some(decisions) = &mut self.decisions {
                    decisions.observe(timeline, analysis, source, record, event);
                }
            }
            _ => {}
        }
        timeline.check()
    }
}
