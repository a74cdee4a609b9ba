//! The one question that a CPU asks: what do I run now, and for how long?

use super::chain::Need;
use super::cpu::{Cpu, Scheduler};
use super::migrate::place_in_line;
use super::task::Transfer;
use super::wake::Waker;
use crate::Mechanism::{GlobalQueue, HandOff, Inheritance, Pull};
use crate::{
    Block, CpuId, Entity, Event, Machine, Mechanism, Nanos, Rank, Reason, Slot, TaskId, VirtualTime,
};

/// What the task on a CPU wants, as that CPU asks for a decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Request {
    /// To go on, or there is no task.
    Continue,
    /// To sleep until it is woken. If it was woken since it last asked, it goes on instead.
    Sleep,
    /// To poll for its wake-up, but to sleep as soon as any other task can use the CPU, or its quota is running short.
    /// It is refused as a sleep is. The `Continue` that ends a poll takes the wake-up that it was waiting for.
    Poll,
    /// To give up the rest of its slice.
    Yield,
    /// To let this task use its turn, if that is waiting and may use this CPU.
    HandOff(TaskId),
    /// The same for the holder of a lock that it waits for. This needs `inheritance`, and not `hand_off`.
    LendToHolder(TaskId),
    /// To go on, but to give back the turn if that is another task's.
    HandBack,
    /// Never to run again. It keeps its id until it is [removed](Scheduler::remove_task).
    Exit,
}

/// What a CPU is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub struct Decision {
    /// The task to run; `None` to idle.
    pub task: Option<TaskId>,
    /// How long until it must ask again; [`Nanos::MAX`] if only when it is kicked.
    pub time: Nanos,
    /// Whether a [`Request::Poll`] was granted, and is to be repeated for as long as the task polls.
    pub polling: bool,
}

/// Work that needs another queue's lock. The CPU does it with its own released, and then decides again.
enum FollowUp {
    Deliver,
    Unthrottle(TaskId),
    Pull,
    PullAbove(Rank),
    Balance,
    Chain(Need),
}

impl<M: Machine> Scheduler<M> {
    /// Decides for `cpu`, which must be the calling CPU.
    ///
    /// The task that was on it may run elsewhere before this returns, so its state must have been saved.
    pub fn schedule(&self, cpu: CpuId, mut request: Request) -> Decision {
        let leaves = matches!(request, Request::Sleep | Request::Exit);
        let stops = leaves || matches!(request, Request::Yield);
        match request {
            Request::HandOff(task) if self.on(HandOff) => self.fetch_for_hand_off(cpu, task),
            Request::LendToHolder(task) if self.on(Inheritance) => self.fetch_for_hand_off(cpu, task),
            _ if self.has_classes() && self.fetch_more_urgent(cpu, request) => {}
            _ if self.on(GlobalQueue) => self.fetch_oldest(cpu, stops),
            _ => {}
        }
        let mut outgoing = None;
        loop {
            let (mut decision, follow_up, need) = self.with_cpu(cpu, |cpu| {
                let (was_busy, newcomer) = (cpu.local.current.0.is_some(), cpu.local.newcomer.take());
                cpu.decide(request);
                if let Some(task) = newcomer {
                    cpu.judge_move(task);
                }
                if was_busy && cpu.local.current.0.is_none() {
                    cpu.note_idle();
                }
                let follow_up = cpu.find_follow_up(&mut outgoing);
                let time = cpu.time_until_decision();
                // A CPU that is about to decide again needs no kick. One that pulls decides again only if that works.
                let is_final = matches!(follow_up, None | Some(FollowUp::Pull | FollowUp::PullAbove(_)));
                cpu.local.next_decision = if is_final { cpu.local.now + time } else { Nanos::ZERO };
                let need = cpu.need_to_recall(leaves);
                (Decision { task: cpu.local.current.0, time, polling: cpu.local.polling }, follow_up, need)
            });
            match follow_up {
                Some(FollowUp::Deliver) => self.deliver(cpu, outgoing.take()),
                Some(FollowUp::Unthrottle(task)) => self.unthrottle(cpu, task),
                Some(FollowUp::Balance) => self.rebalance(cpu),
                Some(FollowUp::Chain(need)) => _ = self.find_chain(cpu, need),
                Some(FollowUp::Pull) if self.pull(cpu) => {}
                Some(FollowUp::PullAbove(rank)) if self.pull_by_rank(cpu, rank, None) => {}
                Some(FollowUp::Pull | FollowUp::PullAbove(_)) | None => {
                    if let Some(need) = need {
                        decision.time = decision.time.min(self.find_chain(cpu, need));
                    }
                    if decision.task.is_none() && self.moves_up() {
                        self.offer_to_slower(cpu);
                    }
                    return decision;
                }
            }
            request = if decision.polling { Request::Poll } else { Request::Continue };
        }
    }

