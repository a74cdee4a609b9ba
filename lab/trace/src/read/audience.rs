//! All that listens to a foreign trace: the statistics, the witness of its longest wait, and any timeline.

use lagvisor_analysis::Tally;
use lagvisor_analysis::story::Witness;
use lagvisor_report::{Precision, Stats};
use lagvisor_sched::{Block, CpuId, Nanos, TaskId};
use lagvisor_views::timeline::{Lane, Standings, TaskLabel, Timeline, Why};

/// A trace tells no weights, and so no lag.
const NO_LAGS: Standings<'static> = &|_| None;

/// Tells each listener of each event, in its own terms.
pub struct Audience<'a> {
    pub tally: Tally,
    pub witness: Witness<'static>,
    pub timeline: Option<Timeline<'a>>,
}

impl<'a> Audience<'a> {
    pub fn new(timeline: Option<Timeline<'a>>) -> Self {
        Self { tally: Tally::new(Nanos::ZERO, Precision::for_tasks(1)), witness: Witness::new(), timeline }
    }

    pub fn add_task(&mut self) {
        // A trace's tasks wait for more different times than a scenario's, and each is pooled alone.
        let tasks = self.tally.add_task(Stats::default()) + 1;
        self.tally.coarsen(if tasks > 8192 { Precision::COARSEST } else { Precision::for_tasks(8 * tasks) });
        let actor = TaskLabel { name: String::new(), pool: String::new() };
        self.timeline.iter_mut().for_each(|timeline| timeline.layout.tasks.push(actor.clone()));
    }

    pub fn add_cpu(&mut self, number: u16) {
        self.tally.add_cpu();
        let (name, number) = (format!("CPU {number}"), number.into());
        let lane = Lane { name, group: 0, core: number, number, vcpu: None, traced: false };
        self.timeline.iter_mut().for_each(|timeline| timeline.layout.lanes.push(lane.clone()));
    }

    /// `task` is called this for now.
    pub fn call(&mut self, task: TaskId, name: &str) {
        if let Some(timeline) = &mut self.timeline {
            name.clone_into(&mut timeline.layout.tasks[task.index()].name);
        }
    }

    pub fn wake(&mut self, at: Nanos, cpu: CpuId, task: TaskId, by: Option<TaskId>) {
        self.tally.wake(at, task.index());
        self.witness.wake(at, cpu, task, by);
        if let Some(timeline) = &mut self.timeline {
            timeline.wake(at, cpu.0.into(), task.0, by.map(|by| by.0), Why::Unknown, NO_LAGS);
        }
    }

    /// `task` is about to leave its CPU, for this `cause`.
    pub fn block(&mut self, at: Nanos, task: TaskId, cause: Block) {
        match cause {
            Block::Exit => self.tally.exit(at, task.index()),
            _ => self.tally.block(task.index()),
        }
        self.witness.block(at, task);
        self.timeline.iter_mut().for_each(|timeline| timeline.block(at, task.0, cause, NO_LAGS));
    }

    /// Nothing is known of `task` from here on, so a wait that it is in does not count.
    pub fn forget(&mut self, at: Nanos, task: TaskId) {
        self.tally.block(task.index());
        self.witness.block(at, task);
        self.timeline.iter_mut().for_each(|timeline| timeline.forget(at, task.0));
    }

    pub fn switch(&mut self, at: Nanos, cpu: CpuId, next: Option<TaskId>) {
        self.tally.switch(at, cpu.index(), next.map(TaskId::index), Nanos::ZERO);
        self.witness.switch(at, cpu, next);
        if let Some(timeline) = &mut self.timeline {
            timeline.switch(at, cpu.0.into(), next.map(|next| (next.0, None)), None, NO_LAGS);
        }
    }

    /// `cpu` turns out to be running `task`, though no switch said so.
    pub fn find(&mut self, at: Nanos, cpu: CpuId, task: Option<TaskId>) {
        self.witness.found(cpu, task);
        self.switch(at, cpu, task);
        let stats = task.and_then(|task| self.tally.stats_at(at, task.index()));
        stats.into_iter().for_each(|stats| stats.switches -= 1);
    }

    pub fn migrate(&mut self, at: Nanos, task: TaskId, cpus: [CpuId; 2]) {
        self.tally.stats_at(at, task.index()).into_iter().for_each(|stats| stats.migrations += 1);
        self.witness.migrate(at, task, cpus[1]);
        if let Some(timeline) = &mut self.timeline {
            timeline.migrate(at, task.0, cpus.map(|cpu| cpu.0.into()), None, NO_LAGS);
        }
    }
}
