//! Why the scheduler refuses a call.

use core::fmt;

use crate::{CpuId, GroupId, TaskId};

/// A call that was refused. It has changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// There are as many tasks as the capacity that was declared.
    Full,
    /// The task was never added, or has been removed.
    NoSuchTask(TaskId),
    /// The group was not declared.
    NoSuchGroup(GroupId),
    /// A set of CPUs names one that the machine does not have.
    NoSuchCpu(CpuId),
    /// A set of CPUs is empty.
    NoCpus,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full => f.write_str("the scheduler has no room for another task"),
            Self::NoSuchTask(task) => write!(f, "there is no task {}", task.0),
            Self::NoSuchGroup(group) => write!(f, "there is no group {}", group.0),
            Self::NoSuchCpu(cpu) => write!(f, "there is no CPU {}", cpu.0),
            Self::NoCpus => f.write_str("a task needs at least one CPU"),
        }
    }
}

impl core::error::Error for Error {}
