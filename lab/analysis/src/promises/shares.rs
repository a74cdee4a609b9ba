//! Judges one window of promise 4: what each busy task was due, against what it got.
//!
//! A task's error is the sum of that difference over the windows in which it has been busy. Where tasks sleep,
//! more than one division of the CPUs is fair, so a part of the difference is excused. An excuse moves an error
//! towards zero, and is not saved up. docs/scheduler.md gives the reason for each. Times are in nanoseconds.

use lagvisor_abi::KernelPlan;
use lagvisor_sched::Nanos;

use super::breach::{Breach, Breaches, Kind, Party};
use super::bursts::Part;
use super::divisions::{self, Division};
use super::groups::{Groups, Member};
use super::longest_slice;
use super::max_min::{self, Claim};
use super::state::{Mask, TaskState};

/// The part of the bound that does not depend on the slices.
const ALLOWED: Nanos = Nanos::millis(100);

/// What a busy task got in one window.
#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    /// The CPU time that it paid for.
    pub service: f64,
    /// The time for which it ran in another task's turn.
    pub borrowed: f64,
    /// The time in which it was on a queue whose CPU served it or another busy task.
    pub offered: f64,
    /// How often the balancer moved it, or moved another task to its queue.
    pub moves: f64,
    /// How far into the window it stopped being busy, if it did.
    pub left_after: Option<f64>,
}

pub(super) struct BusyTask {
    pub task: usize,
    pub mask: usize,
    group: Option<usize>,
    weight: f64,
    pub usage: Usage,
    /// Its max-min share in this window.
    rate: f64,
    /// How far it is behind its share: with nothing excused, and after the excuses.
    raw_error: f64,
    error: f64,
    /// How far it is behind the heavier and the lighter of the busy tasks with the same mask.
    peer_errors: [f64; 2],
}

impl BusyTask {
    pub fn new(task: usize, &TaskState { mask, group, weight, .. }: &TaskState) -> Self {
        Self {
            task,
            mask,
            group,
            weight,
            usage: Usage::default(),
            rate: 0.0,
            raw_error: 0.0,
            error: 0.0,
            peer_errors: [0.0; 2],
        }
    }

    /// Whether it is busy to the end of the window.
    pub fn stays(&self) -> bool {
        self.usage.left_after.is_none()
    }

    pub fn is_like(&self, other: &Self) -> bool {
        (self.mask, self.group, self.weight) == (other.mask, other.group, other.weight)
    }

    fn member(&self, part: f64) -> Member {
        Member { group: self.group, weight: self.weight, part }
    }
}

/// What the tasks that are not busy did in one window.
pub(super) struct Window<'a> {
    pub end: Nanos,
    pub length: f64,
    /// The part of each CPU that they left: in all, at each instant, and in each balance interval.
    pub capacities: Vec<f64>,
    pub instants: Vec<Part>,
    pub intervals: Vec<Part>,
    /// What each of the fair ones took, and the part of each CPU that was left before that.
    pub sleepers: Vec<Claim>,
    pub fair_capacities: Vec<f64>,
    /// For each group: the mean weight of its members that were on a queue, and the CPU time of the tasks in it and
    /// below it that are not busy.
    pub queued_weight: Vec<f64>,
    pub sleeper_time: &'a [f64],
}

impl Window<'_> {
    /// For how long `task` was busy.
    fn time_of(&self, task: &BusyTask) -> f64 {
        task.usage.left_after.unwrap_or(self.length).max(1.0)
    }
}

/// The sums over the busy tasks in a group and below it, in one window.
#[derive(Clone, Copy, Default)]
struct GroupSums {
    tasks: f64,
    shortfall: f64,
    excused: f64,
}

pub(super) struct Shares {
    pub groups: Groups,
    /// For each group: the mean weight of its busy members in this window, the sum of its busy tasks' shares, and its error.
    busy_weight: Vec<f64>,
    group_rates: Vec<f64>,
    group_errors: Vec<f64>,
    longest_slice: f64,
    /// What a move can cost a task that is due a whole CPU: a kick, and a minimum turn on each side.
    pub move_cost: f64,
    /// The last problem that was solved, and its rates.
    claims: Vec<Claim>,
    capacities: Vec<f64>,
    rates: Vec<f64>,
    judged: f64,
}

