//! Feeds a timeline from lagvisor's own records, with their reasons and each task's lag.

use lagvisor_abi::{Entry, NetEvent, Record, Source};
use lagvisor_analysis::tracker::Change;
use lagvisor_analysis::{Analysis, Observer};
use lagvisor_base::error::Result;
use lagvisor_scenario::{Metric, Setup};
use lagvisor_sched::{Event, TaskId};

use super::Timeline;

/// Watches a run.
pub struct RunTimeline<'a> {
    pub timeline: Timeline<'a>,
    tasks: Vec<Task>,
}

struct Task {
    /// Whether the curve of loops counts its passes.
    scored: bool,
    received: u64,
}

impl<'a> RunTimeline<'a> {
    /// `timeline` has the layout of `setup`.
    pub fn new(timeline: Timeline<'a>, setup: &Setup) -> Self {
        let score = setup.score.as_ref().filter(|score| score.metric == Metric::LoopsPerSecond);
        let tasks = setup.tasks().map(|(task, pool, source)| Task {
            scored: score.is_none_or(|score| score.covers(task, pool, source == Source::Host)),
            received: 0,
        });
        Self { timeline, tasks: tasks.collect() }
    }
}

impl Observer for RunTimeline<'_> {
    fn follow(&mut self, source: Source, changes: &[Change], analysis: &Analysis<'_>) {
        for change in changes {
            self.timeline.follow(source, change, |task| Some(analysis.standing(source, task)));
        }
    }

    fn observe(
        &mut self,
        source: Source,
        &Record { at, entry, .. }: &Record,
        _: &Analysis<'_>,
    ) -> Result<()> {
        let timeline = &mut self.timeline;
        let number = |task: TaskId| timeline.layout.firsts[source.index()].0 + task.0;
        match entry {
            Entry::Loop { task, .. } if self.tasks[number(task) as usize].scored => {
                timeline.rates.loops.add(at, 1.0);
            }
            Entry::Net { task, event: NetEvent::Received { bytes, .. } } => {
                let before = std::mem::replace(&mut self.tasks[number(task) as usize].received, bytes);
                timeline.rates.bytes.add(at, bytes.saturating_sub(before) as f64);
            }
            Entry::Sched(Event::Value { task, name, value }) => {
                timeline.values.note(at, number(task), name, value)
            }
            _ => {}
        }
        timeline.check()
    }
}
