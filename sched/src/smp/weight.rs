//! The weight with which a task competes. There is no hierarchy of queues: a member of a group has, on its CPU's one
//! queue,
//!
//! ```text
//! shares × its own weight / the weight of the group's active members
//! ```
//!
//! where a subgroup is a member of its parent, with its shares as its weight. So the fractions of all levels multiply.
//! The balancer may halve the result a number of times. A sleeper in debt is active: otherwise a VM could leave its
//! debts with vCPUs that sleep.

use core::sync::atomic::Ordering::Relaxed;

use super::cpu::Cpu;
use crate::Mechanism::{CatchUp, VmShares};
use crate::balance::Account;
use crate::{Event, Lag, Machine, Mechanism, Slot, Weight};

/// An odd number with no pattern in its bits: 2⁶⁴ over the golden ratio.
const HASH_FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;

impl<M: Machine> Cpu<'_, M> {
    /// A task's weight after its group's shares, and before the balancer.
    #[inline]
    pub fn fair_weight(&self, slot: Slot) -> Weight {
        let state = self.local.task(slot);
        // Its part of each level in turn, in units of 2⁻³². A weight of a small inner group would be too coarse for that.
        let (mut part, mut member, mut is_counted) = (1 << u32::BITS, state.weight, state.active_in_group);
        for (_, group) in self.sched.ancestry(state.group.filter(|_| self.sched.on(VmShares))) {
            let active = group.active_weight.load(Relaxed);
            let whole = if is_counted { active.max(member.raw()) } else { active + member.raw() };
            (part, member, is_counted) = ((part * member.raw()).div_ceil(whole), group.shares, active > 0);
        }
        member.scaled(part)
    }

    /// Gives a task the weight that it should compete with. A mechanism makes no change of under 1/128.
    pub fn update_weight(&mut self, slot: Slot, cause: Option<Mechanism>) {
        let entity = self.local.queue.entity(slot);
        if !entity.class().is_fair() {
            return;
        }
        let (task, old) = (entity.task(), entity.weight().raw());
        let weight =
            self.fair_weight(slot).halved(self.local.task(slot).account.halvings, self.local.longest_slice);
        let tolerance = if cause.is_some() { old / 128 } else { 0 };
        if weight.raw().abs_diff(old) > tolerance {
            self.record(Event::Reweight { task, weight });
            self.local.queue.reweight(slot, weight);
            if let Some(mechanism) = cause {
                self.acted(mechanism, task);
            }
            self.record_queue_mechanisms(task);
        }
    }

    /// Gives a task a new account, and the weight that follows from it.
    pub fn set_account(&mut self, slot: Slot, account: Account) {
        let old = core::mem::replace(&mut self.local.task_mut(slot).account, account);
        self.publish_account();
        if account.halvings > 0 || old.halvings > 0 {
            self.update_weight(slot, Some(CatchUp));
        }
        // A queue repays lag whatever the weight, and would do so at the cost of a task that is further behind.
        // The deficit still holds what the task is owed.
        let entity = self.local.queue.entity(slot);
        if account.halvings > 0 && entity.is_runnable() && self.local.queue.lag(slot) > Lag(0) {
            self.record(Event::Forfeit { task: entity.task() });
            self.local.queue.forfeit(slot);
        }
    }

    /// Counts a fair task in or out of its group's active members. A group is active while any member is.
    #[inline]
    pub fn set_active_in_group(&mut self, slot: Slot, active: bool) {
        let active = active && self.local.queue.entity(slot).class().is_fair();
        let state = self.local.task_mut(slot);
        if state.group.is_none() || state.active_in_group == active {
            return;
        }
        (state.active_in_group, state.group_weights_seen) = (active, 0);
        let mut weight = state.weight.raw();
        for (_, group) in self.sched.ancestry(state.group) {
            let sum = &group.active_weight;
            let others =
                if active { sum.fetch_add(weight, Relaxed) } else { sum.fetch_sub(weight, Relaxed) - weight };
            if others > 0 {
                break;
            }
            weight = group.shares.raw();
        }
        if active {
            self.local.grouped.push(slot);
        } else {
            self.local.grouped.retain(|&other| other != slot);
        }
    }

    /// Drops sleepers that owe nothing from their groups, and follows what the groups did on other CPUs.
    #[inline]
    pub fn refresh_groups(&mut self) {
        for index in (0..self.local.grouped.len()).rev() {
            let slot = self.local.grouped[index];
            if !self.local.queue.entity(slot).is_member() {
                self.set_active_in_group(slot, false);
            }
        }
        // A weight matters only beside another.
        if self.local.queue.runnable() > 1 {
            self.update_group_weights();
        }
    }

    /// Brings the weights of this queue's members up to date with their groups.
    #[inline]
    pub fn update_group_weights(&mut self) {
        for index in 0..self.local.grouped.len() {
            let slot = self.local.grouped[index];
            let state = self.local.task_mut(slot);
            let active = self.sched.ancestry(state.group).map(|(_, group)| group.active_weight.load(Relaxed));
            let hash = active.fold(0u64, |hash, active| hash.wrapping_mul(HASH_FACTOR).wrapping_add(active));
            if core::mem::replace(&mut state.group_weights_seen, hash) != hash {
                self.update_weight(slot, Some(VmShares));
            }
        }
    }
}
