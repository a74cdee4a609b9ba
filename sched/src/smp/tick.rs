//! The periodic tick of the policies that have `tickless` off. They see the end of a slice only at the next tick, which
//! comes at the same time on every CPU.

use super::cpu::Cpu;
use crate::Mechanism::{PeriodicBalance, Tickless};
use crate::{Machine, Nanos};

impl<M: Machine> Cpu<'_, M> {
    /// How long until the first tick after the runner's `turn` is over.
    #[cold]
    pub fn round_up_to_tick(&mut self, turn: Nanos) -> Nanos {
        let (period, local) = (self.sched.config.tick, &mut *self.local);
        let next = (local.now + turn - Nanos(1)).next_multiple(period);
        let tick = match local.tick {
            Some(earlier) if turn == Nanos::ZERO => earlier.min(next),
            _ => next,
        };
        local.tick = Some(tick);
        tick - local.now
    }

    /// Whether the tick of any busy CPU starts the balancer, and nothing else does.
    #[inline]
    pub fn balances_at_ticks(&self) -> bool {
        !self.sched.on(Tickless) && self.sched.on(PeriodicBalance)
    }

    /// How long until the first tick that finds the balancer `due`, and a task here.
    #[cold]
    pub fn time_until_balance_tick(&mut self, due: Nanos) -> Nanos {
        let (period, local) = (self.sched.config.tick, &mut *self.local);
        let first = *local.busy_tick.get_or_insert(local.now.next_multiple(period));
        first.max((due - Nanos(1)).next_multiple(period)) - local.now
    }
}
