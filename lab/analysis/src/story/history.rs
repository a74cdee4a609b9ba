//! Who ran and who waited where, for as far back as a fixed amount of memory reaches.
//!
//! Which wait is the longest is known only when it is over, so its surroundings are replayed from a log.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use lagvisor_abi::Source;
use lagvisor_sched::{CpuId, Nanos, TaskId};

/// The most entries that are kept, at 24 bytes each. The older half then goes.
const CAPACITY: usize = if cfg!(test) { 64 } else { 1 << 20 };

/// What happens on one CPU.
#[derive(Clone, Copy)]
pub enum Entry {
    Waits(TaskId),
    /// It stops waiting without having run.
    Leaves(TaskId),
    Runs(TaskId),
    Idles,
    /// It is not known who has the CPU.
    Unknown,
}

/// One kernel at one instant.
#[derive(Clone, Default)]
struct Snapshot {
    at: Nanos,
    /// For each CPU, the last entry that says who has it.
    runners: Vec<Option<Entry>>,
    /// For each task, where it waits.
    waiting: Vec<Option<CpuId>>,
}

impl Snapshot {
    fn apply(&mut self, at: Nanos, cpu: CpuId, entry: Entry) {
        self.at = self.at.max(at);
        match entry {
            Entry::Waits(task) => *grown(&mut self.waiting, task.index()) = Some(cpu),
            Entry::Leaves(task) => *grown(&mut self.waiting, task.index()) = None,
            Entry::Runs(task) => {
                *grown(&mut self.waiting, task.index()) = None;
                *grown(&mut self.runners, cpu.index()) = Some(entry);
            }
            Entry::Idles | Entry::Unknown => *grown(&mut self.runners, cpu.index()) = Some(entry),
        }
    }

    /// The task of `cpu` or `None` for idle, if that is known.
    fn runner(&self, cpu: CpuId) -> Option<Option<TaskId>> {
        match (*self.runners.get(cpu.index())?)? {
            Entry::Runs(task) => Some(Some(task)),
            Entry::Idles => Some(None),
            _ => None,
        }
    }
}

/// The entry at `index` of a table that grows as its entries are met.
pub fn grown<T: Default>(table: &mut Vec<T>, index: usize) -> &mut T {
    if index >= table.len() {
        table.resize_with(index + 1, T::default);
    }
    &mut table[index]
}

/// Who had the CPUs of a kernel while one of its tasks waited.
#[derive(Clone, Debug, Default)]
pub struct Occupancy {
    /// Who had the task's CPU, longest first; `None` for nobody.
    pub holders: Vec<(Option<TaskId>, Nanos)>,
    /// How long each other CPU was idle, longest first.
    pub idle: Vec<(CpuId, Nanos)>,
    /// How much of the wait that covers.
    pub waited: Nanos,
    /// How much of the start of the wait is no longer in the log.
    pub forgotten: Nanos,
}

/// The recent past of every kernel.
#[derive(Default)]
pub struct History {
    /// Each kernel as it was before the log's first entry.
    snapshots: Vec<Snapshot>,
    log: Vec<(Nanos, Source, CpuId, Entry)>,
}

impl History {
    #[inline]
    pub fn push(&mut self, at: Nanos, source: Source, cpu: CpuId, entry: Entry) {
        self.log.push((at, source, cpu, entry));
    }

    /// Says what `cpu` did before its first entry, unless that has been said.
    pub fn begin_with(&mut self, source: Source, cpu: CpuId, entry: Entry) {
        grown(&mut grown(&mut self.snapshots, source.index()).runners, cpu.index()).get_or_insert(entry);
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.log.len() >= CAPACITY
    }

    /// Drops the older half of the log.
    pub fn forget_older_half(&mut self) {
        for (at, source, cpu, entry) in self.log.drain(..CAPACITY / 2) {
            grown(&mut self.snapshots, source.index()).apply(at, cpu, entry);
        }
    }

    /// What went on in those parts of `span` in which `task` waited.
    pub fn occupancy(&self, source: Source, task: TaskId, span: Range<Nanos>) -> Occupancy {
        let mut state = self.snapshots.get(source.index()).cloned().unwrap_or_default();
        let forgotten = state.at.min(span.end) - span.start;
        let mut holders = BTreeMap::new();
        // Idle time is measured on a clock that runs while the task waits, so that an entry costs O(1).
        let (mut waited, mut idle) = (Nanos::ZERO, Vec::<IdleTime>::new());
        let entries = self.log.iter().filter(|entry| entry.1 == source);
        let entries = entries.map(|&(at, _, cpu, entry)| (at, Some((cpu, entry))));
        for (at, entry) in entries.chain([(span.end, None)]) {
            let time = at.min(span.end) - state.at.max(span.start);
            if let Some(&Some(own)) = state.waiting.get(task.index()).filter(|_| time > Nanos::ZERO) {
                waited += time;
                state.runner(own).inspect(|&holder| *holders.entry(holder).or_default() += time);
                // Its own CPU's idle time is counted with the holders.
                grown(&mut idle, own.index()).since += time;
            }
            let Some((cpu, entry)) = entry else { break };
            grown(&mut idle, cpu.index()).settle(waited, state.runner(cpu) == Some(None));
            state.apply(at, cpu, entry);
        }
        idle.resize_with(idle.len().max(state.runners.len()), IdleTime::default);
        let idle = idle.iter_mut().enumerate().map(|(index, idle_time)| {
            let cpu = CpuId::from_index(index);
            idle_time.settle(waited, state.runner(cpu) == Some(None));
            (cpu, idle_time.total)
        });
        Occupancy { holders: longest_first(holders), idle: longest_first(idle), waited, forgotten }
    }
}

#[derive(Default)]
struct IdleTime {
    since: Nanos,
    total: Nanos,
}

impl IdleTime {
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
