//! When the runner's turn ends, and so when its CPU must next decide.
//!
//! Whenever the queue changes, the wakees that still wait are asked again, so a preemption can be put off but not
//! dropped. A turn ends before the minimum only for an urgent wakee, and only once for each wake-up: the pick may go
//! to a third task, and a wakee that kept its urgency would then end that turn too, and the next.

use core::sync::atomic::Ordering::Relaxed;

use super::cpu::Cpu;
use crate::Mechanism::{DeferredPreemption, GlobalQueue, MinTurn, Tickless, UrgentWakeup, WakePreemption};
use crate::{Class, Config, CpuId, Entity, Machine, Nanos, Reason, Slot};

/// How many wakees, first in line, are asked. The others' turn comes as these run.
const WAKEES_ASKED: usize = 4;

/// The ratio of weights, about ten nice levels, from which a light task's turns are cut short. Below it a heavy task
/// would gain little for the extra switches.
const FAR_HEAVIER: u64 = 8;

/// A wakee's claim on the CPU.
pub(super) struct Claim {
    /// How much longer the runner must run for the wakee to win.
    pub wins_in: Nanos,
    /// And to have had its minimum turn.
    pub min_turn_in: Nanos,
    pub urgent: bool,
}

/// How much longer the runner may go on, and what will stop it.
pub(super) struct TurnEnd {
    pub time: Nanos,
    pub reason: Reason,
    /// The wakee whose deferred preemption that is.
    pub wakee: Option<Slot>,
}

