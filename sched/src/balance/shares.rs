//! What each task was due in a period: its weighted max-min share, under masks and at one CPU a task.
//!
//! Without masks, each task gets `min(demand, level × weight)`, at the level that uses all the capacity. With them,
//! a maximum flow tries that level. If some tasks cannot reach it, they and the CPUs that they have used up are one
//! smaller problem, and the rest are another.

use alloc::vec::Vec;
use core::ops::Range;

use super::flow::Network;
use super::snapshot::{Snapshot, TaskSample};

/// Extra binary places of a weight, so that dividing a group's shares loses nothing that matters.
const PLACES: u32 = 16;

#[derive(Clone, Copy)]
struct Claim {
    weight: u64,
    demand: u64,
    due: u64,
    /// The index of its mask among the distinct ones.
    mask: usize,
}

#[derive(Default)]
pub(super) struct Shares {
    claims: Vec<Claim>,
    /// For each group, the time that its tasks were due at the last period's rates.
    group_times: Vec<u64>,
    /// For each distinct mask: a task that has it, and what its tasks are due in the problem at hand.
    masks: Vec<(usize, Option<u64>)>,
    /// The tasks. Each problem is a range of them, and has the CPUs whose owner is the start of that range.
    order: Vec<usize>,
    owners: Vec<usize>,
    unsolved: Vec<Range<usize>>,
    /// Each with its number of CPUs.
    solved: Vec<(Range<usize>, usize)>,
    network: Network,
    /// The masks and CPUs of the problem at hand, and a buffer for splitting it.
    used_masks: Vec<usize>,
    used_cpus: Vec<usize>,
    rest: Vec<usize>,
}

/// The most that a task can be due. A sleeper asks for what it used, so that it gains no deficit by waiting. It also
/// asks for what it is ahead by, which it is given and does not use.
/// A throttle repays no lead: the task's siblings gain nothing by it.
fn demand(task: &TaskSample, most: u64) -> u64 {
    let lead = if task.throttled { 0 } else { task.account.deficit.min(0).unsigned_abs() };
    let wanted = if task.busy { task.wanted.0 } else { task.service.0 + lead };
    wanted.min(most).max(task.service.0)
}

/// The most that one task could have had. Real-time tasks may have taken all CPUs at once, unless a task has found gaps.
fn most_for_one(snapshot: &Snapshot) -> u64 {
    let free = snapshot.cpus.iter().map(|cpu| snapshot.period - cpu.real_time);
    free.chain(snapshot.tasks.iter().map(|task| task.service.min(snapshot.period)))
        .max()
        .unwrap_or_default()
        .0
}

/// Sorts `tasks` by the level at which each has all that it demands.
fn sort_by_level(tasks: &mut [usize], claims: &[Claim]) {
    let product = |a: usize, b: usize| u128::from(claims[a].demand) * u128::from(claims[b].weight);
    tasks.sort_unstable_by(|&a, &b| product(a, b).cmp(&product(b, a)).then(a.cmp(&b)));
}

/// Divides `time` by weight among sorted `tasks`, but gives none more than it demands. Call the result for each in turn.
fn divider(tasks: &[usize], claims: &[Claim], mut time: u64) -> impl FnMut(&Claim) -> u64 + use<> {
    let mut weight: u128 = tasks.iter().map(|&task| u128::from(claims[task].weight)).sum();
    move |claim| {
        let due = claim.demand.min((u128::from(time) * u128::from(claim.weight) / weight) as u64);
        (time, weight) = (time - due, weight - u128::from(claim.weight));
        due
    }
}

fn water_fill(tasks: &[usize], claims: &mut [Claim], time: u64) {
    let mut due = divider(tasks, claims, time);
    tasks.iter().for_each(|&task| claims[task].due = due(&claims[task]));
}

impl Shares {
    pub fn reserve(&mut self, tasks: usize, cpus: usize) {
        self.claims.reserve(tasks);
        self.group_times.reserve(tasks);
        self.masks.reserve(tasks);
        [&mut self.order, &mut self.used_masks, &mut self.rest].into_iter().for_each(|it| it.reserve(tasks));
        self.unsolved.reserve(tasks + 1);
        self.solved.reserve(tasks + 1);
        [&mut self.owners, &mut self.used_cpus].into_iter().for_each(|it| it.reserve(cpus));
        self.network.reserve(tasks, cpus);
    }

