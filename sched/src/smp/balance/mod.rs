//! Fairness across the machine. Queues that are each fair are not fair together.
//!
//! While any task waits, one CPU at a time surveys all queues, once in an interval and off the paths of
//! waking and picking. It works out each busy task's share, and how far the task is behind it. Tasks
//! that are behind are given more room by moves (`rotation`) and by weight (`catch_up`).

mod account;
mod plan;
mod shares;

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use account::Receipt;
pub(super) use account::{Account, Ledger};
use plan::Piece;
use shares::ONE;

use super::Scheduler;
use super::domains::Mask;
use super::local::Cpu;
use crate::Mechanism::{CatchUp, PeriodicBalance, Rotation};
use crate::{CpuId, Entity, Machine, Migration, Nanos, Slot, TaskId, Weight};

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

/// A runnable task, as a survey found it.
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
}

impl<M: Machine> Cpu<'_, M> {
    fn balances(&self) -> bool {
        let sched = self.sched;
        self.local.queue.runnable() > 1
            && (sched.on(Rotation) || sched.on(CatchUp) || sched.on(PeriodicBalance))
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

    fn survey(&mut self, survey: u64, period: Nanos, seen: &mut Vec<Seen>) {
        let first = seen.len();
        let (local, queue) = (&*self.local, &self.local.queue);
        let see = |entity: &Entity| Seen {
            task: entity.task(),
            cpu: local.id,
            slot: entity.slot(),
            mask: local.resident(entity.slot()).mask.clone(),
            weight: self.fair_weight(entity.slot()),
            waiting: entity.is_waiting(),
            busy: false,
            receipt: None,
            behind: local.resident(entity.slot()).account.behind,
        };
        seen.extend(queue.runner().into_iter().chain(queue.waiters()).map(see));
        for seen in &mut seen[first..] {
            let lag = self.local.queue.lag(seen.slot);
            (seen.busy, seen.receipt) = self.local.resident_mut(seen.slot).account.close(survey, period, lag);
        }
    }

    /// Writes back how far its tasks are behind, and weighs the busy ones by how they stand among themselves.
    fn catch_up(&mut self, tasks: &[Seen]) {
        let busy =
            || tasks.iter().filter(|seen| seen.busy).map(|seen| (i128::from(seen.weight.raw()), seen.behind));
        let weight: i128 = busy().map(|(weight, _)| weight).sum();
        let mean = busy().map(|(weight, behind)| weight * i128::from(behind)).sum::<i128>() / weight.max(1);
        for seen in tasks {
            let behind_queue =
                if seen.busy && self.sched.on(CatchUp) { seen.behind - mean as i64 } else { 0 };
            if self.holds(seen.slot, seen.task)
                && self.local.resident_mut(seen.slot).account.update(seen.behind, behind_queue)
            {
                self.apply_weight(seen.slot, Some(CatchUp));
            }
        }
    }
}

impl<M: Machine> Scheduler<M> {
    /// Surveys the machine from `from`, and acts on what it finds.
    pub(super) fn balance(&self, from: CpuId) {
        let Balancer { due, last, interval, surveys } = &self.balancer;
        let now = self.with(from, |cpu| cpu.local.now);
        let period = (now - Nanos(last.swap(now.0, Relaxed))).max(Nanos(1));
        // After a time in which nobody waited there is nothing to settle, and the accounts start afresh.
        let step = if period > Nanos(interval.load(Relaxed)) * 4 { 2 } else { 1 };
        let survey = surveys.fetch_add(step, Relaxed) + step;

        let (mut seen, mut lost, mut changed) = (Vec::new(), Vec::new(), false);
        for cpu in self.domains.all.iter() {
            self.with(cpu, |cpu| {
                cpu.survey(survey, period, &mut seen);
                let (time, stirred) = cpu.local.ledger.close(survey);
                let part = u128::from(time.min(period).0) * u128::from(ONE) / u128::from(period.0);
                lost.push(if step == 1 { part as u64 } else { 0 });
                changed |= stirred;
            });
        }

        if self.on(Rotation) || self.on(CatchUp) {
            let rates = self.reckon(&mut seen, &lost, period, changed);
            for tasks in seen.chunk_by(|a, b| a.cpu == b.cpu) {
                let parcel = self.with(tasks[0].cpu, |cpu| {
                    cpu.catch_up(tasks);
                    cpu.settle(from)
                });
                self.deliver(from, parcel);
            }
            if self.on(Rotation) {
                let sharing = seen.iter().zip(rates).filter(|(seen, _)| seen.shares());
                let pieces = sharing.map(|(seen, rate)| seen.piece(seen.busy, rate, seen.behind));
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
    fn reckon(&self, seen: &mut [Seen], lost: &[u64], period: Nanos, changed: bool) -> Vec<u64> {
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

        let reckon = |seen: &mut Seen| {
            let rate = if seen.shares() { rates.next().unwrap_or(0) } else { 0 };
            seen.behind = account::reckon(seen.behind, seen.receipt, rate, period, changed);
            rate
        };
        seen.iter_mut().map(reckon).collect()
    }

    fn rearrange(&self, from: CpuId, pieces: Vec<Piece<'_>>, background: &[u64], cause: Migration) {
        for (task, source, to) in plan::plan(&pieces, background, &self.domains) {
            let parcel = self.with_task(task, |cpu, slot| {
                let as_seen = cpu.local.id == source
                    && cpu.local.queue.entity(slot).is_runnable()
                    && cpu.local.resident(slot).mask.cpus.contains(to);
                as_seen.then(|| {
                    cpu.acted(if cause == Migration::Rotation { Rotation } else { PeriodicBalance }, task)
                })?;
                cpu.expel(from, slot, Some(to), cause)
            });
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
