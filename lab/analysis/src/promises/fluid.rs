//! Promises 1 and 2: each queue against an ideal CPU that serves all its members at once.
//!
//! ```text
//! -Q - N  ≤  lag  ≤  Q + C            ∫ w/W dt over a wait  ≤  2Q + C + N
//! ```
//!
//! `Q` is the longest slice. `N` is what the task has lost to offsets since its lag was last at least zero.
//! `C` is the lag that has been carried into or out of its queue, as far as that can still be owed to anyone.

use lagvisor_abi::KernelPlan;
use lagvisor_report::LagRange;
use lagvisor_sched::{CpuId, Event, Mechanism, Nanos, TaskSpec};

use super::breach::{Breach, Breaches, Kind, Party};
use super::longest_slice;
use super::weights::Weights;

/// A debt of less than this many nanoseconds is no debt.
const NEGLIGIBLE: f64 = 0.3;

/// Two lags that differ by less than this many nanoseconds differ only in their rounding.
const SAME: f64 = 10.0;

/// A task's lag and its bounds, in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Standing {
    pub lag: f64,
    /// Its lag when that was last judged. A task that has left a queue since has kept at most a slice of it.
    pub judged: f64,
    pub judged_at: Nanos,
    pub lower: f64,
    pub upper: f64,
}

/// Running totals for each unit of weight on a queue.
#[derive(Clone, Copy, Default)]
struct Totals {
    /// Ideal service.
    flow: f64,
    /// Offsets in its favour, and against it.
    gained: f64,
    lost: f64,
}

impl Totals {
    #[inline]
    fn level(self) -> f64 {
        self.flow + self.gained - self.lost
    }
}

#[derive(Clone, Copy)]
struct Wait {
    since: Nanos,
    /// The ideal service that it has gone without.
    missed: f64,
    /// `N` at its start, and all losses since.
    lost: f64,
}

#[derive(Clone, Default)]
struct Task {
    weight: f64,
    /// No other task is ever a member.
    is_fair: bool,
    /// Its queue and its index there, while it is a member.
    place: Option<(usize, usize)>,
    runnable: bool,
    /// These three are as of `seen`.
    lag: f64,
    lost: f64,
    wait: Option<Wait>,
    seen: Totals,
    judged: f64,
    judged_at: Nanos,
    /// The least and the most of those after the warm-up, each with its time.
    range: Option<[(f64, Nanos); 2]>,
    /// When it last joined a queue, and its time on queues before that.
    joined_at: Nanos,
    time_queued: Nanos,
}

#[derive(Clone, Default)]
struct Queue {
    at: Nanos,
    totals: Totals,
    weight: f64,
    members: Vec<usize>,
    runnable: usize,
    /// Who pays for the CPU.
    payer: Option<usize>,
    /// Sleepers in debt, with the level at which each has repaid it, the first to do so last.
    debtors: Vec<(f64, usize)>,
    /// The only member, if it came with a debt.
    alone_in_debt: Option<(usize, f64)>,
    /// `C`, and how often it has grown since it was last compared with the lags.
    carried: f64,
    carries: usize,
}

pub(super) struct Fluid {
    tasks: Vec<Task>,
    queues: Vec<Queue>,
    pub weights: Weights,
    longest_slice: f64,
    /// The longest slice, and the time that it may take to end it.
    longest_turn: f64,
    keeps_idle_debt: bool,
    warmup: Nanos,
}

impl Fluid {
    pub fn new(plan: &KernelPlan, lateness: Nanos, warmup: Nanos) -> Self {
        let longest_slice = longest_slice(plan);
        let task = |spec: &TaskSpec| Task {
            weight: spec.weight.to_f64(),
            is_fair: spec.class.is_fair(),
            ..Task::default()
        };
        Self {
            tasks: plan.tasks.iter().map(|plan| task(&plan.spec)).collect(),
            queues: vec![Queue::default(); plan.topology.cpu_count()],
            weights: Weights::new(plan),
            longest_slice,
            longest_turn: longest_slice + lateness.0 as f64,
            keeps_idle_debt: plan.config.switches.on(Mechanism::IdleDebt),
            warmup,
        }
    }