    pub fn due(&self, task: usize) -> u64 {
        self.claims[task].due
    }

    /// What `task` is due for its weight.
    pub fn level(&self, task: usize) -> u128 {
        (u128::from(self.due(task)) << 64) / u128::from(self.claims[task].weight)
    }

    /// What each task of a `set` would be due at its level, if there were no limit to its demand.
    pub fn unlimited_dues(&self, set: &[usize]) -> impl Iterator<Item = (usize, u64)> {
        let weight = |task: usize| u128::from(self.claims[task].weight);
        let level = set.iter().map(|&task| self.level(task)).max().unwrap_or(0);
        set.iter().map(move |&task| (task, (level.saturating_mul(weight(task)) >> 64) as u64))
    }

    /// How the dues of these `tasks` of one set, in its order, would change if they had this much `more` to divide.
    pub fn changes(&self, tasks: &[usize], more: i64) -> impl Iterator<Item = (usize, i64)> {
        let time = tasks.iter().map(|&task| self.due(task)).sum::<u64>().saturating_add_signed(more);
        let mut due = divider(tasks, &self.claims, time);
        tasks.iter().map(move |&task| (task, due(&self.claims[task]) as i64 - self.due(task) as i64))
    }

    /// The sets of tasks that share CPUs at one level, each with how many.
    pub fn competing_sets(&self) -> impl Iterator<Item = (&[usize], usize)> {
        self.solved.iter().map(|(range, cpus)| (&self.order[range.clone()], *cpus))
    }

    pub fn divide(&mut self, snapshot: &Snapshot) {
        let most = most_for_one(snapshot);
        self.claims.clear();
        self.claims.extend(snapshot.tasks.iter().map(|task| Claim {
            weight: task.weight.raw() << PLACES,
            demand: demand(task, most),
            due: 0,
            mask: 0,
        }));
        self.flatten_groups(snapshot, most);
        self.number_masks(snapshot);
        sort_by_level(&mut self.order, &self.claims);

        self.network.resize(self.masks.len(), snapshot.cpus.len());
        self.owners.clear();
        self.owners.resize(snapshot.cpus.len(), 0);
        self.solved.clear();
        self.unsolved.push(0..self.order.len());
        while let Some(problem) = self.unsolved.pop() {
            self.solve(snapshot, problem);
        }
        self.divide_rest(snapshot);
    }

    /// A task whose mask has changed may have run where no task can now. The tasks that seem ahead for that reason
    /// are due that time too.
    fn divide_rest(&mut self, snapshot: &Snapshot) {
        let (mut rest, mut weight) = (0, 0);
        for (claim, task) in self.claims.iter().zip(&snapshot.tasks) {
            rest += task.service.0 as i64 - claim.due as i64;
            weight += if task.service.0 > claim.due { u128::from(claim.weight) } else { 0 };
        }
        for (claim, task) in self.claims.iter_mut().zip(&snapshot.tasks).filter(|_| rest > 0) {
            if task.service.0 > claim.due {
                claim.due =
                    claim.demand.min(claim.due + (rest as u128 * u128::from(claim.weight) / weight) as u64);
            }
        }
    }

