//! Promise 4: a busy task stays within `100 ms + 2Q` of its weighted max-min share of what the others leave.
//!
//! Time is cut into windows. A fair task becomes busy once it has been runnable for a whole window, and stays so until
//! it sleeps, yields, is throttled, or changes its weight or mask. This module measures what the busy tasks get
//! in each window and what the others take; [`shares`](super::shares) judges that.

use lagvisor_abi::KernelPlan;
use lagvisor_sched::{Class, Nanos};

use super::breach::Breaches;
use super::bursts::Bursts;
use super::fluid::Fluid;
use super::groups::Member;
use super::max_min::Claim;
use super::shares::{BusyTask, Shares, Usage, Window};
use super::state::{CpuState, State, TaskState};

const WINDOW: Nanos = Nanos::millis(50);

#[derive(Clone, Copy, Default)]
struct Task {
    /// Since when it has been runnable with the same weight and mask, and has not yielded.
    steady_since: Option<Nanos>,
    /// Whether it is in the list of candidates.
    is_candidate: bool,
    /// While it is busy: its index among the busy tasks.
    busy: Option<usize>,
    /// While it is busy and on a queue: that CPU's totals when the task's usage was last brought up to date.
    seen: Option<Totals>,
    /// For a task in a group: the time that it had spent on queues when the window began.
    time_queued: Nanos,
    /// The CPU time that it has paid for in this window while it was not busy, if any.
    taken: Option<f64>,
}

/// What has happened on a CPU in this window.
#[derive(Clone, Copy, Default)]
struct Totals {
    /// The time that busy tasks paid for, in nanoseconds.
    busy: f64,
    /// The tasks that the balancer brought.
    arrivals: f64,
}

#[derive(Clone, Copy, Default)]
struct Cpu {
    totals: Totals,
    /// The time that was neither idle for as long as a move, nor the idle class's, nor paid for by a busy task, in nanoseconds.
    taken: f64,
    /// How much of that fair tasks paid for.
    taken_by_fair: f64,
    as_of: Nanos,
}

pub(super) struct Fair {
    tasks: Vec<Task>,
    cpus: Vec<Cpu>,
    /// The fair tasks that are in groups.
    grouped: Vec<usize>,
    /// For each group, the CPU time in this window of the fair tasks in it and below it that are not busy.
    sleeper_time: Vec<f64>,
    /// The fair tasks that have taken time in this window.
    sleepers: Vec<usize>,
    /// Tasks that may become busy.
    candidates: Vec<usize>,
    /// The tasks that were busy when the window began, sorted by mask.
    busy: Vec<BusyTask>,
    /// Kept only if they differ. Among equals, the mean that was taken from their mask is excuse enough.
    bursts: Option<Bursts>,
    /// The balancer's.
    interval: Nanos,
    start: Nanos,
    end: Nanos,
    shares: Shares,
}

impl Fair {
    pub fn new(plan: &KernelPlan, kick: Nanos) -> Self {
        let is_grouped =
            |&task: &usize| plan.tasks[task].spec.group.is_some() && plan.tasks[task].spec.class.is_fair();
        Self {
            tasks: vec![Task::default(); plan.tasks.len()],
            cpus: vec![Cpu::default(); plan.topology.cpu_count()],
            grouped: (0..plan.tasks.len()).filter(is_grouped).collect(),
            sleeper_time: vec![0.0; plan.groups.len()],
            sleepers: Vec::new(),
            candidates: Vec::new(),
            busy: Vec::new(),
            bursts: None,
            interval: plan.config.balance_interval,
            start: Nanos::ZERO,
            end: WINDOW,
            shares: Shares::new(plan, kick),
        }
    }

    /// Judges the windows that end by `at`.
    #[inline]
    pub fn advance(&mut self, at: Nanos, state: &State, fluid: &Fluid, breaches: &mut Breaches) {
        while at >= self.end {
            self.next_window(at, state, fluid, breaches);
        }
    }

