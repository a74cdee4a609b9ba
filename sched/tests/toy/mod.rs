//! A machine for tests: one thread plays every CPU, and a kick arrives at once.

#![allow(dead_code, reason = "each test file uses a part")]

use std::cell::{Cell, RefCell};

use lagvisor_sched::*;

#[derive(Default)]
pub struct Toy {
    now: Cell<Nanos>,
    /// One bit for each CPU that has been kicked.
    kicks: Cell<u64>,
    /// The CPU that was last told to bring its timer forward, and to when.
    timer: Cell<Option<(CpuId, Nanos)>>,
    pub decisions: Cell<u64>,
    pub switches: Cell<u64>,
    pub throttles: Cell<u64>,
}

impl Machine for Toy {
    type Lock<T> = RefCell<T>;

    fn now(&self) -> Nanos {
        self.now.get()
    }

    fn kick(&self, _: CpuId, cpu: CpuId) {
        self.kicks.update(|kicks| kicks | 1 << cpu.0);
    }

    fn decide_within(&self, cpu: CpuId, time: Nanos) {
        self.timer.set(Some((cpu, self.now() + time)));
    }

    fn record(&self, _: Nanos, _: CpuId, event: Event) {
        match event {
            Event::Switch { next: Some(_), .. } => self.switches.update(|count| count + 1),
            Event::Block { cause: Block::Throttle, .. } => self.throttles.update(|count| count + 1),
            _ => {}
        }
    }
}

/// A scheduler, and CPUs that do as it says.
pub struct Host {
    pub sched: Scheduler<Toy>,
    /// Each CPU's task, whether that polls, and when the CPU must ask again.
    pub cpus: Vec<(Option<TaskId>, bool, Nanos)>,
    /// How long each task has been on a CPU.
    pub ran: Vec<Nanos>,
}

impl Host {
    pub fn new(policy: &Policy, cpus: u16, capacity: usize, groups: &[GroupSpec]) -> Self {
        Self::on(&Topology::regular(1, cpus, 1), policy, capacity, groups)
    }

    pub fn on(topology: &Topology, policy: &Policy, capacity: usize, groups: &[GroupSpec]) -> Self {
        let sched = Scheduler::with_capacity(Toy::default(), topology, policy, capacity, groups);
        Self {
            sched,
            cpus: vec![(None, false, Nanos::MAX); topology.cpu_count()],
            ran: vec![Nanos::ZERO; capacity],
        }
    }

    pub fn now(&self) -> Nanos {
        self.sched.machine().now()
    }

    /// Adds a task and wakes it.
    pub fn start(&mut self, spec: &TaskSpec) -> TaskId {
        let task = self.sched.add_task(spec).unwrap();
        self.wake(task);
        task
    }

    pub fn wake(&mut self, task: TaskId) -> Wakeup {
        let wakeup = self.sched.wake(CpuId(0), task, None);
        self.answer_kicks();
        wakeup
    }

    /// Makes a request on `cpu`, and leaves any kicks unanswered.
    pub fn schedule(&mut self, cpu: usize, request: Request) {
        self.sched.machine().kicks.update(|kicks| kicks & !(1 << cpu));
        self.sched.machine().decisions.update(|count| count + 1);
        self.set_timer();
        let decision = self.sched.schedule(CpuId::from_index(cpu), request);
        self.cpus[cpu] = (decision.task, decision.polling, self.now() + decision.time);
    }

    pub fn ask(&mut self, cpu: usize, request: Request) {
        self.schedule(cpu, request);
        self.answer_kicks();
    }

    pub fn answer_kicks(&mut self) {
        while let kicks @ 1.. = self.sched.machine().kicks.get() {
            self.interrupt(kicks.trailing_zeros() as usize);
        }
        self.set_timer();
    }

    fn set_timer(&mut self) {
        if let Some((cpu, due)) = self.sched.machine().timer.take() {
            self.cpus[cpu.index()].2 = due.min(self.cpus[cpu.index()].2);
        }
    }

    pub fn run_for(&mut self, time: Nanos) {
        let end = self.now() + time;
        loop {
            self.answer_kicks();
            let (due, cpu) = self.cpus.iter().enumerate().map(|(cpu, state)| (state.2, cpu)).min().unwrap();
            let passed = due.min(end) - self.now();
            for task in self.cpus.iter().filter_map(|state| state.0) {
                self.ran[task.index()] += passed;
            }
            self.sched.machine().now.update(|now| now + passed);
            if due > end {
                return;
            }
            self.interrupt(cpu);
        }
    }

    fn interrupt(&mut self, cpu: usize) {
        self.schedule(cpu, if self.cpus[cpu].1 { Request::Poll } else { Request::Continue });
    }
}

pub fn spec(weight: u32) -> TaskSpec {
    TaskSpec::new(Weight::new(weight))
}

pub fn in_group(group: u16) -> TaskSpec {
    let mut spec = spec(1024);
    spec.group = Some(GroupId(group));
    spec
}

/// A group with a quota in each 100 ms.
pub fn quota(time: Nanos) -> GroupSpec {
    let mut group = GroupSpec::new(Weight::NORMAL);
    group.quota = Some(time);
    group
}

pub fn cpus(bits: u64) -> CpuSet {
    (0..64).filter(|cpu| bits >> cpu & 1 != 0).map(CpuId).collect()
}
