//! Runs the balancer: takes a snapshot, one queue at a time, and carries out the plan that comes back.
//!
//! It runs only while some task waits, on one CPU at a time, and holds no queue's lock while it plans.

use core::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use super::cpu::{Balancing, Cpu, Scheduler};
use super::queue_state::Eviction;
use super::task::Usage;
use crate::Mechanism::{PeriodicBalance, Rotation, VmShares};
use crate::balance::{Account, Move, Overview, Snapshot, TaskSample, is_busy};
use crate::data::Data;
use crate::{CpuId, Event, Lock, Machine, Migration, Nanos, PolicyFault, Slot};

/// With many tasks a CPU, the interval is this long for each. The balancer takes about 0.3 µs a task, so it never
/// costs the machine as much as 1%.
const INTERVAL_PER_TASK: Nanos = Nanos::micros(100);

impl<M: Machine> Scheduler<M> {
    /// `from` is the calling CPU, which has won `claim_balancing`.
    #[inline(never)]
    pub(super) fn rebalance(&self, from: CpuId) {
        let now = self.with_cpu(from, |cpu| cpu.local.now);
        let tasks =
            self.balancing.with(|Balancing { last_run, snapshot, plan, balancer, periodic, rule_data }| {
                snapshot.period = (now - core::mem::replace(last_run, now)).max(Nanos(1));
                snapshot.tasks.clear();
                for cpu in self.domains.all.iter() {
                    self.with_cpu(cpu, |cpu| cpu.sample(snapshot, now));
                }

                let has_own_moves = (self.on(Rotation) || self.on(PeriodicBalance))
                    && self.ask_to_balance(from, now, snapshot, rule_data);
                snapshot.may_move = self.on(Rotation) && !has_own_moves;
                plan.accounts.clear();
                plan.moves.clear();
                if snapshot.may_move || snapshot.may_lower {
                    balancer.balance(snapshot, plan);
                }
                let mut cause = Migration::Rotation;
                if self.on(PeriodicBalance) && !self.on(Rotation) && !has_own_moves {
                    periodic.balance(snapshot, self.rule, &mut plan.moves);
                    cause = Migration::Balance;
                }

                for (index, task) in snapshot.tasks.iter().enumerate() {
                    let account = plan.accounts.get(index).copied().unwrap_or_default();
                    if account != task.account || account.halvings > 0 || account.trails || !task.runnable {
                        self.with_task(task.id, |cpu, slot| cpu.update_account(from, slot, account));
                    }
                }
                for chain in plan.moves.split_inclusive(|planned| planned.after.is_none()) {
                    self.start_chain(from, chain, cause);
                }
                snapshot.tasks.len()
            });
        let interval = self.config.balance_interval.max(INTERVAL_PER_TASK * (tasks / self.cpus.len()) as u64);
        self.next_balance.store((now + interval).0, Release);
    }

    /// Asks for the move that waits for no other, and leaves each of the rest with its CPU.
    fn start_chain(&self, from: CpuId, chain: &[Move], cause: Migration) {
        for &planned in chain {
            self.with_task(planned.task, |cpu, _| {
                // A task that was fetched for a hand-off is not where the snapshot has it. Only an idle CPU is worth
                // ending that for.
                if cpu.local.id == planned.from {
                    cpu.start_move(from, planned, cause);
                } else if cpu.local.id != planned.to && self.board.is_spare(chain[0].to) {
                    cpu.start_move(from, Move { after: None, ..planned }, cause);
                }
            });
        }
    }

    /// Has the rule make its own moves, and returns whether it does that.
    fn ask_to_balance(&self, from: CpuId, now: Nanos, snapshot: &Snapshot, data: &Data) -> bool {
        let cause = if self.on(Rotation) { Migration::Policy } else { Migration::Balance };
        let set_hint = &|cpu: CpuId, hint| self.board.queues[cpu.index()].hint.store(hint, Relaxed);
        let move_task = &|task, to| {
            self.with_task(task, |cpu, slot| {
                if !cpu.local.task(slot).mask.contains(to) {
                    cpu.record(Event::PolicyFault(PolicyFault::OutsideMask(task, to)));
                } else if to != cpu.local.id {
                    cpu.request_eviction(task, Eviction::To(to, cause));
                    cpu.kick_if_needed(from);
                }
            });
        };
        let (topology, config) = (&self.topology, &self.config);
        self.rule.balance(&Overview { now, topology, config, snapshot, data, move_task, set_hint })
    }
}

