//! The one question that a CPU asks: what do I run now, and for how long?

use super::Scheduler;
use super::local::Cpu;
use super::migration::Parcel;
use crate::Mechanism::{
    DeferredPreemption, GlobalQueue, HandOff, Pull, TaskSlices, Tickless, WakePreemption,
};
use crate::{Block, CpuId, Entity, Event, Machine, Nanos, Reason, TaskId};

/// The most waiters whose numbers are recorded for one pick, beside the winner's.
const EXPLAINED: usize = 32;

/// What the task on a CPU wants, as that CPU asks for a decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Request {
    /// To go on, or there is no task.
    Continue,
    /// To sleep until it is woken. If it was woken since it last asked, it goes on instead.
    Sleep,
    /// To poll for its wake-up, but to sleep as soon as any other task can use the CPU.
    Poll,
    /// To give up the rest of its slice.
    Yield,
    /// To let this task use its turn, if that is waiting and may use this CPU.
    HandOff(TaskId),
    /// Never to run again.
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

/// Work that needs another lock, after which the CPU decides again.
enum Chore {
    Send,
    Release(TaskId),
    Pull,
    Balance,
}

impl<M: Machine> Scheduler<M> {
    /// Decides for `cpu`, which must be the calling CPU.
    ///
    /// The task that was on it may run elsewhere before this returns, so its state must have been saved.
    pub fn schedule(&self, cpu: CpuId, mut request: Request) -> Decision {
        match request {
            Request::HandOff(task) if self.on(HandOff) => self.fetch(cpu, task),
            _ if self.on(GlobalQueue) => self.fetch_oldest(cpu, request),
            _ => {}
        }
        let mut parcel = None;
        loop {
            let (decision, chore) = self.with(cpu, |cpu| {
                cpu.decide(request);
                request = if cpu.local.polling { Request::Poll } else { Request::Continue };
                cpu.conclude(&mut parcel)
            });
            match chore {
                Some(Chore::Send) => self.deliver(cpu, parcel.take()),
                Some(Chore::Release(task)) => self.make_runnable(cpu, task, None, false),
                Some(Chore::Balance) => self.balance(cpu),
                Some(Chore::Pull) if self.pull(cpu) => {}
                Some(Chore::Pull) | None => return decision,
            }
        }
    }
}

