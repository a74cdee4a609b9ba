//! Matches tasks to CPUs by augmenting paths, the furthest behind first.
//!
//! Each CPU has a *holder*, the task with the most weight there, and a *price*, which is how far that task is behind.
//! Any other runnable task looks for a CPU whose price is well below its own deficit. If there is none in its mask, it
//! takes over a CPU whose holder takes over another, and so on. Such a chain of moves also reaches an idle CPU that
//! no waiter may use. At most one task comes to each CPU.

use alloc::vec::Vec;
use core::cmp::Reverse;

use super::shares::Shares;
use super::snapshot::{Account, MOVE_THRESHOLD, Move, Plan, Snapshot, TaskSample, is_busy};
use super::weights::MAX_HALVINGS;
use crate::{Config, CpuId};

/// The price of a CPU that has time to spare.
const FREE: i64 = i64::MIN / 2;

/// A holder that is this much further behind than a move needs has not been helped by the usual moves. It changes places
/// with an equal, and again each time that it has lost this much more.
const LOSS_TO_SWAP: i64 = MOVE_THRESHOLD / 2;

/// A task that has been awake for this many periods is taken to stay so.
const LATELY: u64 = 8;

#[derive(Clone, Copy, Default)]
struct CpuNode {
    holder: Option<usize>,
    /// Of its runnable, busy tasks that are not pinned, the one that is furthest ahead.
    most_ahead: Option<usize>,
    price: i64,
    /// Whether sleepers and real-time tasks usually take nearly all of it.
    is_full: bool,
    /// Whether a chain uses it, and whether a task leaves it.
    used: bool,
    is_left: bool,
    /// How many of its runnable, busy tasks are not leaving.
    staying: usize,
    /// The last search that reached it, and the task that would come here.
    search: u64,
    via: usize,
}

#[derive(Default)]
pub(super) struct Matcher {
    cpus: Vec<CpuNode>,
    /// For each mask, the last search that went through its open CPUs, and through all.
    masks: Vec<[u64; 2]>,
    /// A search that fails leaves its marks, since a task that is less far behind would fail there too.
    search: u64,
    /// The runnable tasks, furthest behind first.
    tasks: Vec<usize>,
    /// Where each task goes, if it moves.
    destinations: Vec<Option<CpuId>>,
    /// The tasks that the present search would move, in the order in which it reached them.
    frontier: Vec<usize>,
}

/// What counts before the price, when `task` is to take `cpu` from its `holder`. The most important comes first.
fn fit(snapshot: &Snapshot, task: &TaskSample, cpu: CpuId, holder: Option<&TaskSample>) -> [bool; 3] {
    let least_weight = |holder: &TaskSample| holder.fair_weight.raw() / u64::from(Config::MAX_WEIGHT_DIVISOR);
    [
        // Lowering the holder's weight can give it the CPU.
        holder.is_none_or(|holder| least_weight(holder) < task.fair_weight.raw()),
        // If the CPU that it leaves falls idle, the holder can go there. Otherwise the task itself must go back.
        holder.is_none_or(|holder| holder.mask.contains(task.cpu)),
        snapshot.cpus[cpu.index()].cache == snapshot.cpus[task.cpu.index()].cache,
    ]
}

/// Whether `task` has kept its CPU although it is near the limit ahead, and at its least weight. Then it is the holder,
/// whatever the weights say: the others there may be held back by their debts.
fn keeps_its_cpu(snapshot: &Snapshot, task: &TaskSample) -> bool {
    i64::from(task.account.halvings) == MAX_HALVINGS
        && task.account.deficit < -snapshot.max_deficit() * 7 / 8
        && is_busy(task.service, snapshot.period)
}

impl Matcher {
    pub fn reserve(&mut self, tasks: usize, cpus: usize) {
        self.cpus.reserve(cpus);
        self.masks.reserve(tasks);
        self.tasks.reserve(tasks);
        self.destinations.reserve(tasks);
        self.frontier.reserve(cpus + 1);
    }

