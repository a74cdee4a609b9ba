//! Chains of moves between two runs of the balancer, for a waiter whose mask keeps it from the CPU that should give way.
//!
//! The waiter takes the CPU of a runner, which takes that of another, and so on. Either end can begin the search: the
//! waiter's CPU, or one that has come to have time to spare and *recalls* a task from the *crowded* ones.
//!
//! The last task to move acts for the waiter. So it has the waiter's urgency until the balancer next runs.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use super::cpu::{Cpu, Scheduler};
use super::queue_state::{Eviction, Link, Reached};
use crate::Mechanism::Rotation;
use crate::balance::{Move, beats};
use crate::cpuset::Mask;
use crate::{Config, CpuId, Entity, Lock, Machine, Migration, Nanos, Slot, TaskId};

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

impl Need {
    fn is_recall(self) -> bool {
        !matches!(self, Self::Waiter(_))
    }

    fn is_idle(self) -> bool {
        matches!(self, Self::Idle { .. })
    }
}

impl<M: Machine> Scheduler<M> {
    /// Starts a chain that meets the `need` of the calling `cpu`: the shortest for the most urgent waiter that has one.
    /// Returns how soon it is worth repeating.
    #[cold]
    pub(super) fn find_chain(&self, cpu: CpuId, need: Need) -> Nanos {
        let mut reached = self.cpus[cpu.index()].with(|local| core::mem::take(&mut local.reached));
        let crowdings = self.board.crowdings.load(Relaxed);
        let end = self.search_for_chain(cpu, need, &mut reached);
        if let Some(end) = end {
            self.move_along(cpu, need, &reached, end);
        }
        // The task that is recalled may stop before it moves, or go to another CPU.
        let will_repeat = need.is_recall() && end.is_some() || need.is_idle() && reached.has_passed_over;
        let delay = if will_repeat { self.brief_gap() } else { Nanos::MAX };
        self.cpus[cpu.index()].with(|local| {
            local.reached = reached;
            if need.is_recall() {
                local.vain_recalls[usize::from(need.is_idle())] = (!will_repeat).then_some(crowdings);
                local.recall_at = local.now + delay;
            } else {
                // It decides again at once. It may search anew only if a task has then left, or it might never stop.
                local.may_search = false;
            }
        });
        delay
    }

    /// Locks one queue at a time. Returns the last task to move, where to, and the index of its CPU's link.
    fn search_for_chain(
        &self,
        cpu: CpuId,
        need: Need,
        reached: &mut Reached,
    ) -> Option<(TaskId, CpuId, usize)> {
        reached.clear();
        reached.add(cpu);
        reached.has_idle = self.board.idle.any();
        if need.is_recall() {
            self.list_crowded(cpu, &mut reached.starts);
        }
        for at in usize::from(need.is_recall())..Reached::MAX_QUEUES {
            while reached.order.len() == at {
                let (_, start) = reached.starts.pop()?;
                reached.add(start);
            }
            let next = reached.order[at].cpu;
            if let Some((task, to)) = self.with_cpu(next, |it| it.extend_chain(cpu, need, at, reached)) {
                return Some((task, to, at));
            }
        }
        None
    }

    /// Asks for the moves of the chain that has this `end`, the last one first.
    fn move_along(&self, cpu: CpuId, need: Need, reached: &Reached, end: (TaskId, CpuId, usize)) {
        let mut urgency = reached.urgency.filter(|_| !need.is_idle() && !self.board.is_spare(end.1));
        let mut next = Some(end);
        while let Some((task, to, at)) = next {
            let Link { cpu: from, via } = reached.order[at];
            self.with_cpu(from, |it| {
                let Some(state) = it.find(task).map(|slot| it.local.task_mut(slot)) else { return };
                let account = &mut state.account;
                if let Some(urgency) = urgency.take().filter(|_| account.is_busy) {
                    (account.urgency, account.trails) = (account.urgency.max(urgency), true);
                }
                if need.is_recall() {
                    state.usage.vain_moves.recall();
                }
                it.start_move(cpu, Move { task, from, to, after: via.map(|it| it.0) }, Migration::Rotation);
            });
            next = via.map(|(task, before)| (task, from, before));
        }
    }

    /// A gap that is shorter may not give a task that is moved to it a minimum turn.
    pub(super) fn brief_gap(&self) -> Nanos {
        self.config.min_turn.max(Config::SHORTEST) * 2
    }

    /// Lists the crowded CPUs that are nearest to `cpu`, by the urgency of their waiters. Of equals, the nearest is last.
    fn list_crowded(&self, cpu: CpuId, list: &mut Vec<(Option<i64>, CpuId)>) {
        for crowded in self.board.crowded.others(&self.domains, cpu).take(Reached::MAX_QUEUES) {
            let urgency = self.with_cpu(crowded, |it| Some(it.local.task(it.waiter()?).account.urgency));
            list.insert(list.partition_point(|other| other.0 < urgency), (urgency, crowded));
        }
    }
}

