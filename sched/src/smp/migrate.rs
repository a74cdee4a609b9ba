//! Moving a runnable task from one queue to another.
//!
//! No CPU idles while a task that may use it waits: a CPU *pulls* a waiter before it idles, and one that gets a waiter
//! *pushes* it to an idle CPU. Where tasks differ in class, the same goes for a CPU that runs a lower rank than the
//! waiter's. A waiter that is far behind its share is pushed too, to [overtake](super::overtake).
//! Any other move is an *eviction*, which the task's own CPU carries out after a kick.

use super::cpu::{Cpu, Scheduler};
use super::queue_state::Eviction;
use super::search::Seeker;
use super::task::{TaskState, Transfer};
use crate::Mechanism::{GlobalQueue, MoveUp, PeriodicBalance, Pull, Push, Rotation};
use crate::{
    Block, CpuId, Entity, Event, Lock, Machine, Migration, Nanos, PolicyFault, Rank, Reason, Slot, TaskId,
    VirtualTime,
};
use core::sync::atomic::Ordering::Relaxed;

impl<M: Machine> Scheduler<M> {
    /// Puts a task in its new queue, and then any that this pushes on. `from` is the calling CPU.
    #[inline(never)]
    pub(super) fn deliver(&self, from: CpuId, mut transfer: Option<Transfer>) {
        while let Some(next) = transfer {
            transfer = self.with_cpu(next.to, |cpu| {
                let (task, cause) = (next.entity.task(), next.cause);
                let slot = cpu.attach(next);
                if cause == Migration::Rotation {
                    cpu.settle_newcomer(slot);
                }
                if let Some(next) = cpu.local.next_move.take_if(|next| next.after == Some(task)) {
                    cpu.request_eviction(next.task, Eviction::Rotate { to: next.to, was_spare: false });
                }
                cpu.push_and_kick(from)
            });
        }
    }

    /// Brings `cpu` a fair waiter of the rule's choice, from the nearest queue where it finds one.
    /// Returns whether there was one.
    #[inline]
    pub(super) fn pull(&self, cpu: CpuId) -> bool {
        self.board.fence();
        if !self.board.overloaded.any() {
            return false;
        }
        let steal =
            |victim| victim != cpu && self.take_from(cpu, victim, Migration::Pull, |it| it.ask_to_steal(cpu));
        self.domains.rings(cpu).iter().any(|ring| self.board.overloaded.in_ring(ring, cpu).any(steal))
    }

    /// Brings `cpu` the most urgent waiter of the machine that may use it, if that goes before a task of this `rank`,
    /// which has waited since `ticket` if it waits. The rule chooses among fair waiters.
    /// Returns whether there was one.
    pub(super) fn pull_by_rank(&self, cpu: CpuId, rank: Rank, ticket: Option<VirtualTime>) -> bool {
        self.board.fence();
        let (mut best, mut found) = ((rank, ticket), None);
        for victim in self.board.overloaded.others(&self.domains, cpu) {
            let waiting = self.board.queues[victim.index()].waiting.get();
            if waiting > best.0 || waiting == best.0 && best.1.is_some() {
                self.cpus[victim.index()].with(|local| {
                    let mut waiters = local.movable_waiters().take_while(|waiter| goes_before(waiter, best));
                    // Real-time tasks move whatever the switches say.
                    let may_come = |waiter: &&Entity| {
                        local.may_give(waiter, cpu) && (self.on(Pull) || waiter.class().is_real_time())
                    };
                    if let Some(waiter) = waiters.find(may_come) {
                        (best, found) = (place_in_line(waiter), Some((victim, waiter.task())));
                    }
                });
            }
        }
        let Some((victim, task)) = found else { return false };
        if best.0 == Rank::FAIR {
            return self.pull(cpu);
        }
        // If the waiter has gone meanwhile, the next best is still to be found.
        self.steal(cpu, victim, Migration::Rank, |waiter, _| waiter.task() == task);
        true
    }

