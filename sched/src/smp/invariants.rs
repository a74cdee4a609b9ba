//! What is true of a scheduler between calls, checked by plain scans.

use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use super::cpu::Scheduler;
use super::queue_state::{Eviction, QueueState};
use crate::{Config, Lock, Machine, Nanos, Slot, TaskId};

impl<M: Machine> Scheduler<M> {
    /// Panics unless the scheduler's tables, counts and board agree with a plain scan of its tasks. For tests: no other
    /// call may be in progress.
    pub fn check_invariants(&self) {
        let mut homes = vec![0; self.tasks.len()];
        let mut groups = vec![(0, 0); self.groups.len()];
        for cpu in &self.cpus {
            cpu.with(|local| {
                local.queue.check_invariants();
                self.check_lists(local);
                self.check_board(local);
                for slot in slots(local) {
                    let (task, state) = (local.queue.entity(slot).task(), local.task(slot));
                    self.check_task(local, slot, task);
                    homes[task.index()] += 1;
                    self.ancestry(state.group).for_each(|(group, _)| groups[group.index()].0 += 1);
                    if let Some(group) = state.group.filter(|_| state.active_in_group) {
                        groups[group.index()].1 += state.weight.raw();
                    }
                }
            });
        }
        self.registry.with(|registry| registry.free_ids.iter().for_each(|id| homes[id.index()] += 1));
        assert!(homes.iter().all(|&count| count == 1), "each id is on one queue, or free: {homes:?}");
        for (index, group) in self.groups.iter().enumerate().rev() {
            if let Some(parent) = group.parent.filter(|_| groups[index].1 > 0) {
                groups[parent.index()].1 += group.shares.raw();
            }
        }
        for (group, counted) in self.groups.iter().zip(groups) {
            assert_eq!(
                (group.size.load(Relaxed), group.active_weight.load(Relaxed)),
                counted,
                "a group's sums"
            );
        }
    }

    fn check_task(&self, local: &QueueState, slot: Slot, task: TaskId) {
        let (entry, entity, state) = (&self.tasks[task.index()], local.queue.entity(slot), local.task(slot));
        let is_evicted_as = |eviction| local.evictions.contains(&(task, eviction));
        assert_eq!(entry.location(), (local.id, slot), "the table knows where {task:?} is");
        assert_eq!(
            entry.exists(),
            !is_evicted_as(Eviction::Removed),
            "{task:?} exists unless it is being removed"
        );
        if entry.exists() {
            assert_eq!(
                entry.is_awake(),
                entity.is_runnable() || state.throttled,
                "no wake-up of {task:?} is lost"
            );
        }
        if entity.is_runnable() {
            let is_leaving = is_evicted_as(Eviction::Affinity) || is_evicted_as(Eviction::Removed);
            assert!(state.mask.contains(local.id) || is_leaving, "{task:?} is on a CPU of its mask");
            let is_fair = entity.class().is_fair();
            assert_eq!(
                state.active_in_group,
                is_fair && state.group.is_some(),
                "{task:?} counts in its group"
            );
            assert_eq!(state.sample_index.is_some(), is_fair && self.balances, "the balancer sees {task:?}");
        }
        assert!(
            1 << state.account.halvings <= Config::MAX_WEIGHT_DIVISOR,
            "the weight of {task:?} is bounded"
        );
    }

    fn check_lists(&self, local: &QueueState) {
        let sorted = |list: &mut dyn Iterator<Item = Slot>| {
            let mut list: Vec<_> = list.collect();
            list.sort_unstable();
            list
        };
        let such_that =
            |test: &dyn Fn(Slot) -> bool| slots(local).filter(|&slot| test(slot)).collect::<Vec<_>>();
        assert_eq!(
            sorted(&mut local.grouped.iter().copied()),
            such_that(&|slot| local.task(slot).active_in_group)
        );
        assert_eq!(
            sorted(&mut local.throttled.iter().map(|it| it.0)),
            such_that(&|slot| local.task(slot).throttled)
        );
        assert_eq!(local.to_sample.len(), such_that(&|slot| local.task(slot).sample_index.is_some()).len());
        for (index, &slot) in local.to_sample.iter().enumerate() {
            assert_eq!(local.task(slot).sample_index, Some(index));
        }

        let runnable = such_that(&|slot| local.queue.entity(slot).is_runnable());
        let masks = || runnable.iter().map(|&slot| &local.task(slot).mask);
        assert_eq!(local.pinned, masks().filter(|mask| mask.is_pinned()).count());
        for (mask, count) in &local.masks {
            assert_eq!(*count, masks().filter(|other| other.id == mask.id).count());
        }
        assert_eq!(local.pinned + local.masks.iter().map(|(_, count)| count).sum::<usize>(), runnable.len());
        assert!(local.trailing.is_none_or(|(slot, _)| runnable.contains(&slot)));
        assert!(local.outgoing.is_empty(), "no task is between two queues");
    }

    /// What a CPU has told the others is true, unless it has been kicked and is about to tell them again.
    fn check_board(&self, local: &QueueState) {
        let (board, id) = (&self.board, local.id);
        assert!(local.queue.runner().is_none() || !board.idle.get(id), "{id:?} runs a task and looks idle");
        if local.next_decision != Nanos::ZERO {
            assert_eq!(local.queue.runner().is_some(), local.queue.len() > 0, "{id:?} idles beside a waiter");
            assert_eq!(board.idle.get(id), local.queue.len() == 0, "the board knows whether {id:?} is idle");
            assert_eq!(
                board.overloaded.get(id),
                local.is_overloaded(),
                "the board knows of the waiters of {id:?}"
            );
            let first = local.queue.most_urgent().zip(local.queue.runner());
            let is_outranked = first.is_some_and(|(waiter, runner)| local.queue.outranks(waiter, runner));
            assert!(!is_outranked || local.next_decision <= local.now, "{id:?} runs its most urgent task");
            assert!(local.evictions.is_empty(), "{id:?} has been kicked for its evictions");
        }
    }
}

fn slots(local: &QueueState) -> impl Iterator<Item = Slot> {
    (0..local.tasks.len()).filter(|&index| local.tasks[index].is_some()).map(Slot::from_index)
}
