//! Keeps each task's deficit: what it was due, less what it got, within limits.

use alloc::vec::Vec;

use super::shares::Shares;
use super::snapshot::{Account, MOVE_THRESHOLD, Snapshot};

/// The furthest that a task is held to be behind or ahead. Half of it must exceed `TRAILING`, for `limit` to keep every
/// difference that matters. A larger deficit would buy nothing, and would take longer to forget once it cannot be repaid.
const MAX_DEFICIT: i64 = 80_000_000;

/// How much more urgent than some other a task is when it *trails*. The balancer's moves mostly keep it closer than that.
const TRAILING: i64 = MOVE_THRESHOLD * 3 / 2;

/// Overwrites `accounts` with those of the snapshot's tasks, one period later.
pub(super) fn update(snapshot: &Snapshot, shares: &Shares, accounts: &mut Vec<Account>) {
    accounts.clear();
    for (index, task) in snapshot.tasks.iter().enumerate() {
        let mut deficit = task.account.deficit + shares.due(index) as i64 - task.service.0 as i64;
        if !task.busy && deficit < 0 {
            // Time that nobody wanted repays a sleeper's debt too.
            deficit = (deficit + snapshot.cpus[task.cpu.index()].idle.0 as i64)
                .clamp(task.lag.0.min(0) - most(snapshot), 0);
        }
        accounts.push(Account {
            deficit,
            // The task's own queue repays its lag.
            urgency: deficit - task.lag.0,
            is_busy: task.busy,
            rate: snapshot.rate_of(shares.due(index)),
            ..Account::default()
        });
    }
}

/// The limit must hold what one period can add, and the slice of lag that a task may lose when it leaves a queue.
fn most(snapshot: &Snapshot) -> i64 {
    MAX_DEFICIT.max(snapshot.period.0 as i64) + snapshot.longest_slice.0 as i64
}

/// Keeps the urgencies of the busy tasks within the limit.
pub(super) fn forgive(snapshot: &Snapshot, shares: &Shares, accounts: &mut [Account]) {
    for set in shares.competing_sets() {
        [-1, 1].into_iter().for_each(|sign| limit(snapshot, shares, accounts, set, sign));
    }
}

/// Some debts cannot be repaid without idling a CPU, or giving a task more than one. So what the busy tasks of a `set` are
/// behind by beyond the limit, or with a negative `sign` ahead by, is forgiven. Those that are past half of it are forgiven
/// too, in proportion to their dues, or they would all end at the limit and their order would be lost. The rest have been
/// charged for that time, and get it back, or they would drift to the other limit. That takes none past a quarter of this one.
fn limit(snapshot: &Snapshot, shares: &Shares, accounts: &mut [Account], set: &[usize], sign: i64) {
    let (most, due) = (most(snapshot), |task: usize| i128::from(shares.due(task)) + 1);
    let busy = || set.iter().copied().filter(|&task| snapshot.tasks[task].busy);
    // Offsets can give a task a great deal of lag for a moment, which is no reason to forgive it anything.
    let extent =
        |task: usize, account: &Account| sign * account.urgency + (sign * snapshot.tasks[task].lag.0).min(0);
    let (mut excess, mut largest_due, mut other_dues) = (0, 1, 0);
    for task in busy() {
        let own = extent(task, &accounts[task]);
        excess += (own - most).max(0);
        if own > most / 2 {
            largest_due = largest_due.max(due(task));
        } else if own < most / 4 {
            other_dues += due(task);
        }
    }
    if excess == 0 {
        return;
    }
    let forgiven = |task: usize, own: i64| {
        ((i128::from(excess) * due(task) / largest_due) as i64).clamp(own - most, own - most / 2).max(0)
    };
    let total: i64 = busy().map(|task| forgiven(task, extent(task, &accounts[task]))).sum();
    for task in busy() {
        let (own, account) = (extent(task, &accounts[task]), &mut accounts[task]);
        let refund = || ((i128::from(total) * due(task) / other_dues) as i64).min(most / 4 - own);
        let change = sign * if own < most / 4 { refund() } else { -forgiven(task, own) };
        (account.deficit, account.urgency) = (account.deficit + change, account.urgency + change);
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
