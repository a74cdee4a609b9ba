//! One CPU's timers. Each wakes one task, and any CPU may cancel it.

use alloc::collections::VecDeque;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use lagvisor_sched::{Nanos, TaskId};

use crate::Mutex;

#[repr(align(64))]
pub(crate) struct Timers {
    /// Sorted. A new one mostly goes near the back, and with up to some ten thousand that is quicker than a tree.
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
