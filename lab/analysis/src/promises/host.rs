//! Hands what the host's tracker reports to the checks that look at the whole machine: promises 3, 4 and 6, ranks
//! and quotas.
//!
//! Each check is told of a change before [`State`] changes, so it sees the machine as it was until then.

use lagvisor_abi::{Plan, Role, VmId};
use lagvisor_sched::{Block, CpuId, CpuSet, Event, Migration, Nanos};

use super::breach::Breaches;
use super::chains::Chains;
use super::fair::Fair;
use super::fluid::Fluid;
use super::quota::Quotas;
use super::ranks::Ranks;
use super::state::{CpuState, State, TaskState};
use super::thrashing::Thrashing;
use crate::tracker::{Change, TurnEnd, WaitEnd, What};

pub(super) struct Host {
    state: State,
    /// For each VM, the tasks that are its vCPUs.
    vcpus: Vec<Vec<usize>>,
    ranks: Ranks,
    chains: Chains,
    fair: Fair,
    quotas: Quotas,
    thrashing: Thrashing,
    /// The time of the latest event.
    now: Nanos,
    /// The CPU time of the turns that have ended, in nanoseconds.
    busy: f64,
}

/// How much CPU time the tasks used, and how much of that promise 4 judged, in nanoseconds.
pub(super) struct Coverage {
    pub busy: f64,
    pub judged_for_fairness: f64,
}

impl Host {
    /// `kick` is what a kick takes, or zero where that is measured as lateness.
    pub fn new(plan: &Plan, kick: Nanos) -> Self {
        let state = State::new(&plan.host);
        let mut vcpus = vec![Vec::new(); plan.vms.len()];
        for (index, task) in plan.host.tasks.iter().enumerate() {
            if let Role::Vcpu { vm, .. } = task.role {
                vcpus[vm.index()].push(index);
            }
        }
        Self {
            vcpus,
            ranks: Ranks::new(&plan.host, &state, kick),
            chains: Chains::new(&plan.host, kick),
            fair: Fair::new(&plan.host, kick),
            quotas: Quotas::new(&plan.host, kick),
            thrashing: Thrashing::new(&plan.host),
            state,
            now: Nanos::ZERO,
            busy: 0.0,
        }
    }

    /// Judges the time since the latest event, in which nothing changed.
    #[inline(always)]
    pub fn advance(&mut self, at: Nanos, fluid: &Fluid, breaches: &mut Breaches) {
        if at > self.now {
            if let Some(waste) = self.ranks.fair() {
                self.chains.advance(self.now, at, &self.state, waste, breaches);
            }
            self.ranks.advance(at, &self.state, breaches);
            self.fair.advance(at, &self.state, fluid, breaches);
            self.now = at;
        }
    }

    /// Takes a change in who runs and waits.
    #[inline]
    pub fn follow(&mut self, &Change { at, cpu, ref what }: &Change, breaches: &mut Breaches) {
        let cpu = cpu.index();
        match *what {
            What::Woken { task, .. } | What::Released { task, placement: Some(_), .. } => {
                self.wake(at, cpu, task.index(), breaches)
            }
            What::TurnEnded { task, end: TurnEnd::Blocked(Block::Sleep | Block::Exit), .. }
            | What::WaitEnded { task, end: WaitEnd::Cancelled, .. } => self.block(at, task.index(), breaches),
            What::Throttled { task } => {
                self.quotas.throttle(at, task.index(), &self.state, breaches);
                self.block(at, task.index(), breaches);
            }
            What::TurnBegan { task, donor, .. } | What::DonorChanged { task, donor, .. } => {
                let (runner, payer) = (Some(task.index()), Some(donor.unwrap_or(task).index()));
                self.switch(cpu, CpuState { runner, payer, since: at }, breaches);
            }
            What::Idle { .. } => {
                self.switch(cpu, CpuState { runner: None, payer: None, since: at }, breaches)
            }
            What::Migrated { task, from, cause } => {
                let task = task.index();
                self.fair.arrive(at, task, cpu, cause == Some(Migration::Rotation), &self.state);
                self.thrashing.migrate(at, task, from, cpu, &self.state);
                self.ranks.migrate(at, task, cpu, &self.state, breaches);
                self.state.tasks[task].cpu = cpu;
            }
            _ => {}
        }
    }