impl<M: Machine> Cpu<'_, M> {
    /// Call this in each balance interval. It lets this CPU search again, and others recall a task for its waiter.
    pub fn allow_search(&mut self) {
        (self.local.may_search, self.local.vain_recalls) = (true, [None; 2]);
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
        let min_turn = sched.config.min_turn;
        let (urgency, at) = match local.trailing {
            Some((slot, since)) if self.is_confined(slot) && self.may_overtake(slot) => {
                let state = local.task(slot);
                let wait = if state.usage.vain_moves.must_wait() { sched.brief_gap() } else { min_turn };
                (Some(state.account.urgency), since + wait)
            }
            _ if sched.board.idle.any() && self.is_confined(queue.first()?.slot()) => {
                (None, local.now - queue.ran() + min_turn)
            }
            _ => return None,
        };
        self.has_waited_until(at).then_some(Need::Waiter(urgency))
    }

    /// Whether it should recall a task.
    #[inline]
    pub fn need_to_recall(&self, has_stopped: bool) -> Option<Need> {
        let (board, local) = (&self.sched.board, &*self.local);
        if !board.crowded.any() {
            return None;
        }
        let need = if local.queue.not_idle_class() == 0 || local.has_spare_reserve() {
            Need::Idle { is_brief: local.now - local.last_stop < self.sched.brief_gap() }
        } else if has_stopped || local.now >= local.recall_at {
            Need::Leads(local.runners_account().filter(|runner| runner.leads)?.urgency)
        } else {
            return None;
        };
        (local.vain_recalls[usize::from(need.is_idle())] != Some(board.crowdings.load(Relaxed)))
            .then_some(need)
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
        let (runner, waiter) = (queue.on_cpu().map(Entity::slot), self.waiter());
        let urgency = waiter.map(|slot| local.task(slot).account.urgency);
        // A chain that would pass a more urgent waiter starts with that one.
        if reached.order[at].via.is_none() || urgency > reached.urgency && need.is_idle() {
            (reached.order[at].via, reached.urgency) = (None, urgency);
        }
        let is_start = reached.order[at].via.is_none();
        let is_moving = !local.evictions.is_empty() || local.next_move.is_some();
        // A push will send such a waiter, once the move is worth its price.
        let has_idle = reached.has_idle;
        let is_pushed = has_idle
            && local.newcomer.is_none()
            && local.waiting_masks().any(|it| self.idle_cpu_in(it).is_some());
        // A donor of a higher rank would only fetch its borrower again.
        let is_lent = queue.borrower().and(queue.runner()).is_some_and(|donor| !donor.class().is_fair());
        // Real-time tasks that wait out the reserve gain nothing if its one fair task leaves.
        let is_alone = queue.is_reserved() && queue.runnable() < 2 && is_start;
        if is_moving || is_pushed || is_lent || is_alone {
            return None;
        }
        let movers = match need {
            _ if !is_start => [runner, None],
            Need::Leads(runner) if !local.task(waiter?).account.overtakes(runner) => return None,
            // The runner is most likely a sleeper, which should not go to a CPU that is busy.
            Need::Waiter(_) if !has_idle => [waiter, None],
            _ => [runner, waiter],
        };
        // Only a CPU that stays idle is worth one more move of a task that has moved in vain.
        let is_worth_more = matches!(need, Need::Waiter(_) | Need::Idle { is_brief: false });
        // No sleeper is moved to make way for a hog. Nor is a task that the waiter beats, which would gain its urgency.
        let for_waiter = reached.urgency.unwrap_or(0);
        let may_move = |&slot: &Slot| match (need, &local.task(slot).account) {
            (Need::Leads(_), account) => account.is_busy && !beats(for_waiter, account.urgency),
            _ => queue.entity(slot).class().is_fair(),
        };
        for slot in movers.into_iter().flatten().filter(may_move) {
            if !is_worth_more && local.task(slot).usage.vain_moves.are_many() {
                reached.has_passed_over = true;
                continue;
            }
            let task = queue.entity(slot).task();
            if let Some(end) = self.end_of_chain(slot, origin, need, has_idle) {
                self.claim_cpu(end);
                return Some((task, end));
            }
            reached.add_all(&local.task(slot).mask, Some((task, at)));
        }
        None
    }

    /// Where the task in `slot` can end the chain. It displaces only a runner that the waiter beats.
    fn end_of_chain(&self, slot: Slot, origin: CpuId, need: Need, has_idle: bool) -> Option<CpuId> {
        let state = self.local.task(slot);
        match need {
            Need::Waiter(urgency) => has_idle
                .then(|| self.idle_cpu_in(&state.mask))
                .flatten()
                .or_else(|| self.cpu_to_beat(slot, urgency?))
                .filter(|&end| end != origin),
            Need::Idle { .. } | Need::Leads(_) => state.mask.contains(origin).then_some(origin),
        }
    }

    /// Where a task with this `mask` goes, if at all, now that its move `to` a CPU is due.
    pub fn end_of_rotation(&self, mask: &Mask, to: CpuId, was_spare: bool) -> Option<CpuId> {
        // A CPU that is only just starting would idle for longer, until the next task of the chain came.
        if self.local.current.0.is_none() && self.local.queue.len() == 1 {
            None
        } else if self.sched.board.is_spare(to) {
            Some(to)
        } else {
            // From a busy CPU, it would only be pushed on to one that has fallen idle meanwhile.
            self.idle_cpu_in(mask).filter(|&idle| idle != self.local.id).or((!was_spare).then_some(to))
        }
    }

    fn idle_cpu_in(&self, mask: &Mask) -> Option<CpuId> {
        let (here, idle) = (self.local.id, &self.sched.board.idle);
        self.sched.domains.rings(here).iter().find_map(|ring| idle.in_mask(mask, ring, here).next())
    }

    /// Asks for a move from here, or keeps it until the task that it waits for has arrived. `from` is the calling CPU.
    pub fn start_move(&mut self, from: CpuId, planned: Move, cause: Migration) {
        if planned.after.is_some() {
            self.local.next_move = Some(planned);
        } else {
            let (to, was_spare) = (planned.to, self.sched.board.is_spare(planned.to));
            let rotates = cause == Migration::Rotation;
            self.request_eviction(
                planned.task,
                if rotates { Eviction::Rotate { to, was_spare } } else { Eviction::To(to, cause) },
            );
            self.kick_if_needed(from);
        }
    }
}
