//! Fairness across the machine. Queues that are each fair are not fair together.
//!
//! While any task waits, one CPU at a time surveys all queues, once in an interval and off the paths of
//! waking and picking. It works out each busy task's share, and how far the task is behind it. Tasks
//! that are behind are given more room by moves (`rotation`) and by weight (`catch_up`).

mod account;
mod plan;
mod rescue;
mod shares;

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use account::Receipt;
pub(super) use account::{Account, Ledger};
use plan::{Chain, Piece};
use shares::ONE;

use super::Scheduler;
use super::domains::Mask;
use super::group::Group;
use super::local::{Cpu, Local};
use crate::Mechanism::{CatchUp, PeriodicBalance, Rotation};
use crate::{CpuId, Entity, Event, GroupId, Lag, Machine, Migration, Nanos, Slot, TaskId, Weight};

/// With many tasks a CPU, surveys are this far apart for each, so that their cost stays a small part.
const INTERVAL_PER_TASK: Nanos = Nanos::micros(500);

/// When the surveys are. Whoever turns `due` into "never" makes the next, and owns the other fields.
#[derive(Default)]
pub(super) struct Balancer {
    due: AtomicU64,
    last: AtomicU64,
    interval: AtomicU64,
    surveys: AtomicU64,
}

/// A task, as a survey found it.
struct Seen {
    task: TaskId,
    cpu: CpuId,
    slot: Slot,
    mask: Arc<Mask>,
    weight: Weight,
    waiting: bool,
    busy: bool,
    receipt: Option<Receipt>,
    behind: i64,
    group: Option<GroupId>,
    extra: i64,
}

impl<M: Machine> Cpu<'_, M> {
    fn balances(&self) -> bool {
        self.local.queue.runnable() > 1 && (self.sched.keeps_accounts() || self.sched.on(PeriodicBalance))
    }

    /// Whether a survey is due, in which case this CPU must make it.
    pub fn must_balance(&self) -> bool {
        let (due, now) = (&self.sched.balancer.due, self.local.now.0);
        self.balances() && due.try_update(AcqRel, Acquire, |due| (due <= now).then_some(u64::MAX)).is_ok()
    }

    /// How long until this CPU should see to a survey, if no other decision leads to one.
    pub fn time_to_balance(&self) -> Nanos {
        if !self.balances() {
            return Nanos::MAX;
        }
        let interval = self.sched.config.balance_interval;
        match Nanos(self.sched.balancer.due.load(Relaxed)) {
            Nanos::MAX => interval,
            due => due.max(self.local.now) + interval / 2 - self.local.now,
        }
    }

    /// The runnable tasks, and the busy ones that only nap. A survey often comes just as a task has gone to sleep.
    fn present(&self) -> impl Iterator<Item = &Entity> {
        let Local { queue, ledger, .. } = &*self.local;
        let nappers = ledger.nappers.iter().map(|&slot| queue.entity(slot));
        queue.runner().into_iter().chain(queue.waiters()).chain(nappers)
    }

    /// Keeps as nappers those that are still busy, and brings their accounts up to the present.
    fn sift_nappers(&mut self, period: Nanos) {
        let remembers = self.sched.keeps_accounts();
        let Local { residents, ledger, now, .. } = &mut *self.local;
        let mut nappers = core::mem::take(&mut ledger.nappers);
        nappers.retain(|slot| {
            let resident = residents[slot.index()].as_mut().expect("a sleeper stays where it is");
            let naps =
                remembers && resident.account.note_nap(*now - resident.slept_at.unwrap_or(*now), period);
            if naps {
                resident.slept_at = Some(*now);
                ledger.count_present(&resident.account, true);
            }
            naps
        });
        ledger.nappers = nappers;
    }

    fn survey(&mut self, survey: u64, period: Nanos, seen: &mut Vec<Seen>) {
        self.sift_nappers(period);
        let (first, local) = (seen.len(), &*self.local);
        let see = |entity: &Entity| Seen {
            task: entity.task(),
            cpu: local.id,
            slot: entity.slot(),
            mask: local.resident(entity.slot()).mask.clone(),
            weight: self.least_weight(entity.slot()),
            waiting: entity.is_waiting(),
            busy: false,
            receipt: None,
            behind: local.resident(entity.slot()).account.behind,
            group: local.resident(entity.slot()).group,
            extra: 0,
        };
        seen.extend(self.present().map(see));
        for seen in &mut seen[first..] {
            let lag = self.local.queue.lag(seen.slot);
            (seen.busy, seen.receipt) = self.local.resident_mut(seen.slot).account.close(survey, period, lag);
        }
        // A task could sleep through the surveys that would find it ahead, and show up for the others. So one
        // that was away comes back with no better claim than any that stayed.
        let (stayed, here) = (|seen: &&Seen| seen.shares(), &mut seen[first..]);
        let least = here.iter().filter(stayed).map(|seen| seen.behind).fold(0, i64::min);
        here.iter_mut().filter(|seen| !seen.shares()).for_each(|seen| seen.behind = seen.behind.min(least));
    }

    /// Weighs the busy tasks by how they stand among themselves.
    pub fn catch_up(&mut self) {
        let local = &*self.local;
        let slots: Vec<_> = self.present().map(Entity::slot).filter(|_| self.sched.on(CatchUp)).collect();
        let (mut weight, mut moment) = (0, 0);
        for &slot in slots.iter().filter(|&&slot| local.resident(slot).account.is_busy()) {
            let own = i128::from(self.fair_weight(slot).raw());
            (weight, moment) = (weight + own, moment + own * i128::from(local.resident(slot).account.need()));
        }
        let mean = (moment / weight.max(1)) as i64;
        for &slot in &slots {
            let account = &mut self.local.resident_mut(slot).account;
            let changed = if account.is_busy() {
                account.stand(account.need() - mean)
            } else {
                account.stand_as_sleeper()
            };
            if changed {
                self.apply_weight(slot, Some(CatchUp));
            }
        }
        // No weight is so low that a task is not paid its lag, and whoever is due a whole CPU could never make
        // that up. The account keeps the claim.
        for slot in slots {
            let queue = &self.local.queue;
            let is_owed = queue.entity(slot).is_runnable() && queue.lag(slot) > Lag(0);
            if is_owed && self.local.resident(slot).account.is_far_ahead() {
                self.record(Event::Forfeit { task: self.local.queue.entity(slot).task() });
                self.local.queue.forfeit(slot);
            }
        }
    }

    fn write_back(&mut self, tasks: &[Seen]) {
        for seen in tasks {
            if self.holds(seen.slot, seen.task) {
                let account = &mut self.local.resident_mut(seen.slot).account;
                (account.behind, account.extra) = (seen.behind, seen.extra);
            }
        }
    }
}

