//! Chains of moves between two runs of the balancer, for a waiter whose mask keeps it from the CPU that should give way.
//!
//! The waiter takes the CPU of a runner, which takes that of another, and so on. Either end can begin the search: the
//! waiter's CPU, or one that has come to have time to spare and *recalls* a task from the *crowded* ones.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use super::cpu::{Cpu, Scheduler};
use super::queue_state::{Eviction, Link, Reached};
use crate::Mechanism::Rotation;
use crate::balance::Move;
use crate::cpuset::Mask;
use crate::{CpuId, Entity, Lock, Machine, Migration, Nanos, Slot, TaskId};

/// Why a CPU looks for a chain.
#[derive(Clone, Copy)]
pub(super) enum Need {
    /// It has a waiter, and some CPU idles. Or the waiter trails, and has this urgency.
    Waiter(Option<i64>),
    /// It idles, or runs the idle class, and may be only in a gap between two bursts.
    Idle { is_brief: bool },
    /// A task has stopped there, and left it to one that leads and has this urgency.
    Leads(i64),
}

impl<M: Machine> Scheduler<M> {
    /// Starts a chain that meets the `need` of the calling `cpu`: the shortest for the most urgent waiter that has one.
    /// The search locks one queue at a time. Returns how soon it is worth repeating.
    #[cold]
    pub(super) fn find_chain(&self, cpu: CpuId, need: Need) -> Nanos {
        let mut reached = self.cpus[cpu.index()].with(|local| core::mem::take(&mut local.reached));
        reached.clear();
        reached.add(cpu);
        let crowdings = self.board.crowdings.load(Relaxed);
        let is_recall = !matches!(need, Need::Waiter(_));
        if is_recall {
            self.list_crowded(cpu, &mut reached.starts);
        }
        let (mut at, mut last) = (usize::from(is_recall), None);
        while last.is_none() && at < Reached::MAX_QUEUES {
            if let Some(&Link { cpu: next, .. }) = reached.order.get(at) {
                last = self.with_cpu(next, |it| it.extend_chain(cpu, need, at, &mut reached));
                at += usize::from(last.is_none());
            } else if let Some((_, start)) = reached.starts.pop() {
                reached.add(start);
            } else {
                break;
            }
        }
        let is_put_off = last.is_none() && reached.has_passed_over && matches!(need, Need::Idle { .. });
        let vain_recall = (last.is_none() && !is_put_off).then_some(crowdings);
        while let Some((task, to)) = last {
            let (from, via) = (reached.order[at].cpu, reached.order[at].via);
            let planned = Move { task, from, to, after: via.map(|(task, _)| task) };
            self.with_cpu(from, |it| {
                if let Some(slot) = it.find(task).filter(|_| is_recall) {
                    it.local.task_mut(slot).usage.vain_moves.recall();
                }
                it.start_move(cpu, planned, Migration::Rotation);
            });
            (last, at) = via.map_or((None, at), |(task, before)| (Some((task, from)), before));
        }
        self.cpus[cpu.index()].with(|local| {
            local.reached = reached;
            // A waiter's CPU decides again at once. It may search anew only if a task has then left, or it might never stop.
            if is_recall { local.vain_recall = vain_recall } else { local.may_search = false }
        });
        if is_put_off { self.brief_gap() } else { Nanos::MAX }
    }

    /// A gap that is shorter may not give a task that is moved to it a minimum turn.
    fn brief_gap(&self) -> Nanos {
        self.config.min_turn * 2
    }

    /// Lists the crowded CPUs that are nearest to `cpu`, by the urgency of their waiters. Of equals, the nearest is last.
    fn list_crowded(&self, cpu: CpuId, list: &mut Vec<(Option<i64>, CpuId)>) {
        for ring in self.domains.rings(cpu) {
            self.board.crowded.find([ring, ring], cpu, |crowded| {
                if crowded != cpu && list.len() < Reached::MAX_QUEUES {
                    let urgency =
                        self.with_cpu(crowded, |it| Some(it.local.task(it.waiter()?).account.urgency));
                    list.insert(list.partition_point(|other| other.0 < urgency), (urgency, crowded));
                }
                list.len() == Reached::MAX_QUEUES
            });
        }
    }
}

