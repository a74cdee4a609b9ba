//! Keeps count between *equals*: tasks of one mask, group and weight that were runnable for the whole period.
//!
//! The limits of a deficit treat each task by itself, and so can forgive one of two equals what it has had of the other.
//! But equals can always repay each other, by changing places. So that difference is kept beside their deficits, and one
//! that *trails* another is the first to be helped.

use alloc::vec::Vec;

use super::snapshot::{Account, MOVE_THRESHOLD, Snapshot, TaskSample};

/// The usual moves keep equals closer than this.
const TRAILING: i64 = 2 * MOVE_THRESHOLD;

/// Call this once the limits have been applied to `accounts`. `tasks` is a buffer.
pub(super) fn keep_differences(snapshot: &Snapshot, accounts: &mut [Account], tasks: &mut Vec<usize>) {
    let (samples, limit) = (&snapshot.tasks, snapshot.max_deficit());
    let is_far = |(task, account): (&TaskSample, &Account)| {
        task.account.of_equals != 0 || account.behind(task).abs() >= limit / 2
    };
    if !samples.iter().zip(&*accounts).any(is_far) {
        return;
    }
    let kind = |&task: &usize| (samples[task].mask.id, samples[task].group, samples[task].weight);
    tasks.clear();
    tasks.extend(
        (0..samples.len()).filter(|&it| samples[it].busy && samples[it].awake_for >= snapshot.period),
    );
    tasks.sort_unstable_by_key(kind);
    for equals in tasks.chunk_by(|a, b| kind(a) == kind(b)) {
        // What its deficit has been credited with in this period, less what it was still to get from earlier ones.
        let credit = |accounts: &[Account], task: usize| {
            let TaskSample { account: last, service, .. } = &samples[task];
            accounts[task].deficit - last.deficit + service.0 as i64 - last.of_equals
        };
        let mean = equals.iter().map(|&task| credit(accounts, task)).sum::<i64>() / equals.len() as i64;
        let usual =
            equals.iter().map(|&task| samples[task].service.0 as i64).sum::<i64>() / equals.len() as i64;
        let mut least = i64::MAX;
        for &task in equals {
            let (owed, account) = (mean - credit(accounts, task), &mut accounts[task]);
            // It may get all that it is due, and still lose to an equal that gets more.
            if let TaskSample { account: last @ Account { trails: true, .. }, service, .. } = &samples[task] {
                account.lost = account.lost.max((last.lost + usual - service.0 as i64).min(MOVE_THRESHOLD));
            }
            if (account.behind(&samples[task]) + owed).abs() < limit / 2 {
                account.deficit += owed;
            } else {
                account.of_equals = owed.clamp(-limit, limit);
            }
            least = least.min(account.urgency(&samples[task]));
        }
        for &task in equals {
            accounts[task].trails = accounts[task].urgency(&samples[task]) - least > TRAILING;
        }
    }
}
