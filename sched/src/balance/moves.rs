//! Matches tasks to CPUs by augmenting paths, the most urgent first.
//!
//! Each CPU has a *holder*, its most urgent task. Any other runnable task looks for a CPU that is idle, or whose holder
//! is less urgent by a move's threshold. If there is none in its mask, it takes over a CPU whose holder takes over
//! another, and so on. At most one task comes to each CPU.

use alloc::vec::Vec;
use core::cmp::Reverse;

use super::snapshot::{Move, Plan, Snapshot};
use crate::{CpuId, Nanos};

/// The urgency of a CPU that has time to spare.
const SPARE: i64 = i64::MIN;

#[derive(Clone, Copy, Default)]
struct CpuNode {
    holder: Option<usize>,
    /// That of its holder if that is busy, or else that of the sleeper that has run there and is furthest ahead.
    urgency: i64,
    /// Whether no task may come to it, since one does already, or real-time tasks fill it.
    is_taken: bool,
    /// The last search that reached it, and the task that would come here.
    search: u64,
    via: usize,
}

#[derive(Default)]
pub(super) struct Matcher {
    cpus: Vec<CpuNode>,
    /// A hash table of masks by id, each with the last search that went through it. A collision only costs time.
    masks: Vec<(u64, u64)>,
    /// A search that fails leaves its marks, since a task that is less urgent would fail there too.
    search: u64,
    /// The runnable tasks, the most urgent first.
    tasks: Vec<usize>,
    /// Where each task is after the moves.
    pub destinations: Vec<CpuId>,
    /// The tasks that the present search would move, in the order in which it reached them.
    frontier: Vec<usize>,
}

impl Matcher {
    pub fn reserve(&mut self, tasks: usize, cpus: usize) {
        self.cpus.reserve(cpus);
        self.masks.reserve(tasks);
        self.tasks.reserve(tasks);
        self.destinations.reserve(tasks);
        self.frontier.reserve(cpus + 1);
    }

    pub fn find_moves(&mut self, snapshot: &Snapshot, Plan { accounts, moves }: &mut Plan) {
        let (samples, mut tasks) = (&snapshot.tasks, core::mem::take(&mut self.tasks));
        let urgency = |task: usize| accounts[task].urgency;
        moves.clear();
        self.destinations.clear();
        self.destinations.extend(samples.iter().map(|task| task.cpu));
        self.masks.resize(samples.len(), (0, 0));
        tasks.clear();
        tasks.extend((0..samples.len()).filter(|&task| snapshot.may_move && samples[task].runnable));
        tasks.sort_unstable_by_key(|&task| (Reverse(urgency(task)), task));

        self.cpus.clear();
        // Every sleep leaves a gap. A CPU has time to spare if those add up to as much as makes a task a sleeper.
        self.cpus.extend(snapshot.cpus.iter().map(|cpu| CpuNode {
            urgency: if cpu.idle >= snapshot.period / 8 { SPARE } else { 0 },
            is_taken: cpu.is_closed,
            ..CpuNode::default()
        }));
        for (task, account) in samples.iter().zip(accounts.iter()) {
            let node = &mut self.cpus[task.cpu.index()];
            if !task.busy && !task.throttled && task.service > Nanos::ZERO {
                node.urgency = node.urgency.min(account.urgency);
            }
        }
        for &task in tasks.iter().rev().filter(|&&task| !snapshot.cpus[samples[task].cpu.index()].is_closed) {
            let node = &mut self.cpus[samples[task].cpu.index()];
            if samples[task].busy {
                (node.holder, node.urgency) = (Some(task), urgency(task));
            } else {
                node.holder.get_or_insert(task);
            }
        }

        // Any waiter may have a CPU that is idle, and then a busy one may have a CPU whose holder it beats.
        let least = self.cpus.iter().map(|node| node.urgency).min().unwrap_or(0);
        let is_idle = |node: &CpuNode| node.urgency == SPARE && node.holder.is_none();
        self.search += 1;
        for &task in tasks.iter().filter(|_| least == SPARE) {
            self.find_chain(snapshot, task, is_idle, moves);
        }
        self.search += 1;
        for &task in tasks.iter().filter(|&&task| accounts[task].beats(least)) {
            self.find_chain(snapshot, task, |node| accounts[task].beats(node.urgency), moves);
        }
        self.tasks = tasks;
    }

    /// Unless `task` holds a CPU, looks for the shortest chain that gives it one and ends on an `acceptable` CPU.
    fn find_chain(
        &mut self,
        snapshot: &Snapshot,
        task: usize,
        acceptable: impl Fn(&CpuNode) -> bool,
        moves: &mut Vec<Move>,
    ) {
        let start = snapshot.tasks[task].cpu;
        let node = &mut self.cpus[start.index()];
        if self.destinations[task] != start || node.holder == Some(task) {
            return;
        }
        node.search = self.search;
        // If the holder of its own CPU moves, the task can stay.
        self.frontier.clear();
        self.frontier.extend([Some(task), node.holder].into_iter().flatten());
        let mut next = 0;
        while let Some(&mover) = self.frontier.get(next) {
            next += 1;
            let (own, mut best) = (&snapshot.tasks[mover], None);
            let (index, seen) = (own.mask.id as usize % snapshot.tasks.len(), (own.mask.id, self.search));
            if core::mem::replace(&mut self.masks[index], seen) == seen {
                continue;
            }
            for &cpu in &own.mask.list {
                let node = &mut self.cpus[cpu.index()];
                if node.is_taken || node.search == self.search {
                    continue;
                }
                (node.search, node.via) = (self.search, mover);
                self.frontier.extend(node.holder);
                if acceptable(node) {
                    let is_near = snapshot.cpus[cpu.index()].cache == snapshot.cpus[own.cpu.index()].cache;
                    best = best.max(Some((is_near, Reverse((node.urgency, cpu)))));
                }
            }
            if let Some((_, Reverse((_, end)))) = best {
                return self.add_chain(snapshot, task, end, moves);
            }
        }
    }

    /// Follows the last search back from `to` to the CPU of `seeker`.
    fn add_chain(&mut self, snapshot: &Snapshot, seeker: usize, mut to: CpuId, moves: &mut Vec<Move>) {
        let start = snapshot.tasks[seeker].cpu;
        while to != start {
            // The holder that stays at the end of the chain is one no more, and may now look for a CPU itself.
            let node = &mut self.cpus[to.index()];
            let (task, from) = (node.via, snapshot.tasks[node.via].cpu);
            (node.holder, node.is_taken, self.destinations[task]) = (None, true, to);
            let after = (from != start).then(|| snapshot.tasks[self.cpus[from.index()].via].id);
            moves.push(Move { task: snapshot.tasks[task].id, from, to, after });
            to = from;
        }
        if self.destinations[seeker] == start {
            let node = &mut self.cpus[start.index()];
            (node.holder, node.is_taken) = (Some(seeker), true);
        }
        self.search += 1;
    }
}
