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

/// How often in an interval a task may overtake and not gain by it. Promise 6 allows as many needless migrations.
const MAX_NEEDLESS_MOVES: u8 = 2;

/// How many waiters, first in line, are looked at when the one that was noted begins to run. The balancer notes any other.
const WAITERS_ASKED: usize = 4;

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

    /// Call this after a pick. The `last` runner may now wait, and the waiter that was noted may run.
    #[inline]
    pub fn note_pick(&mut self, last: Option<TaskId>) {
        if self.local.trailing.take_if(|slot| !self.local.queue.entity(*slot).is_waiting()).is_some() {
            let mut waiters = self.local.queue.waiters().map(Entity::slot);
            let first: [_; WAITERS_ASKED] = core::array::from_fn(|_| waiters.next());
            drop(waiters);
            first.into_iter().flatten().for_each(|slot| self.note_trailing(slot));
        }
        if let Some(slot) = last.and_then(|task| self.find(task)) {
            self.note_trailing(slot);
        }
    }

    /// A CPU that the trailing task in `slot` should take now. No other task will be sent there.
    #[inline(never)]
    pub fn cpu_to_take(&mut self, slot: Slot) -> Option<CpuId> {
        let (sched, local, state) = (self.sched, &*self.local, self.local.task(slot));
        let (entity, Usage { service, service_at_move, needless_moves, .. }) =
            (local.queue.entity(slot), &state.usage);
        let is_passing =
            local.newcomer == Some(entity.task()) || local.visitors.iter().any(|it| it.0 == entity.task());
        let is_stuck = entity.is_waiting() && local.queue.runner().is_some() && !is_passing;
        // The CPU that it leaves must be able to pull the task that it displaces.
        if !is_stuck || *needless_moves >= MAX_NEEDLESS_MOVES || !sched.on(Pull) {
            return None;
        }
        // Lowering the runner's weight must be enough to give it most of the CPU.
        let heaviest = self.fair_weight(slot).raw() * u64::from(Config::MAX_WEIGHT_DIVISOR / 4);
        let hints = |cpu: CpuId| &sched.board.queues[cpu.index()];
        let may_win = |&cpu: &CpuId| cpu != local.id && hints(cpu).weight.load(Relaxed) < heaviest;
        let to = sched.domains.rings(local.id).iter().find_map(|ring| {
            let cpus = ring.iter_from(local.id, |word| state.mask.cpus.word(word)).filter(may_win);
            let (least, cpu) = cpus.map(|cpu| (hints(cpu).urgency.load(Relaxed), cpu)).min()?;
            state.account.beats(least).then_some(cpu)
        })?;
        // After its first move in an interval it waits for a move's price: the burst may end, or begin on `to` as well.
        let at = local.contested_since? + self.price_of_move(to).max(Config::SHORTEST);
        if (service_at_move.is_some() || *needless_moves > 0) && local.now < at {
            local.push_at.update(|other| other.min(at));
            return None;
        }
        hints(to).urgency.store(i64::MAX, Relaxed);
        // This move counts until it has gained, and the last one again if that gave it less than a minimum turn.
        let was_brief = service_at_move.is_some_and(|it| *service < it + sched.config.min_turn);
        self.local.task_mut(slot).usage.needless_moves += 1 + u8::from(was_brief);
        Some(to)
    }

    /// Call this after the first decision since `task` came here for fairness. It has gained if it runs while another waits.
    pub fn judge_move(&mut self, task: TaskId) {
        let queue = &self.local.queue;
        let runner = queue.runner().filter(|runner| runner.task() == task && queue.len() > 1);
        if let Some(slot) = runner.map(Entity::slot) {
            let usage = &mut self.local.task_mut(slot).usage;
            usage.service_at_move = Some(usage.service);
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
        self.lower_weights();
        self.publish_account();
        if self.local.runners_account().is_some_and(|runner| runner.is_busy && own.beats(runner.urgency)) {
            self.local.preempt_at = Some(Nanos::ZERO);
        }
    }

    /// Gives the busy tasks the weights that the balancer would, beside those that are runnable here now.
    #[cold]
    pub fn lower_weights(&mut self) {
        self.local.weights_are_stale = false;
        let local = &*self.local;
        let runnable = local.to_sample.iter().filter(|&&slot| local.queue.entity(slot).is_runnable());
        let busy = runnable.map(|&slot| &local.task(slot).account).filter(|account| account.is_busy);
        let Some(largest) = busy.map(|account| account.urgency).max() else { return };
        for index in 0..self.local.to_sample.len() {
            let slot = self.local.to_sample[index];
            let account = self.local.task(slot).account;
            let halvings = halvings(largest - account.urgency);
            if account.is_busy && halvings != account.halvings {
                self.set_account(slot, Account { halvings, ..account });
            }
        }
    }
}