    #[inline(always)]
    pub fn observe(&mut self, at: Nanos, cpu: CpuId, event: &Event, breaches: &mut Breaches) {
        let queue = cpu.index();
        if at > self.queues[queue].at {
            let stolen = if let Event::Stolen { time } = *event { time } else { Nanos::ZERO };
            self.advance(queue, at, stolen, breaches);
        }
        match *event {
            Event::Wake { task, .. } => {
                self.set_runnable(task.index(), true);
                self.join(task.index(), queue);
                self.judge(task.index(), breaches);
            }
            Event::Arrive { task, .. } if self.tasks[task.index()].runnable => self.join(task.index(), queue),
            Event::Block { task, .. } => self.block(task.index(), breaches),
            Event::Depart { task } => {
                self.judge(task.index(), breaches);
                self.leave(task.index());
            }
            Event::Switch { prev, next, donor, .. } => {
                let (next, donor) = (next.map(|task| task.index()), donor.map(|task| task.index()));
                let payer = std::mem::replace(&mut self.queues[queue].payer, donor.or(next));
                let prev = prev.map(|task| task.index());
                prev.into_iter()
                    .chain(payer.filter(|_| payer != prev))
                    .for_each(|task| self.begin_wait(task));
                next.into_iter().chain(donor).for_each(|task| {
                    self.judge(task, breaches);
                    self.tasks[task].wait = None;
                });
                // A weight matters only beside another.
                if let Some(task) =
                    donor.or(next).filter(|&task| self.tasks[task].is_fair && self.queues[queue].runnable > 1)
                {
                    self.weights.judge(at, task, self.tasks[task].weight, breaches);
                }
            }
            Event::Yield { task } | Event::Forfeit { task } => {
                self.alter(task.index(), |task| task.lag = task.lag.min(0.0))
            }
            // Whatever rounding a task takes along is also left behind, so each move could double it. The
            // scheduler's word is taken for that much, and for no more.
            Event::Carry { task, femtos } => {
                let (task, lag) = (&mut self.tasks[task.index()], femtos as f64 / 1e6);
                if task.place.is_none() && (task.lag - lag).abs() < SAME {
                    task.lag = lag;
                }
            }
            Event::Credit { task, lag } if self.tasks[task.index()].place.is_none() => {
                self.tasks[task.index()].lag = self.longest_slice.min(lag.0 as f64)
            }
            Event::Reweight { task, weight } => {
                self.weights.judge(at, task.index(), weight.to_f64(), breaches);
                let (limit, runs) = (self.longest_slice, self.queues[queue].payer == Some(task.index()));
                // A new weight moves its deadline, so the turn that it is in may be one that it would not get.
                self.queues[queue].carried += if runs { self.longest_turn } else { 0.0 };
                self.alter(task.index(), |task| {
                    (task.weight, task.lag) = (weight.to_f64().max(1e-4), task.lag.clamp(-limit, limit));
                });
            }
            _ => return,
        }
        self.release_debtors(queue);
    }

    pub fn standing(&self, task: usize) -> Standing {
        let task @ &Task { judged, judged_at, .. } = &self.tasks[task];
        let Some((queue, _)) = task.place else {
            let turn = self.longest_turn;
            return Standing { lag: task.lag, judged, judged_at, lower: -turn, upper: turn };
        };
        let queue = &self.queues[queue];
        Standing {
            lag: task.lag + task.weight * (queue.totals.level() - task.seen.level()),
            judged,
            judged_at,
            lower: -self.longest_turn - task.lost - task.weight * (queue.totals.lost - task.seen.lost),
            upper: self.longest_turn + queue.carried,
        }
    }

    /// For how long `task` has been a member of a queue, up to `now`.
    pub fn time_queued(&self, task: usize, now: Nanos) -> Nanos {
        let task = &self.tasks[task];
        task.time_queued + if task.place.is_some() { now - task.joined_at } else { Nanos::ZERO }
    }

    /// Judges those that still wait, and returns each task's range of lag.
    pub fn finish(&mut self, end: Option<Nanos>, breaches: &mut Breaches) -> Vec<Option<LagRange>> {
        for queue in 0..self.queues.len() {
            self.advance(queue, end.unwrap_or_default().max(self.queues[queue].at), Nanos::ZERO, breaches);
        }
        (0..self.tasks.len()).for_each(|task| self.judge(task, breaches));
        let range = |task: &Task| {
            let [(min, min_at), (max, max_at)] = task.range?;
            let [min, max, last] = [min, max, task.judged].map(|lag| lag.round() as i64);
            Some(LagRange { min, max, min_at, max_at, last })
        };
        self.tasks.iter().map(range).collect()
    }

    #[inline]
    fn advance(&mut self, index: usize, at: Nanos, stolen: Nanos, breaches: &mut Breaches) {
        let queue = &mut self.queues[index];
        let time = (at - std::mem::replace(&mut queue.at, at) - stolen).0 as f64;
        let Some(payer) =
            queue.payer.filter(|&payer| self.tasks[payer].place.is_some_and(|at| at.0 == index))
        else {
            return;
        };
        queue.totals.flow += time / queue.weight;
        self.tasks[payer].lag -= time;
        self.release_debtors(index);
        self.judge(payer, breaches);
    }