impl Shares {
    pub fn new(plan: &KernelPlan, kick: Nanos) -> Self {
        Self {
            groups: Groups::new(plan),
            busy_weight: Vec::new(),
            group_rates: vec![0.0; plan.groups.len()],
            group_errors: vec![0.0; plan.groups.len()],
            longest_slice: longest_slice(plan),
            move_cost: (kick + plan.config.min_turn * 2).0 as f64,
            claims: Vec::new(),
            capacities: Vec::new(),
            rates: Vec::new(),
            judged: 0.0,
        }
    }

    /// The CPU time of busy tasks, in the windows in which they could have fallen behind.
    pub fn judged(&self) -> f64 {
        self.judged
    }

    /// `busy` is sorted by mask.
    pub fn judge(
        &mut self,
        window: &Window<'_>,
        busy: &mut [BusyTask],
        masks: &[Mask],
        breaches: &mut Breaches,
    ) {
        let member = |task: &BusyTask| task.member(window.time_of(task) / window.length);
        self.busy_weight = self.groups.weights(busy.iter().map(member));
        self.solve(window, busy, masks);
        self.group_rates.fill(0.0);
        for (task, &rate) in busy.iter_mut().zip(&self.rates) {
            task.rate = rate;
            let groups = self.groups.parts(task.group, task.weight, &self.busy_weight);
            groups.for_each(|(group, _)| self.group_rates[group] += rate);
        }
        let (least_dues, peer_dues) = (self.least_dues(window, busy, masks), self.peer_dues(window, busy));
        let mut sums = vec![GroupSums::default(); self.groups.len()];

        // What some are excused for not getting, others may get. And a task that stops being busy takes its
        // error along, so the others can no longer make up for their side of it.
        let (mut all_excused, mut carried_off) = (0.0, 0.0);
        for ((task, rate), least) in busy.iter_mut().zip(&self.rates).zip(&least_dues) {
            let before = task.raw_error;
            task.raw_error += rate * window.length - task.usage.service;
            all_excused += rate * window.length - least;
            if !task.stays() {
                carried_off += before.abs().max(task.raw_error.abs());
            }
        }

        for (index, task) in busy.iter_mut().enumerate() {
            let due = self.rates[index] * window.length;
            let (shortfall, excused) = (due - task.usage.service, due - least_dues[index]);
            task.error =
                excuse(task.error + shortfall, excused + carried_off, all_excused - excused + carried_off);
            self.test(Kind::Share, Party::Task(task.task), window, task.error, 1.0, breaches);
            for (error, due) in task.peer_errors.iter_mut().zip(peer_dues[index]) {
                *error = (*error + due - task.usage.service - carried_off).max(0.0);
                self.test(Kind::PeerShare, Party::Task(task.task), window, *error, 1.0, breaches);
            }
            if peer_dues[index].into_iter().fold(least_dues[index], f64::max) > carried_off {
                self.judged += task.usage.service;
            }
            for (group, _) in self.groups.parts(task.group, task.weight, &self.busy_weight) {
                sums[group].tasks += 1.0;
                sums[group].shortfall += shortfall;
                sums[group].excused += excused;
            }
        }

        for (group, GroupSums { tasks, shortfall, excused }) in sums.into_iter().enumerate() {
            let error = if tasks > 1.0 { self.group_errors[group] + shortfall } else { 0.0 };
            self.group_errors[group] =
                excuse(error, excused + carried_off, all_excused - excused + carried_off);
            self.test(Kind::Share, Party::Group(group), window, self.group_errors[group], tasks, breaches);
        }
    }

    /// Each of a group's `tasks` may lag on its own queue.
    fn test(
        &self,
        kind: Kind,
        party: Party,
        window: &Window<'_>,
        error: f64,
        tasks: f64,
        breaches: &mut Breaches,
    ) {
        let bound = ALLOWED.0 as f64 + 2.0 * self.longest_slice * tasks;
        breaches.test(party, Breach { per_lateness: 2.0, ..Breach::new(kind, window.end, error, bound) });
    }

    /// Finds the max-min rates, with each group's shares divided among its busy members.
    fn solve(&mut self, window: &Window<'_>, busy: &[BusyTask], masks: &[Mask]) {
        let claim = |task: &BusyTask| {
            let limit = window.time_of(task) / window.length;
            let weight = self.groups.flat_weight(task.group, task.weight, &self.busy_weight);
            Claim::new(weight * limit, limit, task.mask)
        };
        let claims = Vec::from_iter(busy.iter().map(claim));
        if claims != self.claims || window.capacities != self.capacities {
            self.rates = max_min::rates(&claims, masks, &window.capacities);
            self.claims = claims;
            self.capacities.clone_from(&window.capacities);
        }
    }

