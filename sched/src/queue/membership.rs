//! How tasks join and leave a runqueue, and what becomes of their lag.
//!
//! Lags sum to zero, so what one task brings or takes away is offset across the others by weight.

use super::fluid::{NEGLIGIBLE, Point, Service, service, to_time};
use super::{Entity, RunQueue, Slot, State};
use crate::Mechanism::{IdleDebt, LagClamp, LagPlacement, SleepDebt};
use crate::{Config, Nanos, VirtualTime, Weight};

impl RunQueue {
    /// Takes in a new task, asleep, or one that was removed from another queue, as it was there.
    #[inline(always)]
    pub fn add(&mut self, mut entity: Entity) -> Slot {
        let slot = self.free.pop().unwrap_or(Slot(self.entities.len() as u32));
        let state = core::mem::replace(&mut entity.state, State::Asleep);
        entity.slot = slot;
        let is_new = core::mem::take(&mut entity.is_new) && entity.class.is_fair();
        // Whoever begins to wait here from now on stands behind it.
        if state != State::Asleep && self.ticket.is_before(entity.ticket) {
            self.ticket = entity.ticket;
        }
        entity.vruntime = Point::new(self.fluid.now().plus(entity.vruntime().since(VirtualTime::default())));
        match self.entities.get_mut(slot.index()) {
            Some(vacant) => *vacant = entity,
            None => self.entities.push(entity),
        }
        if state != State::Asleep {
            self.join(slot);
            self.enqueue(slot, state);
        } else if is_new {
            self.rule.added(self.entity(slot), self);
        }
        slot
    }

    /// Takes a task out, with its lag. If it was running it is now waiting. Returns `None` if the slot is free.
    #[inline(always)]
    pub fn remove(&mut self, slot: Slot) -> Option<Entity> {
        if self.runner == Some(slot) {
            self.requeue();
        } else if self.borrower == Some(slot) {
            self.end_loan();
        }
        let state = match self.entities.get(slot.index())?.state {
            State::Removed => return None,
            State::Asleep => State::Asleep,
            State::Indebted => {
                self.unlink(slot, State::Asleep);
                self.leave(slot);
                State::Asleep
            }
            _ => {
                let state = self.dequeue(slot);
                self.leave(slot);
                state
            }
        };
        self.free.push(slot);
        let entity = &mut self.entities[slot.index()];
        entity.state = State::Removed;
        // Each queue has its own virtual time, so only the distance from it travels.
        let vruntime = Point::new(VirtualTime(entity.vruntime().since(self.fluid.now())));
        let data = core::mem::take(&mut entity.data);
        Some(Entity { state, vruntime, data, ..entity.clone() })
    }

    /// Makes a sleeping task runnable, with a whole slice. Nothing happens to one that is runnable.
    pub fn wake(&mut self, slot: Slot) {
        self.wake_for(slot, Nanos::MAX);
    }

    /// The same, with at most `longest` of its slice.
    #[inline]
    pub(crate) fn wake_for(&mut self, slot: Slot, longest: Nanos) {
        match self.entity(slot).state {
            State::Asleep => self.join(slot),
            State::Indebted => _ = self.unlink(slot, State::Asleep),
            _ => return,
        }
        let entity = &mut self.entities[slot.index()];
        entity.left = entity.slice.min(longest);
        self.take_ticket(slot);
        if self.entity(slot).class.is_fair() {
            self.rule.woke(self.entity(slot), self);
        }
        self.enqueue(slot, State::Woken);
    }

    /// Puts a runnable task to sleep. A debtor stays a member until the others have caught up with it.
    #[inline]
    pub fn sleep(&mut self, slot: Slot) {
        if !self.entity(slot).is_runnable() {
            return;
        }
        self.dequeue(slot);
        let entity = self.entity(slot);
        if self.config.switches.on(SleepDebt)
            && entity.class.is_fair()
            && self.runnable > 0
            && self.fluid.lag(entity.vruntime, entity.weight) < -NEGLIGIBLE
        {
            self.note(SleepDebt);
            self.link(slot, State::Indebted, 0);
        } else {
            self.leave(slot);
        }
    }

    /// Changes a task's weight. It keeps its lag and the rest of its slice, so virtual time stays put.
    /// One that the rule has placed keeps its virtual runtime instead.
    pub fn reweight(&mut self, slot: Slot, weight: Weight) {
        let entity = self.entity(slot);
        if !entity.is_member() {
            self.entities[slot.index()].weight = weight;
            return;
        }
        let (lag, is_placed) = (self.fluid.lag(entity.vruntime, entity.weight), entity.is_placed);
        if entity.is_runnable() {
            self.load = self.load - self.rule.load(entity.weight).raw() + self.rule.load(weight).raw();
        }
        if is_placed {
            let state = self.unlink(slot, State::Asleep);
            let entity = &mut self.entities[slot.index()];
            self.fluid.leave(entity.vruntime, entity.weight);
            (entity.vruntime, entity.weight) = (Point::new(entity.vruntime()), weight);
            self.fluid.join_at(entity.vruntime, weight);
            entity.request(entity.left);
            self.link(slot, state, 0);
        } else {
            let lag = self.clamp(lag);
            self.rejoin(slot, lag, weight);
        }
        self.release_debtors();
    }

