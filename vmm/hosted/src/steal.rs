//! The time that Linux takes from a CPU's thread while it is busy. To the scheduler that is steal time, as the
//! host's is to a guest's, so that no task pays for another program's turn.

use lagvisor_sched::Nanos;

use crate::thread::cpu_time;

/// A shorter loss is not looked for, since that takes a system call, and is within the two clocks' difference.
const LEAST: Nanos = Nanos::micros(200);

/// The run's clock and the calling thread's CPU time, as of one instant.
pub struct Meter {
    now: Nanos,
    used: Nanos,
}

impl Meter {
    /// Begins a busy spell.
    pub fn start(now: Nanos) -> Self {
        Self { now, used: cpu_time() }
    }

    /// What has been lost since the last call. The thread must not have slept.
    pub fn lost(&mut self, now: Nanos) -> Option<Nanos> {
        let last = (now - self.now >= LEAST).then(|| std::mem::replace(self, Self::start(now)))?;
        Some((now - last.now) - (self.used - last.used)).filter(|&lost| lost >= LEAST)
    }
}