    /// Brings a member's figures up to date, and returns its queue.
    #[inline]
    fn update(&mut self, task: usize) -> Option<usize> {
        let task = &mut self.tasks[task];
        let (queue, _) = task.place?;
        let (now, then) = (self.queues[queue].totals, task.seen);
        let lost = task.weight * (now.lost - then.lost);
        task.lag += task.weight * (now.level() - then.level());
        task.lost = if task.lag >= 0.0 { 0.0 } else { task.lost + lost };
        if let Some(wait) = &mut task.wait {
            (wait.missed, wait.lost) = (wait.missed + task.weight * (now.flow - then.flow), wait.lost + lost);
        }
        task.seen = now;
        Some(queue)
    }

    #[inline]
    fn judge(&mut self, index: usize, breaches: &mut Breaches) {
        let Some(queue) = self.update(index) else { return };
        let task = &mut self.tasks[index];
        let (at, lag, turn) = (self.queues[queue].at, task.lag, self.longest_turn);
        (task.judged, task.judged_at) = (lag, at);
        if at >= self.warmup {
            match task.range.get_or_insert([(lag, at); 2]) {
                [least, _] if lag < least.0 => *least = (lag, at),
                [_, most] if lag > most.0 => *most = (lag, at),
                _ => {}
            }
        }
        // No bound is less than a turn.
        if lag.abs() > turn || task.wait.is_some_and(|wait| wait.missed > 2.0 * turn) {
            self.test(index, queue, breaches);
        }
    }

    #[inline(never)]
    fn test(&self, index: usize, queue: usize, breaches: &mut Breaches) {
        let (task, &Queue { at, carried, .. }, turn) =
            (&self.tasks[index], &self.queues[queue], self.longest_turn);
        let bound = turn + if task.lag > 0.0 { carried } else { task.lost };
        breaches.test(Party::Task(index), Breach::new(Kind::Lag, at, task.lag, bound));
        if let Some(Wait { since, missed, lost }) = task.wait.filter(|wait| wait.missed > 2.0 * turn) {
            // This is W/w, averaged over the wait.
            let (value, stretch) = ((at - since).0 as f64, (at - since).0 as f64 / missed);
            let bound = (2.0 * turn + carried + lost) * stretch;
            let breach = Breach { per_lateness: 2.0 * stretch, ..Breach::new(Kind::Wait, at, value, bound) };
            breaches.test(Party::Task(index), breach);
        }
    }

    #[inline]
    fn begin_wait(&mut self, task: usize) {
        if let Some(queue) = self.update(task).filter(|_| self.tasks[task].runnable) {
            self.tasks[task].wait =
                Some(Wait { since: self.queues[queue].at, missed: 0.0, lost: self.tasks[task].lost });
        }
    }

    fn set_runnable(&mut self, index: usize, runnable: bool) {
        let task = &mut self.tasks[index];
        if std::mem::replace(&mut task.runnable, runnable) != runnable
            && let Some((queue, _)) = task.place
        {
            let queue = &mut self.queues[queue];
            queue.runnable = if runnable { queue.runnable + 1 } else { queue.runnable - 1 };
            queue.debtors.retain(|&(_, debtor)| debtor != index);
        }
    }

    fn block(&mut self, index: usize, breaches: &mut Breaches) {
        self.judge(index, breaches);
        self.set_runnable(index, false);
        self.tasks[index].wait = None;
        match self.tasks[index].place {
            Some((queue, _)) if self.queues[queue].runnable > 0 && self.tasks[index].lag < -NEGLIGIBLE => {
                self.note_debt(index, queue);
            }
            _ => self.leave(index),
        }
    }

    fn note_debt(&mut self, index: usize, queue: usize) {
        let (task, queue) = (&self.tasks[index], &mut self.queues[queue]);
        let repaid = queue.totals.level() - (task.lag + NEGLIGIBLE) / task.weight;
        queue.debtors.retain(|&(_, debtor)| debtor != index);
        queue.debtors.insert(queue.debtors.partition_point(|&(level, _)| level > repaid), (repaid, index));
    }

    #[inline(always)]
    fn release_debtors(&mut self, index: usize) {
        while let queue = &self.queues[index]
            && let Some(&(repaid, debtor)) = queue.debtors.last()
            && (queue.runnable == 0 || queue.totals.level() >= repaid)
        {
            self.release(debtor, index);
        }
    }

