//! Classes and priorities: no task waits beside a CPU that runs a lower rank, and real-time tasks keep to their time.
//!
//! To a waiter, a CPU that runs a lower rank is as good as idle. So there is one [`Waste`] for each rank that any task
//! has, and a scenario of fair tasks has just one. A CPU in its reserve owes nothing to waiters elsewhere.

use lagvisor_abi::KernelPlan;
use lagvisor_sched::{CpuId, Mechanism, Nanos, Rank};

use super::breach::{Breach, Breaches, Kind, Party};
use super::state::{CpuState, State};
use super::waste::Waste;

/// One CPU, in the present period of the reserve.
#[derive(Clone, Copy, Default)]
struct Cpu {
    /// What real-time tasks have had of it, up to `as_of`.
    used: Nanos,
    as_of: Nanos,
    /// The number of its runnable tasks that are not real-time, and what `used` was when one last began to wait.
    others: usize,
    used_before: Nanos,
}

pub(super) struct Ranks {
    /// Lowest first.
    levels: Vec<(Rank, Waste)>,
    /// The index of each task's level.
    level_of: Vec<usize>,
    /// The task that last joined each CPU's queue.
    last_joined: Vec<usize>,
    /// Empty without a reserve, or without real-time tasks.
    cpus: Vec<Cpu>,
    runtime: Nanos,
    period: Nanos,
    period_end: Nanos,
    kick: Nanos,
    /// The longest that a turn is lent at a time.
    loan: Nanos,
}

impl Ranks {
    pub fn new(plan: &KernelPlan, state: &State, kick: Nanos) -> Self {
        let ranks = ranks(plan);
        // A task that another displaces is sent on, and may displace one of a lower rank in its turn.
        let bound = kick * (1 + ranks.len() as u64) + super::price(plan);
        let kind = |rank| match rank {
            _ if rank == ranks[0] && rank <= Rank::FAIR => Kind::IdleCpu,
            Rank::FAIR => Kind::IdleClass,
            _ => Kind::Outranked,
        };
        let has_reserve = plan.config.switches.on(Mechanism::RtReserve) && ranks.last() > Some(&Rank::FAIR);
        Self {
            levels: ranks.iter().map(|&rank| (rank, Waste::new(state, kind(rank), bound))).collect(),
            level_of: state
                .tasks
                .iter()
                .map(|task| ranks.partition_point(|&rank| rank < task.class.rank()))
                .collect(),
            last_joined: vec![usize::MAX; state.cpus.len()],
            cpus: vec![Cpu::default(); if has_reserve { state.cpus.len() } else { 0 }],
            runtime: plan.config.rt_runtime,
            period: plan.config.rt_period,
            period_end: if has_reserve { plan.config.rt_period } else { Nanos::MAX },
            kick,
            loan: plan.config.slice,
        }
    }

    /// The fair tasks that wait, and the CPUs that are idle to them, if there are such tasks.
    pub fn fair(&self) -> Option<&Waste> {
        self.levels.iter().find(|(rank, _)| *rank == Rank::FAIR).map(|(_, waste)| waste)
    }

    pub fn add_masks(&mut self, state: &State) {
        self.levels.iter_mut().for_each(|(_, waste)| waste.add_masks(state));
    }

    /// Ends the periods that end by `at`.
    #[inline]
    pub fn advance(&mut self, at: Nanos, state: &State, breaches: &mut Breaches) {
        if at >= self.period_end {
            self.end_periods(at, state, breaches);
        }
    }

    #[cold]
    fn end_periods(&mut self, at: Nanos, state: &State, breaches: &mut Breaches) {
        let mut is_whole = false;
        while at >= self.period_end {
            let end = self.period_end;
            for cpu in 0..self.cpus.len() {
                self.charge(end, cpu, state, breaches);
                (self.cpus[cpu].used, self.cpus[cpu].used_before) = (Nanos::ZERO, Nanos::ZERO);
                self.set_rank(end, cpu, state.cpus[cpu], state, breaches);
            }
            // Every other period that ends by `at` is like a whole one that had no event.
            self.period_end = if is_whole { at } else { end }.next_multiple(self.period);
            is_whole = true;
            self.cpus.iter_mut().for_each(|cpu| cpu.as_of = self.period_end - self.period);
        }
    }

    #[inline]
    pub fn wake(&mut self, at: Nanos, cpu: usize, task: usize, state: &State, breaches: &mut Breaches) {
        self.levels[self.level_of[task]].1.begin_wait(at, task, state);
        self.count(at, cpu, task, true, state, breaches);
        self.last_joined[cpu] = task;
    }

    #[inline]
    pub fn block(&mut self, at: Nanos, task: usize, state: &State, breaches: &mut Breaches) {
        self.levels[self.level_of[task]].1.end_wait(at, task, state, breaches);
        self.count(at, state.tasks[task].cpu, task, false, state, breaches);
    }

