//! Finds the longest waits of one of lagvisor's own runs, whose plan says who may run where and which vCPU is which.

use std::collections::HashMap;
use std::sync::Arc;

use lagvisor_abi::{Entry, KernelPlan, Record, Role, Source, Step};
use lagvisor_base::error::Result;
use lagvisor_scenario::Setup;
use lagvisor_sched::{CpuId, CpuSet, TaskId};

use super::{Names, Story, StoryFinder};
use crate::tracker::Change;
use crate::{Analysis, Focus, Observer};

/// Watches a run. It can say why a task did not preempt only if the plan asks to `explain`.
pub struct LongestWaits<'a> {
    setup: &'a Setup,
    finder: StoryFinder,
}

impl<'a> LongestWaits<'a> {
    /// Looks among the waits in `focus`.
    pub fn new(setup: &'a Setup, focus: Focus) -> Self {
        let mut finder = StoryFinder::new(focus);
        for (source, plan, _) in setup.kernels() {
            let (all, mut masks) = (CpuSet::first(plan.topology.cpu_count()), HashMap::new());
            for (index, task) in plan.tasks.iter().enumerate() {
                let cpus = task.spec.cpus.as_ref().unwrap_or(&all);
                let mask = masks.entry(cpus).or_insert_with(|| Arc::new(cpus.clone()));
                finder.set_mask(source, TaskId::from_index(index), Arc::clone(mask));
            }
        }
        setup.plan.host.topology.cpus().for_each(|cpu| finder.add_cpu(Source::Host, cpu, None));
        for (task, plan) in setup.plan.host.tasks.iter().enumerate() {
            if let Role::Vcpu { vm, index } = plan.role {
                finder.add_cpu(Source::Guest(vm), index, Some(TaskId::from_index(task)));
            }
        }
        Self { setup, finder }
    }

    /// As [`StoryFinder::finish`].
    pub fn finish(self) -> Vec<Story> {
        self.finder.finish()
    }
}

impl Observer for LongestWaits<'_> {
    fn follow(&mut self, source: Source, changes: &[Change], _: &Analysis<'_>) {
        changes.iter().for_each(|change| self.finder.follow(source, change));
    }

    fn observe(&mut self, source: Source, record: &Record, _: &Analysis<'_>) -> Result<()> {
        match record.entry {
            Entry::Sched(event) => self.finder.note_reasons(source, record.cpu, event),
            Entry::Step { task, index } => {
                if let Some(Step::Cpus(cpus)) = step(self.setup.kernel(source).0, task, index) {
                    self.finder.set_mask(source, task, Arc::new(cpus.clone()));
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
    fn plan(&self, source: Source) -> Option<&KernelPlan> {
        Some(self.kernel(source).0)
    }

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
