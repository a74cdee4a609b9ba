//! Which tasks, CPUs and times the user wants to hear of.

use std::ops::Range;

use clap::Args;
use lagvisor_abi::Source;
use lagvisor_analysis::story::Names;
use lagvisor_base::error::{Error, Result};
use lagvisor_base::units::time;
use lagvisor_scenario::{Setup, cpu_list, names_task, values};
use lagvisor_sched::{CpuId, Nanos, TaskId};

#[derive(Args)]
#[command(next_help_heading = "Narrowing it")]
pub struct FocusOptions {
    /// Only this task, table of threads or VM, as in hog/0, hog or 'db/vcpu*'; repeatable
    #[arg(long, value_name = "NAME")]
    task: Vec<String>,
    /// Only these CPUs of the host, as in 0-3, or a guest's, as in db/vcpu0; repeatable
    #[arg(long, value_name = "CPUS")]
    cpu: Vec<String>,
    /// Nothing before this time, as in 120ms
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// Nothing after this time
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
}

/// The options, checked against a scenario.
pub struct Focus {
    /// For each kernel, whether each of its tasks is wanted.
    tasks: Vec<Vec<bool>>,
    cpus: Vec<Vec<bool>>,
    /// Whether `--task` was left out.
    pub every_task: bool,
    pub window: Range<Nanos>,
}

impl FocusOptions {
    /// `start` is where the window opens if no time is given.
    pub fn read(&self, setup: &Setup, start: Nanos) -> Result<Focus> {
        let (every_task, every_cpu) = (self.task.is_empty(), self.cpu.is_empty());
        let mut focus = Focus {
            tasks: setup.kernels().map(|(_, plan, _)| vec![every_task; plan.tasks.len()]).collect(),
            cpus: setup.kernels().map(|(_, plan, _)| vec![every_cpu; plan.topology.cpu_count()]).collect(),
            every_task,
            window: self.window(setup, start)?,
        };
        for name in &self.task {
            focus.add_tasks(setup, name).map_err(|error| error.at(format!("--task {name}")))?;
        }
        for cpus in &self.cpu {
            focus.add_cpus(setup, cpus).map_err(|error| error.at(format!("--cpu {cpus}")))?;
        }
        Ok(focus)
    }

    fn window(&self, setup: &Setup, start: Nanos) -> Result<Range<Nanos>> {
        // Instants are shown to the microsecond, so `--to` takes in all of the one that it names.
        const MICROSECOND: Nanos = Nanos::micros(1);
        let read = |option: &str, text: &Option<String>| {
            text.as_ref()
                .map(|text| values::time(text).map_err(|it| it.at(format!("{option} {text}"))))
                .transpose()
        };
        let (from, to, duration) =
            (read("--from", &self.from)?, read("--to", &self.to)?, setup.plan.duration);
        match (from, to) {
            (Some(from), Some(to)) if to < from => {
                Err(Error::input(format!("--to {to} is before --from {from}")))
            }
            (Some(from), _) if from > duration => {
                let cause = format!("--from {from} is after the run, which takes at most {}", time(duration));
                Err(Error::input(cause).help("make it longer with --duration"))
            }
            (None, None) => Ok(start..Nanos::MAX),
            _ => Ok(from.unwrap_or_default()..to.map_or(Nanos::MAX, |to| to + MICROSECOND)),
        }
    }
}

impl Focus {
    pub fn has_task(&self, source: Source, task: TaskId) -> bool {
        self.tasks[source.index()][task.index()]
    }

    pub fn has_cpu(&self, source: Source, cpu: CpuId) -> bool {
        self.cpus[source.index()][cpu.index()]
    }

    fn add_tasks(&mut self, setup: &Setup, pattern: &str) -> Result<()> {
        let named = setup.tasks().map(|(task, pool, _)| names_task(pattern, &task.name, pool));
        mark(self.tasks.iter_mut().flatten(), named).ok_or_else(|| {
            let mut pools: Vec<_> = setup.tasks().map(|(_, pool, _)| pool).collect();
            pools.dedup();
            Error::input(format!("there is no task `{pattern}`")).suggest(pattern, pools)
        })
    }

    fn add_cpus(&mut self, setup: &Setup, text: &str) -> Result<()> {
        let guests = setup.kernels().skip(1);
        let vcpus =
            guests.flat_map(|(source, plan, _)| plan.topology.cpus().map(move |cpu| setup.cpu(source, cpu)));
        if mark(self.cpus[1..].iter_mut().flatten(), vcpus.map(|vcpu| names_task(text, &vcpu, &vcpu)))
            .is_some()
        {
            return Ok(());
        }
        if text.contains('/') {
            return Err(Error::input(format!("there is no vCPU `{text}`")));
        }
        let numbers = &setup.kernel(Source::Host).1.cpus;
        let listed = cpu_list(text, Some(numbers))?;
        mark(self.cpus[0].iter_mut(), numbers.iter().map(|number| listed.contains(number)));
        Ok(())
    }
}

/// Sets each flag that is `chosen`. `None` if none is.
fn mark<'a>(flags: impl Iterator<Item = &'a mut bool>, chosen: impl Iterator<Item = bool>) -> Option<()> {
    flags.zip(chosen).filter(|&(_, chosen)| chosen).map(|(flag, _)| *flag = true).reduce(|(), ()| ())
}
