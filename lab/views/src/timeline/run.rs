//! Feeds a timeline from lagvisor's own records, with their reasons and each task's lag.

use lagvisor_abi::{Entry, NetEvent, Record, Source};
use lagvisor_analysis::{Analysis, Observer};
use lagvisor_base::error::Result;
use lagvisor_scenario::{Metric, Setup};
use lagvisor_sched::{CpuId, Event, TaskId};

use super::{Timeline, Why};

/// Watches a run.
pub struct RunTimeline<'a> {
    pub timeline: Timeline<'a>,
    tasks: Vec<Task>,
}

struct Task {
    /// Whether its passes are what the run is about.
    scored: bool,
    /// Whether it has been woken yet. Its first placement is no migration.
    started: bool,
    received: u64,
}

impl<'a> RunTimeline<'a> {
    /// `timeline` has the layout of `setup`.
    pub fn new(timeline: Timeline<'a>, setup: &Setup) -> Self {
        let score = setup.score.as_ref().filter(|score| score.metric == Metric::LoopsPerSecond);
        let tasks = setup.tasks().map(|(task, pool, source)| Task {
            scored: score.is_none_or(|score| score.covers(task, pool, source == Source::Host)),
            started: false,
            received: 0,
        });
        Self { timeline, tasks: tasks.collect() }
    }
}

impl Observer for RunTimeline<'_> {
    fn observe(&mut self, source: Source, record: &Record, analysis: &Analysis<'_>) -> Result<()> {
        let (&Record { at, cpu, entry }, timeline) = (record, &mut self.timeline);
        let (first_task, first_lane) = timeline.layout.firsts[source.index()];
        let number = |task: TaskId| first_task + task.0;
        let lane = |cpu: CpuId| first_lane + u32::from(cpu.0);
        let lags = &|task: u32| Some(analysis.standing(source, TaskId(task - first_task)));
        match entry {
            Entry::Sched(Event::Wake { task, by, placement }) => {
                self.tasks[number(task) as usize].started = true;
                timeline.wake(at, lane(cpu), number(task), by.map(number), Why::Placed(placement), lags);
            }
            Entry::Sched(Event::Block { task, cause }) => timeline.block(at, number(task), cause, lags),
            Entry::Sched(Event::Switch { next, donor, reason, .. }) => {
                let next = next.map(|next| (number(next), donor.map(number)));
                timeline.switch(at, lane(cpu), next, Some(reason), lags);
                return timeline.check();
            }
            Entry::Sched(Event::Arrive { task, from, cause })
                if self.tasks[number(task) as usize].started =>
            {
                timeline.migrate(at, number(task), [from, cpu].map(lane), Some(cause), lags);
            }
            Entry::Loop { task, .. } if self.tasks[number(task) as usize].scored => {
                timeline.trends.loops.add(at, 1.0);
            }
            Entry::Net { task, event: NetEvent::Received { bytes, .. } } => {
                let before = std::mem::replace(&mut self.tasks[number(task) as usize].received, bytes);
                timeline.trends.bytes.add(at, bytes.saturating_sub(before) as f64);
            }
            _ => {}
        }
        Ok(())
    }
}
