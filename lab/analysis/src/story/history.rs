//! Who ran and who waited where, for as far back as a fixed amount of memory reaches.
//!
//! Which wait is the longest is known only when it is over, so its surroundings are replayed from a log.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use lagvisor_abi::Source;
use lagvisor_sched::{CpuId, Nanos, TaskId};

/// The most changes that are kept, at 24 bytes each. The older half then goes.
const CAPACITY: usize = if cfg!(test) { 64 } else { 1 << 20 };

/// What happens on one CPU.
#[derive(Clone, Copy)]
pub enum Change {
    Waits(TaskId),
    /// It stops waiting without having run.
    Leaves(TaskId),
    Runs(TaskId),
    Idles,
}

/// One kernel at one instant.
#[derive(Clone, Default)]
struct Board {
    at: Nanos,
    /// For each CPU, its task or `None` for idle, once that is known.
    runners: Vec<Option<Option<TaskId>>>,
    /// For each task, where it waits.
    waiting: Vec<Option<CpuId>>,
}

impl Board {
    fn apply(&mut self, at: Nanos, cpu: CpuId, change: Change) {
        self.at = self.at.max(at);
        match change {
            Change::Waits(task) => *grown(&mut self.waiting, task.index()) = Some(cpu),
            Change::Leaves(task) => *grown(&mut self.waiting, task.index()) = None,
            Change::Runs(task) => {
                *grown(&mut self.waiting, task.index()) = None;
                *grown(&mut self.runners, cpu.index()) = Some(Some(task));
            }
            Change::Idles => *grown(&mut self.runners, cpu.index()) = Some(None),
        }
    }

    fn runner(&self, cpu: CpuId) -> Option<Option<TaskId>> {
        *self.runners.get(cpu.index())?
    }
}

/// The entry at `index` of a table that grows as its entries are met.
pub fn grown<T: Default>(table: &mut Vec<T>, index: usize) -> &mut T {
    if index >= table.len() {
        table.resize_with(index + 1, T::default);
    }
    &mut table[index]
}

/// What a kernel did while one of its tasks waited.
#[derive(Clone, Debug, Default)]
pub struct Scene {
    /// Who had the task's CPU, longest first; `None` for nobody.
    pub holders: Vec<(Option<TaskId>, Nanos)>,
    /// How long each other CPU was idle, longest first.
    pub idle: Vec<(CpuId, Nanos)>,
    /// How much of the start of the wait is no longer in the log.
    pub forgotten: Nanos,
}

/// The recent past of every kernel.
#[derive(Default)]
pub struct History {
    /// Each kernel as it was before the log's first entry.
    boards: Vec<Board>,
    log: Vec<(Nanos, Source, CpuId, Change)>,
}

impl History {
    #[inline]
    pub fn push(&mut self, at: Nanos, source: Source, cpu: CpuId, change: Change) {
        self.log.push((at, source, cpu, change));
    }

    /// Says what `cpu` ran before its first change.
    pub fn presume(&mut self, source: Source, cpu: CpuId, task: Option<TaskId>) {
        grown(&mut grown(&mut self.boards, source.index()).runners, cpu.index()).get_or_insert(task);
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.log.len() >= CAPACITY
    }

    /// Lets go of the older half.
    pub fn forget(&mut self) {
        for (at, source, cpu, change) in self.log.drain(..CAPACITY / 2) {
            grown(&mut self.boards, source.index()).apply(at, cpu, change);
        }
    }

    /// What went on in those parts of `span` in which `task` waited.
    pub fn scene(&self, source: Source, task: TaskId, span: Range<Nanos>) -> Scene {
        let mut board = self.boards.get(source.index()).cloned().unwrap_or_default();
        let forgotten = board.at.min(span.end) - span.start;
        let mut holders = BTreeMap::new();
        // Idleness is measured on a clock that runs while the task waits, so that a change costs O(1).
        let (mut waited, mut idle) = (Nanos::ZERO, Vec::<Idleness>::new());
        let changes = self.log.iter().filter(|entry| entry.1 == source);
        let changes = changes.map(|&(at, _, cpu, change)| (at, Some((cpu, change))));
        for (at, change) in changes.chain([(span.end, None)]) {
            let time = at.min(span.end) - board.at.max(span.start);
            if let Some(&Some(own)) = board.waiting.get(task.index()).filter(|_| time > Nanos::ZERO) {
                waited += time;
                board.runner(own).inspect(|&holder| *holders.entry(holder).or_default() += time);
                // Its own CPU's idleness is told with the holders.
                grown(&mut idle, own.index()).since += time;
            }
            let Some((cpu, change)) = change else { break };
            grown(&mut idle, cpu.index()).settle(waited, board.runner(cpu) == Some(None));
            board.apply(at, cpu, change);
        }
        idle.resize_with(idle.len().max(board.runners.len()), Idleness::default);
        let idle = idle.iter_mut().enumerate().map(|(index, idleness)| {
            let cpu = CpuId::from_index(index);
            idleness.settle(waited, board.runner(cpu) == Some(None));
            (cpu, idleness.total)
        });
        Scene { holders: longest_first(holders), idle: longest_first(idle), forgotten }
    }
}

#[derive(Default)]
struct Idleness {
    since: Nanos,
    total: Nanos,
}

impl Idleness {
    fn settle(&mut self, now: Nanos, was_idle: bool) {
        if was_idle {
            self.total += now - self.since;
        }
        self.since = now;
    }
}

fn longest_first<T>(times: impl IntoIterator<Item = (T, Nanos)>) -> Vec<(T, Nanos)> {
    let mut times: Vec<_> = times.into_iter().filter(|&(_, time)| time > Nanos::ZERO).collect();
    times.sort_by_key(|&(_, time)| Reverse(time));
    times
}
