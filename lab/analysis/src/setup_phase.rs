//! Finds the end of a run's set-up, which rates leave out if it comes after the warm-up.
//!
//! It ends when the last of these has done its `setup` steps: the threads that connect in them, and those whose loops
//! a figure counts. A thread that starts after the warm-up is not waited for. Nor is one that accepts in its setup,
//! since its client may come late or never.

use lagvisor_abi::{Entry, Record, Role, Source, Step};
use lagvisor_base::units::{plural, time};
use lagvisor_report::Report;
use lagvisor_scenario::{Metric, Setup};
use lagvisor_sched::{Block, Event, Nanos, TaskId};

/// A run that its duration ends has rates only if set-up leaves one part in this many of the measured time.
const LEAST_PART: u64 = 10;

/// The threads that are still setting up.
pub struct SetupPhase<'a> {
    setup: &'a Setup,
    /// For the host and then each guest, by task.
    kernels: Vec<Vec<Task>>,
    waited_for: usize,
    ended: Nanos,
}

#[derive(Default)]
struct Task {
    /// The number of its setup steps, while it is waited for.
    setup_steps: Option<u32>,
    /// Its passes between the end of the warm-up and that of the set-up.
    early_loops: u64,
}

impl<'a> SetupPhase<'a> {
    pub fn new(setup: &'a Setup) -> Self {
        let figures = setup.score.iter().chain(&setup.figures);
        let loop_rates: Vec<_> = figures.filter(|figure| figure.metric == Metric::LoopsPerSecond).collect();
        let mut kernels = Vec::new();
        for (source, plan, labels) in setup.kernels() {
            let tasks = plan.tasks.iter().zip(&labels.pools).map(|(task, pool)| {
                let Role::Thread { program, start, .. } = task.role else { return Task::default() };
                let program = &plan.programs[program as usize];
                let steps = &program.steps[..program.setup as usize];
                let is_waited_for = !steps.is_empty()
                    && start <= setup.warmup
                    && !steps.iter().any(|step| matches!(step, Step::Accept { .. }))
                    && (steps.iter().any(|step| matches!(step, Step::Connect { .. }))
                        || loop_rates.iter().any(|figure| figure.covers(task, pool, source == Source::Host)));
                Task { setup_steps: is_waited_for.then_some(program.setup), early_loops: 0 }
            });
            kernels.push(tasks.collect::<Vec<_>>());
        }
        let waited_for = kernels.iter().flatten().filter(|task| task.setup_steps.is_some()).count();
        Self { setup, kernels, waited_for, ended: Nanos::ZERO }
    }

    #[inline]
    pub fn is_over(&self) -> bool {
        self.waited_for == 0
    }

    /// Takes a valid record, from before the set-up is over.
    pub fn observe(&mut self, source: Source, &Record { at, entry, .. }: &Record) {
        let (task, step) = match entry {
            Entry::Step { task, index } => (task, index),
            Entry::Loop { task, .. } | Entry::Sched(Event::Block { task, cause: Block::Exit }) => {
                (task, u32::MAX)
            }
            _ => return,
        };
        let task = &mut self.kernels[source.index()][task.index()];
        task.early_loops += u64::from(matches!(entry, Entry::Loop { .. }) && at >= self.setup.warmup);
        if task.setup_steps.take_if(|&mut steps| step >= steps).is_some() {
            self.waited_for -= 1;
            self.ended = self.ended.max(at);
        }
    }

    /// The passes of a task that its statistics have, and a rate leaves out.
    pub fn early_loops(&self, source: Source, task: TaskId) -> u64 {
        self.kernels[source.index()][task.index()].early_loops
    }

    /// When it ended, if that was after the warm-up.
    pub fn late_end(&self) -> Option<Nanos> {
        (self.is_over() && self.ended > self.setup.warmup).then_some(self.ended)
    }

    /// Why the run of `report` has no rates, if it has none.
    pub fn why_no_rate(&self, report: &Report) -> Option<String> {
        let mut threads = self.setup.tasks().zip(self.kernels.iter().flatten());
        if let Some(((first, ..), _)) = threads.find(|(_, task)| task.setup_steps.is_some()) {
            let threads = plural(self.waited_for, "thread");
            return Some(format!(
                "{threads} had not finished `setup`, {} among them; try a longer --duration",
                first.name
            ));
        }
        let is_too_short = |&end: &Nanos| (report.elapsed_ns - end) * LEAST_PART < report.measured();
        let end =
            self.late_end().filter(|_| report.elapsed_ns >= self.setup.plan.duration).filter(is_too_short)?;
        Some(format!("`setup` took {}, which left too little of the run; try a longer --duration", time(end)))
    }
}
