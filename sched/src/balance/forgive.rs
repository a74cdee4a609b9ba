//! Keeps the urgencies of the busy tasks within a limit. Some debts cannot be repaid without idling a CPU, or giving a
//! task more than one, so what passes the limit is forgiven.
//!
//! The tasks that compete with one at the limit are forgiven too if they are past half of it, each the same part of its
//! due. Otherwise they would all end at the limit, and their order would be lost.

use super::shares::Shares;
use super::snapshot::{Account, Snapshot};

/// A task that is due a whole CPU loses time in lumps, and one lump would look like a far lower level. So a deficit may
/// pass the limit by this much, and a third of what is past it is forgiven in each period.
const OVERSHOOT: i64 = 6_000_000;

/// The tasks that share CPUs at one level.
struct Rivals<'a> {
    tasks: &'a [usize],
    snapshot: &'a Snapshot,
    shares: &'a Shares,
    accounts: &'a mut [Account],
    limit: i64,
}

pub(super) fn forgive(snapshot: &Snapshot, shares: &Shares, accounts: &mut [Account]) {
    for tasks in shares.competing_sets() {
        let mut rivals = Rivals { tasks, snapshot, shares, accounts, limit: snapshot.limit() };
        rivals.forgive_leads();
        let forgiven = rivals.forgive_deficits();
        // The others have been charged for that time, and get it back, or they would drift to the limit of a lead.
        let rest = rivals.refund(forgiven);
        rivals.refund(rest);
    }
}

impl Rivals<'_> {
    /// How far a busy task is behind, or with a negative `sign` ahead. Offsets can give it a great deal of lag for a
    /// moment, which is no reason to forgive it anything.
    fn extent(&self, task: usize, sign: i64) -> i64 {
        let (account, lag) = (&self.accounts[task], self.snapshot.tasks[task].lag.0);
        if account.is_busy { sign * account.urgency + (sign * lag).min(0) } else { 0 }
    }

    /// Forgives `task` this `time`, but no more than leaves it at half of the limit, and no less than leaves it at `most`.
    fn settle(&mut self, task: usize, sign: i64, time: u128, most: i64) -> i64 {
        let extent = self.extent(task, sign);
        let forgiven = (time as i64).clamp(extent - most, extent - self.limit / 2).max(0);
        self.accounts[task].add(-sign * forgiven);
        forgiven
    }

    fn forgive_leads(&mut self) {
        let (shares, limit) = (self.shares, self.limit);
        let past = self.tasks.iter().copied().filter(|&task| self.extent(task, -1) > limit);
        let Some(least_due) = past.clone().map(|task| shares.due(task).max(1)).min() else { return };
        let excess: u128 = past.map(|task| (self.extent(task, -1) - limit) as u128).sum();
        // A light task's excess can be many times its due. The others are forgiven as many times theirs.
        for &task in self.tasks {
            let part = u128::from(shares.due(task)) * excess / u128::from(least_due);
            self.settle(task, -1, part.min(limit as u128), limit);
        }
    }

    /// Returns how much it forgave.
    fn forgive_deficits(&mut self) -> i64 {
        let (snapshot, shares, limit) = (self.snapshot, self.shares, self.limit);
        let width = |task: usize| snapshot.tasks[task].mask.list.len();
        let (mut excess, mut largest_due, mut level, mut widest) = (0, 1, u128::MAX, 0);
        for &task in self.tasks.iter().filter(|&&task| self.extent(task, 1) > limit / 2) {
            let past = self.extent(task, 1) - limit;
            largest_due = largest_due.max(u128::from(shares.due(task)));
            if let beyond @ 1.. = (past / 3).max(past - OVERSHOOT) {
                excess += beyond as u128;
                (level, widest) = (level.min(shares.level(task)), widest.max(width(task)));
            }
        }
        if excess == 0 {
            return 0;
        }
        // A task keeps its deficit if it is so heavy that a level lower by that part would not touch it, or if it may
        // use more CPUs than those at the limit, since a move may yet help it.
        let level = level / largest_due * largest_due.saturating_sub(excess);
        let tasks = self.tasks;
        let forgive = |&task: &usize| {
            let due = shares.due(task);
            let lost = if width(task) > widest { 0 } else { due.saturating_sub(shares.due_at(task, level)) };
            self.settle(task, 1, (u128::from(due) * excess / largest_due).min(lost.into()), limit + OVERSHOOT)
        };
        tasks.iter().map(forgive).sum()
    }

    /// Divides `time` among the busy tasks by their dues, and returns what is left. A task that is held at half of the
    /// limit must still beat them, so none is taken past an eighth of it.
    fn refund(&mut self, time: i64) -> i64 {
        let (shares, most) = (self.shares, self.limit / 8);
        let has_room = |account: &Account| time > 0 && account.is_busy && account.urgency < most;
        let due = |task: usize| i128::from(shares.due(task)) + 1;
        let dues: i128 =
            self.tasks.iter().filter(|&&it| has_room(&self.accounts[it])).map(|&it| due(it)).sum();
        let mut rest = time;
        for &task in self.tasks {
            let account = &mut self.accounts[task];
            if has_room(account) {
                let part = ((i128::from(time) * due(task) / dues) as i64).min(most - account.urgency);
                account.add(part);
                rest -= part;
            }
        }
        rest
    }
}