    /// Gives each member of a group, be it a task or a subgroup, a part of the group's weight, in proportion to its part
    /// of the group's time: those that stop have what they take, and the others the rest by weight. That time is not known
    /// yet, so the last period's stands for it. A sleeper keeps its part by weight too, as it does on its queue: on a
    /// crowded CPU that buys little time, and only the time is its siblings' loss.
    fn flatten_groups(&mut self, snapshot: &Snapshot, most: u64) {
        let (tasks, groups, claims) = (&snapshot.tasks, &snapshot.groups, &mut self.claims);
        // The groups' claims follow the tasks'.
        claims.extend(groups.iter().map(|group| Claim {
            weight: group.shares.raw() << PLACES,
            demand: 0,
            due: 0,
            mask: 0,
        }));
        let owner = |member: usize| {
            let group =
                tasks.get(member).map_or_else(|| groups[member - tasks.len()].parent, |task| task.group);
            group.map(|group| tasks.len() + group.index())
        };
        self.order.clear();
        self.group_times.clear();
        self.group_times.resize(groups.len(), 0);
        for member in (0..tasks.len()).chain((tasks.len()..claims.len()).rev()) {
            let Some(group) = owner(member) else { continue };
            if let Some(task) = tasks.get(member) {
                let time = snapshot.time_at(task.account.rate.into());
                snapshot.ancestry(task).for_each(|group| self.group_times[group.index()] += time);
                let takes = claims[member].demand.min(task.service.0.max(time));
                claims[member].demand = if task.busy && !task.stopped { u64::MAX } else { takes };
            }
            claims[group].demand = claims[group].demand.saturating_add(claims[member].demand);
            self.order.push(member);
        }
        self.order.sort_unstable_by_key(|&member| owner(member));
        for members in self.order.chunk_by_mut(|&a, &b| owner(a) == owner(b)) {
            let Some(group) = owner(members[0]) else { continue };
            let (weight, time) = (claims[group].weight, self.group_times[group - tasks.len()]);
            sort_by_level(members, claims);
            // A group that had nothing is given a little, which its members then divide by weight.
            water_fill(members, claims, time.max(snapshot.period.0 / 64));
            let time: u128 = members.iter().map(|&member| u128::from(claims[member].due)).sum();
            let weights: u128 = members.iter().map(|&member| u128::from(claims[member].weight)).sum();
            let part = |own: u64, all: u128| (u128::from(weight) * u128::from(own) / all.max(1)) as u64;
            for &member in members.iter() {
                let claim = &mut claims[member];
                claim.weight = part(claim.due, time).max(part(claim.weight, weights)).max(1);
                claim.demand = tasks.get(member).map_or(0, |task| demand(task, most));
            }
        }
        claims.truncate(tasks.len());
    }

    /// Numbers the masks by their last CPU. In that order, ranges of CPUs are routed with few searches.
    fn number_masks(&mut self, snapshot: &Snapshot) {
        let key = |task: usize| {
            let (task, cpus) = (&snapshot.tasks[task], snapshot.tasks[task].reach());
            (cpus.last(), (cpus.len() > 1).then_some(task.mask.id))
        };
        self.order.clear();
        self.order.extend(0..snapshot.tasks.len());
        self.order.sort_unstable_by_key(|&task| key(task));
        self.masks.clear();
        for tasks in self.order.chunk_by(|&a, &b| key(a) == key(b)) {
            tasks.iter().for_each(|&task| self.claims[task].mask = self.masks.len());
            self.masks.push((tasks[0], None));
        }
    }

    /// Fills one problem to one level, and splits it if the masks do not allow that.
    fn solve(&mut self, snapshot: &Snapshot, problem: Range<usize>) {
        let Self { claims, masks, order, owners, network, used_masks, used_cpus, rest, .. } = self;
        let tasks = &mut order[problem.clone()];
        used_masks.clear();
        for &task in tasks.iter() {
            if masks[claims[task].mask].1.replace(0).is_none() {
                used_masks.push(claims[task].mask);
            }
        }
        used_masks.sort_unstable();
        used_cpus.clear();
        for cpu in used_masks.iter().flat_map(|&mask| snapshot.tasks[masks[mask].0].reach()) {
            if owners[cpu.index()] == problem.start {
                // It has no owner until the problem is split, and so is listed only once.
                owners[cpu.index()] = usize::MAX;
                used_cpus.push(cpu.index());
                network.open(cpu.index(), snapshot.cpus[cpu.index()].capacity.0);
            }
        }

        water_fill(tasks, claims, used_cpus.iter().map(|&cpu| snapshot.cpus[cpu].capacity.0).sum());
        for claim in tasks.iter().map(|&task| &claims[task]) {
            masks[claim.mask].1 = masks[claim.mask].1.map(|sum| sum + claim.due);
        }
        for &mask in used_masks.iter() {
            let wanted = masks[mask].1.take().unwrap_or(0);
            network.route(mask, wanted, |mask| snapshot.tasks[masks[mask].0].reach());
        }

        // The tasks that are short go to the front. Both parts stay sorted.
        let mut short = 0;
        rest.clear();
        for index in 0..tasks.len() {
            if network.is_short(claims[tasks[index]].mask) {
                tasks[short] = tasks[index];
                short += 1;
            } else {
                rest.push(tasks[index]);
            }
        }
        tasks[short..].copy_from_slice(rest);
        let middle = problem.start + short;
        for &cpu in used_cpus.iter() {
            owners[cpu] = if network.close(cpu) { problem.start } else { middle };
        }
        if short == 0 {
            self.solved.push((problem, used_cpus.len()));
        } else {
            self.unsolved.extend([problem.start..middle, middle..problem.end]);
        }
    }
}
