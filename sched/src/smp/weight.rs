//! The weight with which a task competes. There is no hierarchy of queues: a member of a group has, on its CPU's one
//! queue,
//!
//! ```text
//! shares × its own weight / the weight of the group's active members
//! ```
//!
//! and the balancer may halve that a number of times. A sleeper in debt is active: otherwise a VM could leave its
//! debts with vCPUs that sleep.

use core::sync::atomic::Ordering::Relaxed;

use super::cpu::Cpu;
use crate::Mechanism::VmShares;
use crate::{Event, Machine, Mechanism, Slot, Weight};

impl<M: Machine> Cpu<'_, M> {
    /// A task's weight after its group's shares, and before the balancer.
    #[inline]
    pub fn fair_weight(&self, slot: Slot) -> Weight {
        let state = self.local.task(slot);
        let Some(group) = state.group.filter(|_| self.sched.on(VmShares)) else {
            return state.weight;
        };
        let (group, own) = (&self.sched.groups[group.index()], state.weight.raw());
        group
            .shares
            .scaled(own, group.active_weight.load(Relaxed) + if state.active_in_group { 0 } else { own })
    }

    /// Gives a task the weight that it should compete with. A mechanism makes no change of under 1/128.
    pub fn update_weight(&mut self, slot: Slot, cause: Option<Mechanism>) {
        let entity = self.local.queue.entity(slot);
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

    /// Counts a task in or out of its group's active members.
    #[inline]
    pub fn set_active_in_group(&mut self, slot: Slot, active: bool) {
        let state = self.local.task_mut(slot);
        let Some(group) = state.group.filter(|_| state.active_in_group != active) else { return };
        let (group, weight) = (&self.sched.groups[group.index()], state.weight.raw());
        (state.active_in_group, state.group_weight_seen) = (active, 0);
        if active {
            group.active_weight.fetch_add(weight, Relaxed);
            self.local.grouped.push(slot);
        } else {
            group.active_weight.fetch_sub(weight, Relaxed);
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
            let Some(group) = state.group else { continue };
            let active = self.sched.groups[group.index()].active_weight.load(Relaxed);
            if core::mem::replace(&mut state.group_weight_seen, active) != active {
                self.update_weight(slot, Some(VmShares));
            }
        }
    }
}