    /// What a debtor has overpaid since its debt ran out was never its own, so this is no offset.
    #[inline(never)]
    fn release(&mut self, debtor: usize, queue: usize) {
        self.update(debtor);
        self.detach(debtor);
        let (queue, lag) = (&mut self.queues[queue], std::mem::take(&mut self.tasks[debtor].lag));
        queue.totals.gained += if queue.members.is_empty() { 0.0 } else { lag / queue.weight };
    }

    fn join(&mut self, index: usize, queue: usize) {
        if self.tasks[index].place.is_none() && self.tasks[index].is_fair {
            let (carried, alone) = (self.tasks[index].lag, self.queues[queue].members.is_empty());
            let lag = if alone { 0.0 } else { carried };
            self.offset(queue, -lag);
            (self.tasks[index].lag, self.tasks[index].lost) = (lag, 0.0);
            self.attach(index, queue);
            if alone && carried < -NEGLIGIBLE && self.keeps_idle_debt {
                self.queues[queue].alone_in_debt = Some((index, carried));
            } else if let Some((debtor, debt)) = self.queues[queue].alone_in_debt.take() {
                self.queues[queue].carried -= debt;
                self.alter(debtor, |task| (task.lag, task.lost) = (task.lag.min(debt), task.lost - debt));
            }
        }
        self.begin_wait(index);
    }

    fn leave(&mut self, index: usize) {
        let Some(queue) = self.update(index) else { return };
        let lag = self.tasks[index].lag;
        self.queues[queue].alone_in_debt = None;
        self.detach(index);
        self.offset(queue, lag);
        self.tasks[index].lag = lag.clamp(-self.longest_slice, self.longest_slice);
        self.tasks[index].wait = None;
    }

    /// Changes a task's weight or lag where it is. The others get whatever lag it loses.
    fn alter(&mut self, index: usize, change: impl FnOnce(&mut Task)) {
        let Some(queue) = self.update(index) else { return change(&mut self.tasks[index]) };
        let (before, carried) = (self.tasks[index].lag, self.queues[queue].carried);
        self.detach(index);
        change(&mut self.tasks[index]);
        self.offset(queue, before - self.tasks[index].lag);
        let task = &mut self.tasks[index];
        task.wait.iter_mut().for_each(|wait| wait.lost += (before - task.lag).max(0.0));
        self.queues[queue].carried = carried + before.abs();
        self.attach(index, queue);
        if !self.tasks[index].runnable {
            self.note_debt(index, queue);
        }
    }

    /// Owes the members `lag` more, by weight.
    fn offset(&mut self, queue: usize, lag: f64) {
        let queue = &mut self.queues[queue];
        if !queue.members.is_empty() && lag != 0.0 {
            *(if lag > 0.0 { &mut queue.totals.gained } else { &mut queue.totals.lost }) +=
                lag.abs() / queue.weight;
            queue.carried += lag.abs();
        }
    }

    fn attach(&mut self, index: usize, at: usize) {
        let (task, queue) = (&mut self.tasks[index], &mut self.queues[at]);
        (task.place, task.seen) = (Some((at, queue.members.len())), queue.totals);
        task.joined_at = queue.at;
        queue.members.push(index);
        queue.weight += task.weight;
        queue.runnable += usize::from(task.runnable);

        // The queue might as well have begun now, with every task that is owed anything carrying that in.
        queue.carries += 1;
        if queue.carried > 0.0 && queue.carries >= queue.members.len() {
            let owed = |&member: &usize| self.standing(member).lag.max(0.0);
            let owed = self.queues[at].members.iter().map(owed).sum();
            (self.queues[at].carried, self.queues[at].carries) = (self.queues[at].carried.min(owed), 0);
        }
    }

    fn detach(&mut self, index: usize) {
        let Some((queue, position)) = self.tasks[index].place.take() else { return };
        let (task, queue) = (&mut self.tasks[index], &mut self.queues[queue]);
        task.time_queued += queue.at - task.joined_at;
        queue.weight -= task.weight;
        queue.runnable -= usize::from(task.runnable);
        if !task.runnable {
            queue.debtors.retain(|&(_, debtor)| debtor != index);
        }
        queue.members.swap_remove(position);
        match queue.members.get(position) {
            Some(&moved) => self.tasks[moved].place.iter_mut().for_each(|place| place.1 = position),
            None if position == 0 => (queue.totals, queue.weight, queue.carried) = Default::default(),
            None => {}
        }
    }
}
