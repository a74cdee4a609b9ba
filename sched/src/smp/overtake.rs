//! Between two runs of the balancer, a waiter that *trails* takes the CPU of a runner that is far less urgent.
//!
//! The balancer cannot know where the next burst of a sleeper or a real-time task will fall. So its rule is also applied
//! when one does: for one waiter on each CPU. If that beats no runner in its mask, [`chain`](super::chain) looks further.

use core::sync::atomic::Ordering::Relaxed;

use super::cpu::Cpu;
use crate::Mechanism::Pull;
use crate::balance::{Account, beats, halvings};
use crate::{Config, CpuId, Entity, Machine, Nanos, Slot, TaskId};

/// How far below its own [level](Account::level) a task may overtake. Less would come of rounding.
const MAX_LEVELS_DOWN: u8 = 2;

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
            local.trailing.is_none_or(|(other, _)| local.task(other).account.urgency < state.account.urgency);
        if can_move && is_first {
            self.local.trailing = Some((slot, local.now));
        }
    }

    /// Call this after a pick. The `last` runner may now wait, and the waiter that was noted may run.
    #[inline]
    pub fn note_pick(&mut self, last: Option<TaskId>) {
        if self.local.trailing.take_if(|(slot, _)| !self.local.queue.entity(*slot).is_waiting()).is_some() {
            let mut waiters = self.local.queue.waiters().map(Entity::slot);
            let first: [_; WAITERS_ASKED] = core::array::from_fn(|_| waiters.next());
            drop(waiters);
            first.into_iter().flatten().for_each(|slot| self.note_trailing(slot));
        }
        if let Some(slot) = last.and_then(|task| self.find(task)) {
            self.note_trailing(slot);
        }
    }

    /// A CPU that the task in `slot`, which has trailed here `since` then, should take now.
    #[inline(never)]
    pub fn cpu_to_take(&self, slot: Slot, since: Nanos) -> Option<CpuId> {
        let state = self.local.task(slot);
        let to = self.may_overtake(slot).then(|| self.cpu_to_beat(slot, state.account.urgency))??;
        // It waits an instant, as a burst may begin on `to` as well. After its first move in an interval, it waits for a
        // move's price, as the burst may end.
        let moves = &state.usage.vain_moves;
        let least = if moves.must_wait() { self.sched.brief_gap() } else { Config::SHORTEST };
        let wait = if moves.has_moved() { self.price_of_move(to).max(least) } else { Nanos(1) };
        if !self.has_waited_until(since + wait) {
            return None;
        }
        self.claim_cpu(to);
        Some(to)
    }

    /// A task is about to displace the runner of `cpu`, so no other will be sent there.
    pub fn claim_cpu(&self, cpu: CpuId) {
        self.sched.board.queues[cpu.index()].urgency.store(i64::MAX, Relaxed);
    }

    /// Whether the task in `slot` waits behind a runner, and may move.
    pub fn may_overtake(&self, slot: Slot) -> bool {
        let (local, entity) = (&*self.local, self.local.queue.entity(slot));
        let is_passing =
            local.newcomer == Some(entity.task()) || local.visitors.iter().any(|it| it.0 == entity.task());
        let is_stuck = entity.is_waiting() && local.queue.runner().is_some() && !is_passing;
        // The CPU that it leaves must be able to pull the task that it displaces.
        is_stuck && local.task(slot).usage.vain_moves.may_overtake() && self.sched.on(Pull)
    }

    /// Whether the time is `at` or later. If not, this CPU will look again then.
    pub fn has_waited_until(&self, at: Nanos) -> bool {
        if self.local.now < at {
            self.local.push_at.update(|other| other.min(at));
        }
        self.local.now >= at
    }

    /// The nearest CPU that the task in `slot` may use, and whose runner a waiter of this `urgency` beats.
    pub fn cpu_to_beat(&self, slot: Slot, urgency: i64) -> Option<CpuId> {
        let (sched, here, state) = (self.sched, self.local.id, self.local.task(slot));
        if !state.account.is_busy || !state.usage.vain_moves.may_overtake() {
            return None;
        }
        let hints = |cpu: CpuId| &sched.board.queues[cpu.index()];
        // A deficit that cannot be repaid must not be passed on to tasks that are due far less for their weight.
        let lowest = state.account.level.saturating_sub(MAX_LEVELS_DOWN);
        let may_win = |&cpu: &CpuId| cpu != here && hints(cpu).level.load(Relaxed) >= lowest;
        sched.domains.rings(here).iter().find_map(|ring| {
            let cpus = state.mask.iter_from(here, |word| ring.word(word)).filter(may_win);
            let (least, cpu) = cpus.map(|cpu| (hints(cpu).urgency.load(Relaxed), cpu)).min()?;
            beats(urgency, least).then_some(cpu)
        })
    }

    /// Call this after the first decision since `task` came here for fairness. It has gained if it runs.
    pub fn judge_move(&mut self, task: TaskId) {
        let runner = self.local.queue.runner().filter(|runner| runner.task() == task);
        if let Some(slot) = runner.map(Entity::slot) {
            let usage = &mut self.local.task_mut(slot).usage;
            usage.vain_moves.run(usage.service);
        }
    }

    /// The task in `slot` has come here for fairness. It takes this CPU if it trails the runner, and gives way if it leads.
    pub fn settle_newcomer(&mut self, slot: Slot) {
        // If the CPU that it left is now idle, it should get the task that this one displaces.
        self.local.newcomer = Some(self.local.queue.entity(slot).task());
        let usage = &mut self.local.task_mut(slot).usage;
        usage.vain_moves.arrive(usage.service, self.sched.config.min_turn);
        let own = self.local.task(slot).account;
        if own.trails || own.leads {
            self.lower_weights();
            self.publish_account();
        }
        if self.local.runners_account().is_some_and(|it| it.is_busy && own.overtakes(it.urgency)) {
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
            // A task that stays lowered forfeits what the last offset gave it.
            if account.is_busy && (halvings > 0 || account.halvings > 0) {
                self.set_account(slot, Account { halvings, ..account });
            }
        }
    }
}