    /// Takes the events that change nothing in who runs and waits.
    #[inline]
    pub fn observe(&mut self, at: Nanos, cpu: usize, event: &Event, breaches: &mut Breaches) {
        match *event {
            Event::Yield { task } => {
                self.fair.restart(at, task.index(), &self.state);
                self.thrashing.block_or_yield();
            }
            Event::Depart { task } => self.fair.depart(at, task.index(), &self.state),
            Event::Stolen { time } => {
                self.fair.stolen(at, cpu, time, &self.state);
                self.quotas.stolen(at, cpu, time, &self.state, breaches);
            }
            _ => {}
        }
    }

    /// The guest of `vm` has switched on its CPU `index`, to nothing if it `is_halted`.
    #[inline]
    pub fn set_halted(&mut self, vm: VmId, index: CpuId, is_halted: bool) {
        self.state.tasks[self.vcpus[vm.index()][index.index()]].is_halted = is_halted;
    }

    #[inline]
    fn wake(&mut self, at: Nanos, cpu: usize, task: usize, breaches: &mut Breaches) {
        self.ranks.wake(at, cpu, task, &self.state, breaches);
        self.fair.wake(at, task, &self.state);
        self.quotas.wake(at, task, breaches);
        self.thrashing.wake();
        (self.state.tasks[task].runnable, self.state.tasks[task].cpu) = (true, cpu);
    }

    #[inline]
    fn block(&mut self, at: Nanos, task: usize, breaches: &mut Breaches) {
        self.ranks.block(at, task, &self.state, breaches);
        self.chains.task_changed(task);
        self.fair.block(at, task, &self.state);
        self.thrashing.block_or_yield();
        self.state.tasks[task].runnable = false;
    }

    #[inline]
    fn switch(&mut self, cpu: usize, next: CpuState, breaches: &mut Breaches) {
        let (state, at) = (&mut self.state, next.since);
        let last = state.cpus[cpu];
        self.ranks.switch(cpu, next, state, breaches);
        self.chains.switch(cpu, next);
        self.fair.charge(at, cpu, state);
        self.quotas.switch(at, last.payer, next.payer, state, breaches);
        self.thrashing.switch(last, next);
        if last.payer.is_some() {
            self.busy += (at - last.since).0 as f64;
        }
        state.cpus[cpu] = next;
    }

    /// The running `task` sets its own weight.
    pub fn set_weight(&mut self, at: Nanos, task: usize, weight: f64) {
        if self.state.tasks[task].weight != weight {
            self.fair.restart(at, task, &self.state);
            self.state.tasks[task].weight = weight;
        }
    }

    /// The running `task` sets its own mask.
    pub fn set_cpus(&mut self, at: Nanos, task: usize, cpus: &CpuSet) {
        let mask = self.state.mask_index(cpus);
        self.state.tasks[task].own_mask = mask;
        self.set_mask(at, task, mask);
    }

    /// The running `task` takes the mask of the `holder` of a lock, or if that is itself, goes back to its own.
    pub fn take_cpus_of(&mut self, at: Nanos, task: usize, holder: usize) {
        let TaskState { mask, own_mask, .. } = self.state.tasks[holder];
        self.set_mask(at, task, if holder == task { own_mask } else { mask });
    }

    fn set_mask(&mut self, at: Nanos, task: usize, mask: usize) {
        if self.state.tasks[task].mask != mask {
            self.fair.restart(at, task, &self.state);
            self.chains.task_changed(task);
            self.chains.cpu_changed(self.state.tasks[task].cpu);
            self.thrashing.set_cpus();
            self.state.tasks[task].mask = mask;
            self.ranks.add_masks(&self.state);
        }
    }

    pub fn finish(mut self, end: Nanos, fluid: &Fluid, breaches: &mut Breaches) -> Coverage {
        self.advance(end, fluid, breaches);
        let state = &self.state;
        self.chains.finish(end, breaches);
        self.ranks.finish(end, state, breaches);
        self.quotas.finish(end, breaches);
        self.thrashing.finish(breaches);
        let turns = state.cpus.iter().filter(|cpu| cpu.payer.is_some());
        Coverage {
            busy: self.busy + turns.map(|cpu| (end - cpu.since).0 as f64).sum::<f64>(),
            judged_for_fairness: self.fair.finish(end, state, fluid, breaches),
        }
    }
}
