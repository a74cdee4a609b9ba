//! The periodic tick of the policies that have `tickless` off. They see the end of a slice only at the next tick.

use super::cpu::Cpu;
use crate::{Machine, Nanos};

impl<M: Machine> Cpu<'_, M> {
    /// How long until the first tick after the runner's `turn` is over.
    pub fn round_up_to_tick(&mut self, turn: Nanos) -> Nanos {
        let (period, local) = (self.sched.config.tick, &mut *self.local);
        // The CPUs' ticks are spread evenly over the period.
        let skew = period * local.id.0.into() / self.sched.cpus.len() as u64;
        let next = (local.now + skew + turn - Nanos(1)).next_multiple(period) - skew;
        let tick = match local.tick {
            Some(earlier) if turn == Nanos::ZERO => earlier.min(next),
            _ => next,
        };
        local.tick = Some(tick);
        tick - local.now
    }
}
