//! One queue for the whole machine, as `global-rr` has: a CPU that is about to pick takes the longest waiter of all.

use core::sync::atomic::Ordering::Relaxed;

use super::cpu::Scheduler;
use crate::{CpuId, Entity, Machine, Migration, Nanos, VirtualTime};

impl<M: Machine> Scheduler<M> {
    /// If `cpu` is about to pick, brings it the machine's longest waiter. `stops` says that its task gives up the CPU.
    pub(super) fn fetch_oldest(&self, cpu: CpuId, stops: bool) {
        let (turn_is_over, own) = self.with_cpu(cpu, |cpu| {
            (cpu.turn_end().time == Nanos::ZERO, cpu.local.queue.first().map(Entity::ticket))
        });
        if !stops && !turn_is_over {
            return;
        }
        let (mut oldest, mut victim) = (own, None);
        for other in self.board.overloaded.in_ring(&self.domains.all, cpu).filter(|&other| other != cpu) {
            let ticket = VirtualTime(self.board.queues[other.index()].oldest.load(Relaxed));
            if oldest.is_none_or(|oldest| ticket.is_before(oldest)) {
                (oldest, victim) = (Some(ticket), Some(other));
            }
        }
        if let Some(victim) = victim {
            let is_older = |waiter: &Entity, _: &_| {
                waiter.class().is_fair() && own.is_none_or(|own| waiter.ticket().is_before(own))
            };
            self.steal(cpu, victim, Migration::GlobalQueue, is_older);
        }
    }
}
