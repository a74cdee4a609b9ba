//! One kernel's run times, waits and switches, summed from its tracker's changes.

use lagvisor_report::{Cpu, Precision, Stats};
use lagvisor_sched::{CpuId, Nanos, TaskId};

use crate::run_clock::RunClock;
use crate::tracker::{Change, Origin, Wait, WaitEnd, What};

/// The statistics of one kernel's tasks and CPUs, which are numbered as its tracker's are.
pub struct Statistics {
    /// Nothing before this time counts.
    from: Nanos,
    precision: Precision,
    tasks: Vec<TaskTotals>,
    cpus: Vec<CpuTotals>,
}

struct TaskTotals {
    stats: Stats,
    started: Option<Nanos>,
    /// How much of its present wait it was throttled for.
    throttled: Nanos,
}

struct CpuTotals {
    totals: Cpu,
    /// Whether what happens here is wanted.
    counts: bool,
    clock: RunClock,
    /// Of a vCPU: runs while it waits for a CPU of the host.
    steal_clock: RunClock,
}

impl Statistics {
    /// Statistics that count from the time `from`.
    pub fn new(from: Nanos, precision: Precision) -> Self {
        Self { from, precision, tasks: Vec::new(), cpus: Vec::new() }
    }

    /// Adds a task. What `stats` has as `None` does not apply to it.
    pub fn add_task(&mut self, stats: Stats) {
        self.tasks.push(TaskTotals { stats, started: None, throttled: Nanos::ZERO });
    }

    /// Adds the CPU that users know by `number`. It runs all the time, unless it is stopped as a vCPU is.
    pub fn add_cpu(&mut self, number: u32, counts: bool) {
        let mut clock = RunClock::default();
        clock.start(self.from);
        let totals = Cpu { id: number, busy_ns: Nanos::ZERO, unknown_ns: Nanos::ZERO };
        self.cpus.push(CpuTotals { totals, counts, clock, steal_clock: RunClock::default() });
    }

    /// The host begins or ceases to run `vcpu`.
    pub fn set_running(&mut self, at: Nanos, vcpu: CpuId, running: bool) {
        let (clock, at) = (&mut self.cpus[vcpu.index()].clock, at.max(self.from));
        if running { clock.start(at) } else { clock.stop(at) }
    }

    /// `vcpu` begins or ceases to wait for a CPU of the host.
    pub fn set_waiting(&mut self, at: Nanos, vcpu: CpuId, waiting: bool) {
        let (clock, at) = (&mut self.cpus[vcpu.index()].steal_clock, at.max(self.from));
        if waiting { clock.start(at) } else { clock.stop(at) }
    }

    /// A hypervisor below the host took `time` from `cpu`, just before `at`.
    pub fn steal(&mut self, at: Nanos, cpu: CpuId, time: Nanos) {
        self.cpus[cpu.index()].clock.steal(time.min(at - self.from));
    }

    /// Keeps to `precision` from now on, if that is coarser, and frees what the finer one took.
    pub fn coarsen(&mut self, precision: Precision) {
        if precision < self.precision {
            self.precision = precision;
            self.regroup();
        }
    }

    fn regroup(&mut self) {
        for TaskTotals { stats, .. } in &mut self.tasks {
            for histogram in
                [&mut stats.wait_ns, &mut stats.wakeup_ns, &mut stats.loop_ns, &mut stats.turn_ns]
            {
                histogram.regroup(self.precision);
            }
        }
    }

    /// Whether what happens then and there counts.
    #[inline]
    pub fn counts(&self, at: Nanos, cpu: CpuId) -> bool {
        at >= self.from && self.cpus[cpu.index()].counts
    }

