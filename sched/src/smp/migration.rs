//! Moving a task from one queue to another, and the three reasons that keep CPUs from idling: a wakee
//! goes to an idle CPU, a waiter is pushed to one, and a CPU pulls before it idles.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use super::domains::Mask;
use super::local::{Cpu, Resident};
use super::{Request, Scheduler};
use crate::Mechanism::{GlobalQueue, PeriodicBalance, Pull, Push, Rotation, VmShares};
use crate::queue::State;
use crate::{CpuId, Entity, Event, Machine, Migration, Nanos, Placement, Slot, TaskId, VirtualTime};

/// Where a task goes, and why.
struct Route {
    to: CpuId,
    cause: Migration,
    /// The rest of a chain of moves, the last first. Each task sets out only once the one before it has
    /// arrived, so that no CPU is idle in between and fetches another.
    then: Vec<(TaskId, CpuId)>,
}

impl Route {
    fn new(to: CpuId, cause: Migration) -> Self {
        Self { to, cause, then: Vec::new() }
    }
}

/// A task between two queues.
pub(super) struct Parcel {
    entity: Entity,
    resident: Box<Resident>,
    from: CpuId,
    route: Route,
    /// For a sleeper: who woke it, and why it goes where it does.
    wake: Option<(Option<TaskId>, Placement)>,
}

/// The task on a CPU must move, which only that CPU can see to.
pub(super) struct Eviction {
    task: TaskId,
    /// `None` for wherever its mask allows.
    route: Option<Route>,
    /// The task, once it is off the CPU and until the switch has been recorded.
    taken: Option<Parcel>,
}

impl<M: Machine> Scheduler<M> {
    /// Places a sleeper. `faithful` says that its waker woke it last time too.
    pub(super) fn make_runnable(&self, from: CpuId, task: TaskId, by: Option<TaskId>, faithful: bool) {
        let parcel = self.with_task(task, |cpu, slot| {
            let partner = core::mem::replace(&mut cpu.local.resident_mut(slot).waker, by) == by && faithful;
            cpu.local.note_presence(slot, true);
            let (to, placement) = cpu.place(slot, by.map(|_| from), partner);
            if to == cpu.local.id {
                cpu.wake(slot, by, placement);
                return cpu.settle(from);
            }
            let parcel =
                Parcel { wake: Some((by, placement)), ..cpu.send(slot, Route::new(to, Migration::Wake)) };
            cpu.rearm(from);
            Some(parcel)
        });
        self.deliver(from, parcel);
    }

    /// Puts a task in its new queue, and then any that this displaces. `from` is the calling CPU.
    pub(super) fn deliver(&self, from: CpuId, mut parcel: Option<Parcel>) {
        while let Some(mut next) = parcel {
            parcel = self.with(next.route.to, |cpu| {
                let (mut then, cause) = (core::mem::take(&mut next.route.then), next.route.cause);
                cpu.receive(next);
                cpu.follow(from, &mut then, cause).or_else(|| cpu.settle(from))
            });
        }
    }

    /// Brings `cpu` the nearest waiter that may use it, and returns whether there was one.
    pub(super) fn pull(&self, cpu: CpuId) -> bool {
        self.board.fence();
        self.board.crowded.any()
            && self.domains.rings(cpu).iter().any(|ring| {
                let take = |victim| victim != cpu && self.steal(cpu, victim, Migration::Pull, |_| true);
                self.board.crowded.find([ring, ring], cpu, take).is_some()
            })
    }

    /// Brings `task` to `cpu` to be handed a turn, if it waits behind another task.
    pub(super) fn fetch(&self, cpu: CpuId, task: TaskId) {
        let (home, _) = self.tasks[task.index()].home();
        if home != cpu {
            self.steal(cpu, home, Migration::HandOff, |waiter| waiter.task() == task);
        }
    }

    /// If `cpu` is about to pick, brings it the machine's longest waiter, as one queue for all would.
    pub(super) fn fetch_oldest(&self, cpu: CpuId, request: Request) {
        let (picks, mut oldest) = self.with(cpu, |cpu| {
            let stops = matches!(request, Request::Sleep | Request::Exit | Request::Yield);
            (stops || cpu.turn_left().0 == Nanos::ZERO, cpu.local.queue.first().map(Entity::ticket))
        });
        let (all, own, mut victim) = (&self.domains.all, oldest, None);
        self.board.crowded.find([all, all], cpu, |other| {
            let ticket = VirtualTime(self.board.gauges[other.index()].oldest.load(Relaxed));
            if other != cpu && oldest.is_none_or(|oldest| ticket.is_before(oldest)) {
                (oldest, victim) = (Some(ticket), Some(other));
            }
            !picks
        });
        if let Some(victim) = victim.filter(|_| picks) {
            let older = |waiter: &Entity| own.is_none_or(|own| waiter.ticket().is_before(own));
            self.steal(cpu, victim, Migration::GlobalQueue, older);
        }
    }

