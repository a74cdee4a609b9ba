//! Promise 3: no CPU idles for longer than two kicks while a task that may use it waits.
//!
//! An overlap of an idle period and a wait ends when either does, and is measured then.

use std::collections::BTreeMap;

use lagvisor_abi::KernelPlan;
use lagvisor_sched::{CpuId, CpuSet, Event, Nanos, TaskId};

use super::breach::{Breach, Breaches, Party, Promise};

/// Numbered things in a number of lines, each oldest first: doubly linked rings, each with a head.
struct Lines {
    /// For each thing and then each head: what comes before it and after it.
    links: Vec<(usize, usize)>,
    since: Vec<Option<Nanos>>,
}

impl Lines {
    fn new(things: usize) -> Self {
        Self { links: vec![(0, 0); things], since: vec![None; things] }
    }

    fn add_line(&mut self) {
        self.links.push((self.links.len(), self.links.len()));
    }

    #[inline]
    fn push(&mut self, line: usize, thing: usize, now: Nanos) {
        if self.since[thing].is_none() {
            let head = self.since.len() + line;
            let last = std::mem::replace(&mut self.links[head].0, thing);
            (self.links[last].1, self.links[thing], self.since[thing]) = (thing, (last, head), Some(now));
        }
    }

    /// Returns since when it was there.
    #[inline]
    fn remove(&mut self, thing: usize) -> Option<Nanos> {
        let (since, (before, after)) = (self.since[thing].take()?, self.links[thing]);
        (self.links[before].1, self.links[after].0) = (after, before);
        Some(since)
    }

    #[inline]
    fn iter(&self, line: usize) -> impl Iterator<Item = (usize, Nanos)> {
        let things =
            std::iter::successors(Some(self.since.len() + line), |&at| Some(self.links[at].1)).skip(1);
        things.map_while(|thing| Some((thing, (*self.since.get(thing)?)?)))
    }
}

pub(super) struct Waste {
    bound: Nanos,
    idle: Lines,
    /// A line for each mask.
    waiting: Lines,
    masks: Vec<CpuSet>,
    numbers: BTreeMap<CpuSet, usize>,
    /// The mask of each task, and the masks that hold each CPU.
    mask_of: Vec<usize>,
    masks_with: Vec<Vec<usize>>,
    runnable: Vec<bool>,
    donors: Vec<Option<TaskId>>,
}

impl Waste {
    pub fn new(plan: &KernelPlan, bound: Nanos) -> Self {
        let (cpus, tasks) = (plan.topology.cpu_count(), plan.tasks.len());
        let mut waste = Self {
            bound,
            idle: Lines::new(cpus),
            waiting: Lines::new(tasks),
            masks: Vec::new(),
            numbers: BTreeMap::new(),
            mask_of: vec![0; tasks],
            masks_with: vec![Vec::new(); cpus],
            runnable: vec![false; tasks],
            donors: vec![None; cpus],
        };
        waste.idle.add_line();
        (0..cpus).for_each(|cpu| waste.idle.push(0, cpu, Nanos::ZERO));
        let all = CpuSet::first(cpus);
        for (index, task) in plan.tasks.iter().enumerate() {
            waste.set_cpus(TaskId::from_index(index), task.spec.cpus.as_ref().unwrap_or(&all));
        }
        waste
    }

    /// The task is running, so it is in no line.
    pub fn set_cpus(&mut self, task: TaskId, cpus: &CpuSet) {
        self.mask_of[task.index()] = self.numbers.get(cpus).copied().unwrap_or_else(|| {
            let number = self.masks.len();
            cpus.iter().for_each(|cpu| self.masks_with[cpu.index()].push(number));
            self.masks.push(cpus.clone());
            self.numbers.insert(cpus.clone(), number);
            self.waiting.add_line();
            number
        });
    }

    #[inline]
    pub fn observe(&mut self, at: Nanos, cpu: CpuId, event: &Event, breaches: &mut Breaches) {
        match *event {
            Event::Wake { task, .. } => {
                self.runnable[task.index()] = true;
                self.waiting.push(self.mask_of[task.index()], task.index(), at);
            }
            Event::Block { task, .. } => {
                self.runnable[task.index()] = false;
                self.end_wait(task.index(), at, breaches);
            }
            Event::Switch { prev, next, donor, .. } => {
                let lender = std::mem::replace(&mut self.donors[cpu.index()], donor);
                for task in [prev, lender].into_iter().flatten().filter(|task| self.runnable[task.index()]) {
                    self.waiting.push(self.mask_of[task.index()], task.index(), at);
                }
                match next {
                    Some(_) => self.end_idle(cpu, at, breaches),
                    None => self.idle.push(0, cpu.index(), at),
                }
                [next, donor]
                    .into_iter()
                    .flatten()
                    .for_each(|task| self.end_wait(task.index(), at, breaches));
            }
            _ => {}
        }
    }

    pub fn finish(&mut self, end: Nanos, breaches: &mut Breaches) {
        (0..self.runnable.len()).for_each(|task| self.end_wait(task, end, breaches));
    }

    #[inline]
    fn end_idle(&mut self, cpu: CpuId, now: Nanos, breaches: &mut Breaches) {
        let Some(idle) = self.idle.remove(cpu.index()).filter(|&since| now - since > self.bound) else {
            return;
        };
        for (task, waiting) in
            self.masks_with[cpu.index()].iter().filter_map(|&mask| self.waiting.iter(mask).next())
        {
            self.test(task, cpu, now, idle.max(waiting), breaches);
        }
    }

    #[inline]
    fn end_wait(&mut self, task: usize, now: Nanos, breaches: &mut Breaches) {
        let Some(waiting) = self.waiting.remove(task).filter(|&since| now - since > self.bound) else {
            return;
        };
        let idle = self.idle.iter(0).take_while(|&(_, since)| now - since > self.bound);
        let mut idle = idle.map(|(cpu, since)| (CpuId::from_index(cpu), since));
        if let Some((cpu, since)) = idle.find(|&(cpu, _)| self.masks[self.mask_of[task]].contains(cpu)) {
            self.test(task, cpu, now, since.max(waiting), breaches);
        }
    }

    fn test(&self, task: usize, cpu: CpuId, at: Nanos, since: Nanos, breaches: &mut Breaches) {
        let (value, bound) = ((at - since).0 as f64, self.bound.0 as f64);
        breaches.test(
            Promise::NoWaste,
            Party::Task(task),
            Breach { at, cpu: Some(cpu), value, bound, leeway: 3.0 },
        );
    }
}
