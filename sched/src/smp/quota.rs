//! Quotas, from one CPU's side. A task with a quota runs only on time that its CPU has reserved from the group's pool.

use core::sync::atomic::Ordering::Relaxed;

use super::cpu::Cpu;
use super::group::Pool;
use super::queue_state::QueueState;
use crate::Mechanism::{LagPlacement, Quota};
use crate::{Block, Entity, GroupId, Lock, Machine, Nanos, Slot, TaskId};

impl<M: Machine> Cpu<'_, M> {
    /// Calls `f` with the pool of the task's group, if it has one.
    #[inline]
    fn with_pool<R>(&self, slot: Slot, f: impl FnOnce(GroupId, &mut Pool) -> R) -> Option<R> {
        let group = self.local.task(slot).group.filter(|_| self.sched.on(Quota))?;
        Some(self.sched.groups[group.index()].pool.as_ref()?.with(|pool| f(group, pool)))
    }

    /// Reserves time for a task that is about to run. Returns false if it is out of quota.
    #[inline]
    pub fn reserve_quota(&mut self, slot: Slot) -> bool {
        self.settle_quota();
        let sched = self.sched;
        let reserve = |group: GroupId, pool: &mut Pool| {
            let rivals = sched.groups[group.index()].size.load(Relaxed).clamp(1, sched.cpus.len());
            pool.reserve(group, self.local.now, rivals)
        };
        match self.with_pool(slot, reserve) {
            None => true,
            Some(grant) => {
                self.local.grant = grant;
                grant.is_some()
            }
        }
    }

    /// Charges for what was used of the time that this CPU reserved, and gives back the rest.
    #[inline]
    pub fn settle_quota(&mut self) {
        if let Some(grant) = self.local.grant.take()
            && let Some(pool) = &self.sched.groups[grant.group.index()].pool
        {
            pool.with(|pool| pool.settle(grant, self.local.now));
        }
    }

    pub fn has_quota_left(&self, slot: Slot) -> bool {
        self.with_pool(slot, |_, pool| pool.available(self.local.now)) != Some(Nanos::ZERO)
    }

    /// Whether a task can poll without its group running out of quota at the present rate.
    pub fn can_afford_polling(&self, slot: Slot) -> bool {
        self.with_pool(slot, |_, pool| pool.is_within_pace(self.local.now)) != Some(false)
    }

    /// Stops a runnable task until its group's next period, and with it the waiters of that group. They come back
    /// with their lags, or else longest waiter first, so each has a turn even if one can use up a period's quota.
    pub fn throttle(&mut self, slot: Slot) {
        let until = self.with_pool(slot, |_, pool| pool.period_end()).unwrap_or_default();
        let (group, first) = (self.local.task(slot).group, self.local.throttled.len());
        self.local.queue.end_loan();
        let QueueState { queue, tasks, throttled, .. } = &mut *self.local;
        let is_sibling = |other: &Slot| tasks[other.index()].as_ref().is_some_and(|task| task.group == group);
        throttled.extend(queue.waiters().map(Entity::slot).filter(is_sibling).map(|slot| (slot, until)));
        let origin = queue.entity(slot).ticket();
        throttled[first..].sort_unstable_by_key(|&(slot, _)| queue.entity(slot).ticket().since(origin));
        if !queue.entity(slot).is_waiting() {
            throttled.push((slot, until));
        }
        for index in first..self.local.throttled.len() {
            let (slot, _) = self.local.throttled[index];
            self.block(slot, Block::Throttle);
            self.acted(Quota, self.local.queue.entity(slot).task());
            self.local.task_mut(slot).throttled = true;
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
        let used_up = self.local.grant.map_or(Nanos::MAX, |it| (it.time - it.used).min(it.expires - now));
        self.local.throttled.iter().map(|&(_, until)| until - now).fold(used_up, Nanos::min)
    }
}
