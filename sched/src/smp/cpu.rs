//! The scheduler's shared state, and a CPU whose queue is locked, with the bookkeeping that every change needs.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use super::atomics::spin_loop;
use super::board::Board;
use super::domains::Domains;
use super::group::Group;
use super::periodic::PeriodicBalancer;
use super::queue_state::QueueState;
use super::task::TaskEntry;
use crate::Mechanism::{GlobalQueue, IdleClaim, StealTime};
use crate::balance::{Balancer, Plan, Snapshot};
use crate::cpuset::Mask;
use crate::data::Data;
use crate::{
    Block, Class, Config, CpuId, CpuSet, CpuStatus, Cpus, Entity, Event, GroupId, Lock, Machine, Mechanism,
    Nanos, PolicyFault, Rule, Slot, TaskId, Topology, Weight,
};

/// Decides what every CPU of a machine runs. It is shared by reference among them.
///
/// Each CPU calls [`schedule`](Self::schedule) and does as it is told, until the time that it was given is up, it
/// is kicked, or its task has a [`Request`](crate::Request). Tasks begin asleep, and start when they are woken.
pub struct Scheduler<M: Machine> {
    pub(super) machine: M,
    pub(super) config: Config,
    pub(super) rule: &'static dyn Rule,
    pub(super) topology: Topology,
    pub(super) domains: Domains,
    pub(super) board: Board,
    pub(super) cpus: Vec<M::Lock<QueueState>>,
    pub(super) tasks: Vec<TaskEntry>,
    pub(super) groups: Vec<Group<M>>,
    pub(super) registry: M::Lock<Registry>,
    /// Whether any mechanism has a use for the balancer.
    pub(super) balances: bool,
    pub(super) has_classes: AtomicBool,
    /// When the balancer next runs. Whoever changes this to `u64::MAX` runs it.
    pub(super) next_balance: AtomicU64,
    pub(super) balancing: M::Lock<Balancing>,
}

/// What adding a task needs.
#[derive(Default)]
pub(super) struct Registry {
    /// The unused ids, the next one last.
    pub free_ids: Vec<TaskId>,
    /// One copy of each mask. Only this map drops the last reference to one.
    pub masks: BTreeMap<CpuSet, Arc<Mask>>,
    pub masks_made: u64,
    pub longest_slice: Nanos,
}

/// The balancer's buffers, and when it last ran.
#[derive(Default)]
pub(super) struct Balancing {
    pub last_run: Nanos,
    pub snapshot: Snapshot,
    pub plan: Plan,
    pub balancer: Balancer,
    pub periodic: PeriodicBalancer,
    pub rule_data: Data,
}

/// A CPU whose queue is locked.
pub(super) struct Cpu<'a, M: Machine> {
    pub sched: &'a Scheduler<M>,
    pub local: &'a mut QueueState,
}

impl<M: Machine> Scheduler<M> {
    /// The machine that it was given.
    pub fn machine(&self) -> &M {
        &self.machine
    }

    /// Whether `task` runs, waits for a CPU, or is throttled.
    pub fn is_awake(&self, task: TaskId) -> bool {
        self.tasks.get(task.index()).is_some_and(TaskEntry::is_awake)
    }

    /// Whether any task has ever been of a class that is not fair. Until then, no rank is looked at.
    #[inline]
    pub(super) fn has_classes(&self) -> bool {
        crate::unlikely(self.has_classes.load(Relaxed))
    }

    /// The group `first`, its parent, and so on up to the top level.
    #[inline]
    pub(super) fn ancestry(&self, first: Option<GroupId>) -> impl Iterator<Item = (GroupId, &Group<M>)> {
        let with_group = |id: Option<GroupId>| id.map(|id| (id, &self.groups[id.index()]));
        core::iter::successors(with_group(first), move |(_, group)| with_group(group.parent))
    }

    #[inline]
    pub(super) fn on(&self, mechanism: Mechanism) -> bool {
        self.config.switches.on(mechanism)
    }

