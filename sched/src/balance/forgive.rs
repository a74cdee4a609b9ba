//! Keeps the urgencies of the busy tasks within a limit. Some debts cannot be repaid without idling a CPU, or giving a
//! task more than one, so what passes the limit is forgiven. That time was not really there to divide, and so the
//! other tasks' dues are set right by it.

use alloc::vec::Vec;

use super::shares::Shares;
use super::snapshot::{Account, Snapshot};

/// Applies the limit to leads and then to deficits, in each set of tasks that compete. `others` is a buffer.
///
/// Each task that is past half of the limit is forgiven too, the same part of its due, or they would all end at the limit
/// and their order would be lost. But one that may use more CPUs than those at the limit is not, since a move may yet help.
pub(super) fn forgive(
    snapshot: &Snapshot,
    shares: &Shares,
    accounts: &mut [Account],
    others: &mut Vec<usize>,
) {
    let (limit, width) = (snapshot.limit(), |task: usize| snapshot.tasks[task].mask.list.len());
    let due = |task: usize| i128::from(shares.due(task).max(1));
    for ((set, cpus), sign) in shares.competing_sets().flat_map(|set| [(set, -1), (set, 1)]) {
        // Offsets can give a task a great deal of lag for a moment, which is no reason to forgive it anything.
        let extent =
            |task: usize, it: &Account| sign * it.urgency + (sign * snapshot.tasks[task].lag.0).min(0);
        let (mut excess, mut widest, mut largest_due) = (0, 0, 1);
        for &task in set.iter().filter(|&&task| snapshot.tasks[task].busy) {
            let extent = extent(task, &accounts[task]);
            if extent > limit {
                (excess, widest) = (excess + i128::from(extent - limit), widest.max(width(task)));
            }
            if extent >= limit / 2 {
                largest_due = largest_due.max(due(task));
            }
        }
        if excess == 0 {
            continue;
        }

        let mut forgiven = 0;
        others.clear();
        for &task in set.iter().filter(|&&task| snapshot.tasks[task].busy) {
            let extent = extent(task, &accounts[task]);
            if extent < limit / 2 {
                others.push(task);
            } else if width(task) <= widest {
                let part =
                    ((excess * due(task) / largest_due) as i64).clamp(extent - limit, extent - limit / 2);
                accounts[task].add(-sign * part);
                forgiven += sign * part;
            }
        }

        // With more busy tasks than CPUs, one of them could mostly have had a lead's time, and must go on claiming it.
        if sign < 0 && set.iter().filter(|&&task| snapshot.tasks[task].busy).count() > cpus {
            continue;
        }
        // The time may have been a sleeper's, which nothing records, or a move may yet repay it. So it counts for the
        // others only if they are, on average, a quarter of the limit to the other side.
        let changes = || shares.changes(others, forgiven);
        let room = |task: usize| i128::from(accounts[task].urgency + sign * limit / 4);
        if changes().map(|(task, change)| i128::from(change) * room(task)).sum::<i128>() < 0 {
            changes().for_each(|(task, change)| accounts[task].add(change));
        }
    }
}
