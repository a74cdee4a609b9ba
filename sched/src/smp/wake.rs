//! A wake-up: select a CPU, enqueue the task there, and check whether it preempts.

use core::sync::atomic::Ordering::Relaxed;

use super::cpu::{Cpu, Scheduler};
use super::search::{Search, Seeker};
use super::task::Wakeup;
use crate::Mechanism::*;
use crate::balance::is_busy;
use crate::{
    Class, CpuId, Event, Finding, Machine, Migration, Nanos, Placement, PolicyFault, Preemption, Slot,
    TaskId, Waking,
};

/// Who makes a task runnable.
#[derive(Clone, Copy)]
pub(super) struct Waker {
    /// The calling CPU.
    pub cpu: CpuId,
    /// The task that it runs, unless a timer is the cause.
    pub task: Option<TaskId>,
    /// Whether that task's last wake-up was of the same wakee.
    pub repeats: bool,
}

impl<M: Machine> Scheduler<M> {
    /// Makes `task` runnable. If it is so already, its next [`Request::Sleep`](crate::Request::Sleep) is refused.
    ///
    /// `from` is the calling CPU, and `by` the task that it runs, unless a timer is the cause.
    pub fn wake(&self, from: CpuId, task: TaskId, by: Option<TaskId>) -> Wakeup {
        let wakeup = self.tasks.get(task.index()).map_or(Wakeup::NoSuchTask, |entry| entry.notify());
        if wakeup == Wakeup::Woken {
            let mut repeats = false;
            if let Some(waker) = by.and_then(|by| self.tasks.get(by.index())) {
                repeats = waker.last_wakee.load(Relaxed) == task.0;
                waker.last_wakee.store(task.0, Relaxed);
            }
            self.make_runnable(task, Waker { cpu: from, task: by, repeats });
        }
        wakeup
    }

    pub(super) fn make_runnable(&self, task: TaskId, waker: Waker) {
        let (mut moving, mut pushed) = (None, None);
        self.with_task(task, |cpu, slot| {
            // Since it was notified, the task may have been removed and its id given to another.
            let entity = cpu.local.queue.entity(slot);
            if entity.is_runnable() || cpu.local.task(slot).throttled || !self.tasks[task.index()].is_awake()
            {
                return;
            }
            let was_in_debt = entity.is_member();
            cpu.give_credit(slot);
            cpu.note_wakeup();
            let (to, placement) = cpu.select_cpu(slot, waker);
            if to == cpu.local.id {
                cpu.enqueue(slot, waker, placement);
                cpu.check_preemption(slot);
                pushed = cpu.push_and_kick(waker.cpu);
            } else {
                moving = Some((cpu.detach(slot, to, Migration::Wake), placement));
                if was_in_debt {
                    cpu.kick_if_needed(waker.cpu);
                }
            }
        });
        if let Some((transfer, placement)) = moving {
            self.with_cpu(transfer.to, |cpu| {
                let slot = cpu.attach(transfer);
                cpu.enqueue(slot, waker, placement);
                cpu.check_preemption(slot);
                pushed = cpu.push_and_kick(waker.cpu);
            });
        }
        if pushed.is_some() {
            self.deliver(waker.cpu, pushed);
        }
    }
}

