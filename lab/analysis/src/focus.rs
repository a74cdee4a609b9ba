//! Which tasks, CPUs and times the user has selected.

use std::ops::Range;

use lagvisor_abi::Source;
use lagvisor_base::error::{Error, Result};
use lagvisor_scenario::{Setup, cpu_list, names_task};
use lagvisor_sched::{CpuId, Nanos, TaskId};

use crate::story::Names;

/// The values of `--task`, `--cpu`, `--from` and `--to`. What is left out selects everything.
#[derive(Clone, Default)]
pub struct Selection {
    pub tasks: Vec<String>,
    pub cpus: Vec<String>,
    pub from: Option<Nanos>,
    pub to: Option<Nanos>,
}

/// A selection, as the tasks and CPUs of each kernel that it stands for.
#[derive(Clone)]
pub struct Focus {
    /// For the host and then each guest, whether each of its tasks is wanted.
    pub tasks: Vec<Vec<bool>>,
    pub cpus: Vec<Vec<bool>>,
    pub window: Range<Nanos>,
}

impl Selection {
    /// What it stands for in a scenario. Unless it gives a time, it leaves out the warm-up.
    pub fn focus(&self, setup: &Setup) -> Result<Focus> {
        let mut focus = Focus::all(setup);
        if self.from.is_some() || self.to.is_some() {
            focus.window = self.from.unwrap_or_default()..self.to.unwrap_or(Nanos::MAX);
        }
        focus.tasks.iter_mut().for_each(|wanted| wanted.fill(self.tasks.is_empty()));
        focus.cpus.iter_mut().for_each(|wanted| wanted.fill(self.cpus.is_empty()));
        for name in &self.tasks {
            focus.add_tasks(setup, name).map_err(|error| error.at(format!("--task {name}")))?;
        }
        for cpus in &self.cpus {
            focus.add_cpus(setup, cpus).map_err(|error| error.at(format!("--cpu {cpus}")))?;
        }
        Ok(focus)
    }
}

impl Focus {
    /// All of a run after its warm-up.
    pub fn all(setup: &Setup) -> Self {
        Self {
            tasks: setup.kernels().map(|(_, plan, _)| vec![true; plan.tasks.len()]).collect(),
            cpus: setup.kernels().map(|(_, plan, _)| vec![true; plan.topology.cpu_count()]).collect(),
            window: setup.warmup..Nanos::MAX,
        }
    }

    pub fn has_task(&self, source: Source, task: TaskId) -> bool {
        self.tasks[source.index()][task.index()]
    }

    pub fn has_cpu(&self, source: Source, cpu: CpuId) -> bool {
        self.cpus[source.index()][cpu.index()]
    }

    fn add_tasks(&mut self, setup: &Setup, pattern: &str) -> Result<()> {
        let named = setup.tasks().map(|(task, pool, _)| names_task(pattern, &task.name, pool));
        if select(&mut self.tasks, named) {
            return Ok(());
        }
        let mut pools: Vec<_> = setup.tasks().map(|(_, pool, _)| pool).collect();
        pools.dedup();
        Err(Error::input(format!("there is no task `{pattern}`")).suggest(pattern, pools))
    }

    fn add_cpus(&mut self, setup: &Setup, text: &str) -> Result<()> {
        let guests = setup.kernels().skip(1);
        let vcpus =
            guests.flat_map(|(source, plan, _)| plan.topology.cpus().map(move |cpu| setup.cpu(source, cpu)));
        if select(&mut self.cpus[1..], vcpus.map(|vcpu| names_task(text, &vcpu, &vcpu))) {
            return Ok(());
        }
        if text.contains('/') {
            return Err(Error::input(format!("there is no vCPU `{text}`")));
        }
        let numbers = &setup.kernel(Source::Host).1.cpus;
        let listed = cpu_list(text, Some(numbers))?;
        select(&mut self.cpus[..1], numbers.iter().map(|number| listed.contains(number)));
        Ok(())
    }
}

/// Sets each flag that is `chosen`, and returns whether any is.
fn select(kernels: &mut [Vec<bool>], chosen: impl Iterator<Item = bool>) -> bool {
    let mut any = false;
    for (flag, chosen) in kernels.iter_mut().flatten().zip(chosen) {
        *flag |= chosen;
        any |= chosen;
    }
    any
}