    /// Where a task is after the moves.
    pub fn destination(&self, snapshot: &Snapshot, task: usize) -> CpuId {
        self.destinations.get(task).copied().flatten().unwrap_or(snapshot.tasks[task].cpu)
    }

    pub fn find_moves(&mut self, snapshot: &Snapshot, shares: &Shares, plan: &mut Plan) {
        let Plan { accounts, moves } = plan;
        let behind = |accounts: &[Account], task: usize| accounts[task].urgency(&snapshot.tasks[task]);
        let weight = |task: usize| match &snapshot.tasks[task] {
            sample if keeps_its_cpu(snapshot, sample) => u64::MAX,
            sample => sample.fair_weight.raw() << 16 >> accounts[task].halvings,
        };
        self.tasks.clear();
        self.tasks.extend((0..snapshot.tasks.len()).filter(|&task| snapshot.tasks[task].runnable));
        self.tasks.sort_unstable_by_key(|&task| (Reverse(behind(accounts, task)), task));
        self.set_prices(snapshot, |task| behind(accounts, task), weight);
        self.destinations.clear();
        self.destinations.resize(snapshot.tasks.len(), None);
        self.masks.resize(snapshot.tasks.len(), [0; 2]);
        let lowest = self.cpus.iter().map(|node| node.price).min().unwrap_or(0);
        let tasks = core::mem::take(&mut self.tasks);

        // Any waiter may have a CPU that is idle.
        if lowest == FREE {
            self.search += 1;
            for &task in &tasks {
                let is_idle = |node: &CpuNode| node.price == FREE && node.holder.is_none();
                self.find_chain(snapshot, shares, task, is_idle, moves);
            }
        }
        // A busy one may have a CPU whose holder is well ahead of it. One that trails an equal comes first. One that has
        // just moved comes last, or it could take the same CPU in every period with moves that never help.
        let well_behind = tasks.partition_point(|&task| behind(accounts, task) > lowest + MOVE_THRESHOLD);
        for round in 0..3 {
            self.search += 1;
            for &task in &tasks[..well_behind] {
                let (sample, account) = (&snapshot.tasks[task], &mut accounts[task]);
                if sample.busy
                    && round == if sample.account.was_moved { 2 } else { u8::from(!account.trails) }
                {
                    self.help(snapshot, shares, task, account, moves);
                }
            }
        }
        accounts
            .iter_mut()
            .zip(&self.destinations)
            .for_each(|(account, to)| account.was_moved = to.is_some());
        self.tasks = tasks;
    }

    /// Looks for a better CPU for a busy task that is well behind.
    fn help(
        &mut self,
        snapshot: &Snapshot,
        shares: &Shares,
        task: usize,
        account: &mut Account,
        moves: &mut Vec<Move>,
    ) {
        let own = &snapshot.tasks[task];
        let CpuNode { holder, is_left, staying, is_full, .. } = self.cpus[own.cpu.index()];
        let dearest = account.urgency(own) - MOVE_THRESHOLD;
        let is_cheap = |node: &CpuNode| node.price < dearest;
        // Another's move may have given it the CPU.
        if is_left && staying < 2 || holder == Some(task) && (is_left || account.stays > 0) {
            return;
        } else if holder != Some(task) {
            return self.find_chain(snapshot, shares, task, is_cheap, moves);
        }
        // Near the limit it cannot fall much further behind.
        let margin = LOSS_TO_SWAP.min(snapshot.max_deficit() - account.behind(own)).max(0);
        let is_equal = |node: &CpuNode, other: &TaskSample| {
            node.price + margin < dearest && other.fair_weight >= own.fair_weight
        };
        // If it still falls behind its equals, something undoes its swaps, so it tries again sooner.
        let loss_to_swap = LOSS_TO_SWAP >> (account.of_equals / LOSS_TO_SWAP).clamp(0, 5);
        if account.lost >= loss_to_swap && self.find_swap(snapshot, task, is_equal, moves) {
            account.lost = 0;
        } else if snapshot.cpus[own.cpu.index()].is_closed {
            self.find_chain(snapshot, shares, task, is_cheap, moves);
        } else if is_full && account.is_far_behind() {
            // It holds next to nothing, so no task need take its place.
            self.cpus[own.cpu.index()].holder = None;
            self.find_chain(snapshot, shares, task, |node| is_cheap(node) && !node.is_full, moves);
        } else if shares.due(task) > own.service.0 {
            // Sleepers take a part of its CPU, so it swaps with a task on one where they take clearly less.
            let is_better = |node: &CpuNode, other: &TaskSample| {
                is_cheap(node) && snapshot.is_quieter(other.cpu, own.cpu)
            };
            self.find_swap(snapshot, task, is_better, moves);
        }
        account.moved_to = self.destinations[task];
    }