impl<M: Machine> Scheduler<M> {
    fn keeps_accounts(&self) -> bool {
        self.on(Rotation) || self.on(CatchUp)
    }

    /// Surveys the machine from `from`, and acts on what it finds.
    pub(super) fn balance(&self, from: CpuId) {
        let Balancer { due, last, interval, surveys } = &self.balancer;
        let now = self.with(from, |cpu| cpu.local.now);
        let period = (now - Nanos(last.swap(now.0, Relaxed))).max(Nanos(1));
        // After a time in which nobody waited there is nothing to settle, and the accounts start afresh.
        let step = if period > Nanos(interval.load(Relaxed)) * 4 { 2 } else { 1 };
        let survey = surveys.fetch_add(step, Relaxed) + step;

        let (mut seen, mut lost, mut excess, mut changed) = (Vec::new(), Vec::new(), Nanos::ZERO, false);
        for cpu in self.domains.all.iter() {
            self.with(cpu, |cpu| {
                cpu.survey(survey, period, &mut seen);
                let (time, beyond, stirred) = cpu.local.ledger.close(survey);
                let part = u128::from(time.min(period).0) * u128::from(ONE) / u128::from(period.0);
                lost.push(if step == 1 { part as u64 } else { 0 });
                (excess, changed) = (excess + beyond.min(period), changed | stirred);
            });
        }

        self.groups.iter().for_each(Group::forget_peak);

        if self.keeps_accounts() {
            let rates = self.reckon(&mut seen, &lost, excess, period, changed);
            self.reckon_groups(&mut seen);
            // Whoever is due a whole CPU can never make up for what it has lost, so that counts twice.
            let whole = seen.iter_mut().zip(&rates).filter(|(_, rate)| **rate == ONE);
            whole.for_each(|(seen, _)| seen.extra += seen.behind.max(0));
            let competing = seen.iter().zip(&rates).filter(|(_, rate)| (1..ONE).contains(rate));
            let level = competing.map(|(seen, rate)| (rate << 20) / seen.weight.raw()).max();
            for tasks in seen.chunk_by(|a, b| a.cpu == b.cpu) {
                let parcel = self.with(tasks[0].cpu, |cpu| {
                    cpu.local.ledger.level = level;
                    cpu.write_back(tasks);
                    cpu.catch_up();
                    cpu.settle(from)
                });
                self.deliver(from, parcel);
            }
            if self.on(Rotation) {
                let sharing = seen.iter().zip(rates).filter(|(seen, _)| seen.shares());
                let pieces =
                    sharing.map(|(seen, rate)| seen.piece(seen.busy, rate, seen.behind + seen.extra));
                self.rearrange(from, pieces.collect(), &lost, Migration::Rotation);
            }
        }
        if self.on(PeriodicBalance) && !self.on(Rotation) {
            let pieces =
                seen.iter().map(|seen| seen.piece(seen.waiting, self.rule.load(seen.weight).raw(), 0));
            self.rearrange(from, pieces.collect(), &vec![0; lost.len()], Migration::Balance);
        }

        let next = self.config.balance_interval.max(INTERVAL_PER_TASK * (seen.len() / lost.len()) as u64);
        interval.store(next.0, Relaxed);
        due.store((now + next).0, Release);
    }