    #[inline]
    pub fn migrate(&mut self, at: Nanos, task: usize, to: usize, state: &State, breaches: &mut Breaches) {
        if state.tasks[task].runnable {
            let from = state.tasks[task].cpu;
            self.count(at, from, task, false, state, breaches);
            self.count(at, to, task, true, state, breaches);
            // Another task has taken the idle CPU that it was waiting for, so it needs the kick of a second one.
            if self.last_joined[from] != task
                && [from, to].iter().all(|&cpu| state.cpus[cpu].runner.is_none())
            {
                let waste = &mut self.levels[self.level_of[task]].1;
                waste.end_wait(at, task, state, breaches);
                waste.begin_wait(at, task, state);
            }
            self.last_joined[to] = task;
        }
    }

    /// The donor of a hand-off does not wait: its turn is being used as it asked.
    #[inline]
    pub fn switch(&mut self, cpu: usize, next: CpuState, state: &State, breaches: &mut Breaches) {
        let (last, at) = (state.cpus[cpu], next.since);
        last.tasks().filter(|&task| state.tasks[task].runnable).for_each(|task| {
            self.levels[self.level_of[task]].1.begin_wait(at, task, state);
        });
        if !self.cpus.is_empty() {
            self.charge(at, cpu, state, breaches);
        }
        self.set_rank(at, cpu, next, state, breaches);
        next.tasks().for_each(|task| self.levels[self.level_of[task]].1.end_wait(at, task, state, breaches));
    }

    pub fn finish(&mut self, end: Nanos, state: &State, breaches: &mut Breaches) {
        (0..self.cpus.len()).for_each(|cpu| self.charge(end, cpu, state, breaches));
        for (task, &level) in self.level_of.iter().enumerate() {
            self.levels[level].1.end_wait(end, task, state, breaches);
        }
    }

    /// Tells each level whether `cpu` is idle to it, now that it has this `turn`.
    #[inline(always)]
    fn set_rank(&mut self, at: Nanos, cpu: usize, turn: CpuState, state: &State, breaches: &mut Breaches) {
        // A switch marks the start of the reserve, unless a borrower is the only task that it is for.
        let ahead = if turn.runner == turn.payer { self.kick } else { self.kick + self.loan };
        let is_reserved =
            self.cpus.get(cpu).is_some_and(|cpu| cpu.others > 0 && cpu.used + ahead >= self.runtime);
        let payer = turn.payer.map(|payer| self.level_of[payer]);
        for (level, (_, waste)) in self.levels.iter_mut().enumerate() {
            if payer < Some(level) && !is_reserved {
                waste.begin_idle(at, cpu);
            } else {
                waste.end_idle(at, cpu, state, breaches);
            }
        }
    }

    /// Counts `task` in or out of the runnable ones of `cpu`.
    #[inline(always)]
    fn count(
        &mut self,
        at: Nanos,
        cpu: usize,
        task: usize,
        joins: bool,
        state: &State,
        breaches: &mut Breaches,
    ) {
        if self.cpus.is_empty() || state.tasks[task].class.is_real_time() {
            return;
        }
        self.charge(at, cpu, state, breaches);
        let others = &mut self.cpus[cpu].others;
        *others = if joins { *others + 1 } else { others.saturating_sub(1) };
        self.set_rank(at, cpu, state.cpus[cpu], state, breaches);
    }

    /// Counts the present turn on `cpu` up to `at`, and judges it if it is real-time and others have waited for it.
    fn charge(&mut self, at: Nanos, index: usize, state: &State, breaches: &mut Breaches) {
        let Some(cpu) = self.cpus.get_mut(index) else { return };
        let time = at - std::mem::replace(&mut cpu.as_of, at);
        let Some(payer) = state.cpus[index].payer.filter(|&payer| state.tasks[payer].class.is_real_time())
        else {
            cpu.used_before = cpu.used;
            return;
        };
        cpu.used += time;
        // Time that nobody else waited for is theirs to have.
        let is_lent =
            state.cpus[index].runner.is_some_and(|runner| !state.tasks[runner].class.is_real_time());
        if cpu.others <= usize::from(is_lent) {
            cpu.used_before = cpu.used;
        } else {
            let bound = self.runtime.max(cpu.used_before) + self.kick * 2;
            let breach = Breach::new(Kind::Reserve, at, cpu.used.0 as f64, bound.0 as f64);
            breaches.test(
                Party::Task(payer),
                Breach { cpu: CpuId::from_index(index), per_lateness: 2.0, ..breach },
            );
        }
    }
}

/// The ranks that a kernel's tasks have, lowest first.
pub(super) fn ranks(plan: &KernelPlan) -> Vec<Rank> {
    let mut ranks = Vec::from_iter(plan.tasks.iter().map(|task| task.spec.class.rank()));
    ranks.sort_unstable();
    ranks.dedup();
    ranks
}