    #[cold]
    fn next_window(&mut self, at: Nanos, state: &State, fluid: &Fluid, breaches: &mut Breaches) {
        self.end_window(self.end, state, fluid, breaches);
        self.begin_window(state, fluid);
        // With no event and no candidate, all windows up to `at` are alike, and can be one.
        let last = if self.candidates.is_empty() { at - WINDOW } else { self.start };
        self.end = last.max(self.start).next_multiple(WINDOW);
    }

    #[inline]
    pub fn wake(&mut self, at: Nanos, index: usize, state: &State) {
        if !state.tasks[index].class.is_fair() {
            return;
        }
        let task = &mut self.tasks[index];
        task.steady_since.get_or_insert(at);
        if task.busy.is_none() && !std::mem::replace(&mut task.is_candidate, true) {
            self.candidates.push(index);
        }
    }

    #[inline]
    pub fn block(&mut self, at: Nanos, task: usize, state: &State) {
        self.tasks[task].steady_since = None;
        if let Some(busy) = self.tasks[task].busy {
            self.depart(at, task, state);
            self.busy[busy].usage.left_after = Some((at - self.start).0 as f64);
            self.tasks[task].busy = None;
        }
    }

    /// The task stays runnable, but must become busy anew.
    pub fn restart(&mut self, at: Nanos, task: usize, state: &State) {
        self.block(at, task, state);
        self.wake(at, task, state);
    }

    #[inline]
    pub fn depart(&mut self, at: Nanos, task: usize, state: &State) {
        if let Some(busy) = self.tasks[task].busy
            && let Some(seen) = self.tasks[task].seen.take()
        {
            let cpu = state.tasks[task].cpu;
            self.charge(at, cpu, state);
            let (usage, totals) = (&mut self.busy[busy].usage, self.cpus[cpu].totals);
            usage.offered += totals.busy - seen.busy;
            usage.moves += totals.arrivals - seen.arrivals;
        }
    }

    #[inline]
    pub fn arrive(&mut self, at: Nanos, task: usize, cpu: usize, by_balancer: bool, state: &State) {
        if self.tasks[task].busy.is_some() {
            self.charge(at, cpu, state);
            self.tasks[task].seen = Some(self.cpus[cpu].totals);
        }
        if by_balancer {
            self.cpus[cpu].totals.arrivals += 1.0;
        }
    }

    /// Counts the present turn on `cpu`, up to `at`.
    #[inline]
    pub fn charge(&mut self, at: Nanos, cpu: usize, state: &State) {
        if !self.busy.is_empty() {
            let Cpu { as_of: since, taken, .. } = self.cpus[cpu];
            self.cpus[cpu].as_of = since.max(at);
            self.count(cpu, (at - since).0 as f64, state);
            if let Some(bursts) = self.bursts.as_mut().filter(|_| self.cpus[cpu].taken > taken) {
                bursts.add(cpu, since, at);
            }
        }
    }

    /// Time that the machine's own host took is like a sleeper's.
    pub fn stolen(&mut self, at: Nanos, cpu: usize, time: Nanos, state: &State) {
        self.charge(at, cpu, state);
        self.count(cpu, -(time.0 as f64), state);
        self.cpus[cpu].taken += time.0 as f64;
    }

    #[inline]
    fn count(&mut self, cpu: usize, time: f64, state: &State) {
        let CpuState { runner: Some(runner), payer: Some(payer), .. } = state.cpus[cpu] else {
            // A gap that is shorter than a move is of no use to a task on another CPU.
            self.cpus[cpu].taken += if time < self.shares.move_cost { time.max(0.0) } else { 0.0 };
            return;
        };
        if let Some(busy) = self.tasks[payer].busy {
            self.busy[busy].usage.service += time;
            self.cpus[cpu].totals.busy += time;
        } else if let TaskState { class, group, .. } = state.tasks[payer]
            && class != Class::Idle
        {
            self.cpus[cpu].taken += time;
            if class.is_fair() {
                self.cpus[cpu].taken_by_fair += time;
                *self.tasks[payer].taken.get_or_insert_with(|| {
                    self.sleepers.push(payer);
                    0.0
                }) += time;
                state.ancestry(group).for_each(|group| self.sleeper_time[group] += time);
            }
        }
        if runner != payer
            && let Some(busy) = self.tasks[runner].busy
        {
            self.busy[busy].usage.borrowed += time;
        }
    }

