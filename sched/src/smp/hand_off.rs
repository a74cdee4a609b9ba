//! A hand-off to a task that waits on another CPU. The task is fetched, and is a *visitor* for as long as it uses
//! the donor's turn. Then it goes back, or tasks would gather around a lock faster than the balancer can spread them.

use super::cpu::{Cpu, Scheduler};
use super::task::TaskState;
use crate::{CpuId, Entity, Machine, Migration, Nanos, Reason, TaskId};

impl<M: Machine> Scheduler<M> {
    /// Brings `task` to `cpu`, if it waits elsewhere and there is a turn to give it.
    pub(super) fn fetch_for_hand_off(&self, cpu: CpuId, task: TaskId) {
        let Some((home, _)) = self.tasks.get(task.index()).map(|entry| entry.location()) else { return };
        if home == cpu {
            return;
        }
        let (now, turn_left, rank) = self.with_cpu(cpu, |cpu| {
            (cpu.local.now, cpu.turn_end().time, cpu.local.queue.runner().map(Entity::rank))
        });
        // A visitor misses its turns on its own CPU. One that is well behind its share stays there to have them,
        // unless a more urgent task waits for it.
        let wanted = |waiter: &Entity, state: &TaskState| {
            let can_spare_turns = now >= state.stays_until && !state.account.is_well_behind();
            waiter.task() == task
                && (can_spare_turns || rank > Some(waiter.rank()))
                && self.has_quota_left(waiter, state, now)
        };
        if turn_left > Nanos::ZERO && self.steal(cpu, home, Migration::HandOff, wanted) {
            self.with_cpu(cpu, |cpu| cpu.local.visitors.push((task, home)));
        }
    }
}

impl<M: Machine> Cpu<'_, M> {
    /// Sends home the visitors that no longer have the donor's turn, which they lost for this `reason`.
    #[inline]
    pub fn return_visitors(&mut self, reason: Reason) {
        if !self.local.visitors.is_empty() {
            self.send_visitors_home(reason);
        }
    }

    #[inline(never)]
    fn send_visitors_home(&mut self, reason: Reason) {
        for index in (0..self.local.visitors.len()).rev() {
            let (task, home) = self.local.visitors[index];
            if self.local.queue.borrower().map(Entity::task) == Some(task) {
                continue;
            }
            self.local.visitors.swap_remove(index);
            if let Some(slot) = self.find(task)
                && self.local.queue.entity(slot).is_waiting()
                && self.local.task(slot).mask.contains(home)
            {
                // The lag that it brought can end the donor's turn before it has run, and would do so again.
                if self.local.current.0 != Some(task) && reason != Reason::HandOff {
                    self.local.task_mut(slot).stays_until =
                        self.local.now + self.sched.config.balance_interval;
                }
                // The trace shows a task leaving the CPU before it leaves the queue.
                self.record_switch(reason);
                let transfer = self.detach(slot, home, Migration::HandOff);
                self.local.outgoing.push(transfer);
            }
        }
    }
}
