//! What the models keep for each task and each queue.

use crate::{CpuId, Entity, Nanos, RunQueue, TaskId, VirtualTime};

#[derive(Clone, Copy, Default)]
pub struct TaskData {
    /// When its last turn ended, if it has had one.
    pub stopped_at: Option<Nanos>,
    /// Whether it was ahead of its share when it last went to sleep.
    pub slept_in_debt: bool,
    /// The CPU that it left at its last search for one.
    pub recent_cpu: Option<CpuId>,
    /// CFS, while it wakes: how far ahead of the least virtual runtime it is to be placed.
    pub lead: Option<i64>,
}

#[derive(Clone, Copy, Default)]
pub struct QueueData {
    /// The task that had the last turn, and for how long it had been running without a break.
    pub streak: Option<(TaskId, Nanos)>,
    /// CFS: the least virtual runtime, but never less than it has been.
    pub min_vruntime: VirtualTime,
    /// CFS's buddies: the wakee that has preempted, the task that it preempted, and the one that has yielded.
    pub next: Option<TaskId>,
    pub last: Option<TaskId>,
    pub skip: Option<TaskId>,
}

impl TaskData {
    pub fn of(task: &Entity) -> Self {
        task.data().get()
    }

    pub fn change(task: &Entity, change: impl FnOnce(&mut Self)) {
        let mut data = Self::of(task);
        change(&mut data);
        task.data().set(data);
    }
}

impl QueueData {
    pub fn of(queue: &RunQueue) -> Self {
        queue.data().get()
    }

    pub fn change(queue: &RunQueue, change: impl FnOnce(&mut Self)) {
        let mut data = Self::of(queue);
        change(&mut data);
        queue.data().set(data);
    }
}

/// For how long the runner has had the CPU. To Linux, picking the same task again starts no new turn.
pub fn streak(runner: &Entity, queue: &RunQueue) -> Nanos {
    let earlier = QueueData::of(queue).streak.filter(|&(task, _)| task == runner.task());
    queue.ran() + earlier.map_or(Nanos::ZERO, |(_, time)| time)
}