impl<M: Machine> Cpu<'_, M> {
    /// Chooses the CPU for the sleeper in `slot`, which last ran here.
    #[inline]
    fn select_cpu(&mut self, slot: Slot, waker: Waker) -> (CpuId, Placement) {
        let (sched, here, now) = (self.sched, self.local.id, self.local.now);
        let (wakee, state) = (self.local.queue.entity(slot), self.local.task(slot));
        let task = wakee.task();
        if wakee.class().is_fair() {
            let waking = Waking { is_first: !state.started, by: waker.task.map(|task| (task, waker.cpu)) };
            match sched.rule.select_cpu(wakee, waking, &self.local.queue, self) {
                Some(cpu) if state.mask.contains(cpu) && state.mask.is_pinned() => {
                    return (cpu, Placement::Pinned);
                }
                Some(cpu) if cpu == here && state.started && state.mask.contains(cpu) => {
                    let is_idle = self.local.queue.len() == 0;
                    return (cpu, if is_idle { Placement::Previous } else { Placement::Policy });
                }
                Some(cpu) if state.mask.contains(cpu) => return (cpu, Placement::Policy),
                Some(cpu) => self.record(Event::PolicyFault(PolicyFault::OutsideMask(task, cpu))),
                None => {}
            }
        }
        if !state.started || !state.mask.contains(here) {
            return self.select_first_cpu(slot);
        }
        if state.mask.is_pinned() {
            return (here, Placement::Pinned);
        }
        let search = self.search(&state.mask, Seeker::Wakee(task));

        // Two tasks that keep waking each other belong in one cache domain.
        let mut idle = None;
        let are_partners = waker.repeats && state.last_waker == waker.task;
        if are_partners && sched.on(WakeAffine) && !sched.domains.share_cache(waker.cpu, here) {
            idle = search.nearest_idle(waker.cpu, &sched.domains.rings(waker.cpu)[..1]);
            if idle.is_some() {
                self.acted(WakeAffine, task);
            }
        }
        if let Some((cpu, placement)) = idle.or_else(|| self.select_idle_cpu(&search)) {
            search.record_mechanisms(task, cpu, placement);
            let is_previous = cpu == here && placement != Placement::Polling;
            return (cpu, if is_previous { Placement::Previous } else { placement });
        }

        search.record(here, Finding::Busy);
        if let Some(found) = search.lowest_rank(here, wakee.rank()) {
            return found;
        }

        // It must wait anywhere. Loads change with every wake-up, and a task that followed them each time would spend
        // more on cold caches than it saves. So it moves for load only once in a balance interval: after a long wait,
        // or from behind a real-time task. With credit it waits for no hog, and one other task is no reason to move.
        let passes_hogs = self.has_credit(slot);
        let is_crowded = self.is_worth_another_queue(state.waited)
            && (!passes_hogs || self.local.queue.len() > self.local.hogs + 1);
        let may_move = (is_crowded || self.local.runs_real_time()) && now >= state.stays_until;
        if !may_move || !wakee.class().is_fair() || !(sched.on(LeastLoaded) || sched.on(AvoidSiblings)) {
            return (here, Placement::Stayed);
        }
        let (cpu, leaves_sibling) =
            search.least_loaded(slot, here, &sched.domains.rings(here)[0], passes_hogs);
        if cpu == here {
            return (here, Placement::Stayed);
        }
        self.acted(if leaves_sibling { AvoidSiblings } else { LeastLoaded }, task);
        self.local.task_mut(slot).stays_until = now + sched.config.balance_interval;
        (cpu, Placement::LeastLoaded)
    }

    /// The idle CPU that is nearest to this one, or else one that is nearly idle.
    #[inline]
    fn select_idle_cpu(&self, search: &Search<'_, M>) -> Option<(CpuId, Placement)> {
        let (sched, here) = (self.sched, self.local.id);
        let rings = sched.domains.rings(here);
        let rings = if sched.on(WideSearch) { rings } else { &rings[..1] };
        if sched.on(IdleSearch) {
            search.nearest_idle(here, rings).or_else(|| search.nearly_idle(here, rings))
        } else if search.claim_if_idle(here) {
            Some((here, Placement::Previous))
        } else {
            search.nearest_idle(here, &rings[1..]).map(|(cpu, _)| (cpu, Placement::IdleFar))
        }
    }

    fn enqueue(&mut self, slot: Slot, waker: Waker, placement: Placement) {
        let (task, now) = (self.local.queue.entity(slot).task(), self.local.now);
        let has_run = self.local.task(slot).started;
        let state = self.local.task_mut(slot);
        (state.last_waker, state.usage.runnable_since) = (waker.task, now);
        state.barely_slept = state.started && is_busy(state.ran + state.waited, now - state.woke_at);
        (state.started, state.may_be_urgent) = (true, true);
        (state.woke_at, state.ran, state.is_hog) = (now, Nanos::ZERO, false);
        if state.group.is_some() {
            self.set_active_in_group(slot, true);
            self.update_weight(slot, Some(VmShares));
            // Its lag was offset across the weights that its siblings had beside it, and must come back across the
            // same. Otherwise every short sleep would move a part of it from the group to the others.
            if self.local.queue.runnable() > 0 {
                self.update_group_weights();
            }
        }
        if self.sched.balances && self.local.queue.entity(slot).class().is_fair() {
            self.local.start_sampling(slot);
        }
        self.record(Event::Wake { task, by: waker.task, placement });
        let longest = if has_run { self.longest_request(slot, Nanos::ZERO) } else { Nanos::MAX };
        self.local.queue.wake_for(slot, longest);
        if longest < Nanos::MAX && self.local.queue.len() > 1 {
            self.acted(AdaptiveSlice, task);
        }
        self.count_runnable(slot, true);
        self.record_queue_mechanisms(task);
        self.refresh_groups();
    }

    /// Decides whether the wakee in `slot` preempts. If it would win only later, `turn_end` asks again.
    #[inline]
    fn check_preemption(&mut self, slot: Slot) {
        let (sched, queue) = (self.sched, &self.local.queue);
        let (wakee, Some(runner)) = (queue.entity(slot), queue.runner()) else { return };
        if wakee.class() != Class::Normal || !runner.class().is_fair() {
            // `turn_end` goes by rank.
            let verdict =
                if queue.outranks(wakee, runner) { Preemption::Outranks } else { Preemption::NotByClass };
            return self.record_verdict(wakee, runner, verdict);
        }
        if !sched.on(WakePreemption) {
            return self.record_verdict(wakee, runner, Preemption::Off);
        }
        let Some(claim) = self.claim(wakee, runner) else {
            return self.record_verdict(wakee, runner, Preemption::No);
        };
        if claim.wins_in > Nanos::ZERO && !sched.on(DeferredPreemption) {
            return self.record_verdict(wakee, runner, Preemption::Ineligible);
        }
        if claim.urgent {
            self.acted(UrgentWakeup, wakee.task());
        } else if claim.min_turn_in > claim.wins_in {
            self.acted(MinTurn, wakee.task());
        }
        let delay = claim.wins_in.max(claim.min_turn_in);
        self.record_verdict(
            wakee,
            runner,
            if delay == Nanos::ZERO { Preemption::Now } else { Preemption::After(delay) },
        );
        if claim.wins_in == Nanos::ZERO {
            let at = queue.ran() + delay;
            self.local.preempt_at = Some(self.local.preempt_at.map_or(at, |earlier| earlier.min(at)));
            if claim.urgent {
                self.local.task_mut(slot).may_be_urgent = false;
            }
        }
    }
}