impl<M: Machine> Cpu<'_, M> {
    /// Whether the balancer is due, in which case this CPU must run it.
    #[inline]
    pub fn claim_balancing(&mut self) -> bool {
        if !self.wants_balancing() {
            return false;
        }
        let due = self.sched.next_balance.load(Relaxed);
        due <= self.local.now.0
            && (!self.balances_at_ticks() || self.time_until_balance_tick(Nanos(due)) == Nanos::ZERO)
            && self.sched.next_balance.compare_exchange(due, u64::MAX, AcqRel, Relaxed).is_ok()
    }

    /// Adds this CPU and its tasks to the snapshot that was begun at `began`, and starts their next period.
    fn sample(&mut self, snapshot: &mut Snapshot, began: Nanos) {
        snapshot.longest_slice = self.local.longest_slice;
        let sample = &mut snapshot.cpus[self.local.id.index()];
        sample.capacity = core::mem::take(&mut self.local.busy_time);
        sample.idle = core::mem::take(&mut self.local.idle_time);
        sample.real_time = core::mem::take(&mut self.local.real_time);
        (sample.is_closed, sample.runnable) =
            (is_busy(sample.real_time, snapshot.period), self.local.queue.len());
        (self.local.next_move, self.local.trailing) = (None, None);
        self.allow_search();
        for index in 0..self.local.to_sample.len() {
            let (slot, now) = (self.local.to_sample[index], self.local.now);
            let state = self.local.task_mut(slot);
            // A task that moves during the snapshot could be seen twice.
            if core::mem::replace(&mut state.sampled_at, began) == began {
                continue;
            }
            let usage =
                core::mem::replace(&mut state.usage, Usage { runnable_since: now, ..Usage::default() });
            if snapshot.tasks.len() < self.sched.tasks.len() {
                snapshot.tasks.push(self.sample_task(slot, &usage, snapshot.period));
            }
        }
    }

    fn sample_task(&self, slot: Slot, usage: &Usage, period: Nanos) -> TaskSample {
        let (local, entity, state) = (&*self.local, self.local.queue.entity(slot), self.local.task(slot));
        let polls = local.polling && !entity.is_waiting();
        let runnable = entity.is_runnable() && !polls;
        let wanted = usage.runnable + if runnable { local.now - usage.runnable_since } else { Nanos::ZERO };
        // The balancer of `lagvisor` counts a task that was fetched for a hand-off where it will go back to,
        // unless that would hide an idle CPU.
        let visit = local.visitors.iter().find(|(task, _)| *task == entity.task() && self.sched.on(Rotation));
        TaskSample {
            id: entity.task(),
            cpu: visit
                .map(|&(_, home)| home)
                .filter(|&home| !self.sched.board.is_spare(home))
                .unwrap_or(local.id),
            mask: state.mask.clone(),
            weight: state.weight,
            group: state.group.filter(|_| self.sched.on(VmShares)),
            fair_weight: self.fair_weight(slot),
            runnable,
            waiting: entity.is_waiting(),
            // A task that yields does not want its share.
            busy: is_busy(wanted, period) && !usage.yielded,
            stopped: usage.runnable > Nanos::ZERO,
            throttled: usage.throttled || state.throttled,
            moved: usage.moved || visit.is_some(),
            wanted,
            service: usage.service,
            lag: local.queue.lag(slot),
            account: state.account,
        }
    }

    fn update_account(&mut self, from: CpuId, slot: Slot, account: Account) {
        let is_lowered = account.halvings > 0 || self.local.task(slot).account.halvings > 0;
        self.set_account(slot, account);
        self.note_trailing(slot);
        if is_lowered {
            self.publish();
            self.kick_if_needed(from);
        }
        let runnable = self.local.queue.entity(slot).is_runnable();
        // A sleeper is looked at until it has repaid its lead. What it is owed keeps until it wakes.
        let is_settled = account.deficit >= 0 && account.halvings == 0;
        if !runnable && is_settled && self.local.task(slot).usage.service == Nanos::ZERO {
            self.local.stop_sampling(slot);
        }
    }
}