    /// Updates how far each task is behind, and returns their rates.
    fn reckon(
        &self,
        seen: &mut [Seen],
        lost: &[u64],
        excess: Nanos,
        period: Nanos,
        changed: bool,
    ) -> Vec<u64> {
        let (mut indices, mut masks) = (BTreeMap::new(), Vec::new());
        let mut last: Option<(&Arc<Mask>, usize)> = None;
        let mut claimants = Vec::with_capacity(seen.len());
        for seen in seen.iter().filter(|seen| seen.shares()) {
            let known = last.filter(|(mask, _)| Arc::ptr_eq(mask, &seen.mask)).map(|(_, index)| index);
            let index = known.unwrap_or_else(|| {
                *indices.entry(&seen.mask.cpus).or_insert_with(|| {
                    masks.push(&seen.mask.cpus);
                    masks.len() - 1
                })
            });
            last = Some((&seen.mask, index));
            claimants.push((seen.weight.raw(), index));
        }
        let capacity: Vec<_> = lost.iter().map(|lost| ONE - lost).collect();
        let mut rates = shares::water_fill(&claimants, &masks, &capacity).into_iter();

        let rates: Vec<_> =
            seen.iter().map(|seen| seen.receipt.and_then(|_| rates.next()).unwrap_or(0)).collect();
        let shortfall = |seen: &Seen, rate| seen.receipt.map_or(0, |receipt| receipt.shortfall(rate, period));

        // What sleepers took is known only roughly. Were the error left in, a task could arrange for it to
        // be in its favour, so those that compete share it, and the shortfalls sum to the excess alone.
        let shortfalls = seen.iter().zip(&rates).map(|(seen, &rate)| shortfall(seen, rate));
        let error: i64 = if changed { shortfalls.sum::<i64>() - excess.0 as i64 } else { 0 };
        let competing = |rate| i128::from(if rate < ONE { rate } else { 0 });
        let all = rates.iter().copied().map(competing).sum::<i128>().max(1);
        for (seen, &rate) in seen.iter_mut().zip(&rates) {
            let part = (i128::from(error) * competing(rate) / all) as i64;
            seen.behind = account::limited(seen.behind + shortfall(seen, rate) - part, changed);
        }
        rates
    }

    fn reckon_groups(&self, seen: &mut [Seen]) {
        let mut sums = vec![0; self.groups.len()];
        let members =
            seen.iter().filter(|seen| seen.shares()).filter_map(|seen| Some((seen.group?, seen.behind)));
        members.for_each(|(group, behind)| sums[group.index()] += behind);
        for seen in seen {
            seen.extra = seen.group.map_or(0, |group| account::for_group(sums[group.index()] - seen.behind));
        }
    }

    fn rearrange(&self, from: CpuId, pieces: Vec<Piece<'_>>, background: &[u64], cause: Migration) {
        for Chain { from: source, mut moves } in plan::plan(&pieces, background, &self.domains) {
            let parcel = self.with(source, |cpu| cpu.follow(from, &mut moves, cause));
            self.deliver(from, parcel);
        }
    }
}

impl Seen {
    /// Whether it had a share in the period that has ended. What the others used is their CPUs' lost time.
    fn shares(&self) -> bool {
        self.receipt.is_some()
    }

    fn piece(&self, movable: bool, load: u64, behind: i64) -> Piece<'_> {
        Piece { task: self.task, cpu: self.cpu, mask: movable.then_some(&self.mask), load, behind }
    }
}