impl<M: Machine> Cpu<'_, M> {
    /// Grants the request, and picks if the turn is over.
    fn decide(&mut self, request: Request) {
        let mut reason = self.grant(request);
        if let Some(slot) = self.local.queue.runner().map(Entity::slot)
            && self.allowance(slot) == Nanos::ZERO
        {
            self.throttle(slot);
            reason = Some(Reason::Blocked);
        }
        self.refresh_groups();
        let reason = match (self.local.queue.runner(), reason) {
            (Some(_), None | Some(Reason::HandOff)) if self.local.eviction.is_some() => Some(Reason::Moved),
            (Some(_), None | Some(Reason::HandOff)) => match self.turn_left() {
                (Nanos::ZERO, reason) => Some(reason),
                _ => None,
            },
            (_, reason) => Some(reason.unwrap_or(Reason::Arrival)),
        };
        match reason {
            Some(reason) => self.pick(reason),
            None => self.show(Reason::HandOff),
        }
    }

    /// Returns why the CPU changes hands, if it does.
    fn grant(&mut self, request: Request) -> Option<Reason> {
        let (sched, queue) = (self.sched, &mut self.local.queue);
        self.local.polling = false;
        let (slot, task) = queue.on_cpu().map(|task| (task.slot(), task.task()))?;
        let borrowed = queue.runner().is_some_and(|runner| runner.slot() != slot);
        let stopped = Some(if borrowed { Reason::HandOff } else { Reason::Blocked });
        match request {
            Request::Continue => None,
            Request::Poll if queue.runnable() == 1 => {
                self.local.polling = true;
                None
            }
            Request::Sleep | Request::Poll => {
                sched.tasks[task.index()].try_sleep().then(|| self.block(slot, Block::Sleep))?;
                stopped
            }
            Request::Exit => {
                self.block(slot, Block::Exit);
                stopped
            }
            Request::Yield if borrowed => {
                queue.end_loan();
                stopped
            }
            Request::Yield => {
                queue.yield_turn();
                self.record(Event::Yield { task });
                Some(Reason::Yielded)
            }
            Request::HandOff(to) => {
                let (home, slot) = sched.tasks[to.index()].home();
                let here = sched.on(HandOff) && home == self.local.id && self.holds(slot, to);
                (here && self.local.queue.entity(slot).is_waiting() && self.allowance(slot) > Nanos::ZERO)
                    .then(|| self.local.queue.lend(slot))?;
                self.acted(HandOff, task);
                Some(Reason::HandOff)
            }
        }
    }

    fn pick(&mut self, reason: Reason) {
        let (sched, last) = (self.sched, self.local.queue.runner().map(Entity::task));
        self.local.queue.requeue();
        (self.local.cut, self.local.tick) = (None, None);
        self.evict();
        let winner = loop {
            match self.local.queue.choice(|fault| self.record(Event::PolicyFault(fault))) {
                Some(slot) if self.allowance(slot) == Nanos::ZERO => self.throttle(slot),
                choice => break choice,
            }
        };
        if let Some(slot) = winner {
            let (queue, winner) = (&self.local.queue, self.local.queue.entity(slot));
            if sched.machine.explains() {
                self.record(Event::Picking { now: queue.virtual_time(), winner: winner.task(), reason });
                self.describe(winner);
                let losers = queue.waiters().filter(|task| task.slot() != slot);
                losers.take(EXPLAINED).for_each(|task| self.describe(task));
            }
            match (last, reason) {
                (Some(last), Reason::SliceEnd) if sched.on(Tickless) => self.acted(Tickless, last),
                (Some(last), _) if last == winner.task() => {}
                (_, Reason::Preempted) => self.acted(WakePreemption, winner.task()),
                (_, Reason::Deferred) => self.acted(DeferredPreemption, winner.task()),
                _ => {}
            }
            if winner.slice() != sched.config.slice {
                self.acted(TaskSlices, winner.task());
            }
            self.local.queue.start(slot);
        }
        self.show(reason);
    }

    /// Records that the runner has been put back in line, before anyone is picked.
    pub fn show_vacant(&mut self) {
        self.show(Reason::Moved);
    }

    /// Records a switch, if there was one.
    fn show(&mut self, reason: Reason) {
        let next = self.local.queue.on_cpu().map(Entity::task);
        let donor = self.local.queue.runner().map(Entity::task).filter(|&runner| Some(runner) != next);
        let last = core::mem::replace(&mut self.local.shown, (next, donor));
        if last != (next, donor) {
            self.local.polling = false;
            self.record(Event::Switch { prev: last.0, next, donor, reason });
        }
    }

    /// Tells the board, and finds what else there is to do.
    fn conclude(&mut self, outgoing: &mut Option<Parcel>) -> (Decision, Option<Chore>) {
        let (sched, id, now) = (self.sched, self.local.id, self.local.now);
        let released = self.local.throttled.iter().position(|&(_, until)| until <= now);
        let chore = if let Some(parcel) = self.take_evicted().or_else(|| self.push()) {
            *outgoing = Some(parcel);
            Some(Chore::Send)
        } else if let Some(index) = released {
            let (slot, _) = self.local.throttled.swap_remove(index);
            Some(Chore::Release(self.local.queue.entity(slot).task()))
        } else if self.local.polling || self.local.queue.runnable() == 0 {
            match self.local.polling {
                true => sched.board.polling.set(id, true),
                false => sched.board.set_idle(&sched.domains, id, true),
            };
            sched.on(Pull).then_some(Chore::Pull)
        } else {
            self.must_balance().then_some(Chore::Balance)
        };
        let time = self.time_to_decision();
        // With a chore in hand the CPU is about to decide again, and needs no kick.
        self.local.due = if matches!(chore, None | Some(Chore::Pull)) { now + time } else { Nanos::ZERO };
        (Decision { task: self.local.shown.0, time, polling: self.local.polling }, chore)
    }
}
