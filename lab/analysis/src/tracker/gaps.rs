//! What the tracker does when events are missing.

use lagvisor_sched::{CpuId, Nanos, TaskId};

use super::{CpuState, TaskState, Tracker, TurnEnd, WaitEnd, What};

impl Tracker {
    /// `cpu` turns out to be running `task`, or idle, though no switch said so.
    pub fn find(&mut self, at: Nanos, cpu: CpuId, task: Option<TaskId>) {
        if self.cpu(cpu) != CpuState::Unknown {
            self.lose_cpu(Nanos::ZERO, cpu);
        }
        let mut at = at.max(self.cpus[cpu.index()].since);
        if let Some(task) = task {
            self.lose_task(at, task);
            at = self.advance(at, task);
            self.tasks[task.index()].cpu = Some(cpu);
        }
        self.begin_turn(at, cpu, task, None, None, true);
    }

    /// Switches of `cpu` are missing from `at` until its next switch or [`Self::find`]. No wait there counts.
    pub fn lose_cpu(&mut self, at: Nanos, cpu: CpuId) {
        self.forget_runner(at, cpu);
        self.cpus[cpu.index()].whole_since = Nanos::MAX;
    }

    /// Likewise, but any of its events may be missing. Any task may have run there, so no wait at all counts.
    pub fn lose_cpu_events(&mut self, at: Nanos, cpu: CpuId) {
        self.lose_cpu(at, cpu);
        if !std::mem::replace(&mut self.cpus[cpu.index()].hides_all, true) {
            self.open_gaps += 1;
        }
    }

    /// Events of any CPU are missing just after `at`. Those that follow are whole again.
    pub fn lose_all(&mut self, at: Nanos) {
        for cpu in (0..self.cpus.len()).map(CpuId::from_index) {
            self.forget_runner(at, cpu);
        }
        for task in (0..self.tasks.len()).map(TaskId::from_index) {
            match self.task(task) {
                TaskState::New => self.tasks[task.index()].state = TaskState::Asleep,
                _ => self.lose_task(at, task),
            }
        }
    }

    /// `task` is not running or waiting as it seemed to be, and it is not known since when.
    pub fn lose_task(&mut self, at: Nanos, task: TaskId) {
        match (self.task(task), self.cpu_of(task)) {
            (TaskState::Running { .. }, Some(cpu)) => self.lose_cpu(Nanos::ZERO, cpu),
            _ => self.end_wait(at, task, WaitEnd::Unknown),
        }
    }

    fn forget_runner(&mut self, mut at: Nanos, cpu: CpuId) {
        at = at.max(self.cpus[cpu.index()].since);
        match self.cpu(cpu) {
            CpuState::Unknown => return,
            CpuState::Idle => {}
            CpuState::Running { task, .. } => {
                at = self.advance(at, task);
                self.end_turn(at, cpu, task, TurnEnd::Unknown);
                self.set(at, task, TaskState::Unknown { since: at });
            }
        }
        self.set_cpu(at, cpu, CpuState::Unknown);
        self.push(at, cpu, What::CpuLost);
    }

    /// Whether no gap overlaps the wait of `task`, if it has one.
    #[inline]
    pub fn is_wait_whole(&self, task: TaskId) -> bool {
        let (TaskState::Waiting { wait, arrived, .. }, Some(cpu)) = (self.task(task), self.cpu_of(task))
        else {
            return true;
        };
        self.open_gaps == 0 && self.whole_since <= wait.since && self.cpus[cpu.index()].whole_since <= arrived
    }
}
