//! Between two runs of the balancer, a waiter that *trails* takes the CPU of a runner that is far less urgent.
//!
//! The balancer cannot know where the next burst of a sleeper or a real-time task will fall. So its rule is also applied
//! when one does: for one waiter on each CPU, and without chains.

use core::sync::atomic::Ordering::Relaxed;

use super::cpu::Cpu;
use super::task::Usage;
use crate::Mechanism::Pull;
use crate::balance::{Account, halvings};
use crate::{Config, CpuId, Entity, Machine, Nanos, Slot, TaskId};

/// How often in an interval a task may move and then not run at once. Promise 6 allows as many needless migrations.
const MAX_NEEDLESS_MOVES: u8 = 2;

impl<M: Machine> Cpu<'_, M> {
    /// Notes the task in `slot` if it trails, waits, can move, and is the most urgent such task here.
    #[inline]
    pub fn note_trailing(&mut self, slot: Slot) {
        let (local, state) = (&*self.local, self.local.task(slot));
        if !state.account.trails {
            return;
        }
        let can_move = !state.mask.is_pinned() && local.queue.entity(slot).is_waiting();
        let is_first =
            local.trailing.is_none_or(|other| local.task(other).account.urgency < state.account.urgency);
        if can_move && is_first {
            self.local.trailing = Some(slot);
        }
    }

    /// A CPU that the trailing task in `slot` should take now. No other task will be sent there.
    #[inline(never)]
    pub fn cpu_to_take(&mut self, slot: Slot) -> Option<CpuId> {
        let (sched, local, state) = (self.sched, &*self.local, self.local.task(slot));
        let entity = local.queue.entity(slot);
        // Each switch that it causes is paid for by a turn.
        let Usage { service, service_at_move, needless_moves, .. } = state.usage;
        let may_move = needless_moves < MAX_NEEDLESS_MOVES
            && service_at_move.is_none_or(|it| service > it + sched.config.min_turn);
        let is_passing =
            local.newcomer == Some(entity.task()) || local.visitors.iter().any(|it| it.0 == entity.task());
        if !entity.is_waiting() || local.queue.runner().is_none() || !may_move || is_passing {
            return None;
        }
        // The CPU that it leaves must be able to pull the task that it displaces.
        if !sched.on(Pull) {
            return None;
        }
        let urgency = |cpu: CpuId| &sched.board.queues[cpu.index()].urgency;
        let to = sched.domains.rings(local.id).iter().find_map(|ring| {
            let cpus =
                ring.iter_from(local.id, |word| state.mask.cpus.word(word)).filter(|&cpu| cpu != local.id);
            let (least, cpu) = cpus.map(|cpu| (urgency(cpu).load(Relaxed), cpu)).min()?;
            state.account.beats(least).then_some(cpu)
        })?;
        // After its first move in an interval it waits for a move's price: the burst may end, or begin on `to` as well.
        let at = local.contested_since? + self.price_of_move(to).max(Config::SHORTEST);
        if service_at_move.is_some() && local.now < at {
            local.push_at.update(|other| other.min(at));
            return None;
        }
        urgency(to).store(i64::MAX, Relaxed);
        let usage = &mut self.local.task_mut(slot).usage;
        (usage.service_at_move, usage.needless_moves) = (Some(service), needless_moves + 1);
        Some(to)
    }

    /// Call this after the first decision since `task` came here for fairness. It has gained if it runs while another waits.
    pub fn judge_move(&mut self, task: TaskId) {
        let queue = &self.local.queue;
        if let Some(slot) =
            queue.runner().filter(|runner| runner.task() == task && queue.len() > 1).map(Entity::slot)
        {
            let usage = &mut self.local.task_mut(slot).usage;
            usage.needless_moves = usage.needless_moves.saturating_sub(1);
        }
    }

    /// Gives this CPU to the task in `slot`, which has come here for fairness, if it trails the runner.
    pub fn settle_newcomer(&mut self, slot: Slot) {
        // If the CPU that it left is now idle, it should get the task that this one displaces.
        self.local.newcomer = Some(self.local.queue.entity(slot).task());
        let own = self.local.task(slot).account;
        if !own.trails {
            return;
        }
        self.set_account(slot, Account { halvings: 0, ..own });
        for index in 0..self.local.to_sample.len() {
            let other = self.local.to_sample[index];
            let account = self.local.task(other).account;
            if account.is_busy {
                let halvings = halvings(own.urgency - account.urgency).max(account.halvings);
                self.set_account(other, Account { halvings, ..account });
            }
        }
        if self.local.runners_account().is_some_and(|runner| runner.is_busy && own.beats(runner.urgency)) {
            self.local.preempt_at = Some(Nanos::ZERO);
        }
    }
}