    /// Moves the first `wanted` waiter of `victim` that may use the calling CPU, `thief`, if there is one.
    pub(super) fn steal(
        &self,
        thief: CpuId,
        victim: CpuId,
        cause: Migration,
        wanted: impl Fn(&Entity, &TaskState) -> bool,
    ) -> bool {
        self.take_from(thief, victim, cause, |Cpu { local, .. }| {
            let fits =
                |waiter: &&Entity| local.may_give(waiter, thief) && wanted(waiter, local.task(waiter.slot()));
            local.queue.all_waiters().find(fits).map(Entity::slot)
        })
    }

    /// The same for the waiter that `choose` gives.
    #[inline]
    fn take_from(
        &self,
        thief: CpuId,
        victim: CpuId,
        cause: Migration,
        choose: impl Fn(&Cpu<'_, M>) -> Option<Slot>,
    ) -> bool {
        let transfer = self.with_cpu(victim, |cpu| {
            let local = &*cpu.local;
            if !local.is_overloaded() || !local.waiting_masks().any(|mask| mask.contains(thief)) {
                return None;
            }
            if cause == Migration::Pull && cpu.puts_off_move(None, thief) {
                cpu.kick_if_needed(thief);
                return None;
            }
            let slot = choose(cpu)?;
            let transfer = cpu.detach(slot, thief, cause);
            cpu.publish();
            cpu.kick_if_needed(thief);
            Some(transfer)
        });
        let Some(transfer) = transfer else { return false };
        self.with_cpu(thief, |cpu| cpu.attach(transfer));
        true
    }
}

/// A waiter's rank, and its ticket unless it is fair: fair tasks have no order across CPUs.
pub(super) fn place_in_line(waiter: &Entity) -> (Rank, Option<VirtualTime>) {
    (waiter.rank(), (!waiter.class().is_fair()).then(|| waiter.ticket()))
}

fn goes_before(waiter: &Entity, (rank, ticket): (Rank, Option<VirtualTime>)) -> bool {
    waiter.rank() > rank
        || waiter.rank() == rank && ticket.is_some_and(|ticket| waiter.ticket().is_before(ticket))
}

impl<M: Machine> Cpu<'_, M> {
    /// The waiter that the rule would have `thief` take from here.
    #[inline]
    fn ask_to_steal(&self, thief: CpuId) -> Option<Slot> {
        let (queue, chosen) = (&self.local.queue, self.sched.rule.steal(&self.local.queue, thief, self)?);
        let fault = if !chosen.is_waiting() {
            PolicyFault::PickedNotRunnable(chosen.task())
        } else if !self.local.task(chosen.slot()).mask.contains(thief) {
            PolicyFault::OutsideMask(chosen.task(), thief)
        } else if self.local.may_give(chosen, thief) {
            return Some(chosen.slot());
        } else {
            // The balancer has only just brought it.
            return queue.waiters().find(|other| self.local.may_give(other, thief)).map(Entity::slot);
        };
        self.record(Event::PolicyFault(fault));
        None
    }

    /// Takes out a task that is not on the CPU.
    #[inline]
    pub fn detach(&mut self, slot: Slot, to: CpuId, cause: Migration) -> Transfer {
        let entity = self.local.queue.entity(slot);
        let (task, was_member, was_runnable) = (entity.task(), entity.is_member(), entity.is_runnable());
        match cause {
            Migration::Pull => self.acted(Pull, task),
            Migration::Push => self.acted(Push, task),
            Migration::Rotation => self.acted(Rotation, task),
            Migration::Balance => self.acted(PeriodicBalance, task),
            Migration::GlobalQueue => self.acted(GlobalQueue, task),
            Migration::MoveUp => self.acted(MoveUp, task),
            _ => {}
        }
        if was_runnable {
            (self.local.may_search, self.local.vain_recalls) = (true, [None; 2]);
            self.count_runnable(slot, false);
        }
        // A task's first CPU is no migration.
        if self.local.task(slot).started {
            self.record(Event::Depart { task });
        }
        let (mut entity, state) = self.local.remove(slot);
        // With a debt, it would first have to wait for the very task that it is sent to replace. Its deficit keeps count.
        if cause == Migration::Rotation && state.account.trails && entity.drop_debt() {
            self.record(Event::Credit { task, lag: Nanos::ZERO });
        } else if was_member {
            self.record_carried_lag(&entity);
        }
        self.record_queue_mechanisms(task);
        Transfer { entity, state, from: self.local.id, to, cause }
    }