    /// Changes the length of a task's slices. The one that it is in gets no longer than the new length.
    pub fn set_slice(&mut self, slot: Slot, slice: Nanos) {
        let state = self.unlink(slot, State::Asleep);
        let entity = &mut self.entities[slot.index()];
        entity.slice = Config::bounded(slice);
        entity.request(entity.left.min(entity.slice));
        self.link(slot, state, 0);
    }

    /// Lets a sleeper that has left the queue carry the lag that it would have if it came back at the virtual runtime
    /// at which it left, up to its slice. Returns that lag, if it is more than the task had.
    #[inline]
    pub(crate) fn credit(&mut self, slot: Slot) -> Option<Nanos> {
        let entity = &mut self.entities[slot.index()];
        if entity.state != State::Asleep || !entity.class.is_fair() || self.runnable == 0 {
            return None;
        }
        // Its return would draw virtual time back towards it, to W / (W + w) of the distance.
        let (others, behind) = (self.fluid.weight(), to_time(self.fluid.lag(entity.vruntime, entity.weight)));
        let lag = u128::from(behind.0) * u128::from(others) / u128::from(others + entity.weight.raw());
        let lag = Nanos(lag as u64).min(entity.slice);
        (lag > Nanos::ZERO && service(lag) > entity.carried).then(|| {
            entity.carried = service(lag);
            lag
        })
    }

    /// Takes away what a member is owed.
    pub(crate) fn forfeit(&mut self, slot: Slot) {
        self.rejoin(slot, 0, self.entity(slot).weight);
        self.release_debtors();
    }

    /// Gives a member another lag and weight. The others get whatever lag it loses.
    fn rejoin(&mut self, slot: Slot, lag: Service, weight: Weight) {
        let state = self.unlink(slot, State::Asleep);
        let entity = &mut self.entities[slot.index()];
        self.fluid.leave(entity.vruntime, entity.weight);
        (entity.vruntime, entity.weight) = (self.fluid.join(lag, weight), weight);
        entity.request(entity.left);
        self.link(slot, state, 0);
    }

    fn join(&mut self, slot: Slot) {
        let Entity { weight, carried, class, .. } = *self.entity(slot);
        if !class.is_fair() {
            return;
        }
        let was_empty = self.fluid.weight() == 0;
        let place = self.rule.place(self.entity(slot), self);
        self.entities[slot.index()].is_placed = place.is_some();
        let vruntime = if let Some(at) = place {
            self.fluid.join_at(Point::new(at), weight);
            Point::new(at)
        } else {
            if carried != 0 && self.runnable > 0 {
                self.note(LagPlacement);
            }
            self.fluid.join(carried, weight)
        };
        self.entities[slot.index()].vruntime = vruntime;

        // Lags sum to zero, so a task alone has none. Were its debt forgiven, a light task could take a
        // whole slice from a heavy one after every move to an idle CPU.
        if was_empty && carried < 0 && self.config.switches.on(IdleDebt) {
            self.alone_in_debt = Some((slot, carried));
        } else if let Some((debtor, debt)) = self.alone_in_debt.take()
            && let Entity { vruntime, weight, .. } = *self.entity(debtor)
            && debt < self.fluid.lag(vruntime, weight)
        {
            self.note(IdleDebt);
            self.rejoin(debtor, debt, weight);
        }
    }

    #[inline]
    fn leave(&mut self, slot: Slot) {
        let Entity { weight, vruntime, class, .. } = *self.entity(slot);
        if !class.is_fair() {
            return;
        }
        self.alone_in_debt = None;
        let lag = self.fluid.leave(vruntime, weight);
        let kept = self.config.switches.on(LagPlacement) && lag.abs() > NEGLIGIBLE;
        self.entities[slot.index()].carried = if kept { self.clamp(lag) } else { 0 };
        self.release_debtors();
    }

    fn clamp(&mut self, lag: Service) -> Service {
        if !self.config.switches.on(LagClamp) || lag.abs() <= self.limit {
            return lag;
        }
        self.note(LagClamp);
        self.limit * lag.signum()
    }

    /// Makes a task runnable that has joined.
    #[inline(always)]
    fn enqueue(&mut self, slot: Slot, state: State) {
        let entity = &mut self.entities[slot.index()];
        entity.request(entity.left);
        self.len += 1;
        if entity.class.is_fair() {
            self.runnable += 1;
            self.load += self.rule.load(entity.weight).raw();
        } else {
            self.real_time += usize::from(entity.class.is_real_time());
        }
        self.link(slot, state, 0);
        self.release_debtors();
    }

    /// The reverse. Returns the state that it had.
    #[inline(always)]
    fn dequeue(&mut self, slot: Slot) -> State {
        if self.runner == Some(slot) {
            self.end_turn();
        }
        self.borrower.take_if(|borrower| *borrower == slot);
        let Entity { weight, class, .. } = *self.entity(slot);
        self.len -= 1;
        if class.is_fair() {
            self.runnable -= 1;
            self.load -= self.rule.load(weight).raw();
        } else {
            self.real_time -= usize::from(class.is_real_time());
        }
        self.unlink(slot, State::Asleep)
    }
}
