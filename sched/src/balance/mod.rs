//! Fairness across the machine, as a pure function from a [`Snapshot`] to a [`Plan`].
//!
//! Queues that are each fair are not fair together: of nine threads on eight CPUs, two get half a CPU. So each task
//! has a *deficit*, the CPU time that it was due and did not get, and there is one principle:
//! **the CPUs go to the tasks with the largest deficits.**
//!
//! 1. [`shares`] divides the CPU time that was used by weighted max-min. That is what each task was due.
//! 2. [`moves`] matches the tasks with the largest deficits to CPUs.
//! 3. [`weights`] lowers the weight of a task that shares its CPU with one that is further behind.
//!
//! Nothing is remembered between two calls but the deficits, which the caller keeps with its tasks. The
//! [`Balancer`] only holds buffers, so that a call need not allocate.

mod flow;
mod moves;
mod overview;
mod shares;
mod snapshot;
#[cfg(all(test, not(loom)))]
mod tests;
mod weights;

use alloc::vec::Vec;
use core::iter::successors;

use moves::Matcher;
pub use overview::Overview;
use shares::Shares;
use snapshot::MOVE_THRESHOLD;
pub use snapshot::TaskSample;
pub(crate) use snapshot::{Account, CpuSample, Move, Plan, Snapshot, is_busy};

#[derive(Default)]
pub(crate) struct Balancer {
    shares: Shares,
    matcher: Matcher,
    /// For each CPU, the largest deficit of its busy tasks.
    largest: Vec<i64>,
    /// For each group: how many busy tasks it has, how far they are behind together, and the time that they were due.
    groups: Vec<(i64, i64, u64)>,
}

impl Balancer {
    /// Makes room for the largest snapshot of this many tasks and CPUs.
    pub fn reserve(&mut self, tasks: usize, cpus: usize) {
        self.shares.reserve(tasks, cpus);
        self.matcher.reserve(tasks, cpus);
        self.largest.reserve(cpus);
        self.groups.reserve(tasks);
    }

    /// Overwrites `plan`.
    pub fn balance(&mut self, snapshot: &Snapshot, plan: &mut Plan) {
        self.shares.divide(snapshot);
        self.update_deficits(snapshot, &mut plan.accounts);
        self.remove_drift(snapshot, &mut plan.accounts);
        self.add_group_deficits(snapshot, &mut plan.accounts);
        plan.moves.clear();
        if snapshot.may_move {
            // Who has a CPU depends on the weights, and the weights on who is left there after the moves.
            weights::lower(snapshot, &mut plan.accounts, |task| snapshot.tasks[task].cpu, &mut self.largest);
            self.matcher.find_moves(snapshot, &self.shares, plan);
        }
        let cpu_of = |task: usize| self.matcher.destination(snapshot, task);
        weights::lower(snapshot, &mut plan.accounts, cpu_of, &mut self.largest);
    }

    fn update_deficits(&self, snapshot: &Snapshot, accounts: &mut Vec<Account>) {
        accounts.clear();
        accounts.extend(snapshot.tasks.iter().enumerate().map(|(index, task)| {
            let due = self.shares.due(index);
            let mut deficit = task.account.deficit + due as i64 - task.service.0 as i64;
            if !task.busy && deficit < 0 {
                // Time that nobody wanted repays a sleeper's debt too.
                deficit = (deficit + snapshot.cpus[task.cpu.index()].idle.0 as i64).min(0);
            }
            let deficit = deficit.max(task.lag.0 - snapshot.max_deficit());
            Account { deficit, of_groups: 0, rate: snapshot.rate_of(due), halvings: 0 }
        }));
    }

    /// Errors that are too small to correct in one task add up in a group of many. So what a group is behind or ahead by,
    /// beyond a move's threshold, is divided among the CPUs that it is due, and counts for each of its busy tasks.
    fn add_group_deficits(&mut self, snapshot: &Snapshot, accounts: &mut [Account]) {
        let busy = || snapshot.tasks.iter().enumerate().filter(|(_, task)| task.busy && task.group.is_some());
        let ancestry =
            |task: &TaskSample| successors(task.group, |group| snapshot.groups[group.index()].parent);
        self.groups.clear();
        self.groups.resize(snapshot.groups.len(), (0, 0, 0));
        for (index, task) in busy() {
            for group in ancestry(task) {
                let (count, behind, due) = &mut self.groups[group.index()];
                *count += 1;
                (*behind, *due) = (*behind + accounts[index].behind(task), *due + self.shares.due(index));
            }
        }
        let limited = |time: i64| time.clamp(-MOVE_THRESHOLD, MOVE_THRESHOLD);
        for (index, task) in busy() {
            let others = ancestry(task).map(|group| {
                let (count, behind, due) = self.groups[group.index()];
                // Each task has its own part of that already.
                let rest = behind - behind / count;
                (rest - limited(rest)) / due.div_ceil(snapshot.period.0).max(1) as i64
            });
            accounts[index].of_groups = limited(others.sum());
        }
    }

    /// Keeps tasks from reaching a limit together, where the differences between them would be lost.
    fn remove_drift(&self, snapshot: &Snapshot, accounts: &mut [Account]) {
        let limit = snapshot.max_deficit();
        for set in self.shares.competing_sets() {
            let busy =
                || set.iter().map(|&index| (index, &snapshot.tasks[index])).filter(|(_, task)| task.busy);

            // What one task lacks another had, so deficits sum to zero, except that tasks take theirs along when they
            // end or sleep. A mean within the threshold stays, because it may be what starts a move.
            let sum: i64 = busy().map(|(index, task)| accounts[index].behind(task)).sum();
            let mean = sum / busy().count().max(1) as i64;
            let drift = mean - mean.clamp(-MOVE_THRESHOLD, MOVE_THRESHOLD);
            busy().for_each(|(index, _)| accounts[index].deficit -= drift);

            // Some debts cannot be repaid without idling a CPU, or giving a task more than one. So the tasks that are
            // past a quarter of a limit are moved back together, once one of them is past three quarters. A task that
            // is left out then differs from that one by enough for a move.
            for sign in [-1, 1] {
                let distances = busy().map(|(index, task)| sign * accounts[index].behind(task));
                let far = distances.filter(|&distance| distance >= limit / 4);
                let (count, least, largest) = far.fold((0, i64::MAX, 0), |(count, least, largest), it| {
                    (count + 1, it.min(least), it.max(largest))
                });
                let drift = (least - limit / 4).min(largest - limit * 3 / 4);
                for (index, task) in busy().filter(|_| count > 1 && drift > 0) {
                    if sign * accounts[index].behind(task) >= limit / 4 {
                        accounts[index].deficit -= sign * drift;
                    }
                }
            }
        }
    }
}
