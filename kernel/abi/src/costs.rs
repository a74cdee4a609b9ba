//! What things take where time is modelled. On the real clock they take what they take.

use lagvisor_sched::Nanos;
use serde::{Deserialize, Serialize};

/// The stated costs: the only things, besides `run` steps, that advance a modelled clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Costs {
    /// A context switch, charged to the incoming task.
    pub switch: Nanos,
    /// From a kick to the kicked CPU's next decision.
    pub kick: Nanos,
    /// A guest's exit and re-entry.
    pub exit: Nanos,
    /// Refilling a core's caches after a move within a cache domain.
    pub cold_core: Nanos,
    /// Refilling them after a move to another cache domain.
    pub cold_cache: Nanos,
    /// A step of a thread other than `run`.
    pub step: Nanos,
    /// Handling one frame, in a guest's stack or in a worker.
    pub frame: Nanos,
    /// Copying one KiB of a frame.
    pub kib: Nanos,
    /// A helper's delivery of one interrupt.
    pub signal: Nanos,
}

impl Costs {
    /// What copying `bytes` takes.
    pub fn copy(&self, bytes: usize) -> Nanos {
        self.kib * bytes as u64 / 1024
    }
}

impl Default for Costs {
    fn default() -> Self {
        Self {
            switch: Nanos::micros(1),
            kick: Nanos::micros(2),
            exit: Nanos::micros(1),
            cold_core: Nanos::micros(2),
            cold_cache: Nanos::micros(5),
            step: Nanos(50),
            frame: Nanos::micros(1),
            kib: Nanos(200),
            signal: Nanos::micros(4),
        }
    }
}