    fn steal(&self, thief: CpuId, victim: CpuId, cause: Migration, wanted: impl Fn(&Entity) -> bool) -> bool {
        let parcel = self.with(victim, |cpu| {
            let local = &*cpu.local;
            local.movable().find(|mask| mask.cpus.contains(thief))?;
            let may =
                |waiter: &&Entity| wanted(waiter) && local.resident(waiter.slot()).mask.cpus.contains(thief);
            let (slot, task) =
                local.queue.waiters().find(may).map(|waiter| (waiter.slot(), waiter.task()))?;
            match cause {
                Migration::Pull => cpu.acted(Pull, task),
                Migration::GlobalQueue => cpu.acted(GlobalQueue, task),
                _ => {}
            }
            let parcel = cpu.send(slot, Route::new(thief, cause));
            cpu.rearm(thief);
            Some(parcel)
        });
        parcel.map(|parcel| self.with(thief, |cpu| cpu.receive(parcel))).is_some()
    }
}

impl<M: Machine> Cpu<'_, M> {
    fn wake(&mut self, slot: Slot, by: Option<TaskId>, placement: Placement) {
        let (task, now) = (self.local.queue.entity(slot).task(), self.local.now);
        let resident = self.local.residents[slot.index()].as_mut().expect("a task is a resident");
        let slept = now - *resident.slept_at.get_or_insert(now);
        let lapsed =
            resident.account.note_sleep(slept, self.sched.config.balance_interval, &self.local.ledger);
        self.count(slot, true);
        if lapsed || self.local.resident(slot).counted {
            self.local.resident_mut(slot).share_of = 0;
            self.apply_weight(slot, (!lapsed).then_some(VmShares));
        }
        // Its lag was offset across the weights that its siblings had beside it, and must come back across the
        // same. Otherwise every short sleep would move a part of it from the group to the others.
        if self.local.resident(slot).counted && self.local.queue.runnable() > 0 {
            self.divide_shares();
        }
        self.record(Event::Wake { task, by, placement });
        self.local.queue.wake(slot);
        self.tally(slot, true);
        self.report(task);
        self.refresh_groups();
        self.judge_wakee(slot);
    }

    /// Takes out a task that is not on the CPU.
    fn send(&mut self, slot: Slot, route: Route) -> Parcel {
        let entity = self.local.queue.entity(slot);
        let (task, was_member) = (entity.task(), entity.state() != State::Asleep);
        if entity.is_runnable() {
            self.tally(slot, false);
        }
        let resident = self.local.residents[slot.index()].take().expect("a task is a resident");
        if resident.counted {
            self.local.grouped.retain(|&other| other != slot);
        }
        if resident.slept_at.is_some() {
            self.record(Event::Depart { task });
        }
        let entity = self.local.queue.remove(slot);
        if was_member {
            self.note_carry(&entity);
        }
        self.report(task);
        if route.cause == Migration::Rotation {
            self.catch_up();
        }
        Parcel { entity, resident, from: self.local.id, route, wake: None }
    }

    fn receive(&mut self, Parcel { entity, resident, from, route, wake }: Parcel) {
        let (task, state, counted) = (entity.task(), entity.state(), resident.counted);
        // A task's first CPU is no migration.
        if resident.slept_at.is_some() {
            self.record(Event::Arrive { task, from, cause: route.cause });
        }
        let slot = self.local.house(entity, resident);
        self.sched.tasks[task.index()].set_home(self.local.id, slot);
        if counted {
            self.local.grouped.push(slot);
        }
        if let Some((by, placement)) = wake {
            return self.wake(slot, by, placement);
        }
        self.tally(slot, true);
        self.report(task);
        self.refresh_groups();
        if route.cause == Migration::Rotation {
            self.catch_up();
        }
        if state == State::Woken {
            self.judge_wakee(slot);
        }
    }

    /// Ends a change that a waiter may suffer from: returns one that can go to an idle CPU.
    pub fn settle(&mut self, from: CpuId) -> Option<Parcel> {
        let parcel = self.push();
        self.hasten(from);
        parcel
    }

    /// Ends a change that leaves no task waiting that was not.
    fn rearm(&mut self, from: CpuId) {
        self.publish();
        self.hasten(from);
    }

    /// Kicks the CPU if it must now decide sooner than it means to.
    fn hasten(&mut self, from: CpuId) {
        let disturbed =
            self.local.eviction.is_some() || self.local.polling && self.local.queue.runnable() > 1;
        let due = if disturbed { self.local.now } else { self.local.now + self.time_to_decision() };
        if due < self.local.due {
            self.local.due = Nanos::ZERO;
            self.sched.machine.kick(from, self.local.id);
        }
    }

    /// Tells the board of this queue, and takes out a waiter for an idle CPU if there is such a pair.
    pub fn push(&mut self) -> Option<Parcel> {
        let board = &self.sched.board;
        (self.publish() && self.sched.on(Push)).then(|| board.fence())?;
        (board.idle.any() || board.polling.any()).then_some(())?;
        let local = &*self.local;
        // A task that polls is about to sleep, and the waiter is here to take its place.
        (local.queue.runnable() > 1 + usize::from(local.polling)).then_some(())?;
        let (mask, to) = local.movable().find_map(|mask| Some((mask, self.claim_idle(mask)?)))?;
        let waiter = local.queue.waiters().find(|waiter| local.resident(waiter.slot()).mask == *mask);
        let (slot, task) =
            waiter.map(|waiter| (waiter.slot(), waiter.task())).expect("a movable mask has a waiter");
        self.acted(Push, task);
        let parcel = self.send(slot, Route::new(to, Migration::Push));
        self.publish();
        Some(parcel)
    }

    /// The slot of `task`, if it is runnable here.
    fn find(&self, task: TaskId) -> Option<Slot> {
        let (home, slot) = self.sched.tasks[task.index()].home();
        let here = home == self.local.id && self.holds(slot, task);
        (here && self.local.queue.entity(slot).is_runnable()).then_some(slot)
    }

    /// Makes the last of the `moves` that a survey has planned, unless things have changed since.
    pub fn follow(
        &mut self,
        from: CpuId,
        moves: &mut Vec<(TaskId, CpuId)>,
        cause: Migration,
    ) -> Option<Parcel> {
        let (task, to) = moves.pop()?;
        let slot = self.find(task).filter(|&slot| self.local.resident(slot).mask.cpus.contains(to))?;
        self.acted(if cause == Migration::Rotation { Rotation } else { PeriodicBalance }, task);
        self.expel(from, slot, Some(Route { to, cause, then: core::mem::take(moves) }))
    }

    /// Moves a runnable task: at once if it waits, and otherwise as soon as its CPU has been kicked.
    fn expel(&mut self, from: CpuId, slot: Slot, route: Option<Route>) -> Option<Parcel> {
        let entity = self.local.queue.entity(slot);
        let parcel = if entity.is_waiting() {
            Some(self.send_along(slot, route))
        } else {
            if route.is_none() || self.local.eviction.is_none() {
                self.local.eviction = Some(Eviction { task: entity.task(), route, taken: None });
            }
            None
        };
        self.rearm(from);
        parcel
    }

    fn send_along(&mut self, slot: Slot, route: Option<Route>) -> Parcel {
        let anywhere = || Route::new(self.place(slot, None, false).0, Migration::Affinity);
        self.send(slot, route.unwrap_or_else(anywhere))
    }

    /// Before a pick: takes out the task that must move, if it is still runnable.
    pub fn evict(&mut self) {
        if let Some(eviction) = self.local.eviction.take()
            && let Some(slot) = self.find(eviction.task)
        {
            // The trace shows it leaving the CPU before it leaves the queue.
            self.show_vacant();
            let taken = Some(self.send_along(slot, eviction.route));
            self.local.eviction = Some(Eviction { task: eviction.task, route: None, taken });
        }
    }

    pub fn take_evicted(&mut self) -> Option<Parcel> {
        self.local.eviction.take()?.taken
    }

    pub fn set_mask(&mut self, from: CpuId, slot: Slot, mask: Arc<Mask>) -> Option<Parcel> {
        let (entity, may_stay) = (self.local.queue.entity(slot), mask.cpus.contains(self.local.id));
        let (task, runnable) = (entity.task(), entity.is_runnable());
        self.local.eviction.take_if(|eviction| eviction.task == task);
        self.local.ledger.stir();
        runnable.then(|| self.tally(slot, false));
        self.local.resident_mut(slot).mask = mask;
        runnable.then(|| self.tally(slot, true))?;
        if may_stay { self.settle(from) } else { self.expel(from, slot, None) }
    }
}
