//! Finds a guest's thread that never awaits, from the poll that its vCPU's page shows.
//!
//! It counts glances, not time. If the whole machine is kept off its CPU, however long, that is one glance.

use lagvisor_abi::VcpuPage;
use lagvisor_sched::{Nanos, TaskId};

/// Watches one vCPU.
#[derive(Clone, Default)]
pub struct Watchdog {
    seen: Option<lagvisor_abi::Poll>,
    glances: u32,
}

impl Watchdog {
    /// The time between two glances.
    pub const GLANCE: Nanos = Nanos::millis(50);
    /// How many glances must find the same poll.
    const PATIENCE: u32 = 20;

    /// Looks at `page`, and returns the thread that is stuck there, if one is. That is the guest's word.
    pub fn glance(&mut self, page: &VcpuPage) -> Option<TaskId> {
        let poll = page.poll();
        self.glances =
            if core::mem::replace(&mut self.seen, poll) == poll { self.glances.saturating_add(1) } else { 0 };
        poll.filter(|_| self.glances >= Self::PATIENCE).map(|poll| poll.task)
    }
}