impl<M: Machine> Cpu<'_, M> {
    /// When a fair `wakee` may preempt a fair `runner`, if ever.
    #[inline(always)]
    pub fn claim(&self, wakee: &Entity, runner: &Entity) -> Option<Claim> {
        let (sched, queue) = (self.sched, &self.local.queue);
        if wakee.class() == Class::Batch {
            return None;
        }
        let urgent = sched.on(UrgentWakeup) && self.is_urgent(wakee, runner);
        let by_rule = sched.rule.preempts(wakee, runner, queue);
        if urgent {
            let by_lag = queue.time_until_eligible(wakee).max(queue.time_until_even(runner));
            let wins_in = by_rule.map_or(by_lag, |by_rule| by_rule.min(by_lag));
            return Some(Claim { wins_in, min_turn_in: Nanos::ZERO, urgent });
        }
        let min_turn_in = if sched.on(MinTurn) { sched.config.min_turn - queue.ran() } else { Nanos::ZERO };
        Some(Claim { wins_in: by_rule?, min_turn_in, urgent })
    }

    #[inline]
    fn is_urgent(&self, wakee: &Entity, runner: &Entity) -> bool {
        let state = self.local.task(wakee.slot());
        // A task that naps between short bursts would get only one burst for each minimum turn, whatever its weight.
        let is_held_back =
            || state.barely_slept && self.local.queue.lag(wakee.slot()).0 > (wakee.slice() / 2).0 as i64;
        state.may_be_urgent
            && (wakee.weight().raw() >= 2 * runner.weight().raw()
                || wakee.slice() < runner.slice()
                || is_held_back())
    }

    #[inline(always)]
    pub fn turn_end(&mut self) -> TurnEnd {
        if self.sched.has_classes()
            && let Some((time, reason)) = self.local.turn_end_by_rank(&self.sched.config)
        {
            return TurnEnd { time, reason, wakee: None };
        }
        let contested = self.local.queue.runnable() > 1 || self.sched.on(GlobalQueue);
        if !contested || self.local.queue.runner().is_none() {
            (self.local.preempt_at, self.local.tick) = (None, None);
            return TurnEnd { time: Nanos::MAX, reason: Reason::SliceEnd, wakee: None };
        }
        self.contested_turn_end()
    }

    #[inline(never)]
    fn contested_turn_end(&mut self) -> TurnEnd {
        let mut end = TurnEnd { time: self.slice_left(), reason: Reason::SliceEnd, wakee: None };
        let (sched, queue) = (self.sched, &self.local.queue);
        let mut consider = |time, reason, wakee| {
            if time < end.time {
                end = TurnEnd { time, reason, wakee };
            }
        };
        if let Some(at) = self.local.preempt_at {
            consider(at - queue.ran(), Reason::Preempted, None);
        }
        if let Some(runner) = queue.runner()
            && sched.on(WakePreemption)
            && sched.on(DeferredPreemption)
        {
            // A task that has just been picked does run, however briefly.
            let least = Nanos(1) - queue.ran();
            for wakee in queue.wakees().take(WAKEES_ASKED) {
                if let Some(claim) = self.claim(wakee, runner) {
                    consider(
                        claim.wins_in.max(claim.min_turn_in).max(least),
                        Reason::Deferred,
                        Some(wakee.slot()),
                    );
                }
            }
        }
        if let Some(time) = self.time_until_outweighed() {
            consider(time, Reason::Deferred, None);
        }
        end
    }

    /// However light a task is, once it is picked it would have a whole slice, and a heavy waiter would lose all of
    /// that for being a little ahead. So a far heavier one takes the CPU back as soon as it is eligible again.
    #[inline]
    fn time_until_outweighed(&self) -> Option<Nanos> {
        let queue = &self.local.queue;
        let (runner, first) = (queue.runner()?, queue.first()?);
        let outweighs = first.weight().raw() >= FAR_HEAVIER * runner.weight().raw()
            && first.deadline().is_before(runner.deadline());
        let is_urgent = || self.sched.on(UrgentWakeup) && first.class() != Class::Batch;
        if !outweighs || !is_urgent() && self.local.task(runner.slot()).account.halvings == 0 {
            return None;
        }
        Some(
            queue
                .time_until_eligible(first)
                .max(self.sched.config.min_turn.max(Config::SHORTEST) - queue.ran()),
        )
    }

    /// How much longer the runner may go on if no wakee preempts it.
    #[inline]
    fn slice_left(&mut self) -> Nanos {
        let (sched, queue) = (self.sched, &self.local.queue);
        let Some(runner) = queue.runner() else { return Nanos::MAX };
        let mut left = sched.rule.turn(runner, queue);
        // Under a rule that grants no time at all, the CPU would do nothing but pick.
        if left + queue.ran() == Nanos::ZERO {
            left = Config::SHORTEST;
        }
        if sched.on(Tickless) { left } else { self.round_up_to_tick(left) }
    }

    /// How long the CPU can go without a decision.
    #[inline]
    pub fn time_until_decision(&mut self) -> Nanos {
        let turn = self.turn_end().time;
        if self.local.queue.runner().is_none() && self.local.queue.len() > 0 {
            return Nanos::ZERO;
        }
        let mut time = turn.min(self.local.queue.time_until_timer()).min(self.time_until_balance());
        if self.local.push_at.get() != Nanos::MAX {
            time = time.min(self.local.push_at.get() - self.local.now);
        }
        if self.sched.has_classes() {
            time = time.min(self.local.time_until_reserve_event(&self.sched.config));
        }
        if crate::unlikely(!self.sched.groups.is_empty()) {
            time = time.min(self.time_until_quota_event()).min(self.time_until_debt_repaid());
        }
        time
    }

    /// A debt that is repaid changes the weights of the debtor's group, on other CPUs too.
    #[inline]
    fn time_until_debt_repaid(&self) -> Nanos {
        let queue = &self.local.queue;
        if self.local.grouped.iter().all(|&slot| queue.entity(slot).is_runnable())
            || !queue.runner().is_some_and(Entity::is_member)
        {
            return Nanos::MAX;
        }
        queue
            .time_until_repaid()
            .map_or(Nanos::MAX, |time| time.max(self.sched.config.min_turn).max(Nanos(1)))
    }

    /// Whether a fair task shares this CPU with any other; or for a balancer that the tick starts, is here at all.
    #[inline]
    pub fn wants_balancing(&self) -> bool {
        (self.local.queue.len() > 1 || !self.local.polling && self.balances_at_ticks())
            && self.local.queue.runnable() > 0
            && self.sched.balances
    }

    /// A CPU with a waiter runs the balancer at its first decision after that is due. The timer is a little later, so
    /// that mostly some CPU has a decision to make anyway, and the others are not interrupted.
    #[inline]
    fn time_until_balance(&mut self) -> Nanos {
        if !self.wants_balancing() {
            self.local.busy_tick = None;
            return Nanos::MAX;
        }
        let interval = self.sched.config.balance_interval;
        match Nanos(self.sched.next_balance.load(Relaxed)) {
            Nanos::MAX => interval,
            due if self.balances_at_ticks() => self.time_until_balance_tick(due),
            due => due - self.local.now + interval / 8,
        }
    }

    /// Kicks the CPU if it must now decide sooner than it means to. `from` is the calling CPU.
    #[inline]
    pub fn kick_if_needed(&mut self, from: CpuId) {
        if self.is_kicked() {
            return;
        }
        let at_once = !self.local.evictions.is_empty()
            || self.local.newcomer.is_some()
            || self.local.polling && self.local.queue.len() > 1;
        let time = if at_once { Nanos::ZERO } else { self.time_until_decision() };
        if self.local.now + time >= self.local.next_decision {
            return;
        } else if from != self.local.id || time == Nanos::ZERO {
            return self.kick(from);
        }
        self.local.next_decision = self.local.now + time;
        self.sched.machine.decide_within(from, time);
    }

    /// Whether it is about to decide.
    #[inline]
    pub fn is_kicked(&self) -> bool {
        self.local.next_decision == Nanos::ZERO
    }

    #[inline]
    pub fn kick(&mut self, from: CpuId) {
        self.local.next_decision = Nanos::ZERO;
        self.sched.machine.kick(from, self.local.id);
    }
}
