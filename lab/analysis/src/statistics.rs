//! One kernel's run times, waits and switches, from the few events that every scheduler's trace has.
//!
//! It knows nothing of plans or records: tasks and CPUs are indices that its caller hands out, as it meets
//! them if need be. Events may be missing, so none is trusted to find its task in the expected state.

use lagvisor_report::{Precision, Stats, Wait};
use lagvisor_sched::Nanos;

/// The statistics of one kernel's tasks and CPUs.
pub struct Tally {
    /// Nothing before this time counts.
    from: Nanos,
    precision: Precision,
    tasks: Vec<Task>,
    cpus: Vec<Cpu>,
}

#[derive(Default)]
struct Task {
    stats: Stats,
    runnable: bool,
    on: Option<usize>,
    /// Since when it has waited, if it does.
    waiting: Option<Nanos>,
    /// Whether that wait follows a sleep.
    woken: bool,
    started: Option<Nanos>,
}

#[derive(Clone, Default)]
struct Cpu {
    /// Its task, and since when.
    turn: Option<(usize, Nanos)>,
    busy: Nanos,
}

impl Tally {
    /// A tally that counts from the time `from`.
    pub fn new(from: Nanos, precision: Precision) -> Self {
        Self { from, precision, tasks: Vec::new(), cpus: Vec::new() }
    }

    /// Adds a sleeping task, and returns its index. What `stats` has as `None` stays so.
    pub fn add_task(&mut self, stats: Stats) -> usize {
        self.tasks.push(Task { stats, ..Task::default() });
        self.tasks.len() - 1
    }

    /// Keeps to `precision` from now on, if that is coarser, and frees what the finer one took.
    pub fn coarsen(&mut self, precision: Precision) {
        if precision < self.precision {
            self.precision = precision;
            self.regroup();
        }
    }

    fn regroup(&mut self) {
        for Task { stats, .. } in &mut self.tasks {
            [&mut stats.wait_ns, &mut stats.wakeup_ns, &mut stats.loop_ns, &mut stats.turn_ns]
                .into_iter()
                .for_each(|histogram| histogram.regroup(self.precision));
        }
    }

    /// Adds an idle CPU, and returns its index.
    pub fn add_cpu(&mut self) -> usize {
        self.cpus.push(Cpu::default());
        self.cpus.len() - 1
    }

    /// A task's statistics, unless `at` is too early to count.
    pub fn stats_at(&mut self, at: Nanos, task: usize) -> Option<&mut Stats> {
        (at >= self.from).then(|| &mut self.tasks[task].stats)
    }

    /// How much of the time between two instants counts.
    pub fn counted(&self, since: Nanos, until: Nanos) -> Nanos {
        until - since.max(self.from)
    }

    /// Since when `task` has been waiting for a CPU, if it is.
    pub fn waiting_since(&self, task: usize) -> Option<Nanos> {
        self.tasks[task].waiting
    }

    /// `task` became runnable, unless it was.
    pub fn wake(&mut self, at: Nanos, task: usize) {
        let task = &mut self.tasks[task];
        if !task.runnable && task.on.is_none() {
            (task.waiting, task.woken) = (Some(at), true);
            task.started.get_or_insert(at);
        }
        task.runnable = true;
    }

    /// `task` stopped being runnable. Say so before the switch that takes it off its CPU.
    pub fn block(&mut self, task: usize) {
        let task = &mut self.tasks[task];
        (task.runnable, task.waiting) = (false, None);
    }

    /// `task` ended, and so blocks.
    pub fn exit(&mut self, at: Nanos, task: usize) {
        self.block(task);
        let task = &mut self.tasks[task];
        task.stats.finished_ns = Some(at);
        task.stats.turnaround_ns = task.started.map(|started| at - started);
    }

    /// `task` changed CPUs. Its first placement is no migration.
    pub fn migrate(&mut self, at: Nanos, task: usize) {
        let task = &mut self.tasks[task];
        task.stats.migrations += u64::from(at >= self.from && task.started.is_some());
    }

    /// `task` finished a pass through its steps.
    pub fn pass(&mut self, at: Nanos, task: usize, took: Nanos) {
        let precision = self.precision;
        if let Some(stats) = self.stats_at(at, task) {
            *stats.loops.get_or_insert(0) += 1;
            stats.loop_ns.record(took, precision);
        }
    }

    /// `cpu` went to `next`, or idle. A hypervisor took `stolen` of the turn that ends.
    pub fn switch(&mut self, at: Nanos, cpu: usize, next: Option<usize>, stolen: Nanos) {
        if let Some(prev) = self.end_turn(at, cpu, stolen) {
            let prev = &mut self.tasks[prev];
            if prev.runnable {
                (prev.waiting, prev.woken) = (Some(at), false);
                prev.stats.preemptions += u64::from(at >= self.from);
            }
        }
        let Some(next) = next else { return };
        if let Some(other) = self.tasks[next].on {
            // The switch that took it off there was lost.
            self.end_turn(at, other, Nanos::ZERO);
        }
        self.end_wait(at, next);
        self.cpus[cpu].turn = Some((next, at));
        let task = &mut self.tasks[next];
        (task.runnable, task.on) = (true, Some(cpu));
        task.stats.switches += u64::from(at >= self.from);
        task.stats.response_ns.get_or_insert(at - *task.started.get_or_insert(at));
    }