    /// Takes in a task, waiting or asleep as it was.
    #[inline]
    pub fn attach(&mut self, Transfer { entity, mut state, from, cause, .. }: Transfer) -> Slot {
        state.usage.moved = true;
        let (task, is_runnable) = (entity.task(), entity.is_runnable());
        if state.started {
            self.record(Event::Arrive { task, from, cause });
        }
        let slot = self.local.insert(entity, state);
        self.sched.tasks[task.index()].set_location(self.local.id, slot);
        if matches!(cause, Migration::Rotation | Migration::HandOff) && self.mark_crowded() {
            self.sched.board.crowdings.fetch_add(1, Relaxed);
        }
        if is_runnable {
            self.note_trailing(slot);
            self.local.cold_waiter = Some(task);
            self.count_runnable(slot, true);
            self.record_queue_mechanisms(task);
            self.refresh_groups();
        }
        slot
    }

    /// If a task waits here for another, lets other CPUs [recall](super::chain) one. Returns whether one does.
    pub fn mark_crowded(&self) -> bool {
        let is_crowded = self.local.queue.not_idle_class() > 1;
        if is_crowded {
            self.sched.board.crowded.set(self.local.id, true);
        }
        is_crowded
    }

    /// Ends a change that may have left a task waiting. The caller must deliver what this returns.
    #[inline]
    pub fn push_and_kick(&mut self, from: CpuId) -> Option<Transfer> {
        let transfer = self.push();
        self.kick_if_needed(from);
        transfer
    }

    /// Tells the board of this queue, and takes out a waiter for an idle CPU if there is such a pair.
    #[inline(always)]
    pub fn push(&mut self) -> Option<Transfer> {
        let board = &self.sched.board;
        self.local.push_at.set(Nanos::MAX);
        if !self.publish() {
            return None;
        } else if self.sched.has_classes() {
            return self.push_by_rank().or_else(|| self.push_by_urgency());
        } else if !self.sched.on(Push) {
            return None;
        }
        board.fence();
        // A task that polls is about to sleep, and one waiter is here to take its place.
        let has_spare = self.local.queue.len() > 1 + usize::from(self.local.polling);
        let has_room = has_spare && (board.idle.any() || board.polling.any());
        has_room.then(|| self.push_to_idle()).flatten().or_else(|| self.push_by_urgency())
    }

    fn push_to_idle(&mut self) -> Option<Transfer> {
        let local = &*self.local;
        let rings = self.sched.domains.rings(local.id);
        let (mask, to) = local.waiting_masks().find_map(|mask| {
            let search = self.search(mask, Seeker::Waiter);
            let (to, _) =
                search.nearest_idle(local.id, rings).or_else(|| search.nearly_idle(local.id, rings))?;
            Some((mask.id, to))
        })?;
        let waiter = local.queue.waiters().map(Entity::slot).find(|&slot| local.task(slot).mask.id == mask);
        let transfer = self.detach(waiter.expect("the mask has a waiter"), to, Migration::Push);
        self.publish();
        Some(transfer)
    }

    /// Takes out the most urgent waiter for which some CPU is idle, or has less urgent work.
    fn push_by_rank(&mut self) -> Option<Transfer> {
        let (sched, here) = (self.sched, self.local.id);
        sched.board.fence();
        let lowest = sched.board.queues.iter().map(|hints| hints.rank.get()).min()?;
        let floor = if sched.on(Push) { lowest } else { lowest.max(Rank::FAIR) };
        let (rings, mut last_tried) = (sched.domains.rings(here), None);
        let (slot, to, cause) =
            self.local.movable_waiters().take_while(|it| it.rank() > floor).find_map(|waiter| {
                let mask = &self.local.task(waiter.slot()).mask;
                if last_tried.replace(mask.id) == Some(mask.id) {
                    return None;
                }
                let search = self.search(mask, Seeker::Waiter);
                let (push, by_rank) = (|(to, _)| (to, Migration::Push), |(to, _)| (to, Migration::Rank));
                let (to, cause) = (search.nearest_idle(here, rings).map(push))
                    .or_else(|| search.lowest_rank(here, waiter.rank()).map(by_rank))
                    .or_else(|| search.nearly_idle(here, rings).map(push))?;
                Some((waiter.slot(), to, cause))
            })?;
        let transfer = self.detach(slot, to, cause);
        self.publish();
        Some(transfer)
    }

