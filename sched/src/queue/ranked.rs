//! The tasks of a runqueue that are not fair: real-time ones ahead of the rule's, and the idle class behind them.
//!
//! They are never members, so they have no lag, and virtual time stands still while one of them runs.

use super::{Entity, RunQueue, Slot};
use crate::Rank;

impl RunQueue {
    /// Every waiter, the most urgent first. The fair ones are in the rule's order.
    #[inline]
    pub(crate) fn all_waiters(&self) -> impl Iterator<Item = &Entity> {
        let (first_idle, entity) = (self.first_of_rank(Rank::IDLE), |&slot| self.entity(slot));
        let (real_time, idle) = (self.ranked.range(..first_idle), self.ranked.range(first_idle..));
        real_time.map(entity).chain(self.waiters()).chain(idle.map(entity))
    }

    /// The waiter that is next by rank. For the fair ones, the first in the rule's order stands for all.
    #[inline(always)]
    pub(crate) fn most_urgent(&self) -> Option<&Entity> {
        let Some(first) = self.ranked.front().map(|&slot| self.entity(slot)) else { return self.first() };
        if first.class.is_real_time() && !self.is_reserved {
            return Some(first);
        }
        let idle = || self.ranked.get(self.first_of_rank(Rank::IDLE)).map(|&slot| self.entity(slot));
        self.first().or_else(idle).or(Some(first))
    }

    /// Whether `waiter` must run before `runner`, by rank alone.
    #[inline]
    pub(crate) fn outranks(&self, waiter: &Entity, runner: &Entity) -> bool {
        let order = |task: &Entity| (!(self.is_reserved && task.class.is_real_time()), task.rank());
        order(waiter) > order(runner)
    }

    /// Puts the real-time tasks behind all others, or ahead of them again.
    #[inline]
    pub(crate) fn set_reserved(&mut self, is_reserved: bool) {
        self.is_reserved = is_reserved;
    }

    #[inline]
    pub(crate) fn is_reserved(&self) -> bool {
        self.is_reserved
    }

    /// The number of runnable tasks that are not real-time.
    pub(crate) fn not_real_time(&self) -> usize {
        self.len - self.real_time
    }

    /// How many are not of the idle class.
    #[inline]
    pub(crate) fn not_idle_class(&self) -> usize {
        self.runnable + self.real_time
    }

    /// Equals are in the order of their tickets, so a task that was preempted is first among them again.
    #[cold]
    pub(super) fn link_ranked(&mut self, slot: Slot) {
        let new = self.entity(slot);
        let goes_first = |other: &Entity| {
            other.rank() > new.rank() || other.rank() == new.rank() && !new.ticket.is_before(other.ticket)
        };
        self.ranked.insert(self.ranked.partition_point(|&other| goes_first(self.entity(other))), slot);
    }

    #[cold]
    pub(super) fn unlink_ranked(&mut self, slot: Slot) {
        let first = self.first_of_rank(self.entity(slot).rank());
        let offset = self.ranked.range(first..).position(|&other| other == slot);
        self.ranked.remove(first + offset.expect("a waiter is in line"));
    }

    #[inline]
    fn first_of_rank(&self, rank: Rank) -> usize {
        self.ranked.partition_point(|&slot| self.entity(slot).rank() > rank)
    }
}
