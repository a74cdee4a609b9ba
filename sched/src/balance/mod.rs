//! Fairness across the machine, as a pure function from a [`Snapshot`] to a [`Plan`].
//!
//! Queues that are each fair are not fair together: of nine threads on eight CPUs, two get half a CPU. So each task
//! has a *deficit*, the CPU time that it was due and did not get, and there is one principle:
//! **the CPUs go to the tasks with the largest deficits.**
//!
//! 1. [`shares`] divides the CPU time that was used by weighted max-min. That is what each task was due.
//! 2. [`deficits`] adds up what each task was due and did not get, within limits that [`equals`] keeps even.
//!    [`groups`] adds what its groups lack.
//! 3. [`moves`] matches the tasks with the largest deficits to CPUs.
//! 4. [`weights`] lowers the weight of a task that shares its CPU with one that is further behind.
//!
//! Nothing is remembered between two calls but each task's [`Account`] and each CPU's mean of what is taken from it,
//! which the caller keeps. The [`Balancer`] only holds buffers, so that a call need not allocate.

mod deficits;
mod equals;
mod flow;
mod groups;
mod moves;
mod overview;
mod shares;
mod snapshot;
#[cfg(all(test, not(loom)))]
mod tests;
mod weights;

use alloc::vec::Vec;

use groups::Groups;
use moves::Matcher;
pub use overview::Overview;
use shares::Shares;
pub use snapshot::TaskSample;
pub(crate) use snapshot::{Account, CpuSample, Move, Plan, Snapshot, is_busy};

#[derive(Default)]
pub(crate) struct Balancer {
    shares: Shares,
    matcher: Matcher,
    /// The busy tasks, with equals next to each other.
    equals: Vec<usize>,
    /// For each CPU, the largest deficit of its busy tasks: of those that have been awake, and those that have just woken.
    largest: Vec<[i64; 2]>,
    groups: Groups,
}

impl Balancer {
    /// Makes room for the largest snapshot of this many tasks and CPUs.
    pub fn reserve(&mut self, tasks: usize, cpus: usize) {
        self.shares.reserve(tasks, cpus);
        self.matcher.reserve(tasks, cpus);
        self.equals.reserve(tasks);
        self.largest.reserve(cpus);
        self.groups.reserve(tasks);
    }

    /// Overwrites `plan`.
    pub fn balance(&mut self, snapshot: &Snapshot, plan: &mut Plan) {
        self.shares.divide(snapshot);
        deficits::update(snapshot, &self.shares, &mut plan.accounts);
        deficits::remove_drift(snapshot, &self.shares, &mut plan.accounts);
        equals::keep_differences(snapshot, &mut plan.accounts, &mut self.equals);
        self.groups.add_deficits(snapshot, &mut plan.accounts);
        plan.moves.clear();
        if snapshot.may_move {
            // Who has a CPU depends on the weights, and the weights on who is left there after the moves.
            weights::lower(snapshot, &mut plan.accounts, |task| snapshot.tasks[task].cpu, &mut self.largest);
            self.matcher.find_moves(snapshot, &self.shares, plan);
        }
        let cpu_of = |task: usize| self.matcher.destination(snapshot, task);
        weights::lower(snapshot, &mut plan.accounts, cpu_of, &mut self.largest);
    }
}
