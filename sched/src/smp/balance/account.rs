//! How far each busy task is behind its share of the whole machine.
//!
//! A task is busy while it sleeps for less than an eighth of the time. What the other tasks use is taken
//! off their CPUs' capacity, and the rest is for the busy ones to share. With `r` for a task's rate,
//!
//! ```text
//! behind = ∫ r dt - (service + lag)
//! ```
//!
//! Its lag counts as service because its own queue will pay that anyway. A sleeper that uses more than it
//! would be due if it were busy takes only its due off the capacity. The busy tasks then fall behind by the
//! rest, until one of them comes to share its CPU. If it takes more than its due even then, it loses weight.

use alloc::vec::Vec;
use core::mem::take;

use super::shares::{ONE, Rate};
use crate::{Config, Lag, Nanos, Slot, Weight};

/// The furthest that a task can be behind or ahead, in nanoseconds.
const LIMIT: i64 = 300_000_000;
/// The same when the runnable tasks change, so that old debts do not spoil the shares of the new set.
const LIMIT_AT_CHANGE: i64 = 35_000_000;
/// Each step of this size behind its queue makes a task a fourth root of two heavier.
const BOOST_STEP: i64 = 6_000_000;
/// Beyond this, the steps come five times as fast. A task that is due a whole CPU can never make up for
/// what it loses, so from some point on it must lose next to nothing.
const STEEP_FROM: i64 = 30_000_000;

/// How far a group may be behind or ahead before that weighs on its tasks, whose own errors may all add up.
const GROUP_SLACK: i64 = 40_000_000;
/// The most that a sleeper can save up of its due.
const SAVINGS: Nanos = Nanos::millis(30);
/// The most that a sleeper is held to have taken. Past `SAVINGS` that costs it weight, here three quarters.
const MOST_TAKEN: Nanos = Nanos::millis(78);

/// `value × 2^(exponent / 256)`, with a straight line between the powers of two.
pub(super) fn exp2(value: u64, exponent: i64) -> u64 {
    let exponent = exponent.clamp(-12 << 8, 12 << 8);
    let (value, whole) = (value * (256 + (exponent & 255) as u64), exponent >> 8);
    if whole >= 8 { value << (whole - 8) } else { value >> (8 - whole) }
}

/// One task's standing.
#[derive(Clone, Copy, Default)]
pub(in crate::smp) struct Account {
    pub(super) behind: i64,
    /// The last survey that found it busy.
    survey: u64,
    /// Since the last survey that saw it.
    service: Nanos,
    slept: Nanos,
    /// Its lag at that survey.
    lag: Lag,
    boost: i8,
    /// How much further behind it is taken to be: for its group, or because it is due a whole CPU.
    pub(super) extra: i64,
    /// What it has used beyond its due, and as of when.
    overdrawn: (Nanos, Nanos),
    /// What it has kept waiters from beyond its due. It matters only while it is not busy.
    taken: Nanos,
}

/// What a busy task got between two surveys.
#[derive(Clone, Copy)]
pub(super) struct Receipt {
    slept: Nanos,
    got: i64,
}

impl Account {
    pub fn boosted(&self, weight: Weight) -> Weight {
        if self.boost == 0 {
            weight
        } else {
            weight.scaled(exp2(1 << 12, i64::from(self.boost) * 64), 1 << 12)
        }
    }

    /// Returns whether the sleep cost it a boost: by its length, or since no survey sees what a sleeper gains by one.
    pub fn note_sleep(&mut self, time: Nanos, interval: Nanos, ledger: &Ledger) -> bool {
        self.slept += time;
        let lapses = self.slept > interval / 8 || self.boost > 0 && self.survey < ledger.survey;
        lapses && self.stand_as_sleeper()
    }

    /// Sets the boost of a task that is not busy, and returns whether that changed it.
    pub(super) fn stand_as_sleeper(&mut self) -> bool {
        let boost = (-((self.taken - SAVINGS).0 as i64) / BOOST_STEP) as i8;
        core::mem::replace(&mut self.boost, boost) != boost
    }

    /// Enters the `time` that it has slept so far, if it is still busy after that in this `period`.
    pub(super) fn note_nap(&mut self, time: Nanos, period: Nanos) -> bool {
        let is_nap = self.slept + time <= period / 8;
        self.slept += if is_nap { time } else { Nanos::ZERO };
        is_nap
    }

    /// Ends a period. Returns whether the task is busy, and its receipt if it was so last time too.
    pub(super) fn close(&mut self, survey: u64, period: Nanos, lag: Lag) -> (bool, Option<Receipt>) {
        let got = (self.service.0 as i64).saturating_add(lag.0.saturating_sub(self.lag.0));
        let receipt = (self.survey + 1 == survey).then_some(Receipt { slept: self.slept, got });
        let busy = self.slept <= period / 8;
        *self = Self {
            survey: if busy { survey } else { 0 },
            service: Nanos::ZERO,
            slept: Nanos::ZERO,
            lag,
            ..*self
        };
        (busy, receipt)
    }

    /// The longest turn of a task that is ahead of its queue, which shrinks as its weight does.
    #[inline]
    pub fn longest_turn(&self, slice: Nanos) -> Option<Nanos> {
        (self.boost < 0).then(|| Nanos(exp2(slice.0, i64::from(self.boost) * 64)).max(Config::SHORTEST))
    }

