//! Promise 3 for chains of moves: a fair waiter could have a busy CPU, if that CPU's runner moved to another, and so
//! on until one moves to an idle CPU. No CPU stays idle for three balance intervals while such a chain leads to it.
//!
//! Looking for chains at every event would cost too much. They are looked for twice in an interval. If there is
//! one, its idle CPU is watched: whenever the chain changes, another to the same CPU is looked for at once.

use std::collections::VecDeque;

use lagvisor_abi::KernelPlan;
use lagvisor_sched::{CpuId, Nanos};

use super::breach::{Breach, Breaches, Kind, Party};
use super::state::{CpuState, State};
use super::waste::Waste;

/// The balancer starts within one interval of a task's first wait, and looks again within the second. The third
/// is for a chain that has to wait because another needs one of its CPUs.
const INTERVALS: u64 = 3;

/// With many tasks a CPU, a balance interval may be this long for each.
const INTERVAL_PER_TASK: Nanos = Nanos::micros(100);

struct Chain {
    waiter: usize,
    /// The idle CPU first, and last the one that the waiter would get.
    cpus: Vec<usize>,
    /// Since when some chain has led to that idle CPU.
    since: Nanos,
}

/// How a search reached a CPU.
#[derive(Clone, Copy)]
enum Reached {
    /// This waiter may use it.
    ByWaiter(usize),
    /// The runner of this other CPU may use it.
    ByRunnerOf(usize),
}

pub(super) struct Chains {
    interval: Nanos,
    bound: Nanos,
    next_search: Nanos,
    watched: Option<Chain>,
}

impl Chains {
    pub fn new(plan: &KernelPlan, kick: Nanos) -> Self {
        let tasks_per_cpu = plan.tasks.len() / plan.topology.cpu_count();
        let interval = plan.config.balance_interval.max(INTERVAL_PER_TASK * tasks_per_cpu as u64);
        Self {
            interval,
            bound: interval * INTERVALS + kick * 2 + super::price(plan),
            next_search: Nanos::ZERO,
            watched: None,
        }
    }

    /// Time passes from `from` to `to`, and nothing changes meanwhile.
    #[inline]
    pub fn advance(&mut self, from: Nanos, to: Nanos, state: &State, waste: &Waste, breaches: &mut Breaches) {
        if to > self.next_search {
            self.search(from, state, waste, breaches);
            self.next_search = to + self.interval / 2;
        }
    }

    #[inline]
    pub fn switch(&mut self, cpu: usize, next: CpuState) {
        if self.watched.is_some() {
            self.cpu_changed(cpu);
            next.tasks().for_each(|task| self.task_changed(task));
        }
    }

    #[inline]
    pub fn task_changed(&mut self, task: usize) {
        if self.watched.as_ref().is_some_and(|chain| chain.waiter == task) {
            self.next_search = Nanos::ZERO;
        }
    }

    pub fn cpu_changed(&mut self, cpu: usize) {
        if self.watched.as_ref().is_some_and(|chain| chain.cpus.contains(&cpu)) {
            self.next_search = Nanos::ZERO;
        }
    }

    /// Ends the watch, and judges how long it lasted.
    pub fn finish(&mut self, at: Nanos, breaches: &mut Breaches) {
        if let Some(Chain { waiter, cpus, since }) = self.watched.take() {
            let breach = Breach::new(Kind::IdleChain, at, (at - since).0 as f64, self.bound.0 as f64);
            let (cpu, per_lateness) = (CpuId::from_index(cpus[0]), (INTERVALS + 2) as f64);
            breaches.test(Party::Task(waiter), Breach { cpu, per_lateness, ..breach });
        }
    }

    #[inline(never)]
    fn search(&mut self, now: Nanos, state: &State, waste: &Waste, breaches: &mut Breaches) {
        // With one mask, a waiter may use every CPU that a chain could lead to.
        if state.masks.len() == 1 || waste.idle_cpus().next().is_none() {
            return self.finish(now, breaches);
        }
        let reached = reachable_cpus(state, waste);
        if let Some(Chain { cpus, since, .. }) = &self.watched
            && waste.idle_cpus().any(|cpu| cpu == cpus[0])
            && let Some(chain) = chain_to(cpus[0], *since, &reached)
        {
            self.watched = Some(chain);
        } else {
            self.finish(now, breaches);
            self.watched = waste.idle_cpus().find_map(|cpu| chain_to(cpu, now, &reached));
        }
    }
}

/// A breadth-first search from all waiters at once. It goes on only from a fair task that is in no hand-off.
fn reachable_cpus(state: &State, waste: &Waste) -> Vec<Option<Reached>> {
    let waiter = |mask| Some((mask, Reached::ByWaiter(waste.first_waiter(mask)?)));
    let mut pending: VecDeque<_> = (0..state.masks.len()).filter_map(waiter).collect();
    let (mut reached, mut is_searched) = (vec![None; state.cpus.len()], vec![false; state.masks.len()]);
    while let Some((mask, how)) = pending.pop_front() {
        if std::mem::replace(&mut is_searched[mask], true) {
            continue;
        }
        for &cpu in &state.masks[mask].cpus {
            if reached[cpu].is_none() {
                reached[cpu] = Some(how);
                let CpuState { runner, payer, .. } = state.cpus[cpu];
                if let Some(task) =
                    runner.filter(|&task| runner == payer && state.tasks[task].class.is_fair())
                {
                    pending.push_back((state.tasks[task].mask, Reached::ByRunnerOf(cpu)));
                }
            }
        }
    }
    reached
}

fn chain_to(idle: usize, since: Nanos, reached: &[Option<Reached>]) -> Option<Chain> {
    let (mut how, mut cpus) = (reached[idle]?, vec![idle]);
    loop {
        match how {
            Reached::ByWaiter(waiter) => return Some(Chain { waiter, cpus, since }),
            Reached::ByRunnerOf(cpu) => {
                cpus.push(cpu);
                how = reached[cpu]?;
            }
        }
    }
}
