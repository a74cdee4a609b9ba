//! Judges one window of promise 4: what each busy task was due, against what it got.
//!
//! A task's error is the sum of that difference over the windows in which it has been busy. Where tasks sleep,
//! more than one division of the CPUs is fair, so a part of the difference is excused. An excuse moves an error
//! towards zero, and is not saved up. docs/scheduler.md gives the reason for each. Times are in nanoseconds.

use lagvisor_abi::Plan;
use lagvisor_sched::Nanos;

use super::breach::{Breach, Breaches, Kind, Party};
use super::max_min::{self, Claim};
use super::slices;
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
    pub vm: Option<usize>,
    weight: f64,
    pub usage: Usage,
    /// How far it is behind its share: with nothing excused, and after the excuses.
    raw_error: f64,
    error: f64,
    /// How far it is behind the busy tasks with the same mask.
    peer_error: f64,
}

impl BusyTask {
    pub fn new(task: usize, &TaskState { mask, vm, weight, .. }: &TaskState) -> Self {
        Self { task, mask, vm, weight, usage: Usage::default(), raw_error: 0.0, error: 0.0, peer_error: 0.0 }
    }
}

/// What the tasks that are not busy did in one window.
pub(super) struct Window<'a> {
    pub end: Nanos,
    pub length: f64,
    /// The part of each CPU that they left.
    pub capacities: Vec<f64>,
    /// For each VM: the mean weight of its tasks that were on a queue, and the CPU time of those that are not busy.
    pub vm_queued_weight: Vec<f64>,
    pub vm_sleeper_time: &'a [f64],
}

impl Window<'_> {
    /// For how long `task` was busy.
    fn time_of(&self, task: &BusyTask) -> f64 {
        task.usage.left_after.unwrap_or(self.length).max(1.0)
    }
}

/// The sums over a VM's busy tasks, in one window.
#[derive(Clone, Copy, Default)]
struct VmSums {
    tasks: f64,
    weight: f64,
    shortfall: f64,
    excused: f64,
}

pub(super) struct Shares {
    vm_shares: Vec<f64>,
    vm_errors: Vec<f64>,
    longest_slice: f64,
    /// What a move can cost a task that is due a whole CPU: a kick, and a minimum turn on each side.
    move_cost: f64,
    /// The last problem that was solved, and its rates.
    claims: Vec<Claim>,
    capacities: Vec<f64>,
    rates: Vec<f64>,
    judged: f64,
}

