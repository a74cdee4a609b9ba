//! Linux's load tracking: for each task, running means that forget half of the past in 32 ms.

use alloc::vec::Vec;
use core::ops::AddAssign;

use crate::Mechanism::LoadTracking;
use crate::{CpuId, Nanos, Overview, Speed, TaskId};

/// A whole CPU, and the load of a task of nice 0 that is always runnable.
pub const WHOLE: u64 = 1024;
const HALF_LIFE: Nanos = Nanos::millis(32);
/// The unit of a mean.
const ONE: u64 = 1 << 20;

/// The sums of a task, of a CPU or of a group of CPUs. A task's stay with its CPU while it sleeps.
#[derive(Clone, Copy, Default)]
pub struct Load {
    /// The part of the time in which it ran, in which it was runnable, and that times its weight.
    pub used: u64,
    pub runnable: u64,
    pub weighted: u64,
    /// What real-time tasks leave of its CPUs.
    pub capacity: u64,
    /// How many of them there are, and how many are idle.
    pub cpus: u64,
    pub idle: u64,
    /// How many tasks are runnable now.
    pub tasks: u64,
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        self.used += other.used;
        self.runnable += other.runnable;
        self.weighted += other.weighted;
        self.capacity += other.capacity;
        self.cpus += other.cpus;
        self.idle += other.idle;
        self.tasks += other.tasks;
    }
}

#[derive(Clone, Copy)]
struct TaskMeans {
    cpu: CpuId,
    weight: u64,
    used: u64,
    runnable: u64,
}

#[derive(Clone, Default)]
pub struct Loads {
    tasks: Vec<Option<TaskMeans>>,
    /// For each CPU, the mean part of the time that real-time tasks took.
    real_time: Vec<u64>,
    pub cpus: Vec<Load>,
}

/// What is left of a mean after `time`. A parabola stands for the curve between two halvings.
fn decay(time: Nanos) -> u64 {
    let part = time.0 % HALF_LIFE.0 * ONE / HALF_LIFE.0;
    (ONE - part * 672 / 1000 + part * part / ONE * 172 / 1000) >> (time.0 / HALF_LIFE.0).min(63)
}

impl Loads {
    /// Adds the period that has passed.
    pub fn update(&mut self, machine: &Overview<'_>) {
        let (period, is_tracked) = (machine.period(), machine.config.switches.on(LoadTracking));
        let kept = if is_tracked { decay(period) } else { 0 };
        let gain = |time: Nanos| {
            (u128::from(time.min(period).0) * u128::from(ONE - kept) / u128::from(period.0)) as u64
        };
        for means in self.tasks.iter_mut().flatten() {
            (means.used, means.runnable) = (means.used * kept / ONE, means.runnable * kept / ONE);
        }
        for task in machine.tasks() {
            self.tasks.resize(self.tasks.len().max(task.id.index() + 1), None);
            // A new task is taken for one that will always be runnable, and use half of a CPU.
            let new = TaskMeans { cpu: task.cpu, weight: 0, used: kept / 2, runnable: kept };
            let means = self.tasks[task.id.index()].get_or_insert(new);
            (means.cpu, means.weight) = (task.cpu, task.fair_weight.to_f64() as u64);
            let now = if task.runnable { period } else { Nanos::ZERO };
            let [used, runnable] = if is_tracked { [task.service, task.wanted] } else { [now; 2] };
            (means.used, means.runnable) = (means.used + gain(used), means.runnable + gain(runnable));
        }

        self.real_time.resize(machine.topology.cpu_count(), 0);
        self.cpus.clear();
        for (cpu, real_time) in machine.topology.cpus().zip(&mut self.real_time) {
            *real_time = *real_time * kept / ONE + gain(machine.real_time(cpu));
            let speed = u64::from(machine.topology.speed(cpu, false).0) * WHOLE / u64::from(Speed::ONE.0);
            let (capacity, tasks) = ((speed * (ONE - *real_time) / ONE).max(1), machine.runnable(cpu) as u64);
            self.cpus.push(Load { capacity, cpus: 1, idle: (tasks == 0).into(), tasks, ..Load::default() });
        }
        for means in self.tasks.iter().flatten() {
            self.cpus[means.cpu.index()] += means.load();
        }
    }

    pub fn of_task(&self, task: TaskId) -> Load {
        self.tasks[task.index()].map_or_else(Load::default, TaskMeans::load)
    }

    /// The CPU of a runnable task, after any move.
    pub fn cpu_of(&self, task: TaskId) -> Option<CpuId> {
        Some(self.tasks[task.index()]?.cpu)
    }

    /// Takes a runnable task's load to `to`.
    pub fn move_task(&mut self, task: TaskId, to: CpuId) {
        let Some(means) = &mut self.tasks[task.index()] else { return };
        let (load, from) = (means.load(), &mut self.cpus[core::mem::replace(&mut means.cpu, to).index()]);
        (from.used, from.runnable) = (from.used - load.used, from.runnable - load.runnable);
        (from.weighted, from.tasks) = (from.weighted - load.weighted, from.tasks.saturating_sub(1));
        self.cpus[to.index()] += Load { tasks: 1, ..load };
        self.cpus[to.index()].idle = 0;
    }
}

impl TaskMeans {
    fn load(self) -> Load {
        let [used, runnable, weighted] =
            [self.used * WHOLE, self.runnable * WHOLE, self.runnable * self.weight].map(|sum| sum / ONE);
        Load { used, runnable, weighted, ..Load::default() }
    }
}
