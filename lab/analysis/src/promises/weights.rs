//! Ties promises 1 and 2 to the weights that the user set.
//!
//! Both are judged in the weights that tasks have on their queues, which the scheduler may change. So this checks
//! how far: no weight is raised, and none is divided by more than [`MAX_DIVISOR`].

use lagvisor_abi::{KernelPlan, Role, Step, TaskPlan};
use lagvisor_sched::{GroupId, Mechanism, Nanos};

use super::breach::{Breach, Breaches, Kind, Party};

const MAX_DIVISOR: f64 = 1024.0;
/// Weights are rounded down to whole multiples of this.
const UNIT: f64 = 1.0 / 1024.0;

pub(super) struct Weights {
    /// The least and the most that each task's weight can be by the user's settings. A task in a group has the
    /// least while all the others are active, and the most while none is.
    ranges: Vec<(f64, f64)>,
    /// Whether each task's weight is a part of a group's shares.
    is_grouped: Vec<bool>,
}

impl Weights {
    pub fn new(plan: &KernelPlan) -> Self {
        let group_of =
            |task: &TaskPlan| task.spec.group.filter(|_| plan.config.switches.on(Mechanism::VmShares));
        let shares = |group: GroupId| plan.groups[group.index()].spec.shares.to_f64();
        // The most that the members of each group can weigh together.
        let mut totals = vec![0.0; plan.groups.len()];
        let subgroups = plan.groups.iter().map(|group| (group.spec.parent, group.spec.shares.to_f64()));
        let members =
            plan.tasks.iter().map(|task| (task.spec.group, own_weights(plan, task).fold(0.0, f64::max)));
        for (group, weight) in members.chain(subgroups) {
            group.inspect(|group| totals[group.index()] += weight);
        }
        let range = |task: &TaskPlan| {
            let own = task.spec.weight.to_f64();
            let lightest =
                if group_of(task).is_some() { own_weights(plan, task).fold(own, f64::min) } else { own };
            let scale =
                |(least, _), group: GroupId| (least * shares(group) / totals[group.index()], shares(group));
            plan.ancestry(group_of(task)).fold((lightest, own), scale)
        };
        let is_grouped = plan.tasks.iter().map(|task| group_of(task).is_some()).collect();
        Self { ranges: plan.tasks.iter().map(range).collect(), is_grouped }
    }

    /// A thread sets its own weight.
    pub fn set(&mut self, task: usize, weight: f64) {
        if !self.is_grouped[task] {
            self.ranges[task] = (weight, weight);
        }
    }

    /// Judges the `weight` with which `task` competes on its queue.
    #[inline]
    pub fn judge(&self, at: Nanos, task: usize, weight: f64, breaches: &mut Breaches) {
        let (least, most) = self.ranges[task];
        if weight > most {
            breaches.test(Party::Task(task), Breach::new(Kind::Weight, at, weight / most, 1.0));
        } else if weight * MAX_DIVISOR < least {
            let divisor = least / (weight + UNIT);
            breaches.test(Party::Task(task), Breach::new(Kind::Weight, at, -divisor, MAX_DIVISOR));
        }
    }
}

/// The weight that a task begins with, and those that its steps set if it is in a group.
fn own_weights<'a>(plan: &'a KernelPlan, task: &TaskPlan) -> impl Iterator<Item = f64> + use<'a> {
    let steps = match task.role {
        Role::Thread { program, .. } if task.spec.group.is_some() => {
            &plan.programs[program as usize].steps[..]
        }
        _ => &[],
    };
    let set =
        steps.iter().filter_map(|step| if let Step::Weight(weight) = step { Some(*weight) } else { None });
    set.chain([task.spec.weight]).map(|weight| weight.to_f64())
}
