//! The part of a policy that decides among the tasks of one CPU.

mod cfs;
mod eevdf;
mod round_robin;

pub(crate) use cfs::Cfs;
pub(crate) use eevdf::Eevdf;
pub(crate) use round_robin::{Fifo, RoundRobin};

use crate::{Entity, Nanos, RunQueue, VirtualTime, Weight};

/// How a CPU chooses among its own tasks. The queue keeps the books; a rule only reads them.
///
/// Only `order` is needed. With `task.ticket()` for that, the defaults make round robin.
pub trait Rule: Sync {
    /// A task's place in line, earliest first. It is asked once, as the task begins to wait.
    fn order(&self, task: &Entity) -> VirtualTime;

    /// Which waiter runs next. There is at least one, and the last runner is among them if it is runnable.
    fn pick<'q>(&self, queue: &'q RunQueue) -> Option<&'q Entity> {
        queue.first()
    }

    /// Why the task that `pick` returns wins, for those who ask to have a run explained.
    fn criterion(&self) -> &'static str {
        "it is first in line"
    }

    /// How much longer the runner may go on while others wait.
    fn turn(&self, runner: &Entity, _queue: &RunQueue) -> Nanos {
        runner.slice_left()
    }

    /// Whether a wakee should end the runner's turn: at once, after the runner has run this much longer,
    /// or not at all.
    fn preempts(&self, _wakee: &Entity, _runner: &Entity, _queue: &RunQueue) -> Option<Nanos> {
        None
    }

    /// The virtual runtime at which a task joins, if not the one that its lag gives it.
    fn place(&self, _task: &Entity, _queue: &RunQueue) -> Option<VirtualTime> {
        None
    }

    /// What a task of this weight counts for when CPUs are compared.
    fn load(&self, weight: Weight) -> Weight {
        weight
    }
}

/// A wrong answer from [`Rule::pick`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum PolicyFault {
    /// It picked no task, though one is waiting.
    PickedNothing,
    /// It picked a task that is not waiting.
    PickedNotRunnable(crate::TaskId),
}

impl core::fmt::Display for PolicyFault {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        match self {
            Self::PickedNothing => f.write_str("picked no task, though one is waiting"),
            Self::PickedNotRunnable(task) => write!(f, "picked task {}, which is not runnable", task.0),
        }
    }
}
