//! Keeps each task's deficit: what it was due, less what it got.

use alloc::vec::Vec;

use super::shares::Shares;
use super::snapshot::{Account, MOVE_THRESHOLD, Snapshot};

/// How much more urgent than some other a task is when it *trails*. The balancer's moves mostly keep it closer than that.
const TRAILING: i64 = MOVE_THRESHOLD * 3 / 2;

/// Overwrites `accounts` with those of the snapshot's tasks, one period later.
pub(super) fn update(snapshot: &Snapshot, shares: &Shares, accounts: &mut Vec<Account>) {
    accounts.clear();
    for (index, task) in snapshot.tasks.iter().enumerate() {
        let mut deficit = task.account.deficit + shares.due(index) as i64 - task.service.0 as i64;
        if !task.busy && deficit < 0 {
            // Time that nobody wanted repays a sleeper's debt too.
            let idle = if task.throttled { 0 } else { snapshot.cpus[task.cpu.index()].idle.0 as i64 };
            deficit = (deficit + idle).clamp(task.lag.0.min(0) - snapshot.limit(), 0);
        }
        accounts.push(Account {
            deficit,
            // The task's own queue repays its lag.
            urgency: deficit - task.lag.0,
            is_busy: task.busy,
            rate: snapshot.rate_of(shares.due(index)),
            level: shares.level(index).checked_ilog2().unwrap_or(0) as u8,
            ..Account::default()
        });
    }
    // A group is no smaller for having a member that cannot use its part.
    for (set, _) in shares.competing_sets().filter(|_| !snapshot.groups.is_empty()) {
        for (task, due) in shares.unlimited_dues(set).filter(|&(task, _)| snapshot.tasks[task].busy) {
            accounts[task].rate = snapshot.rate_of(due);
        }
    }
}

/// Marks the busy tasks that could take another's CPU, and those that could lose theirs.
pub(super) fn compare(accounts: &mut [Account]) {
    let urgencies = || accounts.iter().filter(|account| account.is_busy).map(|account| account.urgency);
    let (Some(least), Some(most)) = (urgencies().min(), urgencies().max()) else { return };
    for account in accounts.iter_mut().filter(|account| account.is_busy) {
        account.trails = account.urgency - least > TRAILING;
        account.leads = most - account.urgency > MOVE_THRESHOLD;
    }
}
