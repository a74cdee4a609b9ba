//! Fairness across the machine, as a pure function from a [`Snapshot`] to a [`Plan`].
//!
//! Queues that are each fair are not fair together: of nine threads on eight CPUs, two get half a CPU. So each task
//! has a *deficit*, the CPU time that it was due and did not get, and there is one principle:
//! **the CPUs go to the tasks with the largest deficits.**
//!
//! 1. [`shares`] divides the CPU time that was used by weighted max-min. That is what each task was due.
//! 2. [`deficits`] adds up what each task was due and did not get. With what [`groups`] adds, that is its *urgency*,
//!    which [`forgive`] keeps within a limit.
//! 3. [`moves`] matches the most urgent tasks to CPUs.
//! 4. [`weights`] lowers the weight of a task that shares its CPU with a more urgent one.
//!
//! Nothing is remembered between two calls but each task's [`Account`], which the caller keeps. The [`Balancer`] only
//! holds buffers, so that a call need not allocate.

mod deficits;
mod flow;
mod forgive;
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
pub(crate) use snapshot::{Account, CpuSample, Move, Plan, Snapshot, beats, is_busy};
pub(crate) use weights::halvings;

#[derive(Default)]
pub(crate) struct Balancer {
    shares: Shares,
    matcher: Matcher,
    /// For each CPU, the urgency of its most urgent busy task.
    largest: Vec<i64>,
    groups: Groups,
    unforgiven: Vec<usize>,
}

impl Balancer {
    /// Makes room for the largest snapshot of this many tasks and CPUs.
    pub fn reserve(&mut self, tasks: usize, cpus: usize) {
        self.shares.reserve(tasks, cpus);
        self.matcher.reserve(tasks, cpus);
        self.largest.reserve(cpus);
        self.groups.reserve(tasks);
        self.unforgiven.reserve(tasks);
    }

    /// Overwrites `plan`.
    pub fn balance(&mut self, snapshot: &Snapshot, plan: &mut Plan) {
        self.shares.divide(snapshot);
        deficits::update(snapshot, &self.shares, &mut plan.accounts);
        self.groups.add_deficits(snapshot, &mut plan.accounts);
        forgive::forgive(snapshot, &self.shares, &mut plan.accounts, &mut self.unforgiven);
        // A task can take another's CPU at once only if that one's weight may be lowered.
        if snapshot.may_move && snapshot.may_lower {
            deficits::compare(&mut plan.accounts);
        }
        self.matcher.find_moves(snapshot, plan);
        weights::lower(snapshot, &mut plan.accounts, &self.matcher.destinations, &mut self.largest);
    }
}
