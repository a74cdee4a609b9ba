//! Finds a guest's thread that never awaits, by sampling the poll that its vCPU's page shows.
//!
//! It counts samples and not time, so a pause of the whole machine, however long, counts only once.

use lagvisor_abi::{Poll, VcpuPage};
use lagvisor_sched::{Nanos, TaskId};

/// Watches one vCPU.
#[derive(Clone, Default)]
pub struct Watchdog {
    last: Option<Poll>,
    /// How many samples in a row have found `last` again.
    repeats: u32,
}

impl Watchdog {
    /// The time between two samples.
    pub const INTERVAL: Nanos = Nanos::millis(50);
    /// A thread is stuck after this many repeats.
    const REPEAT_LIMIT: u32 = 20;

    /// Samples `page`, and returns the thread that is stuck there, if any. The guest wrote its id, so it is untrusted.
    pub fn sample(&mut self, page: &VcpuPage) -> Option<TaskId> {
        let poll = page.poll();
        self.repeats = if poll == self.last { self.repeats.saturating_add(1) } else { 0 };
        self.last = poll;
        if self.repeats < Self::REPEAT_LIMIT { None } else { poll.map(|poll| poll.task) }
    }
}
