//! What the tracker says has happened.

use lagvisor_sched::{Block, CpuId, Migration, Nanos, Placement, Reason, TaskId};

/// One change in who runs and waits.
///
/// Whatever the tracker was given, each task's changes are in order of time, and so are each CPU's turns. Each turn
/// and each wait that begins also ends, before the task's next one begins.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change {
    pub at: Nanos,
    pub cpu: CpuId,
    pub what: What,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum What {
    /// The task woke up, and so begins to wait.
    Woken {
        task: TaskId,
        wakeup: Wakeup,
    },
    /// The task lost the CPU while it was runnable, and so begins to wait.
    Preempted {
        task: TaskId,
        by: Option<TaskId>,
        reason: Option<Reason>,
    },
    /// The task waits because its group has used its quota. As in Linux, that is a part of its wait.
    Throttled {
        task: TaskId,
    },
    /// It may run again. Without a `placement`, this is only because its wait is about to end.
    Released {
        task: TaskId,
        since: Nanos,
        placement: Option<Placement>,
    },
    WaitEnded {
        task: TaskId,
        wait: Wait,
        end: WaitEnd,
    },
    /// `donor` pays for the turn, if the task does not. A task that was `found` running had no switch.
    TurnBegan {
        task: TaskId,
        donor: Option<TaskId>,
        reason: Option<Reason>,
        found: bool,
    },
    /// The turn goes on, but another task pays for it.
    DonorChanged {
        task: TaskId,
        donor: Option<TaskId>,
        reason: Option<Reason>,
    },
    TurnEnded {
        task: TaskId,
        since: Nanos,
        end: TurnEnd,
    },
    /// The task came to this CPU, waiting or asleep. Its first placement is no migration.
    Migrated {
        task: TaskId,
        from: CpuId,
        cause: Option<Migration>,
    },
    Exited {
        task: TaskId,
    },
    /// The CPU has no task.
    Idle {
        found: bool,
    },
    /// It is not known what the CPU does from here on.
    CpuLost,
    /// A time in which that was not known is over.
    CpuUnknown {
        since: Nanos,
    },
    /// Likewise for a task that was running or waiting when the events broke off.
    TaskUnknown {
        task: TaskId,
        since: Nanos,
    },
}

/// How a task came to be runnable.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wakeup {
    pub waker: Waker,
    /// Why it was queued on its CPU, if the scheduler said.
    pub placement: Option<Placement>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Waker {
    Task(TaskId),
    /// This task was running, and the trace does not say whether an interrupt's handler was too.
    TaskOrInterrupt(TaskId),
    /// A timer or another interrupt.
    Interrupt,
    Unknown,
}

impl Waker {
    /// The task that was running where the wake-up came from.
    pub fn task(self) -> Option<TaskId> {
        match self {
            Self::Task(task) | Self::TaskOrInterrupt(task) => Some(task),
            Self::Interrupt | Self::Unknown => None,
        }
    }
}

/// A wait, from runnable to running.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wait {
    pub since: Nanos,
    /// Where it began.
    pub first_cpu: CpuId,
    pub origin: Origin,
}

/// What came before a wait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// Nothing: the task is new.
    Start,
    Sleep,
    Turn,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WaitEnd {
    Ran(Option<Reason>),
    /// The run or the trace ended first.
    StillWaiting,
    /// The task turned out not to be runnable, so this was no wait.
    Cancelled,
    /// Events are missing, and the task may have run meanwhile. This is not a wait that can be counted.
    Unknown,
}

impl WaitEnd {
    /// Whether the task is known to have waited for all that time.
    pub fn counts(self) -> bool {
        matches!(self, Self::Ran(_) | Self::StillWaiting)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TurnEnd {
    Preempted(Option<Reason>),
    Blocked(Block),
    /// The run or the trace ended first.
    StillRunning,
    /// The task is known to have run until now, and may have run for longer.
    Unknown,
}