    fn set_prices(
        &mut self,
        snapshot: &Snapshot,
        behind: impl Fn(usize) -> i64,
        weight: impl Fn(usize) -> u64,
    ) {
        self.cpus.clear();
        // Every sleep leaves a gap. A CPU has time to spare if those add up to as much as makes a task a sleeper.
        self.cpus.extend(snapshot.cpus.iter().map(|cpu| CpuNode {
            price: if cpu.idle >= snapshot.period / 8 { FREE } else { 0 },
            is_full: is_busy(cpu.usually_taken, snapshot.period),
            ..CpuNode::default()
        }));
        for (index, task) in snapshot.tasks.iter().enumerate().filter(|(_, task)| !task.busy) {
            let node = &mut self.cpus[task.cpu.index()];
            node.price = node.price.min(behind(index));
        }
        for &task in &self.tasks {
            let sample = &snapshot.tasks[task];
            let node = &mut self.cpus[sample.cpu.index()];
            node.staying += usize::from(sample.busy);
            if sample.busy && sample.mask.list.len() > 1 {
                node.most_ahead = Some(task);
            }
            let rank = |task: usize| (snapshot.tasks[task].busy, weight(task));
            if node.holder.is_none_or(|holder| rank(task) > rank(holder)) {
                node.holder = Some(task);
                if snapshot.tasks[task].busy {
                    node.price = behind(task);
                }
            }
        }
        // A busy task that naps at this instant cannot be moved, but will be back to take its CPU.
        for (index, task) in snapshot.tasks.iter().enumerate().filter(|(_, task)| task.busy && !task.runnable)
        {
            let node = &mut self.cpus[task.cpu.index()];
            if node.holder.is_some_and(|holder| weight(index) > weight(holder)) {
                node.price = behind(index);
            }
        }
    }

    /// Unless `task` holds an open CPU, looks for the shortest chain that makes it one and ends on an `acceptable` CPU.
    fn find_chain(
        &mut self,
        snapshot: &Snapshot,
        shares: &Shares,
        task: usize,
        acceptable: impl Fn(&CpuNode) -> bool,
        moves: &mut Vec<Move>,
    ) {
        let start = snapshot.tasks[task].cpu;
        let node = &mut self.cpus[start.index()];
        let is_closed = |cpu: CpuId| snapshot.cpus[cpu.index()].is_closed;
        if self.destinations[task].is_some() || node.holder == Some(task) && !is_closed(start) {
            return;
        }
        node.search = self.search;
        // If the holder of an open CPU moves, the task can stay. One that has just woken is the first to go: if it stayed
        // and slept again, the other would have to come back to its idle CPU. Such a move is not tried twice in a row.
        self.frontier.clear();
        self.frontier.extend([Some(task), node.holder].into_iter().flatten());
        let awake_for = |task: usize| snapshot.tasks[task].awake_for.min(snapshot.period * LATELY);
        let goes_first =
            |holder: usize| awake_for(holder) < awake_for(task) && !snapshot.tasks[holder].account.was_moved;
        if !is_closed(start) && node.holder.is_some_and(goes_first) {
            self.frontier.reverse();
        }
        let mut next = 0;
        while let Some(&mover) = self.frontier.get(next) {
            next += 1;
            let (own, mut best) = (&snapshot.tasks[mover], None);
            // A CPU that real-time tasks fill gains only one of the tasks that share another such.
            let may_use_closed =
                own.cpu == start && is_closed(start) && self.cpus[start.index()].holder != Some(task);
            let mark = &mut self.masks[shares.mask_index(mover)][usize::from(may_use_closed)];
            if core::mem::replace(mark, self.search) == self.search {
                continue;
            }
            for &cpu in own.mask.list.iter().filter(|&&cpu| may_use_closed || !is_closed(cpu)) {
                let node = &mut self.cpus[cpu.index()];
                if node.used || node.search == self.search {
                    continue;
                }
                (node.search, node.via) = (self.search, mover);
                self.frontier.extend(node.holder);
                if acceptable(node) {
                    let holder = node.holder.map(|holder| &snapshot.tasks[holder]);
                    best = best.max(Some((fit(snapshot, own, cpu, holder), Reverse((node.price, cpu)))));
                }
            }
            if let Some((_, Reverse((_, end)))) = best {
                return self.add_chain(snapshot, task, end, moves);
            }
        }
    }

