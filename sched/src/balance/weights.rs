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
const MAX_HALVINGS: i64 = Config::MAX_WEIGHT_DIVISOR.ilog2() as i64;

/// Sets the halvings of every account, with the tasks on these `cpus`. `largest` is a buffer.
pub(super) fn lower(snapshot: &Snapshot, accounts: &mut [Account], cpus: &[CpuId], largest: &mut Vec<i64>) {
    if !snapshot.may_lower {
        return;
    }
    largest.clear();
    largest.resize(snapshot.cpus.len(), i64::MIN);
    for (account, cpu) in accounts.iter().zip(cpus).filter(|(account, _)| account.is_busy) {
        largest[cpu.index()] = largest[cpu.index()].max(account.urgency);
    }
    for (account, cpu) in accounts.iter_mut().zip(cpus) {
        let reference = if account.is_busy { largest[cpu.index()] } else { 0 };
        account.halvings = halvings(reference - account.urgency);
    }
}

/// How many times the weight of a task with this `lead` is halved.
pub(crate) fn halvings(lead: i64) -> u8 {
    ((lead - FREE_LEAD) / HALVING_LEAD).clamp(0, MAX_HALVINGS) as u8
}
