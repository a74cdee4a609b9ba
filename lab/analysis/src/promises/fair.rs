//! Promise 4: while the same tasks stay runnable, each stays within `100 ms + 2Q` of its weighted max-min
//! share of the machine. A VM has the `2Q` once for each of its tasks, as each may lag on its own queue.

use lagvisor_abi::Plan;
use lagvisor_sched::{CpuId, CpuSet, Event, Nanos, TaskId, Weight};

use super::breach::{Breach, Breaches, Party, Promise};
use super::max_min;

const ALLOWED: Nanos = Nanos::millis(100);
/// The time between two checks of one period.
const EVERY: Nanos = Nanos::millis(50);

struct Task {
    weight: f64,
    cpus: CpuSet,
    vm: Option<usize>,
    runnable: bool,
    /// Its service in the period of this number.
    service: (u64, Nanos),
}

pub(super) struct Fair {
    tasks: Vec<Task>,
    shares: Vec<f64>,
    /// Who pays for each CPU, and since when.
    payers: Vec<Option<(usize, Nanos)>>,
    longest_slice: f64,
    /// The present period: its number, its start, its next check, and its rates once they are needed.
    period: u64,
    start: Nanos,
    due: Nanos,
    rates: Vec<(usize, f64)>,
}

impl Fair {
    pub fn new(plan: &Plan, longest_slice: f64) -> Self {
        let all = CpuSet::first(plan.host.topology.cpu_count());
        let tasks = plan.host.tasks.iter().map(|task| Task {
            weight: task.spec.weight.to_f64(),
            cpus: task.spec.cpus.clone().unwrap_or_else(|| all.clone()),
            vm: task.spec.group.map(|vm| vm.index()),
            runnable: false,
            service: (0, Nanos::ZERO),
        });
        Self {
            tasks: tasks.collect(),
            shares: plan.vms.iter().map(|vm| vm.group.shares.to_f64()).collect(),
            payers: vec![None; all.len()],
            longest_slice,
            period: 0,
            start: Nanos::ZERO,
            due: ALLOWED,
            rates: Vec::new(),
        }
    }

    #[inline]
    pub fn observe(&mut self, at: Nanos, cpu: CpuId, event: &Event, breaches: &mut Breaches) {
        match *event {
            Event::Wake { task, .. } | Event::Block { task, .. } => {
                self.end_period(at, breaches);
                self.tasks[task.index()].runnable = matches!(event, Event::Wake { .. });
            }
            // A task that yields does not want its share.
            Event::Yield { .. } => self.end_period(at, breaches),
            Event::Switch { next, donor, .. } => {
                self.credit(cpu.index(), at);
                self.payers[cpu.index()] = donor.or(next).map(|task| (task.index(), at));
                if at >= self.due {
                    self.check(at, breaches);
                }
            }
            _ => {}
        }
    }

    pub fn set_weight(&mut self, at: Nanos, task: TaskId, weight: Weight, breaches: &mut Breaches) {
        self.end_period(at, breaches);
        self.tasks[task.index()].weight = weight.to_f64();
    }

    pub fn set_cpus(&mut self, at: Nanos, task: TaskId, cpus: &CpuSet, breaches: &mut Breaches) {
        self.end_period(at, breaches);
        self.tasks[task.index()].cpus.clone_from(cpus);
    }

    pub fn check(&mut self, at: Nanos, breaches: &mut Breaches) {
        if at - self.start <= ALLOWED {
            return;
        }
        self.due = at + EVERY;
        (0..self.payers.len()).for_each(|cpu| self.credit(cpu, at));
        if self.rates.is_empty() {
            self.rates = self.rates();
        }
        let mut test = |party, value: f64, tasks: f64| {
            let bound = (ALLOWED.0 as f64 + 2.0 * self.longest_slice * tasks).copysign(value);
            breaches.test(
                Promise::MachineWideFairness,
                party,
                Breach { at, cpu: None, value, bound, leeway: 2.0 },
            );
        };
        let mut vms = vec![(0.0, 0.0); self.shares.len()];
        for &(index, rate) in &self.rates {
            let Task { service: (period, service), vm, .. } = self.tasks[index];
            let behind = rate * (at - self.start).0 as f64
                - if period == self.period { service.0 as f64 } else { 0.0 };
            test(Party::Task(index), behind, 1.0);
            vm.into_iter().for_each(|vm| vms[vm] = (vms[vm].0 + behind, vms[vm].1 + 1.0));
        }
        for (vm, (behind, tasks)) in vms.into_iter().enumerate().filter(|(_, (_, tasks))| *tasks > 1.0) {
            test(Party::Vm(vm), behind, tasks);
        }
    }

    #[inline]
    fn end_period(&mut self, at: Nanos, breaches: &mut Breaches) {
        self.check(at, breaches);
        (self.period, self.start, self.due) = (self.period + 1, at, at + ALLOWED);
        self.rates.clear();
    }

    #[inline]
    fn credit(&mut self, cpu: usize, now: Nanos) {
        if let Some((task, since)) = &mut self.payers[cpu] {
            let (period, service) = self.tasks[*task].service;
            let before = if period == self.period { service } else { Nanos::ZERO };
            self.tasks[*task].service = (self.period, before + (now - (*since).max(self.start)));
            *since = now.max(*since);
        }
    }

    fn rates(&self) -> Vec<(usize, f64)> {
        let runnable = || self.tasks.iter().enumerate().filter(|(_, task)| task.runnable);
        let mut active = vec![0.0; self.shares.len()];
        runnable().for_each(|(_, task)| task.vm.into_iter().for_each(|vm| active[vm] += task.weight));
        let weight =
            |task: &Task| task.vm.map_or(task.weight, |vm| self.shares[vm] * task.weight / active[vm]);
        let claims: Vec<_> = runnable().map(|(_, task)| (weight(task), &task.cpus)).collect();
        runnable().map(|(index, _)| index).zip(max_min::rates(&claims, self.payers.len())).collect()
    }
}
