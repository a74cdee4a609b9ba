//! Keeps each task's deficit: what it was due, less what it got, within limits.

use alloc::vec::Vec;

use super::shares::Shares;
use super::snapshot::{Account, MOVE_THRESHOLD, Snapshot, TaskSample};

/// The most periods for which a task stays where it is after a move that did not help. A task that runs from a burst can
/// arrive just ahead of each next one. So it stays for 1, 3 and then this many periods, which no rhythm can match.
const MAX_BACKOFF: u8 = 7;

/// For this many periods after a throttle a task is due no more than its quota. One that has waited for longer is starved.
const LIMITED_FOR: u8 = 4;

/// Overwrites `accounts` with those of the snapshot's tasks, one period later.
pub(super) fn update(snapshot: &Snapshot, shares: &Shares, accounts: &mut Vec<Account>) {
    accounts.clear();
    accounts.extend(
        snapshot.tasks.iter().enumerate().map(|(index, task)| next(snapshot, task, shares.due(index))),
    );
}

fn next(snapshot: &Snapshot, task: &TaskSample, due: u64) -> Account {
    let (last, service, limit) = (&task.account, task.service.0 as i64, snapshot.max_deficit());
    let mut account = Account {
        deficit: last.deficit + due as i64 - service,
        lost: last.lost,
        stays: last.stays.saturating_sub(1),
        backoff: last.backoff,
        limited: if task.throttled { LIMITED_FOR } else { last.limited.saturating_sub(1) },
        rate: snapshot.rate_of(due),
        ..Account::default()
    };
    if !task.busy && account.deficit < 0 {
        // Time that nobody wanted repays a sleeper's debt too.
        account.deficit = (account.deficit + snapshot.cpus[task.cpu.index()].idle.0 as i64).min(0);
    }
    if !task.busy && account.deficit > MOVE_THRESHOLD {
        // A sleeper does not collect what it is owed. If that kept, it would come first whenever it had to wait.
        // It must end below the threshold, or it would be taken to be behind for good.
        account.deficit -= (account.deficit - MOVE_THRESHOLD * 7 / 8) / 8;
    }
    // Offsets can give it a great deal of lag for a moment, which is no reason to forgive it anything.
    account.deficit = account.deficit.max(task.lag.0.min(0) - limit);
    if task.busy {
        // At the limit it is due no more than it gets, and any wait is a loss.
        let loss = if account.behind(task) < limit { due } else { task.wanted.0 } as i64 - service;
        account.lost = (last.lost + loss).clamp(0, MOVE_THRESHOLD);
        if last.moved_to == Some(task.cpu) {
            let has_helped = loss <= snapshot.period.0 as i64 / 16;
            account.backoff = if has_helped { 0 } else { (2 * last.backoff + 1).min(MAX_BACKOFF) };
            account.stays = account.backoff;
        }
    }
    account
}

/// Keeps tasks from reaching a limit together, where the differences between them would be lost. Tasks drift in
/// proportion to what they are due, and are moved back in that proportion, by no more than they were due.
pub(super) fn remove_drift(snapshot: &Snapshot, shares: &Shares, accounts: &mut [Account]) {
    let (limit, due) = (snapshot.max_deficit(), |index| i128::from(shares.due(index)) + 1);
    let all = snapshot.tasks.iter().zip(&*accounts).filter(|(task, _)| task.busy);
    let total: i64 = all.map(|(task, account)| account.behind(task)).sum();
    for set in shares.competing_sets() {
        let busy = || set.iter().copied().filter(|&index| snapshot.tasks[index].busy);
        let behind = |accounts: &[Account], index: usize| accounts[index].behind(&snapshot.tasks[index]);

        // What one task lacks another had, so deficits sum to zero, except that tasks take theirs along when they
        // end or sleep. A mean within the threshold stays, because it may be what starts a move. So does what another
        // set has had of this one's CPUs, which is no part of the total.
        let sum: i64 = busy().map(|index| behind(accounts, index)).sum();
        let allowed = MOVE_THRESHOLD * busy().count() as i64;
        let drift = i128::from((sum - sum.clamp(-allowed, allowed)).clamp(total.min(0), total.max(0)));
        let dues: i128 = busy().map(due).sum();
        for index in busy().filter(|_| drift != 0) {
            // If many light tasks cannot repay, this would otherwise drive a few heavy ones to the other limit.
            let behind = behind(accounts, index);
            let (least, most) = ((behind - limit / 2).min(0), (behind + limit / 2).max(0));
            accounts[index].deficit -=
                ((drift.clamp(-dues, dues) * due(index) / dues) as i64).clamp(least, most);
        }

        // Some debts cannot be repaid without idling a CPU, or giving a task more than one. So the tasks that are
        // past half of a limit are moved back together, once one of them is past seven eighths, and none by more
        // than that one. A task that is left out then differs from it by enough for a move, with what its groups add.
        let behind = |accounts: &[Account], index: usize| {
            behind(accounts, index) + snapshot.tasks[index].account.of_groups
        };
        for sign in [-1, 1] {
            let far =
                || busy().map(|index| (sign * behind(accounts, index), index)).filter(|it| it.0 >= limit / 2);
            let (Some((least, nearest)), Some((largest, furthest))) = (far().min(), far().max()) else {
                continue;
            };
            let drift = i128::from((least - limit / 2).min(largest - limit * 7 / 8)).min(due(furthest));
            for index in busy().filter(|_| nearest != furthest && drift > 0) {
                if sign * behind(accounts, index) >= limit / 2 {
                    accounts[index].deficit -=
                        sign * (drift * due(index).min(due(furthest)) / due(furthest)) as i64;
                }
            }
        }
    }
}