    /// The rates, but no more than the order of events allows. Tasks that stop being busy have their time all at the start
    /// of the window, so the others can have what those leave only from when the last has gone.
    fn least_rates(&self, window: &Window<'_>, busy: &[BusyTask], masks: &[Mask]) -> Vec<f64> {
        let Some(last) = busy.iter().filter_map(|task| task.usage.left_after).reduce(f64::max) else {
            return self.rates.clone();
        };
        let rates_among = |tasks: Vec<&BusyTask>| {
            let weights = self.groups.weights(tasks.iter().map(|task| task.member(1.0)));
            let claim = |task: &&BusyTask| {
                let weight = self.groups.flat_weight(task.group, task.weight, &weights);
                Claim::new(weight, 1.0, task.mask)
            };
            max_min::rates(&Vec::from_iter(tasks.iter().map(claim)), masks, &window.capacities).into_iter()
        };
        let mut after = rates_among(busy.iter().filter(|task| task.stays()).collect());
        let part = last / window.length;
        let least = |((task, rate), before): ((&BusyTask, &f64), f64)| {
            let after = if task.stays() { after.next().unwrap_or(before) } else { before };
            rate.min(before * part + after * (1.0 - part))
        };
        busy.iter().zip(&self.rates).zip(rates_among(busy.iter().collect())).map(least).collect()
    }

    /// For each task, the least rate that the other [`divisions`] give it. And how much the sleepers have borrowed.
    fn other_rates(&self, window: &Window<'_>, masks: &[Mask]) -> (Vec<f64>, f64) {
        let (claims, mut least, mut excess) = (&self.claims, self.rates.clone(), 0.0);
        let mut allow =
            |rates: Vec<f64>| least.iter_mut().zip(rates).for_each(|(it, rate)| *it = it.min(rate));
        if window.instants.len() > 1 {
            let instants = Division::new(claims, masks, &window.instants);
            allow(instants.rates.clone());
            allow(instants.even_out(claims, masks, &window.instants));
            allow(Division::new(claims, masks, &window.intervals).rates);
        }
        if !window.sleepers.is_empty() {
            let rates;
            (rates, excess) =
                divisions::with_sleepers(claims, &window.sleepers, masks, &window.fair_capacities);
            allow(rates);
        }
        (least, excess)
    }

    /// The least that each task should have got of its max-min share.
    fn least_dues(&self, window: &Window<'_>, busy: &[BusyTask], masks: &[Mask]) -> Vec<f64> {
        let (mut dues, mut rates) =
            (Vec::with_capacity(busy.len()), self.least_rates(window, busy, masks).into_iter());
        let (other_rates, excess) = self.other_rates(window, masks);
        let mut other_rates = other_rates.into_iter();
        // For each CPU, the least mean capacity of the masks that have it. A burst on any CPU of a mask sends its tasks
        // to the rest.
        let mut least_means = vec![1.0f64; window.capacities.len()];
        for peers in busy.chunk_by(|a, b| a.mask == b.mask) {
            let cpus = &masks[peers[0].mask].cpus;
            let mean = cpus.iter().map(|&cpu| window.capacities[cpu]).sum::<f64>() / cpus.len() as f64;
            cpus.iter().for_each(|&cpu| least_means[cpu] = least_means[cpu].min(mean));
        }
        for peers in busy.chunk_by(|a, b| a.mask == b.mask) {
            let cpus = &masks[peers[0].mask].cpus;
            let mean_capacity = cpus.iter().map(|&cpu| least_means[cpu]).sum::<f64>() / cpus.len() as f64;
            // However little weight the sleepers of its group leave it, a task is due what no other busy one can use.
            let has_groups = peers.iter().any(|task| task.group.is_some());
            let spare =
                if has_groups { self.spare_capacity(&masks[peers[0].mask], window, masks) } else { 0.0 };
            for ((task, rate), other) in peers.iter().zip(&mut rates).zip(&mut other_rates) {
                let available = mean_capacity.min(task.usage.offered / window.time_of(task));
                // A task that is due all that it can use lends nothing to a sleeper, since it could not be repaid.
                let lent =
                    if rate * window.length < window.time_of(task) * (1.0 - 1e-6) { excess } else { 0.0 };
                let least = other.min(rate * available).min(rate - lent);
                let due = self.after_moves(least * window.length, window, task);
                let uncontested = (spare * window.length + window.time_of(task)) / window.time_of(task);
                dues.push(self.after_siblings(due, window, task).max(due * uncontested.clamp(0.0, 1.0)));
            }
        }
        dues
    }

