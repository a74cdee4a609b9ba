//! Checks the scheduler's promises from a run's events alone. docs/scheduler.md derives each bound.
//!
//! Nothing here shares arithmetic with the scheduler. That works in integers and virtual runtimes; this
//! works in floating point, against an ideal fluid share, and finds max-min shares by another algorithm.
//! Promise 5 compares two runs, so no single run can check it.

mod breach;
mod bursts;
mod chains;
mod divisions;
mod fair;
mod fluid;
mod groups;
mod host;
mod max_min;
mod quota;
mod ranks;
mod shares;
mod state;
mod thrashing;
mod waste;
mod weights;

use lagvisor_abi::{Clock, Entry, KernelPlan, Plan, Role, Source, Step, TaskPlan};
use lagvisor_report::{LagRange, Verdict, Violation};
use lagvisor_sched::{Class, Config, CpuId, Event, Mechanism, Nanos, Policy, TaskId};

use self::breach::Breaches;
pub use self::breach::Promise;
use self::fluid::Fluid;
pub use self::fluid::Standing;
use self::host::Host;
use crate::tracker::Change;

/// A guest's timers come late by what its host does on the way, which it cannot tell from its own time.
const GUEST_LATENESS: Nanos = Nanos::micros(100);

/// What a run's check has found.
pub struct Outcome {
    /// Whether each promise was made and kept.
    pub promises: Vec<Verdict>,
    /// The worst breaches of each promise.
    pub violations: Vec<Violation>,
    /// For the host and then each guest, the least and the most lag of each task that was ever runnable.
    pub lags: Vec<Vec<Option<LagRange>>>,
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
    host: Host,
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
            (Fluid::new(kernel, lateness, warmup), Breaches::new(from))
        };
        let guests = plan.vms.iter().map(|vm| follow(&vm.guest.kernel, kick + GUEST_LATENESS));
        Self {
            plan,
            from,
            kernels: [follow(&plan.host, kick)].into_iter().chain(guests).collect(),
            host: Host::new(plan, kick),
            lateness: vec![Nanos::ZERO; 1 + plan.vms.len()],
            lost: vec![0; 1 + plan.vms.len()],
        }
    }

    /// Takes an event whose task and CPU exist, and the `changes` that its kernel's tracker made of it.
    #[inline(always)]
    pub fn observe_event(
        &mut self,
        source: Source,
        at: Nanos,
        cpu: CpuId,
        event: &Event,
        changes: &[Change],
    ) {
        let (fluid, breaches) = &mut self.kernels[source.index()];
        match (source, event) {
            (Source::Host, _) => {
                self.host.advance(at, fluid, breaches);
                self.host.observe(at, cpu.index(), event, breaches);
                changes.iter().for_each(|change| self.host.follow(change, breaches));
            }
            (Source::Guest(vm), Event::Switch { next, .. }) => self.host.set_halted(vm, cpu, next.is_none()),
            (Source::Guest(_), _) => {}
        }
        fluid.observe(at, cpu, event, breaches);
    }

    /// Takes any other such entry.
    #[inline]
    pub fn observe_entry(&mut self, source: Source, at: Nanos, entry: &Entry) {
        let (fluid, breaches) = &mut self.kernels[source.index()];
        match *entry {
            Entry::Step { task, index } => self.step(source, at, task.index(), index as usize),
            Entry::CpusOf { task, holder } if source == Source::Host => {
                self.host.advance(at, fluid, breaches);
                self.host.take_cpus_of(at, task.index(), holder.index());
            }
            Entry::Late(late) => {
                self.lateness[source.index()] = self.lateness[source.index()].max(late.min(at - self.from))
            }
            Entry::Lost(count) => self.lost[source.index()] = self.lost[source.index()].saturating_add(count),
            _ => {}
        }
    }

    /// Follows the steps by which a thread changes its own weight or mask.
    fn step(&mut self, source: Source, at: Nanos, task: usize, index: usize) {
        let plan = match source {
            Source::Host => &self.plan.host,
            Source::Guest(vm) => &self.plan.vms[vm.index()].guest.kernel,
        };
        let Role::Thread { program, .. } = plan.tasks[task].role else { return };
        let (fluid, breaches) = &mut self.kernels[source.index()];
        match plan.programs[program as usize].steps.get(index) {
            Some(Step::Weight(weight)) => {
                fluid.weights.set(task, weight.to_f64());
                if source == Source::Host {
                    self.host.advance(at, fluid, breaches);
                    self.host.set_weight(at, task, weight.to_f64());
                }
            }
            Some(Step::Cpus(cpus)) if source == Source::Host => {
                self.host.advance(at, fluid, breaches);
                self.host.set_cpus(at, task, cpus);
            }
            _ => {}
        }
    }

    /// The lag of a task as of its queue's last event, with its bounds. On no queue, what it keeps.
    pub fn standing(&self, source: Source, task: TaskId) -> Standing {
        self.kernels[source.index()].0.standing(task.index())
    }

    /// Ends the run at `end`. A `baseline` makes no promise, whatever its switches.
    pub fn finish(mut self, end: Nanos, baseline: bool) -> Outcome {
        let (fluid, breaches) = &mut self.kernels[0];
        let coverage = self.host.finish(end, fluid, breaches);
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
            violations.extend(breaches.into_violations(plan, lateness, binding));
        }
        if self.lost[0] > 0 {
            let unchecked = Some(format!("{} trace records were lost", self.lost[0]));
            return Outcome { promises: Vec::new(), violations: Vec::new(), lags: Vec::new(), unchecked };
        }
        let verdict = |promise: Promise| {
            let is_fairness = promise == Promise::MachineWideFairness;
            let judged = if is_fairness { coverage.judged_for_fairness } else { coverage.busy };
            let checked = if judged > 0.0 { (judged / coverage.busy).min(1.0) } else { 0.0 };
            let is_broken = violations.iter().any(|violation| violation.promise == promise.name());
            let kept = if is_broken || checked > 0.0 { Some(!is_broken) } else { None };
            Verdict {
                name: promise.name(),
                meaning: promise.meaning(),
                made: is_made(promise),
                kept,
                checked,
            }
        };
        Outcome { promises: Promise::ALL.map(verdict).into(), violations, lags, unchecked: None }
    }
}

