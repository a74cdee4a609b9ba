//! Ties promises 1 and 2 to the weights that the user set.
//!
//! Both are judged in the weights that tasks have on their queues, which the scheduler may change. So this checks
//! how far: no weight is raised, and none is divided by more than [`MAX_DIVISOR`], or at all on a single CPU.

use lagvisor_abi::{KernelPlan, VmPlan};
use lagvisor_sched::{Mechanism, Nanos};

use super::breach::{Breach, Breaches, Kind, Party};

const MAX_DIVISOR: f64 = 1024.0;
/// Weights are rounded down to whole multiples of this.
const UNIT: f64 = 1.0 / 1024.0;

pub(super) struct Weights {
    /// The least and the most that each task's weight can be by the user's settings. A VM's task has the least
    /// while all its siblings are active, and the most while none is.
    ranges: Vec<(f64, f64)>,
    max_divisor: f64,
}

impl Weights {
    pub fn new(plan: &KernelPlan, vms: &[VmPlan]) -> Self {
        let specs = || plan.tasks.iter().map(|task| &task.spec);
        let mut totals = vec![0.0; vms.len()];
        for spec in specs() {
            if let Some(vm) = spec.group {
                totals[vm.index()] += spec.weight.to_f64();
            }
        }
        let ranges = specs().map(|spec| {
            let weight = spec.weight.to_f64();
            match spec.group.filter(|_| plan.config.switches.on(Mechanism::VmShares)) {
                Some(vm) => {
                    let shares = vms[vm.index()].group.shares.to_f64();
                    (shares * weight / totals[vm.index()], shares)
                }
                None => (weight, weight),
            }
        });
        let max_divisor = if plan.topology.cpu_count() > 1 { MAX_DIVISOR } else { 1.0 };
        Self { ranges: ranges.collect(), max_divisor }
    }

    /// A thread sets its own weight.
    pub fn set(&mut self, task: usize, weight: f64) {
        self.ranges[task] = (weight, weight);
    }

    /// Judges the `weight` with which `task` competes on its queue.
    #[inline]
    pub fn judge(&self, at: Nanos, task: usize, weight: f64, breaches: &mut Breaches) {
        let (least, most) = self.ranges[task];
        if weight > most {
            breaches.test(Party::Task(task), Breach::new(Kind::Weight, at, weight / most, 1.0));
        } else if weight * self.max_divisor < least {
            let divisor = least / (weight + UNIT);
            breaches.test(Party::Task(task), Breach::new(Kind::Weight, at, -divisor, self.max_divisor));
        }
    }
}