    /// Whether it is so far ahead of its queue that it has an eighth of its weight, or less.
    pub(super) fn is_far_ahead(&self) -> bool {
        self.boost <= -12
    }

    /// How far behind it is taken to be.
    pub(super) fn need(&self) -> i64 {
        self.behind + self.extra
    }

    /// Whether the last survey found it busy.
    pub(super) fn is_busy(&self) -> bool {
        self.survey != 0
    }

    /// Sets its boost by how far it is behind its queue, and returns whether that changed it.
    pub(super) fn stand(&mut self, behind_queue: i64) -> bool {
        let steep = behind_queue + 4 * (behind_queue - behind_queue.clamp(-STEEP_FROM, STEEP_FROM));
        // It changes only by whole steps, so that a task on the edge of one is left alone.
        let steps = (steep - i64::from(self.boost) * BOOST_STEP) / BOOST_STEP;
        let boost = (i64::from(self.boost) + steps).clamp(-48, 48) as i8;
        core::mem::replace(&mut self.boost, boost) != boost
    }
}

impl Receipt {
    /// By how much it falls short of `rate` over a `period`.
    pub(super) fn shortfall(self, rate: Rate, period: Nanos) -> i64 {
        let due = u128::from((period - self.slept).0) * u128::from(rate) / u128::from(ONE);
        (due as i64).saturating_sub(self.got)
    }
}

/// What each task of a group is taken to be behind, beyond its own figure, if all together are `behind`.
pub(super) fn for_group(behind: i64) -> i64 {
    ((behind - behind.clamp(-GROUP_SLACK, GROUP_SLACK)) / 2).clamp(-GROUP_SLACK, GROUP_SLACK)
}

/// Brings `behind` within its limit, which is less if the runnable tasks have `changed`.
pub(super) fn limited(behind: i64, changed: bool) -> i64 {
    let limit = if changed { LIMIT_AT_CHANGE } else { LIMIT };
    behind.clamp(-limit, limit)
}

/// One CPU's side of the accounts.
#[derive(Default)]
pub(in crate::smp) struct Ledger {
    survey: u64,
    /// Time that the busy tasks could not have, since that survey.
    lost: Nanos,
    /// What sleepers have used beyond their due, which is not counted as lost.
    excess: Nanos,
    /// The rate that a raw weight of 2²⁰ was due at that survey, if any tasks competed.
    pub(super) level: Option<Rate>,
    stirred: bool,
    /// The sleepers that the last survey found busy.
    pub(super) nappers: Vec<Slot>,
}

impl Ledger {
    /// Enters the `service` that a task of this `weight` has had up to `now`.
    #[inline]
    pub fn enter(
        &mut self,
        account: &mut Account,
        weight: Weight,
        now: Nanos,
        service: Nanos,
        stolen: Nanos,
        is_contested: bool,
    ) {
        account.service += service;
        self.lost += stolen;
        let (used, since) = account.overdrawn;
        // The level is only an estimate, and its error must not be in a sleeper's favour.
        let due = |weight: u64, margin: u64| {
            let rate = self
                .level
                .map_or(ONE, |level| ONE.min((level - level / margin).saturating_mul(weight) >> 20));
            (now - since).min(Nanos::secs(8)) * rate / ONE
        };
        let used = used + service - due(weight.raw(), 8);
        let excess = (used - SAVINGS).min(service);
        account.overdrawn = (used.min(SAVINGS), now);
        let taken = account.taken + if is_contested { service } else { Nanos::ZERO };
        if taken > Nanos::ZERO {
            let plain = exp2(weight.raw(), -i64::from(account.boost) * 64);
            account.taken = (taken - due(plain, 12)).min(MOST_TAKEN);
        }
        if account.survey < self.survey {
            (self.lost, self.excess) = (self.lost + service - excess, self.excess + excess);
        }
    }

    /// Notes that the task in `slot` stops being runnable, or is about to be so again.
    #[inline]
    pub fn note_presence(&mut self, slot: Slot, account: &Account, runnable: bool) {
        if account.is_busy() && runnable {
            self.nappers.iter().rposition(|&napper| napper == slot).map(|at| self.nappers.swap_remove(at));
        } else if account.is_busy() && account.survey >= self.survey {
            self.nappers.push(slot);
        }
        self.count_present(account, runnable);
    }

    /// What a task has used counts as lost, unless a survey sees it.
    #[inline]
    pub(super) fn count_present(&mut self, account: &Account, present: bool) {
        let service = if account.survey >= self.survey { account.service } else { Nanos::ZERO };
        self.lost = if present { self.lost - service } else { self.lost + service };
        self.stirred = true;
    }

    /// Notes a change in what the runnable tasks ask for.
    #[inline]
    pub fn stir(&mut self) {
        self.stirred = true;
    }

    /// Ends a period. Returns the time lost in it, the excess, and whether anything changed.
    pub(super) fn close(&mut self, survey: u64) -> (Nanos, Nanos, bool) {
        self.survey = survey;
        (take(&mut self.lost), take(&mut self.excess), take(&mut self.stirred))
    }
}
