//! Promise 6: in any interval, the host switches and migrates no more often than its tasks give it cause to.
//!
//! Each cause adds to a budget, and each switch or needless migration takes one from it. A budget that is not
//! used is not saved up, beyond a few for each task. docs/scheduler.md derives the amounts.

use std::collections::BTreeSet;

use lagvisor_abi::{Clock, KernelPlan};
use lagvisor_sched::{Config, CpuId, Nanos, Rank};

use super::breach::{Breach, Breaches, Kind, Party};
use super::ranks::ranks;
use super::slices;
use super::state::{CpuState, State};

/// The switch to the wakee, and the one to the task that it displaced, on another CPU.
const SWITCHES_PER_WAKE: f64 = 2.0;
/// The switch to whoever takes over the CPU that a running task leaves, and the one to that task on its new CPU.
const SWITCHES_PER_MOVE: f64 = 2.0;
/// The switch to the borrower, the one back, and the one to the borrower on the CPU that it returns to.
const SWITCHES_PER_HAND_OFF: f64 = 3.0;
/// In each balance interval: a move, and the rest of the turn that the moved task cuts short.
const SWITCHES_PER_CPU: f64 = SWITCHES_PER_MOVE + 1.0;
/// In each balance interval: for fairness, or to a less loaded CPU at a wake-up.
const MIGRATIONS_PER_TASK: f64 = 2.0;
/// A cause can come long before its effect. A task can hold a wake-up, a part of a slice and a move.
const OUTSTANDING_PER_TASK: f64 = 4.0;

/// Counts switches or migrations against their causes.
struct Budget {
    kind: Kind,
    /// What each nanosecond adds.
    rate: f64,
    outstanding: f64,
    /// How far the count is ahead of the causes, as of `as_of`.
    deficit: f64,
    as_of: Nanos,
    /// When the deficit was last zero, and the count since then.
    since: Nanos,
    count: f64,
    /// The task and the figures at the largest deficit so far.
    worst: Option<(usize, Breach)>,
    worst_deficit: f64,
}

impl Budget {
    fn new(kind: Kind, rate: f64, outstanding: f64) -> Self {
        let (as_of, since) = (Nanos::ZERO, Nanos::ZERO);
        Self {
            kind,
            rate,
            outstanding,
            deficit: 0.0,
            as_of,
            since,
            count: 0.0,
            worst: None,
            worst_deficit: outstanding,
        }
    }

    #[inline]
    fn add(&mut self, amount: f64) {
        self.deficit -= amount;
    }

    #[inline]
    fn take(&mut self, at: Nanos, task: usize) {
        self.deficit -= (at - self.as_of).0 as f64 * self.rate;
        self.as_of = self.as_of.max(at);
        if self.deficit <= 0.0 {
            (self.deficit, self.since, self.count) = (0.0, at, 0.0);
        }
        self.deficit += 1.0;
        self.count += 1.0;
        if self.deficit > self.worst_deficit {
            let breach = Breach::new(self.kind, at, self.count, self.count - self.deficit + self.outstanding);
            self.worst = Some((task, Breach { interval: at - self.since, ..breach }));
            self.worst_deficit = self.deficit;
        }
    }
}

pub(super) struct Thrashing {
    switches: Budget,
    migrations: Budget,
    /// How many switches can follow from one: a displaced task displaces one of each lower rank in turn, and an idle
    /// CPU draws a task from each lower speed.
    cascade: f64,
    /// For each task, how many turns a nanosecond of its CPU time can end: by its slice, and by preemption.
    turns_per_nano: Vec<f64>,
    /// When each task came to a busy CPU by the scheduler's choice, if it has not run since.
    moved_at: Vec<Option<Nanos>>,
    /// A task that runs this soon after a move has gained by it.
    at_once: Nanos,
}

impl Thrashing {
    pub fn new(plan: &KernelPlan) -> Self {
        let per_nano = |time: Nanos| 1.0 / time.max(Config::SHORTEST).0 as f64;
        let (config, tasks, cpus) = (&plan.config, plan.tasks.len() as f64, plan.topology.cpu_count() as f64);
        let (intervals, outstanding) = (per_nano(config.balance_interval), OUTSTANDING_PER_TASK * tasks);
        let topology = if plan.clock == Clock::Modelled {
            plan.topology.clone()
        } else {
            plan.topology.at_usual_speeds()
        };
        let speeds = BTreeSet::from_iter(
            topology.cpus().flat_map(|cpu| [false, true].map(|it| topology.speed(cpu, it))),
        );
        let (ranks, lower_speeds) = (ranks(plan), speeds.len() - 1);
        let cascade = (ranks.len().saturating_sub(1) + lower_speeds) as f64;
        let reserves = if ranks.last() > Some(&Rank::FAIR) { 2.0 * per_nano(config.rt_period) } else { 0.0 };
        let per_cpu = (SWITCHES_PER_CPU + cascade) * (intervals + reserves);
        Self {
            cascade,
            switches: Budget::new(Kind::Switches, per_cpu * cpus, outstanding),
            migrations: Budget::new(Kind::Migrations, MIGRATIONS_PER_TASK * tasks * intervals, outstanding),
            turns_per_nano: slices(plan).map(|slice| per_nano(slice) + per_nano(config.min_turn)).collect(),
            moved_at: vec![None; plan.tasks.len()],
            // What a kick takes is not known on the real clock.
            at_once: if plan.clock == Clock::Modelled { plan.costs.kick * 2 } else { config.min_turn },
        }
    }

    #[inline]
    pub fn wake(&mut self) {
        self.switches.add(SWITCHES_PER_WAKE + self.cascade);
    }

    #[inline]
    pub fn block_or_yield(&mut self) {
        self.switches.add(1.0 + self.cascade);
    }

    pub fn set_cpus(&mut self) {
        self.switches.add(SWITCHES_PER_MOVE + self.cascade);
    }

    #[inline]
    pub fn switch(&mut self, last: CpuState, next: CpuState) {
        let at = next.since;
        if let Some(payer) = last.payer {
            self.switches.add((at - last.since).0 as f64 * self.turns_per_nano[payer]);
        }
        let Some(task) = next.runner else { return };
        if next.payer != next.runner {
            self.switches.add(SWITCHES_PER_HAND_OFF);
            // The borrower may go back to the CPU that it came from.
            self.migrations.add(1.0);
        }
        if next.runner != last.runner {
            self.switches.take(at, task);
        }
        if self.moved_at[task].take().is_some_and(|moved| at - moved > self.at_once) {
            self.migrations.take(at, task);
        }
    }

    /// A migration is needless if the task could have stayed, went to a busy CPU, and did not run there at once. A CPU
    /// that only polls for a halted vCPU is not busy, nor one that runs a lower rank: promise 3 demands that move.
    #[inline]
    pub fn migrate(&mut self, at: Nanos, task: usize, from: CpuId, to: usize, state: &State) {
        if self.moved_at[task].take().is_some() {
            self.migrations.take(at, task);
        }
        let (CpuState { runner, payer, .. }, rank) =
            (state.cpus[to], |task: usize| state.tasks[task].class.rank());
        if runner.is_some_and(|runner| !state.tasks[runner].is_halted)
            && payer.is_some_and(|payer| rank(payer) >= rank(task))
            && state.mask_of(task).set.contains(from)
        {
            self.moved_at[task] = Some(at);
        }
    }

    pub fn finish(&self, breaches: &mut Breaches) {
        for (task, breach) in [self.switches.worst, self.migrations.worst].into_iter().flatten() {
            breaches.test(Party::Task(task), breach);
        }
    }
}
