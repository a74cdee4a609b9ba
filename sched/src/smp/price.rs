//! A move has a price: the time that a task takes to refill its caches.
//!
//! A move to an idle CPU saves the time in which the task would have waited *and* that CPU would have stayed idle. Each
//! of the two is expected to last for its usual length and as long again as it has lasted so far. So a move that is put
//! off is worth its price, at the latest, once the two have overlapped for that long.

use core::sync::atomic::Ordering::Relaxed;

use super::cpu::Cpu;
use crate::Mechanism::MovePrice;
use crate::{CpuId, Machine, Nanos, TaskId};

/// A refill counts this many times: it delays the task, and whoever comes to wait for that CPU meanwhile.
const REFILLS: u64 = 2;

impl<M: Machine> Cpu<'_, M> {
    /// Whether it is too early to move the `wakee`, or else a waiter, from here to the idle CPU `to`.
    /// If so, this CPU will look again in time.
    #[inline]
    pub fn puts_off_move(&self, wakee: Option<TaskId>, to: CpuId) -> bool {
        let delay = self.time_until_worth_moving(to);
        if delay > Nanos::ZERO {
            self.local.push_at.update(|at| at.min(self.local.now + delay));
            if let Some(task) = wakee.or_else(|| Some(self.local.queue.first()?.task())) {
                self.acted(MovePrice, task);
            }
        }
        delay > Nanos::ZERO
    }

    #[inline]
    pub fn price_of_move(&self, to: CpuId) -> Nanos {
        self.sched.topology.refill(self.local.id, to) * REFILLS
    }

    #[inline]
    fn time_until_worth_moving(&self, to: CpuId) -> Nanos {
        let (sched, local) = (self.sched, &*self.local);
        let price = self.price_of_move(to);
        if price == Nanos::ZERO || !sched.on(MovePrice) || sched.has_classes() || local.cold_waiter.is_some()
        {
            return Nanos::ZERO;
        }
        let idle = Nanos(
            (local.now.0 as i64 - sched.board.queues[to.index()].idle_from.load(Relaxed)).max(0) as u64,
        );
        price - idle.min(self.expected_wait())
    }

    /// A wait here should last for half of the runner's burst.
    #[inline]
    fn expected_wait(&self) -> Nanos {
        let local = &*self.local;
        let Some(first) = local.queue.runner().or(local.queue.first()) else { return Nanos::MAX };
        let (state, waited) =
            (local.task(first.slot()), local.contested_since.map_or(Nanos::ZERO, |it| local.now - it));
        (state.burst / 2).max(state.ran) + waited
    }

    /// Whether a task that has `waited` so long here may gain by a move to a busy CPU of its cache domain. It will wait
    /// there too, for at least a minimum turn, and saves half of the rest at best.
    #[inline]
    pub fn is_worth_another_queue(&self, waited: Nanos) -> bool {
        waited > self.sched.config.min_turn + self.sched.topology.refill_of_core() * REFILLS * 2
    }

    /// Notes that a task that last ran here is waking. An idle period should last for the time between two of those.
    #[inline]
    pub fn note_wakeup(&mut self) {
        let gap = self.local.now - core::mem::replace(&mut self.local.last_wakeup, self.local.now);
        self.local.wakeup_gap = (self.local.wakeup_gap * 3 + gap) / 4;
    }

    /// Tells the other CPUs how long the idle period that begins should last.
    #[inline]
    pub fn note_idle(&self) {
        let local = &*self.local;
        let usual = local.wakeup_gap.max(local.now - local.last_wakeup);
        self.sched.board.queues[local.id.index()]
            .idle_from
            .store(local.now.0 as i64 - usual.0 as i64, Relaxed);
    }
}
