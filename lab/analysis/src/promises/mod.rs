//! Checks the scheduler's promises from a run's events alone. docs/scheduler.md derives each bound.
//!
//! Nothing here shares arithmetic with the scheduler. That works in integers and virtual runtimes; this
//! works in floating point, against an ideal fluid share, and finds max-min shares by another algorithm.
//! Promise 5 compares two runs, so no single run can check it.

mod breach;
mod fair;
mod fluid;
mod max_min;
mod waste;

use breach::Breaches;
pub use breach::Promise;
use fair::Fair;
use fluid::Fluid;
pub use fluid::Standing;
use lagvisor_abi::{Clock, Entry, KernelPlan, Plan, Record, Role, Source, Step};
use lagvisor_report::{Verdict, Violation};
use lagvisor_sched::{Event, Mechanism, Nanos, Policy, TaskId};
use waste::Waste;

/// What is allowed for rounding, in nanoseconds.
const ROUNDING: f64 = 100.0;
/// A guest's timers come late by what its host does on the way, which it cannot tell from its own time.
const GUEST_LATENESS: Nanos = Nanos::micros(100);

/// What a run's check has found.
pub struct Outcome {
    /// Whether each promise was made and kept.
    pub promises: Vec<Verdict>,
    /// The worst breaches of each promise.
    pub violations: Vec<Violation>,
    /// For the host and then each guest, the least and the most lag of each task that was ever runnable.
    pub lags: Vec<Vec<Option<(i64, i64)>>>,
    /// Why nothing could be checked, if so.
    pub unchecked: Option<String>,
}

/// Follows one run.
pub struct Checker<'a> {
    plan: &'a Plan,
    /// On the real clock, the warm-up is not judged: QEMU is still translating the code.
    from: Nanos,
    /// For the host, and then each guest.
    kernels: Vec<(Fluid, Breaches)>,
    waste: Waste,
    fair: Fair,
    /// On the real clock, the latest that any decision of each kernel came.
    lateness: Vec<Nanos>,
    /// The records that each kernel lost.
    lost: Vec<u64>,
}

impl<'a> Checker<'a> {
    /// Lags before `warmup` are checked, but left out of the ranges.
    pub fn new(plan: &'a Plan, warmup: Nanos) -> Self {
        let kick = if plan.host.clock == Clock::Modelled { plan.host.costs.kick } else { Nanos::ZERO };
        let from = if plan.host.clock == Clock::Real { warmup } else { Nanos::ZERO };
        let follow = |kernel: &KernelPlan, lateness: Nanos| {
            (Fluid::new(kernel, longest_slice(kernel), lateness.0 as f64, warmup), Breaches::from(from))
        };
        let guests = plan.vms.iter().map(|vm| follow(&vm.guest.kernel, kick + GUEST_LATENESS));
        Self {
            plan,
            from,
            kernels: [follow(&plan.host, kick)].into_iter().chain(guests).collect(),
            waste: Waste::new(&plan.host, kick * 2),
            fair: Fair::new(plan, longest_slice(&plan.host)),
            lateness: vec![Nanos::ZERO; 1 + plan.vms.len()],
            lost: vec![0; 1 + plan.vms.len()],
        }
    }

    /// Takes a record whose task and CPU exist.
    #[inline]
    pub fn observe(&mut self, source: Source, &Record { at, cpu, ref entry }: &Record) {
        let (fluid, breaches) = &mut self.kernels[source.index()];
        match *entry {
            Entry::Sched(Event::Acted { .. }) => {}
            Entry::Sched(ref event) => {
                fluid.observe(at, cpu, event, breaches);
                if source == Source::Host {
                    self.waste.observe(at, cpu, event, breaches);
                    self.fair.observe(at, cpu, event, breaches);
                }
            }
            Entry::Step { task, index } if source == Source::Host => {
                let Role::Thread { program, .. } = self.plan.host.tasks[task.index()].role else { return };
                match self.plan.host.programs[program as usize].steps.get(index as usize) {
                    Some(Step::Weight(weight)) => self.fair.set_weight(at, task, *weight, breaches),
                    Some(Step::Cpus(cpus)) => {
                        self.waste.set_cpus(task, cpus);
                        self.fair.set_cpus(at, task, cpus, breaches);
                    }
                    _ => {}
                }
            }
            Entry::Late(late) => {
                self.lateness[source.index()] = self.lateness[source.index()].max(late.min(at - self.from))
            }
            Entry::Lost(count) => self.lost[source.index()] = self.lost[source.index()].saturating_add(count),
            _ => {}
        }
    }