/// For how long a move to an idle CPU may be put off: twice the dearest refill of the machine, and a kick.
fn price(kernel: &KernelPlan) -> Nanos {
    let (mut topology, costs) = (kernel.topology.clone(), kernel.costs);
    topology.set_refills(costs.cold_core, costs.cold_cache);
    let dearest = topology.cpus().map(|cpu| topology.refill(CpuId(0), cpu)).max().unwrap_or_default();
    let is_priced = kernel.config.switches.on(Mechanism::MovePrice)
        && kernel.clock == Clock::Modelled
        && kernel.tasks.iter().all(|task| task.spec.class.is_fair());
    if is_priced && dearest > Nanos::ZERO {
        dearest.max(costs.cold_core) * 2 + costs.kick
    } else {
        Nanos::ZERO
    }
}

/// The slice of each task. One of the class `fifo` has none.
fn slices(kernel: &KernelPlan) -> impl Iterator<Item = Nanos> {
    let config = &kernel.config;
    kernel.tasks.iter().map(move |TaskPlan { spec, .. }| match spec.class {
        Class::Fifo(_) => Nanos::MAX,
        Class::RoundRobin(_) => spec.slice.unwrap_or(Config::ROUND_ROBIN_SLICE),
        Class::Idle => spec.slice.unwrap_or(config.slice),
        _ => spec.slice.filter(|_| config.switches.on(Mechanism::TaskSlices)).unwrap_or(config.slice),
    })
}

/// The longest slice of a fair task, in nanoseconds.
fn longest_slice(kernel: &KernelPlan) -> f64 {
    let fair = slices(kernel).zip(&kernel.tasks).filter(|(_, task)| task.spec.class.is_fair());
    fair.map(|(slice, _)| slice).max().unwrap_or(kernel.config.slice).0 as f64
}

#[cfg(test)]
mod tests;
