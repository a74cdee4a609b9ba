//! The tree of groups, as promise 4 needs it: what the members of each group weigh, and a task's part of each level.

use lagvisor_abi::KernelPlan;

/// A task or a subgroup that counts in a group for a `part` of a window, from 0 to 1.
pub(super) struct Member {
    pub group: Option<usize>,
    pub weight: f64,
    pub part: f64,
}

/// The shares and the parent of each group. A parent comes before its subgroups.
pub(super) struct Groups(Vec<(f64, Option<usize>)>);

impl Groups {
    pub fn new(plan: &KernelPlan) -> Self {
        Self(
            plan.groups
                .iter()
                .map(|it| (it.spec.shares.to_f64(), it.spec.parent.map(|it| it.index())))
                .collect(),
        )
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The mean weight of each group's members. A subgroup counts for as long as its members do together, up to the
    /// whole window.
    pub fn weights(&self, tasks: impl Iterator<Item = Member>) -> Vec<f64> {
        let mut sums = vec![(0.0, 0.0); self.len()];
        let add = |sums: &mut [(f64, f64)], Member { group, weight, part }| {
            if let Some((weights, parts)) = group.map(|group| &mut sums[group]) {
                (*weights, *parts) = (*weights + weight * part, *parts + part);
            }
        };
        tasks.for_each(|task| add(&mut sums, task));
        for (index, &(weight, group)) in self.0.iter().enumerate().rev() {
            let part = sums[index].1.min(1.0);
            add(&mut sums, Member { group, weight, part });
        }
        sums.into_iter().map(|(weight, _)| weight).collect()
    }

    /// Each group above a task of this `weight` in `group`, innermost first, with the task's part of it when the
    /// members have these `weights`.
    pub fn parts(
        &self,
        group: Option<usize>,
        weight: f64,
        weights: &[f64],
    ) -> impl Iterator<Item = (usize, f64)> {
        let part_of =
            |group: usize, member: f64, part: f64| (group, part * member / weights[group].max(member));
        let up = move |&(group, part): &(usize, f64)| Some(part_of(self.0[group].1?, self.0[group].0, part));
        std::iter::successors(group.map(|group| part_of(group, weight, 1.0)), up)
    }

    /// The weight with which such a task competes with all others.
    pub fn flat_weight(&self, group: Option<usize>, weight: f64, weights: &[f64]) -> f64 {
        self.parts(group, weight, weights).last().map_or(weight, |(top, part)| self.0[top].0 * part)
    }
}