    #[inline(always)]
    pub fn follow(&mut self, &Change { at, cpu, ref what }: &Change) {
        let (counts, from) = (self.counts(at, cpu), self.from);
        let counted = |since: Nanos| if counts { at - since.max(from) } else { Nanos::ZERO };
        match *what {
            What::TurnBegan { task, found, .. } => {
                let cpu = &mut self.cpus[cpu.index()];
                cpu.clock.take(at);
                cpu.steal_clock.take(at);
                self.tasks[task.index()].stats.switches += u64::from(counts && !found);
            }
            What::TurnEnded { task, since, .. } if counts => {
                let (cpu, stats) = (&mut self.cpus[cpu.index()], &mut self.tasks[task.index()].stats);
                let ran = cpu.clock.take(at).min(counted(since));
                cpu.totals.busy_ns += ran;
                stats.run_ns += ran;
                stats.turn_ns.record(ran, self.precision);
                if let Some(steal) = &mut stats.steal_ns {
                    *steal += cpu.steal_clock.take(at).min(counted(since) - ran);
                }
            }
            What::Preempted { task, .. } => self.tasks[task.index()].stats.preemptions += u64::from(counts),
            What::Migrated { task, .. } => self.tasks[task.index()].stats.migrations += u64::from(counts),
            What::Released { task, since, .. } => self.tasks[task.index()].throttled += counted(since),
            What::WaitEnded { task, wait, end } => self.end_wait(at, cpu, task, wait, end),
            What::Exited { task } => {
                let TaskTotals { stats, started, .. } = &mut self.tasks[task.index()];
                (stats.finished_ns, stats.turnaround_ns) = (Some(at), started.map(|started| at - started));
            }
            What::CpuUnknown { since } => self.cpus[cpu.index()].totals.unknown_ns += counted(since),
            What::TaskUnknown { task, since } => self.tasks[task.index()].stats.unknown_ns += counted(since),
            _ => {}
        }
    }

    #[inline]
    fn end_wait(&mut self, at: Nanos, cpu: CpuId, task: TaskId, wait: Wait, end: WaitEnd) {
        let counts = self.counts(at, cpu) || self.counts(at, wait.first_cpu);
        let TaskTotals { stats, started, throttled } = &mut self.tasks[task.index()];
        let throttled = std::mem::take(throttled);
        if wait.origin == Origin::Start {
            *started = Some(wait.since);
            stats.response_ns = matches!(end, WaitEnd::Ran(_)).then(|| at - wait.since);
        }
        let began_at_the_end = end == WaitEnd::StillWaiting && wait.since == at;
        if !counts || !end.counts() || began_at_the_end {
            return;
        }
        let counted = lagvisor_report::Wait { from_ns: wait.since.max(self.from), to_ns: at };
        stats.wait_ns.record(counted.length(), self.precision);
        if wait.origin != Origin::Turn {
            stats.wakeup_ns.record(counted.length(), self.precision);
        }
        if stats.longest_wait.is_none_or(|longest| longest.length() < counted.length()) {
            stats.longest_wait = Some(counted);
        }
        if let Some(total) = &mut stats.throttled_ns {
            *total += throttled;
        }
    }

    /// Takes back every wait so far, as events turn out to have been missing all along.
    pub fn forget_waits(&mut self) {
        for TaskTotals { stats, .. } in &mut self.tasks {
            stats.unknown_ns += stats.wait_ns.sum();
            (stats.wait_ns, stats.wakeup_ns, stats.longest_wait, stats.response_ns) = Default::default();
        }
    }

    /// `task` finished a pass through its steps.
    pub fn add_loop(&mut self, at: Nanos, cpu: CpuId, task: TaskId, took: Nanos) {
        if self.counts(at, cpu) {
            let stats = &mut self.tasks[task.index()].stats;
            *stats.loops.get_or_insert(0) += 1;
            stats.loop_ns.record(took, self.precision);
        }
    }

    /// `task`, which is running on `cpu`, stopped spinning after `time`.
    pub fn add_spin(&mut self, at: Nanos, cpu: CpuId, task: TaskId, time: Nanos) {
        if self.counts(at, cpu) {
            // A spin that began in the warm-up counts for all that the task has run since.
            let stats = &mut self.tasks[task.index()].stats;
            let ran = stats.run_ns + self.cpus[cpu.index()].clock.untaken(at);
            stats.spin_ns = stats.spin_ns.map(|spun| (spun + time).min(ran));
        }
    }

