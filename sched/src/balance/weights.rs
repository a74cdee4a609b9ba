//! Gives each CPU to those of its tasks that are furthest behind, by lowering the weights of the others.
//!
//! ```text
//! weight = w / 2^((lead − 8 ms) / 2 ms)            between w / 1024 and w
//! ```
//!
//! A busy task's *lead* is how far it is ahead of the busy task on its CPU that is furthest behind. A sleeper's is
//! how far it is ahead of its own due. No weight is ever raised, so a sleeper that keeps to its share has at least
//! the part of a CPU that the user's weights give it, whatever the busy tasks owe each other.

use alloc::vec::Vec;

use super::snapshot::{Account, Snapshot};
use crate::{Config, CpuId};

/// A lead that costs nothing. One burst in one period of 10 ms can open nearly this much, and the next close it.
const FREE_LEAD: i64 = 8_000_000;
/// The lead that halves a weight. Two equal tasks then close their gap by 10 ms × ln 2 / (2 × 2 ms) = 1.7 times its
/// size in a period; above 2 they would overshoot by more each time.
const HALVING_LEAD: i64 = 2_000_000;
pub(super) const MAX_HALVINGS: i64 = Config::MAX_WEIGHT_DIVISOR.ilog2() as i64;
/// The most that a task which has just woken adds to the others' leads. It may sleep again at once, and if they were all
/// at their least weights, nothing would favour those of them that are behind. So three halvings are left for that.
const LEAD_ON_WAKEE: i64 = FREE_LEAD + (MAX_HALVINGS - 3) * HALVING_LEAD;

/// Sets the halvings of every account, with each task on the CPU that `cpu_of` gives. `largest` is a buffer.
pub(super) fn lower(
    snapshot: &Snapshot,
    accounts: &mut [Account],
    cpu_of: impl Fn(usize) -> CpuId,
    largest: &mut Vec<[i64; 2]>,
) {
    if !snapshot.may_lower {
        return;
    }
    largest.clear();
    largest.resize(snapshot.cpus.len(), [i64::MIN; 2]);
    for (index, task) in snapshot.tasks.iter().enumerate().filter(|(_, task)| task.busy) {
        let has_just_woken = task.awake_for < snapshot.period * 2;
        let largest = &mut largest[cpu_of(index).index()][usize::from(has_just_woken)];
        *largest = accounts[index].urgency(task).max(*largest);
    }
    for (index, (task, account)) in snapshot.tasks.iter().zip(accounts).enumerate() {
        let reference = match largest[cpu_of(index).index()] {
            _ if !task.busy => 0,
            [i64::MIN, woken] => woken,
            [steady, woken] => woken.clamp(steady, steady + LEAD_ON_WAKEE),
        };
        let lead = reference - account.urgency(task);
        account.halvings = ((lead - FREE_LEAD) / HALVING_LEAD).clamp(0, MAX_HALVINGS) as u8;
    }
}
