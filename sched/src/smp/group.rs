//! What a group's tasks share across CPUs: one weight, and a pool of CPU time if it has a quota.

use core::sync::atomic::{AtomicU64, AtomicUsize};

use crate::{Config, GroupId, GroupSpec, Lock, Machine, Nanos, Weight};

pub(super) struct Group<M: Machine> {
    pub shares: Weight,
    pub parent: Option<GroupId>,
    /// The sum of the raw weights of its fair tasks that run, wait, or sleep in debt, and of the shares of its
    /// subgroups that have such a task.
    pub active_weight: AtomicU64,
    /// The number of tasks in it and its subgroups, active or not.
    pub size: AtomicUsize,
    pub pool: Option<M::Lock<Pool>>,
}

impl<M: Machine> Group<M> {
    pub fn new(spec: &GroupSpec) -> Self {
        let pool = spec.quota.map(|quota| Lock::new(Pool::new(quota, spec.period)));
        Self { shares: spec.shares, parent: spec.parent, active_weight: 0.into(), size: 0.into(), pool }
    }
}

/// Time that one CPU has reserved from a pool, for the task that it runs.
#[derive(Clone, Copy)]
pub(super) struct Grant {
    pub group: GroupId,
    pub time: Nanos,
    pub used: Nanos,
    /// The end of the period that it is for.
    pub expires: Nanos,
}

/// What is left of a quota. CPUs reserve time before they run it, so together they cannot run more than there is.
pub(super) struct Pool {
    quota: i64,
    period: Nanos,
    period_end: Nanos,
    /// It is negative after an overrun, which the next period repays.
    unspent: i64,
    reserved: i64,
}

impl Pool {
    fn new(quota: Nanos, period: Nanos) -> Self {
        let (quota, period) = (quota.0.clamp(1, 1 << 62) as i64, period.max(Config::SHORTEST));
        Self { quota, period, period_end: period, unspent: quota, reserved: 0 }
    }

    /// When the pool is next refilled.
    pub fn period_end(&self) -> Nanos {
        self.period_end
    }

    /// What no CPU has used or reserved.
    pub fn available(&mut self, now: Nanos) -> Nanos {
        if now >= self.period_end {
            let periods = (now - self.period_end).0 / self.period.0 + 1;
            let refill = self.quota.saturating_mul(periods as i64);
            self.unspent = (self.unspent - self.reserved).saturating_add(refill).min(self.quota);
            (self.reserved, self.period_end) = (0, now.next_multiple(self.period));
        }
        Nanos((self.unspent - self.reserved).max(0) as u64)
    }

    /// Reserves time for one of `rivals` tasks that can run at once. It gets `1 / rivals` of what is available, so
    /// the others cannot use up the rest before it has used its own, and none is throttled while much is unspent.
    pub fn reserve(&mut self, group: GroupId, now: Nanos, rivals: usize) -> Option<Grant> {
        let available = self.available(now);
        if available == Nanos::ZERO {
            return None;
        }
        let part = (available / rivals as u64).max(Config::SHORTEST);
        let time = part.min(available).min(self.period_end - now);
        self.reserved += time.0 as i64;
        Some(Grant { group, time, used: Nanos::ZERO, expires: self.period_end })
    }

    /// Charges for what was used of a grant, and takes back the rest.
    pub fn settle(&mut self, grant: Grant, now: Nanos) {
        self.available(now);
        if grant.expires == self.period_end {
            self.reserved -= grant.time.0 as i64;
            self.unspent -= grant.used.0 as i64;
        } else {
            self.unspent -= (grant.used - grant.time).0 as i64;
        }
    }

    /// Whether the quota would last for the whole period at the rate at which it has been used so far.
    pub fn is_within_pace(&mut self, now: Nanos) -> bool {
        self.available(now);
        let left = i128::from((self.period_end - now).0);
        i128::from(self.unspent) * i128::from(self.period.0) >= i128::from(self.quota) * left
    }
}
