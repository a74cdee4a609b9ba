//! When the runner's turn ends.
//!
//! Nothing here is remembered that could go stale. Whenever the queue changes, the wakees that still
//! wait are asked again, so a preemption can be put off but not dropped.

use super::local::Cpu;
use crate::Mechanism::{DeferredPreemption, GlobalQueue, MinTurn, Tickless, UrgentWakeup, WakePreemption};
use crate::{Config, Entity, Event, Machine, Nanos, Preemption, Reason, Slot};

/// How many wakees, first in line, are asked. The others' turn comes as these run.
const ASKED: usize = 4;

/// A wakee's claim on the CPU.
struct Claim {
    /// How much longer the runner must run for the wakee to win.
    wins_in: Nanos,
    /// And to have had its minimum turn.
    turn_in: Nanos,
    urgent: bool,
}

impl<M: Machine> Cpu<'_, M> {
    fn claim(&self, wakee: &Entity, runner: &Entity) -> Option<Claim> {
        let (sched, queue) = (self.sched, &self.local.queue);
        let urgent = sched.on(UrgentWakeup)
            && (wakee.weight().raw() >= 2 * runner.weight().raw() || wakee.slice() < runner.slice());
        let by_rule = sched.rule.preempts(wakee, runner, queue);
        let by_urgency = urgent.then(|| queue.time_until_eligible(wakee).max(queue.time_until_even(runner)));
        let wins_in = by_rule.into_iter().chain(by_urgency).min()?;
        let turn_in =
            if sched.on(MinTurn) && !urgent { sched.config.min_turn - queue.ran() } else { Nanos::ZERO };
        Some(Claim { wins_in, turn_in, urgent })
    }

    /// Decides whether the task in `slot`, which has just woken, preempts.
    pub fn judge_wakee(&mut self, slot: Slot) {
        let (sched, queue) = (self.sched, &self.local.queue);
        let (wakee, Some(runner)) = (queue.entity(slot), queue.runner()) else { return };
        let (task, mut cut) = (wakee.task(), None);
        let preemption = match sched.on(WakePreemption).then(|| self.claim(wakee, runner)).flatten() {
            None => Preemption::No,
            Some(Claim { wins_in: Nanos(1..), .. }) if !sched.on(DeferredPreemption) => {
                Preemption::Ineligible
            }
            Some(Claim { wins_in, turn_in, urgent }) => {
                if urgent || turn_in > wins_in {
                    self.acted(if urgent { UrgentWakeup } else { MinTurn }, task);
                }
                cut = (wins_in == Nanos::ZERO).then_some(queue.ran() + turn_in);
                match wins_in.max(turn_in) {
                    Nanos::ZERO => Preemption::Now,
                    time => Preemption::After(time),
                }
            }
        };
        if sched.machine.explains() {
            [wakee, runner].into_iter().for_each(|task| self.describe(task));
            self.record(Event::Verdict { task, preemption });
        }
        self.local.cut = self.local.cut.into_iter().chain(cut).min();
    }

    /// Records the numbers of one task.
    pub fn describe(&self, task: &Entity) {
        let queue = &self.local.queue;
        self.record(Event::Candidate {
            task: task.task(),
            vruntime: task.vruntime(),
            deadline: task.deadline(),
            lag: queue.lag(task.slot()),
            eligible: !queue.virtual_time().is_before(task.vruntime()),
        });
    }

    /// How much longer the runner may go on, and what will stop it.
    pub fn turn_left(&mut self) -> (Nanos, Reason) {
        let (sched, local) = (self.sched, &mut *self.local);
        let contested = local.queue.runnable() > 1 || sched.on(GlobalQueue);
        let Some(runner) = local.queue.runner().filter(|_| contested) else {
            (local.cut, local.tick) = (None, None);
            return (Nanos::MAX, Reason::SliceEnd);
        };
        let longest = local.resident(runner.slot()).account.longest_turn(runner.slice());
        let mut slice = sched
            .rule
            .turn(runner, &local.queue)
            .min(longest.map_or(Nanos::MAX, |it| it - local.queue.ran()));
        if slice + local.queue.ran() == Nanos::ZERO {
            // Under a rule that grants no time at all, the CPU would do nothing but pick.
            slice = Config::SHORTEST;
        }
        if !sched.on(Tickless) {
            // The CPUs' ticks are spread evenly over the period.
            let skew = sched.config.tick * local.id.0.into() / sched.cpus.len() as u64;
            let end = (local.now + skew + slice - Nanos(1)).next_multiple(sched.config.tick) - skew;
            let tick = local.tick.filter(|_| slice == Nanos::ZERO).map_or(end, |tick| tick.min(end));
            (local.tick, slice) = (Some(tick), tick - local.now);
        }

        let queue = &self.local.queue;
        let mut first = (slice, Reason::SliceEnd);
        let mut consider = |time, reason| first = if time < first.0 { (time, reason) } else { first };
        if let Some(cut) = self.local.cut {
            consider(cut - queue.ran(), Reason::Preempted);
        }
        if let Some(runner) = queue.runner()
            && sched.on(WakePreemption)
            && sched.on(DeferredPreemption)
        {
            // A task that has just been picked does run, however briefly.
            let least = Nanos(1) - queue.ran();
            for claim in queue.wakees().take(ASKED).filter_map(|wakee| self.claim(wakee, runner)) {
                consider(claim.wins_in.max(claim.turn_in).max(least), Reason::Deferred);
            }
        }
        first
    }

    /// How long the CPU can go without a decision.
    pub fn time_to_decision(&mut self) -> Nanos {
        let turn = self.turn_left().0;
        let (local, config) = (&*self.local, &self.sched.config);
        let release = local.throttled.iter().map(|&(_, until)| until - local.now).min().unwrap_or(Nanos::MAX);
        let Some(runner) = local.queue.runner() else {
            return if local.queue.runnable() > 0 { Nanos::ZERO } else { release };
        };
        // A debt that is repaid changes the weights of the debtor's group, on other CPUs too.
        let indebted = local.grouped.iter().any(|&slot| !local.queue.entity(slot).is_runnable());
        let repaid = local.queue.time_until_repaid().filter(|_| indebted);
        let repaid = repaid.map_or(Nanos::MAX, |time| time.max(config.min_turn).max(Nanos(1)));
        turn.min(release).min(repaid).min(self.allowance(runner.slot())).min(self.time_to_balance())
    }
}