    /// If `cpu` is about to pick, brings it any waiter that goes before its own. This is how the tasks of one rank take
    /// turns across the machine. It also spares a lower rank a turn of no length.
    fn fetch_more_urgent(&self, cpu: CpuId, request: Request) -> bool {
        let next = self.with_cpu(cpu, |cpu| cpu.next_in_line(request));
        next.is_some_and(|(rank, ticket)| self.pull_by_rank(cpu, rank, ticket))
    }

    /// Releases `first`, and every other task of `cpu` whose period has begun, so that the pick is among them all.
    #[cold]
    fn unthrottle(&self, cpu: CpuId, first: TaskId) {
        let mut next = Some(first);
        while let Some(task) = next {
            self.make_runnable(task, Waker { cpu, task: None, repeats: false });
            next = self.with_cpu(cpu, |cpu| cpu.take_unthrottled());
        }
    }
}

impl<M: Machine> Cpu<'_, M> {
    /// Grants the request, and picks if the turn is over.
    #[inline]
    fn decide(&mut self, request: Request) {
        self.settle_quota();
        let mut turn_over = self.grant(request);
        if let Some(runner) = self.local.queue.runner().map(Entity::slot)
            && let Err(until) = self.reserve_quota(runner)
        {
            self.throttle(runner, until);
            turn_over = Some(Reason::Blocked);
        }
        self.refresh_groups();
        if self.local.weights_are_stale {
            self.lower_weights();
        }
        if self.sched.moves_up() && turn_over.is_none() {
            self.plan_move_up();
        }
        if !self.local.evictions.is_empty() && self.evict() {
            turn_over = turn_over.or(Some(Reason::Moved));
        }
        let is_timer_due = self.local.queue.time_until_timer() == Nanos::ZERO;
        if let Some(reason) = turn_over.or(is_timer_due.then_some(Reason::Timer)) {
            return self.pick(reason);
        }
        if self.local.queue.runner().is_none() {
            return self.pick(Reason::Arrival);
        }
        // A visitor that waits must not end the turn, as it would in a CPU's reserve: it is about to leave.
        self.return_visitors(Reason::HandOff);
        let end = self.turn_end();
        if end.time > Nanos::ZERO {
            // The turn goes on, though it may have been handed off or handed back.
            return self.record_switch(Reason::HandOff);
        }
        if let Some(wakee) = end.wakee {
            self.local.task_mut(wakee).may_be_urgent = false;
        }
        self.pick(end.reason);
    }

    /// Does what the task on the CPU asks. Returns why the turn is over, if that ends it.
    #[inline]
    fn grant(&mut self, request: Request) -> Option<Reason> {
        let was_polling = core::mem::take(&mut self.local.polling);
        let queue = &self.local.queue;
        let (slot, task) = queue.on_cpu().map(|task| (task.slot(), task.task()))?;
        // A task that stops in another's turn hands the rest of it back.
        let is_borrower = queue.borrower().is_some();
        let stopped = if is_borrower { None } else { Some(Reason::Blocked) };
        match request {
            // Others are sent to a CPU that polls, so no wake-up may be left over that would keep the task from sleeping.
            Request::Continue if was_polling => {
                self.sched.tasks[task.index()].take_notification();
                None
            }
            Request::Continue => None,
            Request::Poll if queue.len() == 1 && self.can_afford_polling(slot) => {
                self.local.polling = !self.sched.tasks[task.index()].take_notification();
                None
            }
            Request::Sleep | Request::Poll => {
                if !self.sched.tasks[task.index()].try_sleep() {
                    return None;
                }
                self.block(slot, Block::Sleep);
                stopped
            }
            Request::Exit => {
                self.sched.tasks[task.index()].mark_exited();
                self.block(slot, Block::Exit);
                stopped
            }
            Request::Yield | Request::HandBack if is_borrower => {
                self.local.queue.end_loan();
                None
            }
            Request::HandBack => None,
            Request::Yield => {
                self.local.queue.yield_turn();
                self.local.task_mut(slot).usage.yielded = true;
                self.record(Event::Yield { task });
                Some(Reason::Yielded)
            }
            Request::HandOff(to) => {
                self.lend(task, self.find(to)?, HandOff);
                None
            }
            Request::LendToHolder(to) => {
                self.lend(task, self.find(to)?, Inheritance);
                None
            }
        }
    }

    fn lend(&mut self, donor: TaskId, to: Slot, mechanism: Mechanism) {
        let (sched, borrower) = (self.sched, self.local.queue.entity(to));
        if sched.on(mechanism)
            && borrower.is_waiting()
            && sched.has_quota_left(borrower, self.local.task(to), self.local.now)
        {
            self.local.queue.lend(to);
            self.acted(mechanism, donor);
        }
    }

    /// If `request` or the clock ends the turn: the rank and ticket of the task that would have the next one.
    fn next_in_line(&mut self, request: Request) -> Option<(Rank, Option<VirtualTime>)> {
        let is_over = self.turn_end().time == Nanos::ZERO;
        let queue = &self.local.queue;
        let runner = queue.runner().filter(|_| queue.borrower().is_none() && !queue.is_reserved())?;
        let waiter = queue.most_urgent().map_or((Rank::NONE, None), place_in_line);
        match request {
            Request::Sleep | Request::Exit => Some(waiter),
            _ if !is_over && request != Request::Yield => None,
            _ if waiter.0 >= runner.rank() => Some(waiter),
            // The runner goes behind any equal, even one that has begun to wait at this instant.
            _ => Some((
                runner.rank(),
                place_in_line(runner).1.map(|_| VirtualTime::from_nanos(self.local.now + Nanos(1))),
            )),
        }
    }

    /// Puts the runner back in line, and starts the waiter that the rule chooses.
    #[inline]
    fn pick(&mut self, reason: Reason) {
        let last = self.local.queue.runner().map(Entity::task);
        if let Some(runner) = self.local.queue.runner().filter(|_| reason != Reason::Yielded) {
            let longest = self.longest_request(runner.slot(), self.local.queue.ran());
            self.local.queue.limit_request(self.sched.config.min_turn, longest);
        }
        self.local.queue.requeue();
        if self.local.queue.time_until_timer() == Nanos::ZERO {
            self.local.queue.fire_timer();
        }
        self.return_visitors(reason);
        self.settle_quota();
        (self.local.preempt_at, self.local.tick) = (None, None);
        while let Some(slot) = self.local.queue.choice(|fault| self.record(Event::PolicyFault(fault))) {
            let Err(until) = self.reserve_quota(slot) else {
                self.record_pick(slot, last, reason);
                self.local.queue.start(slot);
                let task = self.local.queue.entity(slot).task();
                self.local.cold_waiter.take_if(|cold| *cold == task);
                break;
            };
            self.throttle(slot, until);
        }
        self.note_pick(last);
        self.publish_account();
        self.record_switch(reason);
    }

    /// Tells the board of this queue, and finds what else there is to do. A task to deliver is left in `outgoing`.
    #[inline]
    fn find_follow_up(&mut self, outgoing: &mut Option<Transfer>) -> Option<FollowUp> {
        let (sched, id) = (self.sched, self.local.id);
        if let Some(transfer) = self.local.outgoing.pop().or_else(|| self.push()) {
            *outgoing = Some(transfer);
            return Some(FollowUp::Deliver);
        }
        if let Some(task) = self.take_unthrottled() {
            return Some(FollowUp::Unthrottle(task));
        }
        if self.local.polling {
            self.local.is_offered = true;
            sched.board.polling.set(id, true);
        } else if self.local.queue.len() == 0 {
            self.local.is_offered = true;
            sched.board.set_idle(&sched.domains, id, true);
        } else if self.claim_balancing() {
            return Some(FollowUp::Balance);
        } else if let Some(need) = self.need_of_waiter() {
            return Some(FollowUp::Chain(need));
        } else if !sched.has_classes() {
            return None;
        }
        if sched.has_classes() && !self.local.has_spare_reserve() {
            Some(FollowUp::PullAbove(self.local.rank()))
        } else {
            sched.on(Pull).then_some(FollowUp::Pull)
        }
    }
}
