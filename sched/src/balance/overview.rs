//! A snapshot as a rule with a balancer of its own sees it.

use core::cell::Cell;

use super::{Snapshot, TaskSample};
use crate::data::Data;
use crate::{Config, CpuId, Nanos, TaskId, Topology};

/// The whole machine, as [`Rule::balance`](crate::Rule::balance) sees it. No queue is locked meanwhile.
pub struct Overview<'a> {
    /// The time since the scheduler was made.
    pub now: Nanos,
    /// Which CPUs there are, and what they share.
    pub topology: &'a Topology,
    /// The policy's switches and times.
    pub config: &'a Config,
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) data: &'a Data,
    pub(crate) move_task: &'a dyn Fn(TaskId, CpuId),
    pub(crate) set_hint: &'a dyn Fn(CpuId, u32),
}

impl Overview<'_> {
    /// The time since the last call.
    pub fn period(&self) -> Nanos {
        self.snapshot.period
    }

    /// The fair tasks that were runnable in that time, in the order of their CPUs.
    pub fn tasks(&self) -> &[TaskSample] {
        &self.snapshot.tasks
    }

    /// How much of that time real-time tasks had on `cpu`.
    pub fn real_time(&self, cpu: CpuId) -> Nanos {
        self.snapshot.cpus[cpu.index()].real_time
    }

    /// How many tasks of any class run or wait on `cpu`.
    pub fn runnable(&self, cpu: CpuId) -> usize {
        self.snapshot.cpus[cpu.index()].runnable
    }

    /// The rule's state from one call to the next, as [`Entity::data`](crate::Entity::data) is for a task.
    #[track_caller]
    pub fn data<T: Clone + Default + Send + 'static>(&self) -> &Cell<T> {
        self.data.get()
    }

    /// Has a runnable task moved to `cpu`.
    pub fn move_task(&self, task: TaskId, cpu: CpuId) {
        (self.move_task)(task, cpu);
    }

    /// Leaves a number that the other hooks can read without a lock, in [`CpuStatus::hint`](crate::CpuStatus::hint).
    pub fn set_hint(&self, cpu: CpuId, hint: u32) {
        (self.set_hint)(cpu, hint);
    }
}
