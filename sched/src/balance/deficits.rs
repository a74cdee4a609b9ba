//! Keeps each task's deficit: what it was due, less what it got, within limits.

use alloc::vec::Vec;

use super::shares::Shares;
use super::snapshot::{Account, MOVE_THRESHOLD, Snapshot};

/// The furthest that a task is held to be behind or ahead. Half of it must exceed `TRAILING`, for `limit` to keep every
/// difference that matters. A larger deficit would buy nothing, and would take longer to forget once it cannot be repaid.
const MAX_DEFICIT: i64 = 80_000_000;

/// How much more urgent than some other a task is when it *trails*. The balancer's moves mostly keep it closer than that.
const TRAILING: i64 = MOVE_THRESHOLD * 3 / 2;

/// A task that is due a whole CPU loses time in lumps, and one lump would look like a far lower level. So a deficit may
/// pass the limit by this much, and a third of what is past it is forgiven in each period.
const OVERSHOOT: i64 = 6_000_000;

/// Overwrites `accounts` with those of the snapshot's tasks, one period later.
pub(super) fn update(snapshot: &Snapshot, shares: &Shares, accounts: &mut Vec<Account>) {
    accounts.clear();
    for (index, task) in snapshot.tasks.iter().enumerate() {
        let mut deficit = task.account.deficit + shares.due(index) as i64 - task.service.0 as i64;
        if !task.busy && deficit < 0 {
            // Time that nobody wanted repays a sleeper's debt too.
            let idle = if task.throttled { 0 } else { snapshot.cpus[task.cpu.index()].idle.0 as i64 };
            deficit = (deficit + idle).clamp(task.lag.0.min(0) - most(snapshot), 0);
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
    for set in shares.competing_sets() {
        let level = set.iter().map(|&task| shares.level(task)).max().unwrap_or(0);
        for &task in set.iter().filter(|&&task| snapshot.tasks[task].busy) {
            accounts[task].rate = snapshot.rate_of(shares.due_at(task, level));
        }
    }
}

/// The limit must hold what one period can add, and the slice of lag that a task may lose when it leaves a queue.
fn most(snapshot: &Snapshot) -> i64 {
    MAX_DEFICIT.max(snapshot.period.0 as i64) + snapshot.longest_slice.0 as i64
}

/// Keeps the urgencies of the busy tasks within the limit.
pub(super) fn forgive(snapshot: &Snapshot, shares: &Shares, accounts: &mut [Account]) {
    // A task that is held at half of the limit must still beat those that are refunded.
    let ceiling = most(snapshot) / 8;
    for set in shares.competing_sets() {
        limit(snapshot, shares, accounts, set, -1);
        let forgiven = limit(snapshot, shares, accounts, set, 1);
        // The others have been charged for that time, and get it back, or they would drift to the limit of a lead.
        let rest = refund(shares, accounts, set, forgiven, ceiling);
        refund(shares, accounts, set, rest, ceiling);
    }
}

/// Divides `time` by their dues among the busy tasks of a `set`, up to an urgency of `most`. Returns what is left.
fn refund(shares: &Shares, accounts: &mut [Account], set: &[usize], time: i64, most: i64) -> i64 {
    let has_room = |account: &Account| time > 0 && account.is_busy && account.urgency < most;
    let due = |task: usize| i128::from(shares.due(task)) + 1;
    let dues: i128 = set.iter().filter(|&&task| has_room(&accounts[task])).map(|&task| due(task)).sum();
    let mut rest = time;
    for &task in set {
        let account = &mut accounts[task];
        if has_room(account) {
            let part = ((i128::from(time) * due(task) / dues) as i64).min(most - account.urgency);
            account.add(part);
            rest -= part;
        }
    }
    rest
}

/// Some debts cannot be repaid without idling a CPU, or giving a task more than one. So what the busy tasks of a `set` are
/// behind by beyond the limit, or with a negative `sign` ahead by, is forgiven. Returns how much.
///
/// Those that are past half of the limit are forgiven too, or they would all end there and their order would be lost.
/// Each is forgiven the same part of its due. But no deficit is, of a task so heavy that a lower level would not touch it,
/// or of one that may use more CPUs than those at the limit, since a move may yet help it.
fn limit(snapshot: &Snapshot, shares: &Shares, accounts: &mut [Account], set: &[usize], sign: i64) -> i64 {
    let (most, overshoot) = (most(snapshot), if sign > 0 { OVERSHOOT } else { 0 });
    // Offsets can give a task a great deal of lag for a moment, which is no reason to forgive it anything.
    let extent = |task: usize, account: &Account| {
        if account.is_busy { sign * account.urgency + (sign * snapshot.tasks[task].lag.0).min(0) } else { 0 }
    };
    let (mut excess, mut largest_due, mut least_due, mut level) = (0, 0, u64::MAX, u128::MAX);
    let (width, mut widest) = (|task: usize| snapshot.tasks[task].mask.list.len(), 0);
    for &task in set.iter().filter(|&&task| extent(task, &accounts[task]) > most / 2) {
        let (past, due) = (extent(task, &accounts[task]) - most, shares.due(task));
        let beyond = (past / 3).max(past - overshoot);
        largest_due = largest_due.max(due);
        if beyond > 0 {
            widest = widest.max(width(task));
            (excess, least_due, level) =
                (excess + beyond as u128, least_due.min(due), level.min(shares.level(task)));
        }
    }
    if excess == 0 {
        return 0;
    }
    // A light task's excess can be many times its due. The others may keep as many times theirs, but must not lose it.
    let whole = u128::from(if sign > 0 { largest_due } else { least_due }).max(1);
    let level = level / whole * whole.saturating_sub(excess);
    let forgive = |&task: &usize| {
        let at_most = match sign {
            ..0 => most as u64,
            _ if width(task) > widest => 0,
            _ => shares.due(task).saturating_sub(shares.due_at(task, level)),
        };
        let part = (u128::from(shares.due(task)) * excess / whole).min(at_most.into());
        let own = extent(task, &accounts[task]);
        let forgiven = (part as i64).clamp(own - most - overshoot, own - most / 2).max(0);
        accounts[task].add(-sign * forgiven);
        forgiven
    };
    set.iter().map(forgive).sum()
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
