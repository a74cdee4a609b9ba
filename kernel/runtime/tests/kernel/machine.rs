//! The least platform that can run a kernel: a modelled clock, and a loop that steps each CPU when it is due.

use std::sync::{Arc, Mutex};

use lagvisor_abi::{Clock, Costs, Entry, KernelPlan, Record, Role, TaskPlan};
use lagvisor_runtime::{Kernel, Next, Outcome, Platform};
use lagvisor_sched::{CpuId, Event, Nanos, Policy, TaskId, TaskSpec, Topology, Weight};

/// A plan for `tasks` threads of program 0, in which nothing but their own work takes time.
pub fn plan(cpus: usize, tasks: usize) -> KernelPlan {
    let task = |index| TaskPlan {
        name: format!("t{index}"),
        spec: TaskSpec::new(Weight::NORMAL),
        role: Role::Thread { program: 0, start: Nanos::ZERO, repeat: Some(1) },
    };
    let free = Nanos::ZERO;
    KernelPlan {
        clock: Clock::Modelled,
        costs: Costs { switch: free, cold_core: free, cold_cache: free, step: free, ..Costs::default() },
        seed: 1,
        explain: false,
        topology: Topology::regular(1, cpus as u16, 1),
        policy: Policy::LAGVISOR.name.into(),
        config: Policy::LAGVISOR.config,
        tasks: (0..tasks).map(task).collect(),
        programs: Vec::new(),
        semaphores: 1,
        mutexes: 2,
        conditions: 1,
        timers: 0,
        script: Default::default(),
        groups: Vec::new(),
        barriers: vec![tasks as u32],
    }
}

#[derive(Default)]
struct State {
    now: Nanos,
    /// When each CPU is to be stepped next.
    due: Vec<Nanos>,
    records: Vec<Record>,
}

struct TestPlatform(Mutex<State>);

impl TestPlatform {
    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

impl Platform for TestPlatform {
    fn now(&self) -> Nanos {
        self.state().now
    }

    fn kick(&self, cpu: CpuId) {
        let mut state = self.state();
        state.due[cpu.index()] = state.now;
    }

    fn record(&self, record: Record) {
        self.state().records.push(record);
    }
}

pub struct Machine {
    pub kernel: Kernel,
    platform: Arc<TestPlatform>,
    outcomes: Vec<Outcome>,
}

impl Machine {
    pub fn new(plan: &KernelPlan) -> Self {
        let cpus = plan.topology.cpu_count();
        let platform =
            Arc::new(TestPlatform(Mutex::new(State { due: vec![Nanos::ZERO; cpus], ..State::default() })));
        Self { kernel: Kernel::new(plan, platform.clone()), platform, outcomes: vec![Outcome::Plain; cpus] }
    }

    /// Runs until no CPU has anything to do, or until a second has passed. A call is answered with its words reversed.
    pub fn run(&mut self) {
        while let (now, cpu) = self.next_due()
            && now < Nanos::secs(1)
        {
            let mut state = self.platform.state();
            (state.now, state.due[cpu]) = (now, Nanos::MAX);
            drop(state);
            let outcome = std::mem::replace(&mut self.outcomes[cpu], Outcome::Plain);
            let due = match self.kernel.step(CpuId::from_index(cpu), outcome, |_| false) {
                Next::Compute { budget, until } => until.min(now + budget),
                Next::Idle { until } => until,
                Next::Call { mut words, .. } => {
                    words.reverse();
                    self.outcomes[cpu] = Outcome::Answered(words);
                    now
                }
                Next::Again => now,
            };
            let mut state = self.platform.state();
            state.due[cpu] = state.due[cpu].min(due);
        }
    }

    fn next_due(&self) -> (Nanos, usize) {
        self.platform.state().due.iter().copied().zip(0..).min().unwrap()
    }

    /// Wakes `task` as an interrupt on CPU 0 would.
    pub fn interrupt(&self, task: TaskId) {
        self.kernel.wake(CpuId(0), task);
        self.platform.kick(CpuId(0));
    }

    pub fn records(&self) -> Vec<Record> {
        self.platform.state().records.clone()
    }

    /// When each task that has ended did, in whole microseconds, in the order of the tasks.
    pub fn end_times(&self) -> Vec<u64> {
        let end = |record: Record| match record.entry {
            Entry::Sched(Event::Block { task, cause: lagvisor_sched::Block::Exit }) => {
                Some((task, record.at.0 / 1000))
            }
            _ => None,
        };
        let mut ends = Vec::from_iter(self.records().into_iter().filter_map(end));
        ends.sort();
        ends.into_iter().map(|(_, micros)| micros).collect()
    }
}
