//! Unequal CPUs: a task that has a CPU to itself moves to a faster one that is idle.
//!
//! Only its own CPU can take a task off it. So a CPU that falls idle only kicks the slowest one whose task could move,
//! and that CPU looks for the fastest idle one, as it does at every decision.

use super::cpu::{Cpu, Scheduler};
use super::queue_state::Eviction;
use super::search::Seeker;
use crate::Mechanism::MoveUp;
use crate::{CpuId, Machine, Migration, Slot, Speed};

impl<M: Machine> Scheduler<M> {
    #[inline]
    pub(super) fn moves_up(&self) -> bool {
        crate::unlikely(!self.domains.speed_levels.is_empty()) && self.on(MoveUp)
    }

    /// Offers the calling CPU, `idle`, to the task that would gain the most by it.
    pub(super) fn offer_to_slower(&self, idle: CpuId) {
        // A core that has just become idle is faster on each of its threads, and a task may be allowed only one of them.
        let is_offered = |&cpu: &CpuId| self.board.idle.get(cpu);
        let offered = || self.domains.core(idle).iter().copied().filter(is_offered);
        let Some(speed) = offered().map(|cpu| self.speed_now(cpu)).max() else { return };
        let invite = |victim: CpuId| {
            self.with_cpu(victim, |cpu| {
                let may_come = |slot| offered().any(|to| cpu.local.task(slot).mask.contains(to));
                // One that is about to decide anyway may have been invited by another CPU.
                let is_invited = cpu.lone_runner().is_some_and(may_come) && !cpu.is_kicked();
                if is_invited {
                    cpu.kick(idle);
                }
                is_invited
            })
        };
        let slower = self.domains.speed_levels.iter().rev().take_while(|level| level.speed < speed);
        for level in slower {
            let is_slow = |&cpu: &CpuId| !self.board.idle.get(cpu) && self.speed_now(cpu) == level.speed;
            if level.cpus.iter().filter(is_slow).any(invite) {
                return;
            }
        }
    }

    /// The speed at which `cpu` runs a task while the others do what they do now.
    fn speed_now(&self, cpu: CpuId) -> Speed {
        let has_core = self.domains.core(cpu).iter().all(|&other| other == cpu || self.board.idle.get(other));
        let mut levels = self.domains.speed_levels.iter();
        levels
            .find(|level| level.cpus.contains(cpu) && (has_core || !level.needs_idle_core))
            .map_or(Speed::ONE, |it| it.speed)
    }
}

impl<M: Machine> Cpu<'_, M> {
    /// If the runner is alone here and a faster CPU is idle, claims that CPU and asks for the runner's eviction.
    pub fn plan_move_up(&mut self) {
        let Some(slot) = self.lone_runner().filter(|_| self.local.evictions.is_empty()) else { return };
        let (sched, here) = (self.sched, self.local.id);
        let search = self.search(&self.local.task(slot).mask, Seeker::Waiter);
        if let Some(to) = search.idle_and_faster_than(sched.speed_now(here), here, sched.domains.rings(here))
        {
            self.request_eviction(self.local.queue.entity(slot).task(), Eviction::To(to, Migration::MoveUp));
        }
    }

    /// The runner, if nothing else is runnable here and it does more than poll.
    fn lone_runner(&self) -> Option<Slot> {
        let queue = &self.local.queue;
        queue.runner().filter(|_| queue.len() == 1 && !self.local.polling).map(|runner| runner.slot())
    }
}
