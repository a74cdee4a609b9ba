//! The events that explain a decision, kept out of the text of the decisions themselves.

use super::cpu::Cpu;
use crate::Mechanism::{DeferredPreemption, RtReserve, TaskSlices, Tickless, WakePreemption};
use crate::{Entity, Event, Label, Machine, Preemption, Reason, Slot, TaskId};

/// The most waiters whose numbers are recorded for one pick, beside the winner's.
const MAX_CANDIDATES: usize = 32;

impl<M: Machine> Cpu<'_, M> {
    /// Records a switch, if the task on the CPU or its donor has changed.
    #[inline(always)]
    pub fn record_switch(&mut self, reason: Reason) {
        let next = self.local.queue.on_cpu().map(Entity::task);
        let donor = self.local.queue.runner().map(Entity::task).filter(|&runner| Some(runner) != next);
        let last = core::mem::replace(&mut self.local.current, (next, donor));
        if last != (next, donor) {
            self.local.polling = false;
            self.record(Event::Switch { prev: last.0, next, donor, reason });
        }
    }

    /// Records why the waiter in `slot` is about to run after `last`.
    #[inline]
    pub fn record_pick(&self, slot: Slot, last: Option<TaskId>, reason: Reason) {
        let (sched, queue) = (self.sched, &self.local.queue);
        let winner = queue.entity(slot);
        if sched.machine.explains() {
            self.record(Event::Picking { now: queue.virtual_time(), winner: winner.task(), reason });
            self.record_candidate(winner);
            let losers = queue.all_waiters().filter(|task| task.slot() != slot);
            losers.take(MAX_CANDIDATES).for_each(|task| self.record_candidate(task));
        } else {
            self.record_values(winner);
        }
        match (last, reason) {
            (_, Reason::Reserve) => self.acted(RtReserve, winner.task()),
            _ if !winner.class().is_fair() => return,
            (Some(last), Reason::SliceEnd) if sched.on(Tickless) => self.acted(Tickless, last),
            (Some(last), _) if last == winner.task() => {}
            (_, Reason::Preempted) => self.acted(WakePreemption, winner.task()),
            (_, Reason::Deferred) => self.acted(DeferredPreemption, winner.task()),
            _ => {}
        }
        if winner.slice() != sched.config.slice {
            self.acted(TaskSlices, winner.task());
        }
    }

    /// Records whether `wakee` preempts `runner`.
    #[inline]
    pub fn record_verdict(&self, wakee: &Entity, runner: &Entity, preemption: Preemption) {
        if self.sched.machine.explains() {
            self.record_candidate(wakee);
            self.record_candidate(runner);
            self.record(Event::Verdict { task: wakee.task(), preemption });
        }
    }

    fn record_candidate(&self, task: &Entity) {
        let queue = &self.local.queue;
        self.record(Event::Candidate {
            task: task.task(),
            class: task.class(),
            vruntime: task.vruntime(),
            deadline: task.deadline(),
            lag: queue.lag(task.slot()),
            eligible: !task.class().is_fair() || !queue.virtual_time().is_before(task.vruntime()),
        });
        self.record_values(task);
    }

    #[inline]
    fn record_values(&self, task: &Entity) {
        if task.class().is_fair() {
            let record = &mut |name: &str, value| {
                self.record(Event::Value { task: task.task(), name: Label::new(name), value })
            };
            self.sched.rule.values(task, &self.local.queue, record);
        }
    }
}