    /// Follows the last search back from `end` to the CPU of `seeker`.
    fn add_chain(&mut self, snapshot: &Snapshot, seeker: usize, end: CpuId, moves: &mut Vec<Move>) {
        // Its holder is one no more, and may now look for a CPU itself.
        self.cpus[end.index()].holder = None;
        let (start, mut to) = (snapshot.tasks[seeker].cpu, end);
        while to != start {
            let task = self.cpus[to.index()].via;
            let from = snapshot.tasks[task].cpu;
            let after = if from == start { None } else { Some(self.cpus[from.index()].via) };
            self.add_move(snapshot, task, to, after, moves);
            to = from;
        }
        if self.destinations[seeker].is_none() {
            self.cpus[start.index()].holder = Some(seeker);
        }
        self.search += 1;
    }

    /// Has the holder `task` change places with an `acceptable` one, or with a task that shares its CPU, and returns whether
    /// there was one. One that is as heavy comes first: a light task's place may be no good for a heavy one.
    fn find_swap(
        &mut self,
        snapshot: &Snapshot,
        task: usize,
        acceptable: impl Fn(&CpuNode, &TaskSample) -> bool,
        moves: &mut Vec<Move>,
    ) -> bool {
        let own = &snapshot.tasks[task];
        if self.cpus[own.cpu.index()].used {
            return false;
        }
        let open =
            own.mask.list.iter().filter(|&&cpu| cpu != own.cpu && !snapshot.cpus[cpu.index()].is_closed);
        let holders = open.map(|cpu| &self.cpus[cpu.index()]).filter(|node| !node.used).filter_map(|node| {
            let fits = |&index: &usize| {
                let other = &snapshot.tasks[index];
                let can_come = other.mask.contains(own.cpu) && self.destinations[index].is_none();
                other.busy && can_come && acceptable(node, other)
            };
            let other = Some(node.holder?).filter(fits).or(node.most_ahead.filter(fits))?;
            Some((Reverse(snapshot.tasks[other].fair_weight.min(own.fair_weight)), node.price, other))
        });
        let Some((.., other)) = holders.min() else { return false };
        self.add_move(snapshot, other, own.cpu, Some(task), moves);
        self.add_move(snapshot, task, snapshot.tasks[other].cpu, None, moves);
        true
    }

    fn add_move(
        &mut self,
        snapshot: &Snapshot,
        task: usize,
        to: CpuId,
        after: Option<usize>,
        moves: &mut Vec<Move>,
    ) {
        let from = snapshot.tasks[task].cpu;
        (self.destinations[task], self.cpus[from.index()].is_left) = (Some(to), true);
        // A CPU that keeps its holder may still get a task. A waiter that left it in every period would otherwise bar it.
        let node = &mut self.cpus[from.index()];
        node.staying -= usize::from(snapshot.tasks[task].busy);
        node.used |= node.holder.take_if(|holder| *holder == task).is_some();
        self.cpus[to.index()].used = true;
        let after = after.map(|other| snapshot.tasks[other].id);
        moves.push(Move { task: snapshot.tasks[task].id, from, to, after });
    }
}