    /// The lag of a task as of its queue's last event, with its bounds. On no queue, what it keeps.
    pub fn standing(&self, source: Source, task: TaskId) -> Standing {
        self.kernels[source.index()].0.standing(task.index())
    }

    /// Ends the run at `end`. A `baseline` makes no promise, whatever its switches.
    pub fn finish(mut self, end: Nanos, baseline: bool) -> Outcome {
        self.waste.finish(end, &mut self.kernels[0].1);
        self.fair.check(end, &mut self.kernels[0].1);
        let host = &self.plan.host;
        let is_made = |promise: Promise| {
            host.policy == Policy::LAGVISOR.name && !baseline && promise.is_made_by(host.config.switches)
        };
        let plans = [host].into_iter().chain(self.plan.vms.iter().map(|vm| &vm.guest.kernel));

        let (mut violations, mut lags) = (Vec::new(), Vec::new());
        for (index, ((mut fluid, mut breaches), plan)) in self.kernels.into_iter().zip(plans).enumerate() {
            if self.lost[index] > 0 {
                lags.push(vec![None; plan.tasks.len()]);
                continue;
            }
            // What a guest's CPUs did after their last events depends on steal time that nobody recorded.
            lags.push(fluid.finish((index == 0).then_some(end), &mut breaches));
            let binding = |promise: Promise| index == 0 && host.clock == Clock::Modelled && is_made(promise);
            // When the machine stalls in the middle of a vCPU's turn, only its guest may notice.
            let lateness = self.lateness[index].max(self.lateness[0]);
            violations.extend(breaches.into_violations(plan, &self.plan.vms, lateness, binding));
        }
        if self.lost[0] > 0 {
            let unchecked = Some(format!("{} trace records were lost", self.lost[0]));
            return Outcome { promises: Vec::new(), violations: Vec::new(), lags: Vec::new(), unchecked };
        }
        let verdict = |promise: Promise| Verdict {
            name: promise.name(),
            meaning: promise.meaning(),
            made: is_made(promise),
            kept: violations.iter().all(|violation| violation.promise != promise.name()),
        };
        Outcome { promises: Promise::ALL.map(verdict).into(), violations, lags, unchecked: None }
    }
}

/// `Q`, in nanoseconds.
fn longest_slice(kernel: &KernelPlan) -> f64 {
    let config = &kernel.config;
    let own = |slice: Option<Nanos>| slice.filter(|_| config.switches.on(Mechanism::TaskSlices));
    let slices = kernel.tasks.iter().map(|task| own(task.spec.slice).unwrap_or(config.slice));
    slices.max().unwrap_or(config.slice).0 as f64
}

#[cfg(test)]
mod tests {
    use lagvisor_abi::VmId;
    use lagvisor_scenario::Scenario;
    use lagvisor_sched::{CpuId, Placement, Reason};

    use super::*;

    /// The promises that a guest breaks by one turn of 40 ms beside a waiter, if it says that it was `late`.
    fn broken(late: Nanos) -> usize {
        let scenario = "[[vm]]\nname = 'vm'\nthread = [{ name = 't', count = 2, steps = ['run forever'] }]";
        let plan = Scenario::restore("stall", scenario).unwrap().plan;
        let wake = |task| Event::Wake { task: TaskId(task), by: None, placement: Placement::Pinned };
        let switch =
            |prev, next| Event::Switch { prev, next: Some(next), donor: None, reason: Reason::SliceEnd };
        let (mut checker, end) = (Checker::new(&plan, Nanos::ZERO), Nanos::millis(40));
        let start =
            [wake(0), wake(1), switch(None, TaskId(0))].map(|event| (Nanos::ZERO, Entry::Sched(event)));
        let rest = [(end, Entry::Late(late)), (end, Entry::Sched(switch(Some(TaskId(0)), TaskId(1))))];
        for (at, entry) in start.into_iter().chain(rest) {
            checker.observe(Source::Guest(VmId::from_index(0)), &Record { at, cpu: CpuId(0), entry });
        }
        checker.finish(end, false).violations.len()
    }

    #[test]
    fn a_stall_that_a_guest_has_measured_widens_its_bounds_by_no_more_than_that() {
        assert_eq!(broken(Nanos::millis(37)), 0);
        assert!(broken(Nanos::millis(10)) > 0);
    }
}
