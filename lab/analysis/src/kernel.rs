//! Follows the records of one kernel, host or guest. A guest's may say anything.

use lagvisor_abi::{Entry, KernelPlan, Record, Role};
use lagvisor_report::{Counters, Precision, Stats};
use lagvisor_sched::{Block, Event, Nanos, TaskId};

use super::Tally;
use super::run_clock::Steal;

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
}

/// What is known of one kernel so far.
pub struct Kernel {
    pub tally: Tally,
    /// For each CPU. The host has steal time only on KVM.
    pub steal: Vec<Steal>,
    pub counters: Counters,
    pub progress: Vec<Progress>,
    /// Whether it has said that some of its threads are deadlocked.
    pub deadlocked: bool,
    /// For each task, since when it has been throttled, if it is.
    throttled: Vec<Option<Nanos>>,
}

impl Kernel {
    pub fn new(
        plan: &KernelPlan,
        is_guest: bool,
        warmup: Nanos,
        precision: Precision,
        empty: impl Fn(usize) -> Stats,
    ) -> Self {
        let mut tally = Tally::new(warmup, precision);
        let zero_if = |applies: bool| applies.then_some(Nanos::ZERO);
        for (index, task) in plan.tasks.iter().enumerate() {
            tally.add_task(Stats {
                loops: Some(0),
                steal_ns: zero_if(is_guest),
                spin_ns: zero_if(matches!(task.role, Role::Thread { .. })),
                throttled_ns: zero_if(task.spec.group.is_some()),
                exits: matches!(task.role, Role::Vcpu { .. }).then_some(0),
                ..empty(index)
            });
        }
        let steal = plan.topology.cpus().map(|_| (tally.add_cpu(), Steal::default()).1).collect();
        let (progress, throttled) =
            (vec![Progress::default(); plan.tasks.len()], vec![None; plan.tasks.len()]);
        Self { tally, steal, counters: Counters::default(), progress, deadlocked: false, throttled }
    }

    /// Whether every CPU and task that `record` names exists.
    #[inline]
    pub fn is_sound(&self, record: &Record) -> bool {
        let task = |task: TaskId| task.index() < self.progress.len();
        let cpus = self.steal.len();
        record.cpu.index() < cpus
            && match record.entry {
                Entry::Sched(Event::Switch { prev, next, donor, .. }) => {
                    [prev, next, donor].into_iter().flatten().all(task)
                }
                Entry::Sched(Event::Wake { task: id, by, .. }) => task(id) && by.is_none_or(task),
                Entry::Sched(
                    Event::Arrive { task: id, from: cpu, .. } | Event::Considered { task: id, cpu, .. },
                ) => task(id) && cpu.index() < cpus,
                Entry::Sched(
                    Event::Block { task: id, .. }
                    | Event::Yield { task: id }
                    | Event::Carry { task: id, .. }
                    | Event::Forfeit { task: id }
                    | Event::Depart { task: id }
                    | Event::Reweight { task: id, .. }
                    | Event::Acted { task: id, .. }
                    | Event::Picking { winner: id, .. }
                    | Event::Candidate { task: id, .. }
                    | Event::Verdict { task: id, .. },
                )
                | Entry::Loop { task: id, .. }
                | Entry::Step { task: id, .. }
                | Entry::Spun { task: id, .. }
                | Entry::Deadlocked(Some(id))
                | Entry::Net { task: id, .. }
                | Entry::Stuck { task: id, .. }
                | Entry::Exits { task: id, .. } => task(id),
                _ => true,
            }
    }

    /// Takes a sound record.
    #[inline]
    pub fn observe(&mut self, &Record { at, cpu, entry }: &Record) {
        let tally = &mut self.tally;
        match entry {
            Entry::Sched(Event::Switch { prev, next, .. }) if prev != next => {
                tally.switch(at, cpu.index(), next.map(TaskId::index), self.steal[cpu.index()].take(at));
            }
            Entry::Sched(Event::Wake { task, .. }) => {
                tally.wake(at, task.index());
                self.release(at, task.index());
            }
            // As in Linux, a throttled task counts as waiting.
            Entry::Sched(Event::Block { task, cause: Block::Throttle }) => {
                self.throttled[task.index()] = Some(at)
            }
            Entry::Sched(Event::Block { task, cause: Block::Exit }) => {
                tally.exit(at, task.index());
                self.progress[task.index()].ended = true;
            }
            Entry::Sched(Event::Block { task, .. }) => tally.block(task.index()),
            Entry::Sched(Event::Arrive { task, .. }) => tally.migrate(at, task.index()),
            Entry::Sched(Event::Acted { mechanism, task }) => {
                self.counters.0[mechanism as usize] += u64::from(tally.stats_at(at, task.index()).is_some());
            }
            Entry::Loop { task, took } => {
                tally.pass(at, task.index(), took);
                self.progress[task.index()].looped = true;
            }
            Entry::Step { task, index } => self.progress[task.index()].step = Some(index as usize),
            Entry::Deadlocked(in_ring) => {
                self.deadlocked = true;
                in_ring.into_iter().for_each(|task| self.progress[task.index()].in_ring = true);
            }
            Entry::Spun { task, time } => {
                let spin = tally.stats_at(at, task.index()).and_then(|stats| stats.spin_ns.as_mut());
                spin.into_iter().for_each(|spin| *spin += time);
            }
            Entry::Exits { task, count } => {
                let exits = tally.stats_at(at, task.index()).and_then(|stats| stats.exits.as_mut());
                exits.into_iter().for_each(|exits| *exits += u64::from(count));
            }
            _ => {}
        }
    }

    fn release(&mut self, at: Nanos, task: usize) {
        let Some(since) = self.throttled[task].take() else { return };
        let time = self.tally.counted(since, at);
        let throttled = self.tally.stats_at(at, task).and_then(|stats| stats.throttled_ns.as_mut());
        throttled.into_iter().for_each(|throttled| *throttled += time);
    }

    /// Each task's statistics and each CPU's busy time, for a run that ended `at` this time.
    pub fn finish(mut self, at: Nanos) -> (Vec<Stats>, Vec<Nanos>) {
        (0..self.throttled.len()).for_each(|task| self.release(at, task));
        self.tally.finish(at, |cpu| self.steal[cpu].take(at))
    }
}