impl Shares {
    pub fn new(plan: &Plan, kick: Nanos) -> Self {
        Self {
            vm_shares: plan.vms.iter().map(|vm| vm.group.shares.to_f64()).collect(),
            vm_errors: vec![0.0; plan.vms.len()],
            longest_slice: slices(&plan.host).max().unwrap_or_default().0 as f64,
            move_cost: (kick + plan.host.config.min_turn * 2).0 as f64,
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
        let mut vms = vec![VmSums::default(); self.vm_shares.len()];
        for task in busy.iter() {
            if let Some(vm) = task.vm {
                vms[vm].tasks += 1.0;
                vms[vm].weight += task.weight * window.time_of(task) / window.length;
            }
        }
        self.solve(window, busy, &vms, masks);
        let (least_dues, peer_dues) =
            (self.least_dues(window, busy, &vms, masks), self.peer_dues(window, busy, &vms));

        // What some are excused for not getting, others may get. And a task that stops being busy takes its
        // error along, so the others can no longer make up for their side of it.
        let (mut all_excused, mut carried_off) = (0.0, 0.0);
        for ((task, rate), least) in busy.iter_mut().zip(&self.rates).zip(&least_dues) {
            let before = task.raw_error;
            task.raw_error += rate * window.length - task.usage.service;
            all_excused += rate * window.length - least;
            if task.usage.left_after.is_some() {
                carried_off += before.abs().max(task.raw_error.abs());
            }
        }

        for (index, task) in busy.iter_mut().enumerate() {
            let due = self.rates[index] * window.length;
            let (shortfall, excused) = (due - task.usage.service, due - least_dues[index]);
            task.error =
                excuse(task.error + shortfall, excused + carried_off, all_excused - excused + carried_off);
            task.peer_error =
                (task.peer_error + peer_dues[index] - task.usage.service - carried_off).max(0.0);
            self.test(Kind::Share, Party::Task(task.task), window, task.error, 1.0, breaches);
            self.test(Kind::PeerShare, Party::Task(task.task), window, task.peer_error, 1.0, breaches);
            if least_dues[index].max(peer_dues[index]) > carried_off {
                self.judged += task.usage.service;
            }
            if let Some(vm) = task.vm {
                vms[vm].shortfall += shortfall;
                vms[vm].excused += excused;
            }
        }

        for (vm, VmSums { tasks, shortfall, excused, .. }) in vms.into_iter().enumerate() {
            let error = if tasks > 1.0 { self.vm_errors[vm] + shortfall } else { 0.0 };
            self.vm_errors[vm] = excuse(error, excused + carried_off, all_excused - excused + carried_off);
            self.test(Kind::Share, Party::Vm(vm), window, self.vm_errors[vm], tasks, breaches);
        }
    }

    /// Each of a VM's `tasks` may lag on its own queue.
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

    /// Finds the max-min rates, with each VM's shares divided among its busy tasks.
    fn solve(&mut self, window: &Window<'_>, busy: &[BusyTask], vms: &[VmSums], masks: &[Mask]) {
        let claim = |task: &BusyTask| {
            let limit = window.time_of(task) / window.length;
            let weight = match task.vm {
                Some(vm) => self.vm_shares[vm] * task.weight / vms[vm].weight.max(task.weight),
                None => task.weight,
            };
            Claim { weight: weight * limit, limit, mask: task.mask }
        };
        let claims = Vec::from_iter(busy.iter().map(claim));
        if claims != self.claims || window.capacities != self.capacities {
            self.rates = max_min::rates(&claims, masks, &window.capacities);
            self.claims = claims;
            self.capacities.clone_from(&window.capacities);
        }
    }

    /// The least that each task should have got of its max-min share.
    fn least_dues(&self, window: &Window<'_>, busy: &[BusyTask], vms: &[VmSums], masks: &[Mask]) -> Vec<f64> {
        let (mut dues, mut rates) = (Vec::with_capacity(busy.len()), self.rates.iter());
        for peers in busy.chunk_by(|a, b| a.mask == b.mask) {
            let cpus = &masks[peers[0].mask].cpus;
            let mean_capacity =
                cpus.iter().map(|&cpu| window.capacities[cpu]).sum::<f64>() / cpus.len() as f64;
            // However little weight the sleepers of its VM leave it, a task is due what no other busy one can use.
            let has_vm_tasks = peers.iter().any(|task| task.vm.is_some());
            let spare =
                if has_vm_tasks { self.spare_capacity(&masks[peers[0].mask], window, masks) } else { 0.0 };
            for (task, rate) in peers.iter().zip(&mut rates) {
                let available = mean_capacity.min(task.usage.offered / window.time_of(task));
                let due = self.after_moves(rate * window.length * available, window, task);
                let uncontested = (spare * window.length + window.time_of(task)) / window.time_of(task);
                dues.push(after_siblings(due, window, task, vms).max(due * uncontested.clamp(0.0, 1.0)));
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
    /// it is due as much for its weight as those that are at least as heavy.
    fn peer_dues(&self, window: &Window<'_>, busy: &[BusyTask], vms: &[VmSums]) -> Vec<f64> {
        let claims = &self.claims;
        let mut order =
            Vec::from_iter((0..busy.len()).filter(|&index| busy[index].usage.left_after.is_none()));
        order.sort_by(|&a, &b| {
            claims[a].mask.cmp(&claims[b].mask).then(claims[b].weight.total_cmp(&claims[a].weight))
        });
        let mut dues = vec![0.0; busy.len()];
        for peers in order.chunk_by(|&a, &b| claims[a].mask == claims[b].mask) {
            let (mut service, mut weight) = (0.0, 0.0);
            for equals in peers.chunk_by(|&a, &b| claims[a].weight == claims[b].weight) {
                service += equals.iter().map(|&index| busy[index].usage.service).sum::<f64>();
                weight += equals.iter().map(|&index| claims[index].weight).sum::<f64>();
                for &index in equals {
                    let due = self.after_moves(service * claims[index].weight / weight, window, &busy[index]);
                    dues[index] = after_siblings(due, window, &busy[index], vms);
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
}

/// What is left of `due` after the sleepers in the task's VM. They take a part of the VM's weight while they are on
/// a queue, and their CPU time is a part of its share.
fn after_siblings(due: f64, window: &Window<'_>, task: &BusyTask, vms: &[VmSums]) -> f64 {
    let Some(vm) = task.vm else { return due };
    let by_weight = due * (vms[vm].weight / window.vm_queued_weight[vm]).min(1.0);
    let by_time = due - window.vm_sleeper_time[vm] * (task.weight / vms[vm].weight).min(1.0);
    by_weight.min(by_time).max(0.0)
}

/// Moves `error` towards zero, by up to `behind` if it is positive and by up to `ahead` if it is negative.
fn excuse(error: f64, behind: f64, ahead: f64) -> f64 {
    if error > 0.0 { (error - behind).max(0.0) } else { (error + ahead).min(0.0) }
}