    /// The vCPU `task` made `count` exits.
    pub fn add_exits(&mut self, at: Nanos, cpu: CpuId, task: TaskId, count: u64) {
        let count = if self.counts(at, cpu) { count } else { 0 };
        *self.tasks[task.index()].stats.exits.get_or_insert(0) += count;
    }

    /// The figures of each task, and of each CPU that counts. Call it once the tracker has finished.
    pub fn finish(mut self) -> (Vec<Stats>, Vec<Cpu>) {
        self.regroup();
        let tasks = self.tasks.into_iter().map(|TaskTotals { stats, .. }| Stats {
            // A turn that a gap cut short has less run time than the spins in it.
            spin_ns: stats.spin_ns.map(|spun| spun.min(stats.run_ns)),
            ..stats
        });
        (tasks.collect(), self.cpus.into_iter().filter(|cpu| cpu.counts).map(|cpu| cpu.totals).collect())
    }
}

#[cfg(test)]
mod tests {
    use lagvisor_sched::Block;

    use super::*;
    use crate::tracker::{CpuState, TaskState, Tracker, Waker, Wakeup};

    /// Task 0 runs from 1 to 10 and from 30 to 50. Task 1 wakes at 5, runs from 10 and ends at 30, and
    /// meanwhile its vCPU halts for 1 and waits for 3.
    fn two_tasks(from: u64) -> (Vec<Stats>, Vec<Cpu>) {
        let (mut tracker, mut statistics) =
            (Tracker::default(), Statistics::new(Nanos(from), Precision::COARSEST));
        let (cpu, [a, b]) = (CpuId(0), [0, 1].map(TaskId));
        tracker.add_cpu(Nanos::ZERO, CpuState::Idle);
        statistics.add_cpu(0, true);
        statistics.set_running(Nanos(22), cpu, false);
        statistics.set_waiting(Nanos(23), cpu, true);
        statistics.set_waiting(Nanos(26), cpu, false);
        statistics.set_running(Nanos(26), cpu, true);
        for _ in [a, b] {
            tracker.add_task(TaskState::New);
            statistics.add_task(Stats { steal_ns: Some(Nanos::ZERO), ..Stats::default() });
        }
        let wakeup = Wakeup { waker: Waker::Interrupt, placement: None };
        tracker.wake(Nanos(0), cpu, a, wakeup);
        tracker.switch(Nanos(1), cpu, None, Some(a), None, None);
        tracker.wake(Nanos(5), cpu, b, wakeup);
        tracker.switch(Nanos(10), cpu, Some(a), Some(b), None, None);
        tracker.block(Nanos(30), cpu, b, Block::Exit);
        tracker.switch(Nanos(30), cpu, Some(b), Some(a), None, None);
        tracker.finish(Nanos(50));
        tracker.changes().iter().for_each(|change| statistics.follow(change));
        statistics.finish()
    }

    #[test]
    fn turns_and_waits_add_up() {
        let (tasks, cpus) = two_tasks(0);
        let [a, b] = &tasks[..] else { unreachable!() };
        assert_eq!((a.run_ns, a.switches, a.preemptions), (Nanos(29), 2, 1));
        assert_eq!((a.wait_ns.sum(), a.wakeup_ns.sum()), (Nanos(21), Nanos(1)));
        assert_eq!((b.run_ns, b.steal_ns, b.preemptions), (Nanos(16), Some(Nanos(3)), 0));
        assert_eq!((b.response_ns, b.turnaround_ns), (Some(Nanos(5)), Some(Nanos(25))));
        assert_eq!(cpus[0].busy_ns, Nanos(45));
    }

    #[test]
    fn the_warm_up_is_cut_out_of_turns_and_waits() {
        let (tasks, _) = two_tasks(20);
        assert_eq!((tasks[0].run_ns, tasks[0].switches, tasks[0].wait_ns.sum()), (Nanos(20), 1, Nanos(10)));
        assert_eq!((tasks[1].run_ns, tasks[1].wait_ns.count()), (Nanos(6), 0));
    }
}