    /// Returns the CPU time that was judged, in nanoseconds.
    pub fn finish(&mut self, end: Nanos, state: &State, fluid: &Fluid, breaches: &mut Breaches) -> f64 {
        self.end_window(end, state, fluid, breaches);
        self.shares.judged()
    }

    fn end_window(&mut self, end: Nanos, state: &State, fluid: &Fluid, breaches: &mut Breaches) {
        if self.busy.is_empty() || end <= self.start {
            return;
        }
        (0..self.busy.len()).for_each(|busy| self.depart(end, self.busy[busy].task, state));
        (0..self.cpus.len()).for_each(|cpu| self.charge(end, cpu, state));
        let length = (end - self.start).0 as f64;
        let queued = |&task: &usize| {
            let time = fluid.time_queued(task, end) - self.tasks[task].time_queued;
            Member {
                group: state.tasks[task].group,
                weight: state.tasks[task].weight,
                part: time.0 as f64 / length,
            }
        };
        let capacities =
            Vec::from_iter(self.cpus.iter().map(|cpu| (1.0 - cpu.taken / length).clamp(0.0, 1.0)));
        let queued_weight = self.shares.groups.weights(self.grouped.iter().map(queued));
        // Over a window, members that take turns share their group's weight, although each has all of it in its turn.
        let present =
            self.grouped.iter().map(queued).map(|it| Member { part: it.part.ceil().min(1.0), ..it });
        let present_weight = self.shares.groups.weights(present);
        let sleeper = |task: usize| {
            let TaskState { group, weight, mask, .. } = state.tasks[task];
            let weight = self.shares.groups.flat_weight(group, weight, &present_weight);
            Claim::new(weight, (self.tasks[task].taken.take().unwrap_or(0.0) / length).max(0.0), mask)
        };
        let bursts = self.bursts.take();
        let window = Window {
            sleepers: self.sleepers.drain(..).map(sleeper).collect(),
            fair_capacities: (self.cpus.iter().zip(&capacities))
                .map(|(cpu, capacity)| capacity + cpu.taken_by_fair / length)
                .collect(),
            end,
            length,
            instants: bursts.as_ref().map_or(Vec::new(), |it| it.instants(self.start, end, &capacities)),
            intervals: bursts
                .map_or(Vec::new(), |it| it.intervals(self.start, end, self.interval, capacities.len())),
            capacities,
            queued_weight,
            sleeper_time: &self.sleeper_time,
        };
        self.shares.judge(&window, &mut self.busy, &state.masks, breaches);
    }

    fn begin_window(&mut self, state: &State, fluid: &Fluid) {
        let (last_start, now) = (self.start, self.end);
        self.start = now;
        self.busy.retain(BusyTask::stays);
        self.candidates.retain(|&index| {
            let task = &mut self.tasks[index];
            task.is_candidate = task.steady_since.is_some_and(|since| since > last_start);
            if task.steady_since.is_some() && !task.is_candidate {
                self.busy.push(BusyTask::new(index, &state.tasks[index]));
            }
            task.is_candidate
        });
        if self.busy.is_empty() {
            return;
        }
        self.busy.sort_by_key(|busy| busy.mask);
        for (index, busy) in self.busy.iter_mut().enumerate() {
            busy.usage = Usage::default();
            let task = &mut self.tasks[busy.task];
            (task.busy, task.seen) = (Some(index), Some(Totals::default()));
        }
        self.bursts = self.busy.iter().any(|busy| !busy.is_like(&self.busy[0])).then(Bursts::default);
        self.cpus.fill(Cpu { as_of: now, ..Cpu::default() });
        self.sleeper_time.fill(0.0);
        self.grouped.iter().for_each(|&task| self.tasks[task].time_queued = fluid.time_queued(task, now));
    }
}
