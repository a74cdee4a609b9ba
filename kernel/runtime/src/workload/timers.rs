//! Periodic timers, as rt-app has them. Each use moves a timer on by a period, and sleeps until then.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use lagvisor_abi::Overrun;
use lagvisor_sched::Nanos;

/// When a timer last expired; 0 before its first use.
#[derive(Default)]
pub(super) struct Timer(AtomicU64);

impl Timer {
    /// Moves it on, and returns when it expires. It counts from the `start` of the first thread to use it.
    pub fn advance(&self, start: Nanos, period: Nanos, overrun: Overrun, now: Nanos) -> Nanos {
        let next = |last| {
            let due = period + if last == 0 { start } else { Nanos(last) };
            if overrun == Overrun::Restart { due.max(now) } else { due }
        };
        next(self.0.update(Relaxed, Relaxed, |last| next(last).0))
    }
}
