//! The promises by name, and the worst breach of each by each task.

use std::collections::BTreeMap;

use lagvisor_abi::{KernelPlan, VmPlan};
use lagvisor_base::units::time;
use lagvisor_report::Violation;
use lagvisor_sched::Mechanism::*;
use lagvisor_sched::{CpuId, Nanos, Switches};

use super::ROUNDING;

/// The most breaches of one promise that are reported for one kernel.
const REPORTED: usize = 8;

/// The promises that one run can check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    BoundedLag,
    BoundedWait,
    NoWaste,
    MachineWideFairness,
}

impl Promise {
    pub const ALL: [Self; 4] =
        [Self::BoundedLag, Self::BoundedWait, Self::NoWaste, Self::MachineWideFairness];

    pub fn name(self) -> &'static str {
        match self {
            Self::BoundedLag => "bounded lag",
            Self::BoundedWait => "bounded wait",
            Self::NoWaste => "no waste",
            Self::MachineWideFairness => "fair across the machine",
        }
    }

    /// What it says, for a newcomer.
    pub fn meaning(self) -> &'static str {
        match self {
            Self::BoundedLag => "a task stays within about a slice of its share of its CPU",
            Self::BoundedWait => "a task waits no longer than the slices and weights on its CPU explain",
            Self::NoWaste => "no CPU idles while a task that may use it waits",
            Self::MachineWideFairness => "busy tasks and VMs stay close to their share of all CPUs",
        }
    }

    /// Whether the mechanisms that it needs are on.
    pub(super) fn is_made_by(self, switches: Switches) -> bool {
        let all = |needed: &[_]| needed.iter().all(|&mechanism| switches.on(mechanism));
        match self {
            Self::BoundedLag | Self::BoundedWait => all(&[LagPlacement, LagClamp, SleepDebt, Tickless]),
            Self::NoWaste => all(&[IdleSearch, WideSearch, IdleClaim, Pull, Push]),
            Self::MachineWideFairness => {
                Self::BoundedLag.is_made_by(switches)
                    && Self::NoWaste.is_made_by(switches)
                    && all(&[VmShares, Rotation, CatchUp])
                    && !switches.on(GlobalQueue)
            }
        }
    }
}

/// Who was wronged, by index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Party {
    Task(usize),
    Vm(usize),
}

/// A figure beyond its bound. Both are in nanoseconds, and have the same sign.
#[derive(Clone, Copy, Debug)]
pub(super) struct Breach {
    pub at: Nanos,
    pub cpu: Option<CpuId>,
    pub value: f64,
    pub bound: f64,
    /// How much the bound grows for each nanosecond that decisions came late.
    pub leeway: f64,
}

impl Breach {
    fn excess(&self) -> f64 {
        (self.value.abs() - self.bound.abs()) / self.leeway
    }
}

pub(super) struct Breaches(BTreeMap<(Promise, Party), Breach>, Nanos);

impl Breaches {
    /// Nothing before `from` is judged.
    pub fn from(from: Nanos) -> Self {
        Self(BTreeMap::new(), from)
    }

    /// Notes `breach`, if it is one.
    #[inline]
    pub fn test(&mut self, promise: Promise, party: Party, breach: Breach) {
        if breach.value.abs() > breach.bound.abs() + ROUNDING && breach.at >= self.1 {
            let worst = self.0.entry((promise, party)).or_insert(breach);
            *worst = if breach.excess() > worst.excess() { breach } else { *worst };
        }
    }

    /// Those that `lateness` does not explain, the worst first within each promise.
    pub fn into_violations(
        self,
        plan: &KernelPlan,
        vms: &[VmPlan],
        lateness: Nanos,
        binding: impl Fn(Promise) -> bool,
    ) -> Vec<Violation> {
        let lateness = lateness.0 as f64;
        let mut breaches: Vec<_> =
            self.0.into_iter().filter(|(_, breach)| breach.excess() > lateness).collect();
        breaches.sort_by(|(_, a), (_, b)| b.excess().total_cmp(&a.excess()));
        let violation = |&((promise, party), breach): &((Promise, Party), Breach)| {
            let task = match party {
                Party::Task(task) => plan.tasks[task].name.clone(),
                Party::Vm(vm) => vms[vm].name.clone(),
            };
            let bound = breach.bound + (lateness * breach.leeway).copysign(breach.value);
            let [value, limit] = [breach.value, bound].map(|nanos| time(Nanos(nanos.abs() as u64)));
            let side = if breach.value > 0.0 { "behind" } else { "ahead of" };
            let what = match (promise, breach.cpu) {
                (Promise::BoundedLag, _) => format!("was {value} {side} its share of its CPU"),
                (Promise::NoWaste, Some(cpu)) => format!("waited for {value} while CPU {} idled", cpu.0),
                (Promise::MachineWideFairness, _) => format!("was {value} {side} its share of the machine"),
                _ => format!("waited for {value}"),
            };
            Violation {
                text: format!(
                    "{}: at {}, {task} {what}; the bound is {limit}",
                    promise.name(),
                    time(breach.at)
                ),
                promise: promise.name().into(),
                task,
                at_ns: breach.at,
                value_ns: breach.value as i64,
                bound_ns: bound as i64,
                binding: binding(promise),
            }
        };
        let of = |promise| breaches.iter().filter(move |((broken, _), _)| *broken == promise).take(REPORTED);
        Promise::ALL.into_iter().flat_map(of).map(violation).collect()
    }
}