    /// Locks the queue of `cpu`, and charges its runner up to the present.
    #[inline]
    pub(super) fn with_cpu<R>(&self, cpu: CpuId, f: impl FnOnce(&mut Cpu<'_, M>) -> R) -> R {
        self.cpus[cpu.index()].with(|local| {
            let mut cpu = Cpu { sched: self, local };
            cpu.update_clock();
            let result = f(&mut cpu);
            if let Some(output) = cpu.local.queue.take_output() {
                cpu.record_output(&output.printed, output.error.as_deref());
            }
            result
        })
    }

    /// The same for the queue that holds `task`, if the task exists. If it is between two, this waits for it.
    #[inline]
    pub(super) fn with_task<R>(
        &self,
        task: TaskId,
        mut f: impl FnMut(&mut Cpu<'_, M>, Slot) -> R,
    ) -> Option<R> {
        let entry = self.tasks.get(task.index())?;
        loop {
            let (cpu, slot) = entry.location();
            let mut exists = true;
            let result = self.with_cpu(cpu, |cpu| {
                exists = entry.exists();
                if exists && cpu.local.holds(slot, task) { Some(f(cpu, slot)) } else { None }
            });
            if result.is_some() || !exists {
                return result;
            }
            spin_loop();
        }
    }
}

impl<M: Machine> Cpu<'_, M> {
    #[inline]
    pub fn record(&self, event: Event) {
        self.sched.machine.record(self.local.clock, self.local.id, event);
    }

    #[cold]
    fn record_output(&self, printed: &str, error: Option<&str>) {
        for (text, is_error) in [(printed, false), (error.unwrap_or_default(), true)] {
            for chunk in text.as_bytes().chunks(24) {
                let bytes = core::array::from_fn(|index| chunk.get(index).copied().unwrap_or(0));
                self.record(Event::Text { bytes, is_error });
            }
        }
        if error.is_some() {
            self.record(Event::PolicyFault(PolicyFault::Failed));
        }
    }

    /// Counts a mechanism that has acted on `task`.
    #[inline]
    pub fn acted(&self, mechanism: Mechanism, task: TaskId) {
        self.record(Event::Acted { mechanism, task });
    }

    /// Counts the mechanisms that acted on `task` in the runqueue's last operation.
    #[inline]
    pub fn record_queue_mechanisms(&mut self, task: TaskId) {
        self.local.queue.take_acted().iter().for_each(|mechanism| self.acted(mechanism, task));
    }

    /// Records the lag of a task that has just stopped being a member.
    #[inline]
    pub fn record_carried_lag(&self, task: &Entity) {
        if let Some(femtos) = task.carried_femtos() {
            self.record(Event::Carry { task: task.task(), femtos });
        }
    }

    /// The slot of `task`, if it is on this queue.
    #[inline]
    pub fn find(&self, task: TaskId) -> Option<Slot> {
        let (cpu, slot) = self.sched.tasks.get(task.index())?.location();
        if cpu == self.local.id && self.local.holds(slot, task) { Some(slot) } else { None }
    }

    #[inline]
    fn update_clock(&mut self) {
        let clock = self.sched.machine.now();
        // Signed, so that a clock may wrap, and another CPU's may be a little behind.
        if let Ok(time @ 1..) = u64::try_from(clock.0.wrapping_sub(self.local.clock.0) as i64) {
            self.charge(Nanos(time), clock);
        }
    }

    /// Charges the runner for `time`, which has passed up to `clock`.
    #[inline(never)]
    fn charge(&mut self, time: Nanos, clock: Nanos) {
        let (sched, local) = (self.sched, &mut *self.local);
        (local.clock, local.now) = (clock, local.now + time);
        local.queue.set_time(local.now);
        let total = if sched.on(StealTime) { sched.machine.stolen(local.id, clock) } else { Nanos::ZERO };
        let (mut stolen, mut service) = (Nanos::ZERO, time);
        if crate::unlikely(total != local.stolen) {
            stolen = (total - core::mem::replace(&mut local.stolen, total)).min(time);
            service -= stolen;
        }
        if sched.has_classes() {
            local.charge_reserve(&sched.config, service);
        }
        let Some(runner) = local.queue.runner() else {
            local.idle_time += time;
            return;
        };

        let (slot, task, class, slice) = (runner.slot(), runner.task(), runner.class(), runner.slice());
        local.queue.charge(service);
        local.grants.iter_mut().for_each(|grant| grant.used += service);
        let state = local.tasks[slot.index()].as_mut().expect("the slot holds a task");
        state.ran += service;
        if state.ran >= slice && !state.is_hog && class.is_fair() {
            (state.is_hog, local.hogs) = (true, local.hogs + 1);
            sched.board.queues[local.id.index()].hogs.store(local.hogs as u32, Relaxed);
        }
        // The balancer divides the time of the fair tasks. Polling and the idle class only fill what they do not want.
        if local.polling || class == Class::Idle {
            local.idle_time += time;
        } else if class.is_real_time() {
            local.real_time += service;
        } else {
            local.busy_time += service;
            state.usage.service += service;
        }
        if stolen > Nanos::ZERO {
            self.record(Event::Stolen { time: stolen });
            self.acted(StealTime, task);
        }
    }

    /// Stops a runnable task.
    pub fn block(&mut self, slot: Slot, cause: Block) {
        let (task, now) = (self.local.queue.entity(slot).task(), self.local.now);
        self.record(Event::Block { task, cause });
        self.count_runnable(slot, false);
        self.local.queue.sleep(slot);
        self.local.last_stop = now;
        // A waiter can stop without a pick: in another's turn, or by a throttle.
        self.local.trailing.take_if(|(other, _)| *other == slot);
        let (queue, entity) = (&self.local.queue, self.local.queue.entity(slot));
        if !entity.is_member() {
            self.record_carried_lag(entity);
        }
        match cause {
            _ if !entity.class().is_fair() => {}
            Block::Exit => self.sched.rule.ended(entity, queue),
            _ => self.sched.rule.blocked(entity, queue),
        }
        let state = self.local.task_mut(slot);
        state.burst = state.ran.max(state.burst - state.burst / 8);
        state.waited = now - state.woke_at - state.ran;
        state.usage.runnable += now - state.usage.runnable_since;
        self.record_queue_mechanisms(task);
    }

    /// Counts a task in or out of the runnable ones, by its mask and its group.
    #[inline(always)]
    pub fn count_runnable(&mut self, slot: Slot, runnable: bool) {
        let QueueState { tasks, pinned, masks, group_counts, id, hogs, weights_are_stale, .. } =
            &mut *self.local;
        let state = tasks[slot.index()].as_deref().expect("the slot holds a task");
        *weights_are_stale |= state.account.trails;
        let count = if state.mask.is_pinned() {
            pinned
        } else {
            let index = masks.iter().position(|(mask, _)| Arc::ptr_eq(mask, &state.mask));
            let index = index.unwrap_or_else(|| add_mask(masks, &state.mask));
            &mut masks[index].1
        };
        *count = if runnable { *count + 1 } else { *count - 1 };
        if state.is_hog {
            *hogs = if runnable { *hogs + 1 } else { *hogs - 1 };
            self.sched.board.queues[id.index()].hogs.store(*hogs as u32, Relaxed);
        }
        if let Some(group) = state.group {
            let (bit, groups) = (group.index() % 64, &self.sched.board.queues[id.index()].groups);
            let count = &mut group_counts[bit];
            *count = if runnable { *count + 1 } else { *count - 1 };
            groups.store(groups.load(Relaxed) & !(1 << bit) | u64::from(*count > 0) << bit, Relaxed);
        }
    }

    /// Tells the board how urgent the runner is, unless a newcomer is about to take its place.
    #[inline]
    pub fn publish_account(&self) {
        let (local, hints) = (&*self.local, &self.sched.board.queues[self.local.id.index()]);
        let Some(runner) = local.queue.runner() else { return hints.urgency.store(i64::MAX, Relaxed) };
        let account = &local.task(runner.slot()).account;
        hints.level.store(account.level, Relaxed);
        let can_be_beaten = account.is_busy && local.newcomer.is_none();
        hints.urgency.store(if can_be_beaten { account.urgency } else { i64::MAX }, Relaxed);
    }

    /// Brings the board up to date, and returns whether a waiter could run elsewhere.
    #[inline]
    pub fn publish(&mut self) -> bool {
        let (sched, QueueState { id, queue, .. }) = (self.sched, &*self.local);
        let hints = &sched.board.queues[id.index()];
        hints.load.store(queue.load(), Relaxed);
        hints.runnable.store(queue.len() as u32, Relaxed);
        if sched.on(GlobalQueue)
            && let Some(first) = queue.first()
        {
            hints.oldest.store(first.ticket().0, Relaxed);
        }
        if queue.not_idle_class() <= 1 {
            sched.board.crowded.set(*id, false);
        }
        if self.local.is_offered {
            // Without claims, a CPU looks idle until it has picked.
            let is_busy = queue.runner().is_some() || queue.len() > 0 && sched.on(IdleClaim);
            let polls = self.local.polling && queue.len() <= 1;
            if is_busy {
                sched.board.set_idle(&sched.domains, *id, false);
            }
            if !polls {
                sched.board.polling.set(*id, false);
            }
            self.local.is_offered = !is_busy || polls;
        }
        let overloaded = self.local.is_overloaded();
        if overloaded != self.local.contested_since.is_some() {
            sched.board.overloaded.set(self.local.id, overloaded);
            self.local.contested_since = overloaded.then_some(self.local.now);
        }
        if sched.has_classes() {
            self.local.publish_ranks(&sched.board, &sched.config);
        }
        overloaded
    }
}

/// Begins to count the tasks of `mask`, and returns where.
#[cold]
fn add_mask(masks: &mut Vec<(Arc<Mask>, usize)>, mask: &Arc<Mask>) -> usize {
    masks.retain(|(_, count)| *count > 0);
    masks.push((mask.clone(), 0));
    masks.len() - 1
}

impl<M: Machine> Cpus for Cpu<'_, M> {
    fn topology(&self) -> &Topology {
        &self.sched.topology
    }

    fn status(&self, cpu: CpuId) -> CpuStatus {
        let (board, hints) = (&self.sched.board, &self.sched.board.queues[cpu.index()]);
        CpuStatus {
            is_idle: board.idle.get(cpu),
            runnable: hints.runnable.load(Relaxed) as usize,
            load: hints.load.load(Relaxed) / Weight::new(1).raw(),
            presence: self.sched.machine.presence(cpu),
            hint: hints.hint.load(Relaxed),
        }
    }

    fn allows(&self, task: &Entity, cpu: CpuId) -> bool {
        self.local.task(task.slot()).mask.contains(cpu)
    }
}