impl<M: Machine> Cpu<'_, M> {
    /// Call this in each balance interval. It lets this CPU search again, and others recall a task for its waiter.
    pub fn allow_search(&mut self) {
        (self.local.may_search, self.local.vain_recall) = (true, None);
        if self.sched.on(Rotation) && self.local.queue.first().is_some_and(|it| self.is_confined(it.slot())) {
            self.mark_crowded();
        }
    }

    /// The task here that a chain would be for.
    fn waiter(&self) -> Option<Slot> {
        let local = &*self.local;
        let newcomer = local.newcomer.and_then(|task| self.find(task));
        local.trailing.map(|(slot, _)| slot).or(newcomer).or(local.queue.first().map(Entity::slot))
    }

    fn is_confined(&self, slot: Slot) -> bool {
        self.local.task(slot).mask.list.len() < self.sched.cpus.len()
    }

    /// Whether this CPU, which has just decided, should look for a chain for a waiter. That is several moves, so the
    /// waiter first waits for a minimum turn.
    #[inline]
    pub fn need_of_waiter(&self) -> Option<Need> {
        let (sched, local, queue) = (self.sched, &*self.local, &self.local.queue);
        if queue.len() < 2 || !local.may_search || local.pinned == queue.len() || !sched.on(Rotation) {
            return None;
        }
        let (urgency, since) = match local.trailing {
            Some((slot, since)) if self.is_confined(slot) && self.may_overtake(slot) => {
                (Some(local.task(slot).account.urgency), since)
            }
            _ if sched.board.idle.any() && self.is_confined(queue.first()?.slot()) => {
                (None, local.now - queue.ran())
            }
            _ => return None,
        };
        self.has_waited_until(since + sched.config.min_turn).then_some(Need::Waiter(urgency))
    }

    /// Whether it should recall a task.
    #[inline]
    pub fn need_to_recall(&self, has_stopped: bool) -> Option<Need> {
        let board = &self.sched.board;
        if !board.crowded.any() || self.local.vain_recall == Some(board.crowdings.load(Relaxed)) {
            None
        } else if self.local.queue.not_idle_class() == 0 || self.local.has_spare_reserve() {
            Some(Need::Idle { is_brief: self.local.now - self.local.last_stop < self.sched.brief_gap() })
        } else {
            let runner = self.local.runners_account()?;
            (has_stopped && runner.leads).then_some(Need::Leads(runner.urgency))
        }
    }

    /// A task here that can end a chain for `origin`, and where. If there is none, the CPUs that the tasks may use are
    /// `reached`. This CPU is the one `at` that index.
    fn extend_chain(
        &self,
        origin: CpuId,
        need: Need,
        at: usize,
        reached: &mut Reached,
    ) -> Option<(TaskId, CpuId)> {
        let (local, queue) = (&*self.local, &self.local.queue);
        let is_moving = !local.evictions.is_empty() || local.next_move.is_some();
        // A push will send such a waiter, once the move is worth its price.
        let is_pushed =
            local.newcomer.is_none() && local.waiting_masks().any(|it| self.idle_cpu_in(it).is_some());
        // A donor of a higher rank would only fetch its borrower again.
        let is_lent = queue.borrower().and(queue.runner()).is_some_and(|donor| !donor.class().is_fair());
        // Real-time tasks that wait out the reserve gain nothing if its one fair task leaves.
        let is_alone = queue.is_reserved() && queue.runnable() < 2 && reached.order[at].via.is_none();
        if is_moving || is_pushed || is_lent || is_alone {
            return None;
        }
        let (runner, waiter) = (queue.on_cpu().map(Entity::slot), self.waiter());
        let movers = match need {
            _ if reached.order[at].via.is_some() => [runner, None],
            Need::Leads(urgency) if !local.task(waiter?).account.beats(urgency) => return None,
            // The runner is most likely a sleeper, which should not go to a CPU that is busy.
            Need::Waiter(_) if !self.sched.board.idle.any() => [waiter, None],
            _ => [runner, waiter],
        };
        // Only a CPU that stays idle is worth one more move of a task that has moved in vain.
        let is_worth_more = matches!(need, Need::Waiter(_) | Need::Idle { is_brief: false });
        for slot in movers.into_iter().flatten().filter(|&slot| queue.entity(slot).class().is_fair()) {
            if !is_worth_more && !local.task(slot).usage.vain_moves.may_recall() {
                reached.has_passed_over = true;
                continue;
            }
            let task = queue.entity(slot).task();
            if let Some(end) = self.end_of_chain(slot, origin, need) {
                self.claim_cpu(end);
                return Some((task, end));
            }
            reached.add_all(&local.task(slot).mask.cpus, Some((task, at)));
        }
        None
    }

    /// Where the task in `slot` can end the chain. It displaces only a runner that the waiter beats.
    fn end_of_chain(&self, slot: Slot, origin: CpuId, need: Need) -> Option<CpuId> {
        let state = self.local.task(slot);
        match need {
            Need::Waiter(urgency) => self
                .idle_cpu_in(&state.mask)
                .or_else(|| self.cpu_to_beat(slot, urgency?))
                .filter(|&end| end != origin),
            Need::Leads(urgency) if !(state.account.trails && state.account.beats(urgency)) => None,
            Need::Idle { .. } | Need::Leads(_) => state.mask.contains(origin).then_some(origin),
        }
    }

    fn idle_cpu_in(&self, mask: &Mask) -> Option<CpuId> {
        let (here, idle) = (self.local.id, &self.sched.board.idle);
        self.sched.domains.rings(here).iter().find_map(|ring| idle.find([ring, &mask.cpus], here, |_| true))
    }

    /// Asks for a move from here, or keeps it until the task that it waits for has arrived. `from` is the calling CPU.
    pub fn start_move(&mut self, from: CpuId, planned: Move, cause: Migration) {
        if planned.after.is_some() {
            self.local.next_move = Some(planned);
        } else {
            self.request_eviction(planned.task, Eviction::To(planned.to, cause));
            self.kick_if_needed(from);
        }
    }
}
