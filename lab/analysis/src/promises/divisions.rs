//! The ways to divide one window of promise 4 among the busy tasks, beside max-min over all of it. Each is fair, and
//! they differ only where other tasks have taken time. A rate is a part of a CPU.

use super::bursts::Part;
use super::max_min::{self, Claim};
use super::state::Mask;

/// The mean of the max-min rates in each of these `parts`.
pub(super) fn in_parts(claims: &[Claim], masks: &[Mask], parts: &[Part]) -> Vec<f64> {
    let mut means = vec![0.0; claims.len()];
    for (time, free) in parts {
        let rates = max_min::rates(claims, masks, free);
        means.iter_mut().zip(rates).for_each(|(mean, rate)| *mean += rate * time);
    }
    means
}

/// The window's `rates` at the level that gives this `total`. Bursts that come together leave CPUs idle at other
/// times, so the instants may add up to less than the window.
pub(super) fn with_total(claims: &[Claim], rates: &[f64], mut total: f64) -> Vec<f64> {
    let level_of = |index: usize| rates[index] / claims[index].weight;
    let mut order = Vec::from_iter(0..claims.len());
    order.sort_by(|&a, &b| level_of(a).total_cmp(&level_of(b)));
    let (mut lowered, mut weight) = (rates.to_vec(), claims.iter().map(|claim| claim.weight).sum::<f64>());
    for index in order {
        let own = claims[index].weight;
        lowered[index] = rates[index].min(total * own / weight.max(own));
        (total, weight) = (total - lowered[index], weight - own);
    }
    lowered
}

/// The max-min rates if the fair `sleepers` ask for what they took, anywhere in their masks. Also returns by how much
/// they have together exceeded their own shares.
pub(super) fn with_sleepers(
    claims: &[Claim],
    sleepers: &[Claim],
    masks: &[Mask],
    capacities: &[f64],
) -> (Vec<f64>, f64) {
    let mut all = Vec::from_iter(claims.iter().map(|&claim| (claim, false)));
    all.extend(sleepers.iter().map(|&claim| (claim, true)));
    all.sort_by_key(|(claim, _)| claim.mask);
    let rates = max_min::rates(&Vec::from_iter(all.iter().map(|it| it.0)), masks, capacities);
    let (mut busy_rates, mut excess) = (Vec::with_capacity(claims.len()), 0.0);
    for ((claim, is_sleeper), rate) in all.into_iter().zip(rates) {
        if is_sleeper { excess += claim.limit - rate } else { busy_rates.push(rate) }
    }
    (busy_rates, excess)
}