    /// The capacity of `mask`, less all that the busy tasks that may use any of it could take. It can be negative.
    fn spare_capacity(&self, mask: &Mask, window: &Window<'_>, masks: &[Mask]) -> f64 {
        let mut spare = mask.cpus.iter().map(|&cpu| window.capacities[cpu]).sum();
        for claims in self.claims.chunk_by(|a, b| a.mask == b.mask) {
            if mask.set.iter().any(|cpu| masks[claims[0].mask].set.contains(cpu)) {
                spare -= claims.iter().map(|claim| claim.limit).sum::<f64>();
            }
        }
        spare
    }

    /// The least that each task should have got beside the tasks with its mask. However the CPUs are divided,
    /// it is due as much for its weight as those that are at least as heavy, and as much as the next lighter ones.
    ///
    /// A group's member gains weight when another stops being busy. What it got is set against the most that it
    /// weighed in the window, and what it is due against the mean.
    fn peer_dues(&self, window: &Window<'_>, busy: &[BusyTask]) -> Vec<[f64; 2]> {
        let mut order = Vec::from_iter((0..busy.len()).filter(|&index| busy[index].stays()));
        let at_end = self.groups.weights(order.iter().map(|&index| busy[index].member(1.0)));
        let largest = |task: &BusyTask| self.groups.flat_weight(task.group, task.weight, &at_end);
        let weights = Vec::from_iter(busy.iter().map(largest));
        order.sort_by(|&a, &b| busy[a].mask.cmp(&busy[b].mask).then(weights[b].total_cmp(&weights[a])));
        let mut dues = vec![[0.0; 2]; busy.len()];
        let excused = |due: f64, index: usize| {
            let (due, task) = (due * self.claims[index].weight / weights[index], &busy[index]);
            self.after_siblings(self.after_moves(due, window, task), window, task)
        };
        for peers in order.chunk_by(|&a, &b| busy[a].mask == busy[b].mask) {
            let (mut service, mut weight, mut heavier) = (0.0, 0.0, &peers[..0]);
            for equals in peers.chunk_by(|&a, &b| weights[a] == weights[b]) {
                let own: f64 = equals.iter().map(|&index| busy[index].usage.service).sum();
                service += own;
                weight += equals.iter().map(|&index| weights[index]).sum::<f64>();
                for &index in equals {
                    dues[index][0] = excused(service * weights[index] / weight, index);
                }
                for &index in std::mem::replace(&mut heavier, equals) {
                    dues[index][1] = excused(own / equals.len() as f64, index);
                }
            }
        }
        dues
    }

    /// What is left of `due` after the costs of the task's moves, and of its hand-offs: it cannot pay for one CPU
    /// while it runs on another.
    fn after_moves(&self, due: f64, window: &Window<'_>, task: &BusyTask) -> f64 {
        let time = window.time_of(task);
        (due * (1.0 - task.usage.moves * self.move_cost / time)).min(time - task.usage.borrowed).max(0.0)
    }

    /// What is left of `due` after the sleepers in the task's groups. At each level, they take a part of the group's
    /// weight while they are on a queue, and their CPU time is a part of its share. The busy tasks may bear that by their
    /// weights or by their shares.
    fn after_siblings(&self, due: f64, window: &Window<'_>, task: &BusyTask) -> f64 {
        let (mut by_weight, mut by_time, mut counted) = (due, due, 0.0);
        for (group, part) in self.groups.parts(task.group, task.weight, &self.busy_weight) {
            by_weight *= (self.busy_weight[group] / window.queued_weight[group]).min(1.0);
            by_time -= (window.sleeper_time[group] - counted) * part.max(task.rate / self.group_rates[group]);
            counted = window.sleeper_time[group];
        }
        by_weight.min(by_time).max(0.0)
    }
}

/// Moves `error` towards zero, by up to `behind` if it is positive and by up to `ahead` if it is negative.
fn excuse(error: f64, behind: f64, ahead: f64) -> f64 {
    if error > 0.0 { (error - behind).max(0.0) } else { (error + ahead).min(0.0) }
}
