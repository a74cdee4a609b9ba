//! One CPU's timers. Each wakes one task, and any CPU may cancel it.

use alloc::collections::BTreeSet;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use lagvisor_sched::{Nanos, TaskId};

use crate::Mutex;

#[repr(align(64))]
pub(crate) struct Timers {
    armed: Mutex<BTreeSet<(Nanos, TaskId)>>,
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
        self.change(|armed| armed.insert((at, task)));
    }

    pub fn cancel(&self, at: Nanos, task: TaskId) {
        // Most are cancelled because they have fired.
        if self.first() <= at {
            self.change(|armed| armed.remove(&(at, task)));
        }
    }

    /// Takes one whose time has come.
    #[inline]
    pub fn expired(&self, now: Nanos) -> Option<TaskId> {
        (self.first() <= now).then_some(())?;
        self.change(|armed| {
            armed.first().filter(|(at, _)| *at <= now)?;
            armed.pop_first().map(|(_, task)| task)
        })
    }

    fn change<R>(&self, f: impl FnOnce(&mut BTreeSet<(Nanos, TaskId)>) -> R) -> R {
        let mut armed = self.armed.lock();
        let result = f(&mut armed);
        self.first.store(armed.first().map_or(u64::MAX, |(at, _)| at.0), Relaxed);
        result
    }
}
