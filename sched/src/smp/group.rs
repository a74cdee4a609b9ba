//! Groups: one weight divided among whichever members are active, and a quota of CPU time.
//!
//! There is no hierarchy of queues. A member competes on its CPU's one queue, with the weight
//!
//! ```text
//! shares × its own weight / the weight of the group's active members
//! ```
//!
//! A sleeper in debt is active: otherwise a VM could leave its debts with vCPUs that sleep.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicI64, AtomicU64};

use super::local::Cpu;
use crate::Mechanism::{Quota, VmShares};
use crate::queue::State;
use crate::{Block, Config, Event, GroupSpec, Machine, Mechanism, Nanos, Slot, Weight};

pub(super) struct Group {
    shares: Weight,
    /// The sum of the active members' raw weights, and their number.
    active: AtomicU64,
    members: AtomicU64,
    /// The most that `active` has been since the last survey.
    peak: AtomicU64,
    quota: Option<i64>,
    period: Nanos,
    /// The last period that was paid in, and what is left. An overrun is owed to the next.
    paid: AtomicU64,
    left: AtomicI64,
}

impl Group {
    pub fn new(spec: &GroupSpec) -> Self {
        let quota = spec.quota.map(|quota| quota.0.clamp(1, 1 << 62) as i64);
        Self {
            shares: spec.shares,
            active: 0.into(),
            members: 0.into(),
            peak: 0.into(),
            quota,
            period: spec.period.max(Config::SHORTEST),
            paid: 0.into(),
            left: quota.unwrap_or(0).into(),
        }
    }

    /// Begins a new period between two surveys.
    pub fn forget_peak(&self) {
        self.peak.store(self.active.load(Relaxed), Relaxed);
    }

    #[inline]
    pub fn spend(&self, now: Nanos, time: Nanos) {
        if self.quota.is_some() {
            // Only the part of `time` that falls in the present period comes out of its quota.
            let recent = time.min(Nanos(now.0 % self.period.0));
            self.left.fetch_sub((time - recent).0 as i64, Relaxed);
            self.left(now);
            self.left.fetch_sub(recent.0 as i64, Relaxed);
        }
    }

    /// What is left of the quota, if there is one.
    fn left(&self, now: Nanos) -> Option<Nanos> {
        let (quota, period) = (self.quota?, now.0 / self.period.0);
        if self.paid.load(Relaxed) < period {
            let periods = period.saturating_sub(self.paid.fetch_max(period, Relaxed)) as i64;
            self.left.update(Relaxed, Relaxed, |left| {
                left.saturating_add(quota.saturating_mul(periods)).min(quota)
            });
        }
        Some(Nanos(self.left.load(Relaxed).max(0) as u64))
    }
}

impl<M: Machine> Cpu<'_, M> {
    fn group(&self, slot: Slot) -> Option<&Group> {
        self.local.resident(slot).group.map(|group| &self.sched.groups[group.index()])
    }

    /// Counts a task in or out of its group's active members.
    #[inline]
    pub fn count(&mut self, slot: Slot, active: bool) {
        let resident = self.local.resident_mut(slot);
        let Some(group) = resident.group.filter(|_| resident.counted != active) else { return };
        let (group, weight) = (&self.sched.groups[group.index()], resident.weight.raw());
        resident.counted = active;
        if active {
            let active = group.active.fetch_add(weight, Relaxed) + weight;
            if active > group.peak.load(Relaxed) {
                group.peak.store(active, Relaxed);
            }
            group.members.fetch_add(1, Relaxed);
            self.local.grouped.push(slot);
        } else {
            group.active.fetch_sub(weight, Relaxed);
            group.members.fetch_sub(1, Relaxed);
            self.local.grouped.retain(|&other| other != slot);
        }
    }

    /// Drops sleepers that owe nothing from their groups, and follows what the groups did on other CPUs.
    #[inline]
    pub fn refresh_groups(&mut self) {
        for index in (0..self.local.grouped.len()).rev() {
            let slot = self.local.grouped[index];
            if self.local.queue.entity(slot).state() == State::Asleep {
                self.count(slot, false);
            }
        }
        // A weight matters only beside another.
        if self.local.queue.runnable() > 1 {
            self.divide_shares();
        }
    }

    /// Brings the weights of this queue's members up to date with their groups.
    pub fn divide_shares(&mut self) {
        for index in 0..self.local.grouped.len() {
            let slot = self.local.grouped[index];
            let active = self.group(slot).map_or(0, |group| group.active.load(Relaxed));
            if core::mem::replace(&mut self.local.resident_mut(slot).share_of, active) != active {
                self.apply_weight(slot, Some(VmShares));
            }
        }
    }

    /// A task's weight, after its group's shares.
    pub fn fair_weight(&self, slot: Slot) -> Weight {
        self.weight_among(slot, |group| group.active.load(Relaxed))
    }

    /// The least that this has been since the last survey, by which its share of that period is reckoned.
    /// A sibling that sleeps at the instant of a survey must not double its due.
    pub fn least_weight(&self, slot: Slot) -> Weight {
        self.weight_among(slot, |group| group.peak.load(Relaxed).max(group.active.load(Relaxed)))
    }

    fn weight_among(&self, slot: Slot, active: impl Fn(&Group) -> u64) -> Weight {
        let resident = self.local.resident(slot);
        let Some(group) = self.group(slot).filter(|_| self.sched.on(VmShares)) else {
            return resident.weight;
        };
        let own = resident.weight.raw();
        group.shares.scaled(own, active(group) + if resident.counted { 0 } else { own })
    }

    /// Gives a task the weight that it should compete with. A mechanism does not bother for under 1/128.
    pub fn apply_weight(&mut self, slot: Slot, cause: Option<Mechanism>) {
        let (entity, account) = (self.local.queue.entity(slot), &self.local.resident(slot).account);
        let (task, old, weight) =
            (entity.task(), entity.weight().raw(), account.boosted(self.fair_weight(slot)));
        if weight.raw().abs_diff(old) > cause.map_or(0, |_| old / 128) {
            self.record(Event::Reweight { task, weight });
            self.local.queue.reweight(slot, weight);
            cause.into_iter().for_each(|mechanism| self.acted(mechanism, task));
            self.report(task);
        }
    }

    pub fn set_weight(&mut self, slot: Slot, weight: Weight) {
        let counted = self.local.resident(slot).counted;
        self.count(slot, false);
        self.local.resident_mut(slot).weight = weight;
        self.count(slot, counted);
        self.apply_weight(slot, None);
        self.local.ledger.stir();
    }

    /// How long a task may run before its quota needs another look; zero if none is left.
    #[inline]
    pub fn allowance(&self, slot: Slot) -> Nanos {
        let group = self.group(slot).filter(|_| self.sched.on(Quota));
        match group.and_then(|group| Some((group, group.left(self.local.now)?))) {
            None => Nanos::MAX,
            Some((_, Nanos::ZERO)) => Nanos::ZERO,
            // The other members may be spending it too, and more may wake.
            Some((group, left)) => (left / group.members.load(Relaxed).max(1))
                .clamp(Config::SHORTEST.min(left), self.sched.config.slice),
        }
    }

    /// Stops a runnable task until its group's next period.
    pub fn throttle(&mut self, slot: Slot) {
        let until = self.group(slot).map_or(Nanos::ZERO, |group| self.local.now.next_multiple(group.period));
        self.block(slot, Block::Throttle);
        self.acted(Quota, self.local.queue.entity(slot).task());
        self.local.throttled.push((slot, until));
    }
}
