//! The balancer's input and output, and the constants that its parts share. Deficits are in nanoseconds.

use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::cpuset::Mask;
use crate::{CpuId, CpuSet, GroupId, GroupSpec, Lag, Nanos, TaskId, Weight};

/// How much further behind than another a task must be to take its CPU. This trades fairness for moves: of nine
/// threads on eight CPUs, the two that share one lose half a millisecond a millisecond to the rest, so a thread
/// moves about once in this time. Promise 4 allows four times as much.
pub(super) const MOVE_THRESHOLD: i64 = 24_000_000;

/// The furthest that a task is held to be behind or ahead. Half of it must exceed what makes a task trail, for forgiving to keep
/// every difference that matters. A larger deficit would buy nothing, and would take longer to forget once it cannot be repaid.
const MAX_DEFICIT: i64 = 80_000_000;

/// The unit of [`Account::rate`].
const WHOLE_CPU: u128 = 1 << 20;

/// Whether a task that was `runnable` for this much of a `period` is busy. Short naps, as of a vCPU that halts for an
/// instant, do not make a sleeper.
#[inline]
pub(crate) fn is_busy(runnable: Nanos, period: Nanos) -> bool {
    runnable >= period - period / 8
}

/// Whether a busy task with this `urgency` may take the CPU of one with the `other`.
#[inline]
pub(crate) fn beats(urgency: i64, other: i64) -> bool {
    other < urgency - MOVE_THRESHOLD
}

/// What the balancer keeps with each task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Account {
    /// What it was due, less what it got, all told. It is negative while the task is ahead.
    pub deficit: i64,
    /// What decides moves and weights: the deficit less its lag, and with what its groups lack.
    pub urgency: i64,
    pub is_busy: bool,
    /// Whether it is busy, and far more urgent than some other such task; or less urgent by a move's threshold.
    pub trails: bool,
    pub leads: bool,
    /// The CPUs that it was due in the last period, for its groups' time. A busy task's count as if its demand had no limit.
    pub rate: u32,
    /// The binary logarithm of its due over its weight, plus a constant.
    pub level: u8,
    /// How many times its weight is halved.
    pub halvings: u8,
}

impl Account {
    pub(super) fn add(&mut self, time: i64) {
        (self.deficit, self.urgency) = (self.deficit + time, self.urgency + time);
    }

    /// Whether the task may take the CPU of one with this `urgency`.
    pub fn beats(&self, urgency: i64) -> bool {
        self.is_busy && beats(self.urgency, urgency)
    }

    /// The same, between two runs of the balancer.
    pub fn overtakes(&self, urgency: i64) -> bool {
        self.trails && self.beats(urgency)
    }

    /// Whether the task is so far behind that the balancer would move it.
    pub fn is_well_behind(&self) -> bool {
        self.deficit > MOVE_THRESHOLD
    }

    /// Whether it has had more than its share, by more than a burst or two could make up.
    pub fn is_ahead(&self) -> bool {
        self.deficit < -MOVE_THRESHOLD / 8
    }
}

/// A fair task that was runnable since the balancer last ran, or is still ahead.
pub struct TaskSample {
    /// Which task it is.
    pub id: TaskId,
    /// Where it is.
    pub cpu: CpuId,
    pub(crate) mask: Arc<Mask>,
    /// Its own weight, and the group whose shares it has a part of.
    pub(crate) weight: Weight,
    pub(crate) group: Option<GroupId>,
    /// The weight that it has on its queue, before any halving.
    pub fair_weight: Weight,
    /// Whether it runs or waits now.
    pub runnable: bool,
    /// Whether it waits.
    pub waiting: bool,
    /// Whether it wanted a CPU for nearly all of the period. Any other task is a *sleeper*.
    pub(crate) busy: bool,
    /// Whether it stopped at all in the period, whether it was out of quota, and whether it changed CPUs.
    pub(crate) stopped: bool,
    pub(crate) throttled: bool,
    pub(crate) moved: bool,
    /// For how long it wanted one.
    pub wanted: Nanos,
    /// The CPU time that it paid for in the period.
    pub service: Nanos,
    pub(crate) lag: Lag,
    pub(crate) account: Account,
}

impl TaskSample {
    /// The CPUs that it may use.
    pub fn cpus(&self) -> &CpuSet {
        &self.mask.cpus
    }

    /// The CPUs of which it can be due a share. Nothing moves a sleeper for the busy tasks' sake, so if one has stayed on
    /// its CPU, its time is not to be found elsewhere.
    pub(super) fn reach(&self) -> &[CpuId] {
        if self.busy || self.moved { &self.mask.list } else { core::slice::from_ref(&self.cpu) }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct CpuSample {
    /// The time that it gave to fair tasks in the period: its capacity, which is what there is to divide.
    pub capacity: Nanos,
    /// The time in which no fair or real-time task wanted it.
    pub idle: Nanos,
    /// The time that real-time tasks took, and whether that was nearly all.
    pub real_time: Nanos,
    pub is_closed: bool,
    /// How many tasks of any class run or wait there now.
    pub runnable: usize,
    /// Its last-level cache.
    pub cache: u16,
}

/// The machine, over the period since the last snapshot.
#[derive(Default)]
pub(crate) struct Snapshot {
    pub period: Nanos,
    pub longest_slice: Nanos,
    pub cpus: Vec<CpuSample>,
    pub tasks: Vec<TaskSample>,
    /// Each comes after its parent, and has a quota only if that is enforced.
    pub groups: Vec<GroupSpec>,
    /// The switches `rotation` and `catch_up`.
    pub may_move: bool,
    pub may_lower: bool,
}

impl Snapshot {
    /// The group of `task`, its parent, and so on.
    pub(super) fn ancestry(&self, task: &TaskSample) -> impl Iterator<Item = GroupId> {
        core::iter::successors(task.group, |group| self.groups[group.index()].parent)
    }

    /// The limit of a deficit. It must hold what one period can add, and the slice of lag that a task may lose when it leaves a queue.
    pub(super) fn limit(&self) -> i64 {
        MAX_DEFICIT.max(self.period.0 as i64) + self.longest_slice.0 as i64
    }

    pub(super) fn rate_of(&self, time: u64) -> u32 {
        (u128::from(time) * WHOLE_CPU / u128::from(self.period.0)).min(u32::MAX.into()) as u32
    }

    pub(super) fn time_at(&self, rate: u64) -> u64 {
        (u128::from(self.period.0) * u128::from(rate) / WHOLE_CPU) as u64
    }
}

/// One task's change of CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Move {
    pub task: TaskId,
    pub from: CpuId,
    pub to: CpuId,
    /// In a chain, the task that must arrive on `from` first, so that the CPU is not idle in between.
    pub after: Option<TaskId>,
}

#[derive(Default)]
pub(crate) struct Plan {
    /// The new account of each task of the snapshot.
    pub accounts: Vec<Account>,
    /// At most one to each CPU. A move comes just before the one that it waits for.
    pub moves: Vec<Move>,
}
