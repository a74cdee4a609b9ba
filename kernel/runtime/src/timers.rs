//! One CPU's timers. Each wakes one task, and any CPU may cancel it.

use alloc::collections::VecDeque;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use lagvisor_sched::{Nanos, TaskId};

use crate::Mutex;

#[repr(align(64))]
pub(crate) struct Timers {
    /// Sorted. That is quicker than a tree for the usual few, and as quick for ten thousand.
    armed: Mutex<VecDeque<(Nanos, TaskId)>>,
    first: AtomicU64,
}

impl Timers {
    pub fn new() -> Self {
        Self { armed: Mutex::default(), first: AtomicU64::new(u64::MAX) }
    }

    /// When the next one fires.
    #[inline]
    pub fn first(&self) -> Nanos {
        Nanos(self.first.load(Relaxed))
    }

    pub fn arm(&self, at: Nanos, task: TaskId) {
        self.change(|armed| armed.insert(armed.partition_point(|&other| other < (at, task)), (at, task)));
    }

    pub fn cancel(&self, at: Nanos, task: TaskId) {
        // Most are cancelled because they have fired.
        if self.first() <= at {
            self.change(|armed| armed.remove(armed.binary_search(&(at, task)).ok()?));
        }
    }

    /// Takes one whose time has come.
    #[inline]
    pub fn expired(&self, now: Nanos) -> Option<TaskId> {
        (self.first() <= now).then_some(())?;
        self.change(|armed| armed.pop_front_if(|(at, _)| *at <= now)).map(|(_, task)| task)
    }

    fn change<R>(&self, f: impl FnOnce(&mut VecDeque<(Nanos, TaskId)>) -> R) -> R {
        let mut armed = self.armed.lock();
        let result = f(&mut armed);
        self.first.store(armed.front().map_or(u64::MAX, |(at, _)| at.0), Relaxed);
        result
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;

    #[test]
    fn timers_fire_by_time_and_then_task_unless_they_are_cancelled() {
        let timers = Timers::new();
        for (at, task) in [(30, 0), (10, 4), (20, 2), (10, 3), (5, 1), (40, 5)] {
            timers.arm(Nanos(at), TaskId(task));
        }
        // The last of these was never armed.
        for (at, task) in [(5, 1), (20, 2), (30, 9)] {
            timers.cancel(Nanos(at), TaskId(task));
        }
        assert_eq!(timers.first(), Nanos(10));
        let fired: Vec<_> = core::iter::from_fn(|| timers.expired(Nanos(39))).collect();
        assert_eq!((fired, timers.first()), ([3, 4, 0].map(TaskId).to_vec(), Nanos(40)));
    }
}