    /// Takes out the waiter that trails, if it should take another CPU.
    #[inline]
    fn push_by_urgency(&mut self) -> Option<Transfer> {
        let (slot, since) = self.local.trailing?;
        let Some(to) = self.cpu_to_take(slot, since) else {
            // A runner that it beats may come back later, whose CPU then recalls it.
            self.mark_crowded();
            return None;
        };
        let transfer = self.detach(slot, to, Migration::Rotation);
        self.publish();
        Some(transfer)
    }

    /// Asks this CPU to evict `task` at its next decision, if the task is runnable here. The caller must see to a kick.
    /// A removal replaces an earlier request, and so does a change of mask; a planned move does not.
    pub fn request_eviction(&mut self, task: TaskId, eviction: Eviction) {
        if !self.find(task).is_some_and(|slot| self.local.queue.entity(slot).is_runnable()) {
            return;
        }
        match self.local.evictions.iter_mut().find(|(other, _)| *other == task) {
            None => self.local.evictions.push((task, eviction)),
            Some(_) if matches!(eviction, Eviction::To(..) | Eviction::Rotate { .. }) => {}
            Some(earlier) => earlier.1 = eviction,
        }
    }

    /// Carries out the evictions that were asked for. Returns whether that ended the runner's turn.
    #[cold]
    pub fn evict(&mut self) -> bool {
        let mut ended_turn = false;
        while let Some((task, eviction)) = self.local.evictions.pop() {
            let Some(slot) = self.find(task) else { continue };
            let (entity, mask) = (self.local.queue.entity(slot), &self.local.task(slot).mask);
            let destination = match eviction {
                Eviction::Removed => None,
                _ if !entity.is_runnable() => continue,
                Eviction::Affinity if mask.contains(self.local.id) => continue,
                Eviction::Affinity => None,
                Eviction::To(to, _) | Eviction::Rotate { to, .. } if !mask.contains(to) => continue,
                Eviction::To(to, cause) => Some((to, cause)),
                Eviction::Rotate { to, was_spare } => match self.end_of_rotation(mask, to, was_spare) {
                    Some(to) => Some((to, Migration::Rotation)),
                    None => continue,
                },
            };
            // The trace shows a task leaving the CPU before it leaves the queue.
            let is_current = self.local.current.0 == Some(task) || self.local.current.1 == Some(task);
            if is_current || !entity.is_waiting() {
                self.local.queue.requeue();
                self.record_switch(Reason::Moved);
                ended_turn = true;
            }
            if eviction == Eviction::Removed {
                self.destroy(slot);
                continue;
            }
            let (to, cause) =
                destination.unwrap_or_else(|| (self.select_first_cpu(slot).0, Migration::Affinity));
            let transfer = self.detach(slot, to, cause);
            self.local.outgoing.push(transfer);
        }
        ended_turn
    }

    /// Drops a task that has been removed and is not on the CPU, and frees its id.
    pub fn destroy(&mut self, slot: Slot) {
        if self.local.queue.entity(slot).is_runnable() {
            self.block(slot, Block::Exit);
        }
        self.set_active_in_group(slot, false);
        self.local.throttled.retain(|&(other, _)| other != slot);
        let (entity, state) = self.local.remove(slot);
        self.local.visitors.retain(|&(task, _)| task != entity.task());
        self.sched.ancestry(state.group).for_each(|(_, group)| _ = group.size.fetch_sub(1, Relaxed));
        self.sched.registry.with(|registry| registry.free_ids.push(entity.task()));
    }
}
