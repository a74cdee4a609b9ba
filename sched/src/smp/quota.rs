//! Quotas, from one CPU's side. A task runs only on time that its CPU has reserved from the pool of each group above
//! it that has a quota. As on Linux, no quota limits a real-time task.

use core::sync::atomic::Ordering::Relaxed;

use super::cpu::{Cpu, Scheduler};
use super::group::Pool;
use super::queue_state::QueueState;
use super::task::TaskState;
use crate::Mechanism::{LagPlacement, Quota};
use crate::{Block, Entity, GroupId, Lock, Machine, Nanos, Slot, TaskId};

impl<M: Machine> Scheduler<M> {
    /// The pools that a task draws on, its own group's first.
    #[inline]
    fn pools(
        &self,
        task: &Entity,
        state: &TaskState,
    ) -> impl Iterator<Item = (GroupId, &M::Lock<Pool>)> + use<'_, M> {
        let groups = self.ancestry(state.group.filter(|_| self.on(Quota) && !task.class().is_real_time()));
        groups.filter_map(|(id, group)| Some((id, group.pool.as_ref()?)))
    }

    pub(super) fn has_quota_left(&self, task: &Entity, state: &TaskState, now: Nanos) -> bool {
        self.pools(task, state).all(|(_, pool)| pool.with(|pool| pool.available(now)) > Nanos::ZERO)
    }
}

impl<M: Machine> Cpu<'_, M> {
    /// Reserves time for a task that is about to run. If it is out of quota, the error says until when.
    #[inline]
    pub fn reserve_quota(&mut self, slot: Slot) -> Result<(), Nanos> {
        if self.local.grants.is_empty() && self.local.task(slot).group.is_none() {
            return Ok(());
        }
        self.reserve_from_pools(slot)
    }

    #[inline(never)]
    fn reserve_from_pools(&mut self, slot: Slot) -> Result<(), Nanos> {
        self.settle_quota();
        let (sched, now) = (self.sched, self.local.now);
        for (group, pool) in sched.pools(self.local.queue.entity(slot), self.local.task(slot)) {
            let rivals = sched.groups[group.index()].size.load(Relaxed).clamp(1, sched.cpus.len());
            let grant = pool.with(|pool| pool.reserve(group, now, rivals).ok_or(pool.period_end()));
            let grant = grant.inspect_err(|_| self.settle_quota())?;
            self.local.grants.push(grant);
        }
        Ok(())
    }

    /// Charges for what was used of the time that this CPU reserved, and gives back the rest.
    #[inline]
    pub fn settle_quota(&mut self) {
        while let Some(grant) = self.local.grants.pop()
            && let Some(pool) = &self.sched.groups[grant.group.index()].pool
        {
            pool.with(|pool| pool.settle(grant, self.local.now));
        }
    }

    /// Whether a task can poll without running out of quota at the present rate.
    pub fn can_afford_polling(&self, slot: Slot) -> bool {
        let mut pools = self.sched.pools(self.local.queue.entity(slot), self.local.task(slot));
        pools.all(|(_, pool)| pool.with(|pool| pool.is_within_pace(self.local.now)))
    }

    /// Stops a runnable task `until` a new period, and with it the waiters of its group. They come back
    /// with their lags, or else longest waiter first, so each has a turn even if one can use up a period's quota.
    #[cold]
    pub fn throttle(&mut self, slot: Slot, until: Nanos) {
        let (group, first) = (self.local.task(slot).group, self.local.throttled.len());
        self.local.queue.end_loan();
        let QueueState { queue, tasks, throttled, .. } = &mut *self.local;
        let is_sibling = |other: &Slot| tasks[other.index()].as_ref().is_some_and(|task| task.group == group);
        let limited = queue.all_waiters().filter(|waiter| !waiter.class().is_real_time());
        throttled.extend(limited.map(Entity::slot).filter(is_sibling).map(|slot| (slot, until)));
        let origin = queue.entity(slot).ticket();
        throttled[first..].sort_unstable_by_key(|&(slot, _)| queue.entity(slot).ticket().since(origin));
        if !queue.entity(slot).is_waiting() {
            throttled.push((slot, until));
        }
        for index in first..self.local.throttled.len() {
            let (slot, _) = self.local.throttled[index];
            self.block(slot, Block::Throttle);
            self.acted(Quota, self.local.queue.entity(slot).task());
            let state = self.local.task_mut(slot);
            (state.throttled, state.usage.throttled) = (true, true);
        }
        // Each has left its lag to those that were still there, and gets it back only if they return before it.
        if self.sched.on(LagPlacement) {
            self.local.throttled[first..].reverse();
        }
    }

    /// Takes the first throttled task whose next period has begun. The caller must make it runnable.
    #[inline]
    pub fn take_unthrottled(&mut self) -> Option<TaskId> {
        let index = self.local.throttled.iter().position(|&(_, until)| until <= self.local.now)?;
        let (slot, _) = self.local.throttled.remove(index);
        self.local.task_mut(slot).throttled = false;
        Some(self.local.queue.entity(slot).task())
    }

    /// How long until the reserved time is used up or expires, or a throttled task is to be released.
    #[inline]
    pub fn time_until_quota_event(&self) -> Nanos {
        let now = self.local.now;
        let used_up =
            self.local.grants.iter().map(|grant| (grant.time - grant.used).min(grant.expires - now));
        used_up.chain(self.local.throttled.iter().map(|&(_, until)| until - now)).fold(Nanos::MAX, Nanos::min)
    }
}
