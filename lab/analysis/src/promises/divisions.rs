//! The ways to divide one window of promise 4 among the busy tasks, beside max-min over all of it. Each is fair, and
//! they differ only where other tasks have taken time. A rate is a part of a CPU.

use super::bursts::Part;
use super::max_min::{self, Claim};
use super::state::Mask;

/// How often each part is divided anew to even out a division. The result is a possible schedule after any number.
const ROUNDS: usize = 2;

/// A division of each part of a window.
pub(super) struct Division {
    /// Each task's rate over the window, and in each part.
    pub rates: Vec<f64>,
    in_parts: Vec<Vec<f64>>,
}

impl Division {
    /// Max-min in each part by itself.
    pub fn new(claims: &[Claim], masks: &[Mask], parts: &[Part]) -> Self {
        let in_parts = Vec::from_iter(parts.iter().map(|(_, free)| max_min::rates(claims, masks, free)));
        let mean =
            |task: usize| parts.iter().zip(&in_parts).map(|((time, _), rates)| time * rates[task]).sum();
        Self { rates: (0..claims.len()).map(mean).collect(), in_parts }
    }

    /// The rates under max-min over all the `parts` together: each is divided in turn, given what the others have given.
    /// Unlike max-min over the window's capacities, this never needs a task to be on two CPUs at once.
    pub fn even_out(mut self, claims: &[Claim], masks: &[Mask], parts: &[Part]) -> Vec<f64> {
        let mut claims = claims.to_vec();
        for _ in 0..ROUNDS {
            for ((time, free), own) in parts.iter().zip(&mut self.in_parts) {
                for (task, claim) in claims.iter_mut().enumerate() {
                    claim.had = (self.rates[task] / time - own[task]).max(0.0);
                }
                *own = max_min::rates(&claims, masks, free);
                for (task, claim) in claims.iter().enumerate() {
                    self.rates[task] = (claim.had + own[task]) * time;
                }
            }
        }
        self.rates
    }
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

#[cfg(test)]
mod tests {
    use lagvisor_sched::CpuId;

    use super::*;

    fn masks(lists: &[&[usize]]) -> Vec<Mask> {
        let mask = |cpus: &&[usize]| Mask {
            set: cpus.iter().map(|&it| CpuId::from_index(it)).collect(),
            cpus: cpus.to_vec(),
        };
        lists.iter().map(mask).collect()
    }

    fn assert_near(rates: &[f64], expected: &[f64]) {
        let is_near = rates.iter().zip(expected).all(|(rate, due)| (rate - due).abs() < 1e-9);
        assert!(is_near && rates.len() == expected.len(), "{rates:?}");
    }

    /// For half of the time there is a CPU for each task, and for the other half one for all three.
    #[test]
    fn a_task_that_has_had_a_whole_cpu_gives_way_in_the_other_parts() {
        let (masks, claims) =
            (masks(&[&[0, 1, 2]]), [1.0, 4.0, 5.0].map(|weight| Claim::new(weight, 1.0, 0)));
        let parts = [(0.5, vec![1.0; 3]), (0.5, vec![1.0, 0.0, 0.0])];
        let division = Division::new(&claims, &masks, &parts);
        assert_near(&division.rates, &[0.55, 0.7, 0.75]);
        assert_near(&division.even_out(&claims, &masks, &parts), &[0.5, 1.5 * 4.0 / 9.0, 1.5 * 5.0 / 9.0]);
    }

    #[test]
    fn a_sleeper_is_placed_where_it_costs_the_poorest_task_least() {
        let masks = masks(&[&[0], &[1], &[0, 1]]);
        let claims = [Claim::new(1.0, 1.0, 0), Claim::new(1.0, 1.0, 1)];
        let (rates, excess) = with_sleepers(&claims, &[Claim::new(1.0, 0.5, 2)], &masks, &[1.0, 1.0]);
        assert_near(&[rates[0], rates[1], excess], &[0.75, 0.75, 0.0]);
        let (_, excess) = with_sleepers(&claims, &[Claim::new(1.0, 1.0, 2)], &masks, &[1.0, 1.0]);
        assert_near(&[excess], &[1.0 / 3.0]);
    }
}
