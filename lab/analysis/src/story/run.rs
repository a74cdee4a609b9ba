//! A witness to one of lagvisor's own runs, whose plan says who may run where and which vCPU is which.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use lagvisor_abi::{Entry, KernelPlan, Record, Role, Source, Step};
use lagvisor_base::error::Result;
use lagvisor_scenario::Setup;
use lagvisor_sched::{CpuId, CpuSet, Nanos, TaskId};

use super::{Names, Story, Witness};
use crate::{Analysis, Observer};

/// Finds a run's longest waits. It can say why a task did not preempt only if the plan asks to `explain`.
pub struct RunWitness<'a> {
    setup: &'a Setup,
    witness: Witness<'a>,
}

impl<'a> RunWitness<'a> {
    /// A witness to every wait after the warm-up.
    pub fn new(setup: &'a Setup) -> Self {
        Self::narrowed(setup, setup.warmup..Nanos::MAX, |_, _, _| true)
    }

    /// A witness to the waits within `window` whose task and CPU are of `interest`.
    pub fn narrowed(
        setup: &'a Setup,
        window: Range<Nanos>,
        interest: impl Fn(Source, TaskId, CpuId) -> bool + 'a,
    ) -> Self {
        let mut witness = Witness::of(window, interest);
        for (source, plan, _) in setup.kernels() {
            plan.topology.cpus().for_each(|cpu| witness.presume(source, cpu, None, None));
            let (all, mut masks) = (CpuSet::first(plan.topology.cpu_count()), HashMap::new());
            for (index, task) in plan.tasks.iter().enumerate() {
                let cpus = task.spec.cpus.as_ref().unwrap_or(&all);
                let mask = masks.entry(cpus).or_insert_with(|| Arc::new(cpus.clone()));
                witness.confine(source, TaskId::from_index(index), Arc::clone(mask));
            }
        }
        for (task, plan) in setup.plan.host.tasks.iter().enumerate() {
            if let Role::Vcpu { vm, index } = plan.role {
                witness.presume(Source::Guest(vm), index, None, Some(TaskId::from_index(task)));
            }
        }
        Self { setup, witness }
    }

    /// As [`Witness::finish`].
    pub fn finish(self, at: Nanos) -> Vec<Story> {
        self.witness.finish(at)
    }
}

impl Observer for RunWitness<'_> {
    fn observe(&mut self, source: Source, record: &Record, _: &Analysis<'_>) -> Result<()> {
        match record.entry {
            Entry::Sched(event) => self.witness.event(record.at, source, record.cpu, event),
            Entry::Step { task, index } => {
                if let Some(Step::Cpus(cpus)) = step(self.setup.kernel(source).0, task, index) {
                    self.witness.confine(source, task, Arc::new(cpus.clone()));
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn step(plan: &KernelPlan, task: TaskId, index: u32) -> Option<&Step> {
    let Role::Thread { program, .. } = plan.tasks[task.index()].role else { return None };
    plan.programs[program as usize].steps.get(index as usize)
}

impl Names for Setup {
    fn task(&self, source: Source, task: TaskId) -> String {
        self.kernel(source).0.tasks[task.index()].name.clone()
    }

    fn cpu(&self, source: Source, cpu: CpuId) -> String {
        match source {
            Source::Host => format!("CPU {}", self.kernel(source).1.cpus[cpu.index()]),
            Source::Guest(vm) => format!("{}/vcpu{}", self.plan.vms[vm.index()].name, cpu.0),
        }
    }
}