    fn end_turn(&mut self, at: Nanos, cpu: usize, stolen: Nanos) -> Option<usize> {
        let (index, since) = self.cpus[cpu].turn.take()?;
        let held = self.counted(since, at);
        let task = &mut self.tasks[index];
        task.on = None;
        if at >= self.from {
            let ran = held - stolen;
            self.cpus[cpu].busy += ran;
            task.stats.run_ns += ran;
            task.stats.turn_ns.record(ran, self.precision);
            task.stats.steal_ns.iter_mut().for_each(|steal| *steal += held - ran);
        }
        Some(index)
    }

    fn end_wait(&mut self, at: Nanos, task: usize) {
        let Task { stats, waiting, woken, .. } = &mut self.tasks[task];
        let Some(since) = waiting.take().filter(|_| at >= self.from) else { return };
        let wait = Wait { from_ns: since.max(self.from), to_ns: at };
        stats.wait_ns.record(wait.length(), self.precision);
        if *woken {
            stats.wakeup_ns.record(wait.length(), self.precision);
        }
        if stats.longest_wait.is_none_or(|longest| longest.length() < wait.length()) {
            stats.longest_wait = Some(wait);
        }
    }

    /// Each task's statistics and each CPU's busy time. `stolen` says what was taken of a CPU's last turn.
    ///
    /// A wait that is not over counts with its length so far, or a starved task would show none.
    pub fn finish(mut self, at: Nanos, mut stolen: impl FnMut(usize) -> Nanos) -> (Vec<Stats>, Vec<Nanos>) {
        for cpu in 0..self.cpus.len() {
            self.end_turn(at, cpu, stolen(cpu));
        }
        for task in 0..self.tasks.len() {
            if self.waiting_since(task).is_some_and(|since| since < at) {
                self.end_wait(at, task);
            }
        }
        self.regroup();
        (
            self.tasks.into_iter().map(|task| task.stats).collect(),
            self.cpus.iter().map(|cpu| cpu.busy).collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two tasks on two CPUs, counted from `from`.
    fn tally(from: u64) -> Tally {
        let mut tally = Tally::new(Nanos(from), Precision::for_tasks(2));
        for _ in 0..2 {
            tally.add_cpu();
            tally.add_task(Stats { steal_ns: Some(Nanos::ZERO), ..Stats::default() });
        }
        tally
    }

    /// Task 0 runs from 1 to 10 and from 30 on. Task 1 wakes at 5, runs from 10 and ends at 30.
    fn story(from: u64) -> (Vec<Stats>, Vec<Nanos>) {
        let mut tally = tally(from);
        tally.wake(Nanos(0), 0);
        tally.switch(Nanos(1), 0, Some(0), Nanos::ZERO);
        tally.wake(Nanos(5), 1);
        tally.switch(Nanos(10), 0, Some(1), Nanos::ZERO);
        tally.exit(Nanos(30), 1);
        tally.switch(Nanos(30), 0, Some(0), Nanos(4));
        tally.finish(Nanos(50), |_| Nanos::ZERO)
    }

    #[test]
    fn a_short_story_adds_up() {
        let (tasks, cpus) = story(0);
        let [a, b] = &tasks[..] else { unreachable!() };
        assert_eq!((a.run_ns, a.switches, a.preemptions), (Nanos(29), 2, 1));
        assert_eq!((a.wait_ns.sum(), a.wakeup_ns.sum()), (Nanos(21), Nanos(1)));
        assert_eq!((b.run_ns, b.steal_ns, b.preemptions), (Nanos(16), Some(Nanos(4)), 0));
        assert_eq!((b.response_ns, b.turnaround_ns), (Some(Nanos(5)), Some(Nanos(25))));
        assert_eq!(cpus, [Nanos(45), Nanos::ZERO]);
    }

    #[test]
    fn the_warm_up_is_cut_out_of_turns_and_waits() {
        let (tasks, _) = story(20);
        assert_eq!((tasks[0].run_ns, tasks[0].switches, tasks[0].wait_ns.sum()), (Nanos(20), 1, Nanos(10)));
        assert_eq!((tasks[1].run_ns, tasks[1].wait_ns.count()), (Nanos(6), 0));
    }

    #[test]
    fn a_starved_task_shows_its_wait_and_a_lost_switch_counts_no_time_twice() {
        let mut tally = tally(0);
        tally.wake(Nanos(3), 1);
        tally.switch(Nanos(0), 0, Some(0), Nanos::ZERO);
        tally.switch(Nanos(4), 1, Some(0), Nanos::ZERO);
        let (tasks, _) = tally.finish(Nanos(10), |_| Nanos::ZERO);
        assert_eq!((tasks[0].run_ns, tasks[1].wait_ns.max()), (Nanos(10), Some(Nanos(7))));
    }
}
