//! Follows the records of one kernel, host or guest. A guest's records are untrusted.

use lagvisor_abi::{Entry, Fault, Record, Role, Source};
use lagvisor_report::{Accounted, Counters, Precision, Stats};
use lagvisor_scenario::Setup;
use lagvisor_sched::{Block, CpuId, Event, Mechanism, Nanos, TaskId};

use super::tracker::{CpuState, TaskState, Tracker};
use super::{Statistics, figures};

/// How far a thread has come.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The last step that it announced.
    pub step: Option<usize>,
    /// Whether it has finished a pass.
    pub looped: bool,
    pub ended: bool,
    /// Whether its kernel found it in a ring of threads that wait for each other's mutexes.
    pub in_ring: bool,
    pub accounted: Option<Accounted>,
}

/// What is known of one kernel so far.
pub struct Kernel {
    pub tracker: Tracker,
    pub statistics: Statistics,
    cpus: usize,
    pub counters: Counters,
    pub progress: Vec<Progress>,
    /// Whether it has said that some of its threads are deadlocked.
    pub deadlocked: bool,
    /// When and why its VM was stopped, if it was.
    pub stopped: Option<(Nanos, Fault)>,
}

impl Kernel {
    /// `counted` says whether each CPU is wanted in the statistics.
    pub fn new(setup: &Setup, source: Source, counted: &[bool], precision: Precision) -> Self {
        let (plan, labels) = setup.kernel(source);
        let (mut tracker, mut statistics) = (Tracker::default(), Statistics::new(setup.warmup, precision));
        let zero_if = |applies: bool| applies.then_some(Nanos::ZERO);
        for (index, task) in plan.tasks.iter().enumerate() {
            tracker.add_task(TaskState::New);
            statistics.add_task(Stats {
                loops: Some(0),
                steal_ns: zero_if(source != Source::Host),
                spin_ns: zero_if(matches!(task.role, Role::Thread { .. })),
                throttled_ns: zero_if(task.spec.group.is_some() && setup.linux.is_none()),
                exits: matches!(task.role, Role::Vcpu { .. }).then_some(0),
                ..figures::empty_stats(setup, source, index)
            });
        }
        for cpu in plan.topology.cpus() {
            tracker.add_cpu(Nanos::ZERO, CpuState::Idle);
            statistics.add_cpu(labels.cpus[cpu.index()], counted[cpu.index()]);
            // A guest's CPU runs only once the host has picked its vCPU.
            statistics.set_running(Nanos::ZERO, cpu, source == Source::Host);
        }
        let (cpus, progress) = (plan.topology.cpu_count(), vec![Progress::default(); plan.tasks.len()]);
        Self {
            tracker,
            statistics,
            cpus,
            counters: Counters::default(),
            progress,
            deadlocked: false,
            stopped: None,
        }
    }

    /// Whether every CPU and task that `record` names exists, and it is one that `source` may make.
    #[inline(always)]
    pub fn is_valid(&self, source: Source, record: &Record) -> bool {
        let task = |task: TaskId| task.index() < self.progress.len();
        let cpus = self.cpus;
        record.cpu.index() < cpus
            && match record.entry {
                Entry::Sched(Event::Switch { prev, next, donor, .. }) => {
                    prev.is_none_or(task) && next.is_none_or(task) && donor.is_none_or(task)
                }
                Entry::CpusOf { task: id, holder } => task(id) && task(holder),
                Entry::Sched(Event::Wake { task: id, by, .. }) => task(id) && by.is_none_or(task),
                Entry::Sched(
                    Event::Arrive { task: id, from: cpu, .. } | Event::Considered { task: id, cpu, .. },
                ) => task(id) && cpu.index() < cpus,
                Entry::Sched(
                    Event::Block { task: id, .. }
                    | Event::Yield { task: id }
                    | Event::Carry { task: id, .. }
                    | Event::Forfeit { task: id }
                    | Event::Credit { task: id, .. }
                    | Event::Depart { task: id }
                    | Event::Reweight { task: id, .. }
                    | Event::Acted { task: id, .. }
                    | Event::Picking { winner: id, .. }
                    | Event::Candidate { task: id, .. }
                    | Event::Value { task: id, .. }
                    | Event::Verdict { task: id, .. },
                )
                | Entry::Loop { task: id, .. }
                | Entry::Step { task: id, .. }
                | Entry::Spun { task: id, .. }
                | Entry::Accounted { task: id, .. }
                | Entry::Deadlocked(Some(id))
                | Entry::Net { task: id, .. }
                | Entry::Stuck { task: id, .. }
                | Entry::Exits { task: id, .. } => task(id),
                Entry::End(_) | Entry::Fault { .. } | Entry::Console { .. } | Entry::Paused { .. } => {
                    source == Source::Host
                }
                _ => true,
            }
    }

    /// Counts a mechanism that has acted.
    #[inline]
    pub fn count(&mut self, at: Nanos, cpu: CpuId, mechanism: Mechanism) {
        self.counters.0[mechanism as usize] += u64::from(self.statistics.counts(at, cpu));
    }

    /// Takes a valid event of its scheduler.
    #[inline(always)]
    pub fn observe_event(&mut self, at: Nanos, cpu: CpuId, event: &Event) {
        if let Event::Block { task, cause: Block::Exit } = event {
            self.progress[task.index()].ended = true;
        }
        self.tracker.event(at, cpu, event);
        self.count_changes();
    }

    /// Takes any other valid record.
    #[inline]
    pub fn observe_entry(&mut self, &Record { at, cpu, ref entry }: &Record) {
        match *entry {
            Entry::Lost(_) => self.lose_records(at),
            Entry::Loop { task, took } => {
                self.statistics.add_loop(at, cpu, task, took);
                self.progress[task.index()].looped = true;
            }
            Entry::Step { task, index } => self.progress[task.index()].step = Some(index as usize),
            Entry::Deadlocked(in_ring) => {
                self.deadlocked = true;
                if let Some(task) = in_ring {
                    self.progress[task.index()].in_ring = true;
                }
            }
            Entry::Accounted { task, run, switches } => {
                self.progress[task.index()].accounted = Some(Accounted { run_ns: run, switches });
            }
            Entry::Spun { task, time } => self.statistics.add_spin(at, cpu, task, time),
            Entry::Exits { task, count } => self.statistics.add_exits(at, cpu, task, count.into()),
            _ => {}
        }
    }

    /// Some of its records are missing just after `at`.
    pub fn lose_records(&mut self, at: Nanos) {
        self.tracker.lose_all(at);
        self.count_changes();
    }

    /// Ends its turns and waits, for a run that ended `at` this time.
    pub fn end(&mut self, at: Nanos) {
        self.tracker.clear_changes();
        self.tracker.finish(self.stopped.map_or(at, |(stopped, _)| stopped.min(at)));
        self.count_changes();
    }

    #[inline(always)]
    fn count_changes(&mut self) {
        for change in self.tracker.changes() {
            self.statistics.follow(change);
        }
    }
}
