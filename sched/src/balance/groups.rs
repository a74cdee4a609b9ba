//! Errors that are too small to correct in one task add up in a group of many. So what a group is behind or ahead by
//! also counts for its busy tasks.
//!
//! It must not count for all of them alike. They would all gain their CPUs in one period and lose them in another, and
//! the group would swing by a move's threshold for each. So it counts for as many as it takes to repay it.

use alloc::vec::Vec;
use core::cmp::Reverse;

use super::snapshot::{Account, MOVE_THRESHOLD, Snapshot};

/// A task that is favoured gains about one part in this many of a period. With a larger figure, wide groups overshoot.
const GAINED_PART: u64 = 3;

/// The busy tasks in one group and below it.
#[derive(Clone, Copy, Default)]
struct Sums {
    tasks: i64,
    behind: i64,
    /// How many of them have been given their part.
    done: i64,
}

#[derive(Default)]
pub(super) struct Groups {
    sums: Vec<Sums>,
    /// The busy tasks that are in a group, furthest behind first.
    tasks: Vec<usize>,
}

impl Groups {
    pub fn reserve(&mut self, tasks: usize) {
        self.sums.reserve(tasks);
        self.tasks.reserve(tasks);
    }

    /// Adds to the urgencies.
    pub fn add_deficits(&mut self, snapshot: &Snapshot, accounts: &mut [Account]) {
        let samples = &snapshot.tasks;
        // A group that runs out of quota gets no more in all, however soon it gets it.
        let counts = |&it: &usize| samples[it].busy && samples[it].group.is_some() && !samples[it].throttled;
        self.tasks.clear();
        self.tasks.extend((0..samples.len()).filter(counts));
        self.tasks.sort_unstable_by_key(|&task| (Reverse(accounts[task].urgency), task));
        self.sums.clear();
        self.sums.resize(snapshot.groups.len(), Sums::default());
        for &task in &self.tasks {
            for group in snapshot.ancestry(&samples[task]) {
                self.sums[group.index()].tasks += 1;
                self.sums[group.index()].behind += accounts[task].urgency;
            }
        }
        let gain = (snapshot.period / GAINED_PART).0 as i64;
        for &task in &self.tasks {
            let parts = snapshot.ancestry(&samples[task]).map(|group| {
                let Sums { tasks, behind, done } = self.sums[group.index()];
                self.sums[group.index()].done += 1;
                // Each task has its own part of the group's deficit already.
                let rest = behind - behind / tasks;
                // A lead falls first on the tasks that are furthest ahead.
                let before = if rest > 0 { done } else { tasks - 1 - done };
                // The moves of single tasks keep a small group close enough, and more would only add to its waits.
                let ignored = 2 * MOVE_THRESHOLD / tasks;
                rest.signum() * (rest.abs() - ignored - before * gain).max(0)
            });
            accounts[task].urgency += parts.sum::<i64>().clamp(-MOVE_THRESHOLD, MOVE_THRESHOLD);
        }
    }
}
