//! What a scheduler is told when it is made: its settings, its tasks and their groups.

use crate::{Class, CpuSet, GroupId, Nanos, Switches, Weight};

/// The switches and times that tune a policy. [`Policy::config`](crate::Policy::config) is its preset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Config {
    /// Which mechanisms are on.
    pub switches: Switches,
    /// The slice of a task that asks for none.
    pub slice: Nanos,
    /// The period of the tick, where `tickless` is off.
    pub tick: Nanos,
    /// The shortest turn before a preemption, where `min_turn` is on.
    pub min_turn: Nanos,
    /// The time between two runs of the balancer.
    pub balance_interval: Nanos,
    /// The longest that a halting vCPU polls, where `halt_polling` is on.
    pub halt_poll: Nanos,
    /// The time for which real-time tasks go first on a CPU in each period, where `rt_reserve` is on.
    pub rt_runtime: Nanos,
    /// That period.
    pub rt_period: Nanos,
}

impl Config {
    /// The shortest slice, tick, balance interval and quota period. Shorter ones are raised to it.
    pub const SHORTEST: Nanos = Nanos::micros(10);
    /// The longest slice. Longer ones are cut to it.
    pub const LONGEST_SLICE: Nanos = Nanos::secs(10);

    /// The slice of a task of [`Class::RoundRobin`] that asks for none, as on Linux.
    pub const ROUND_ROBIN_SLICE: Nanos = Nanos::millis(100);

    /// The balancer lowers a weight by no more than this factor, and never raises one.
    pub const MAX_WEIGHT_DIVISOR: u32 = 1024;

    /// The usual times, with the given switches.
    pub const fn new(switches: Switches) -> Self {
        Self {
            switches,
            slice: Nanos::millis(3),
            tick: Nanos::millis(4),
            min_turn: Nanos::micros(100),
            balance_interval: Nanos::millis(10),
            halt_poll: Nanos::micros(200),
            rt_runtime: Nanos::millis(950),
            rt_period: Nanos::secs(1),
        }
    }

    pub(crate) fn bounded(slice: Nanos) -> Nanos {
        slice.clamp(Self::SHORTEST, Self::LONGEST_SLICE)
    }

    /// The same, with every time within its limits.
    pub(crate) fn checked(self) -> Self {
        let [tick, balance_interval, rt_runtime, rt_period] =
            [self.tick, self.balance_interval, self.rt_runtime, self.rt_period]
                .map(|time| time.max(Self::SHORTEST));
        Self { slice: Self::bounded(self.slice), tick, balance_interval, rt_runtime, rt_period, ..self }
    }
}

/// What a task asks of the scheduler.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct TaskSpec {
    /// Its weight: against other tasks, or within its group if it has one.
    pub weight: Weight,
    /// Its own slice. A shorter one buys lower latency, not more time.
    pub slice: Option<Nanos>,
    /// The CPUs that it may use; `None` for all.
    pub cpus: Option<CpuSet>,
    /// The group that pays for it. Shares apply to the fair classes, and quotas to all but the real-time ones.
    pub group: Option<GroupId>,
    /// Its class.
    pub class: Class,
}

impl TaskSpec {
    /// A normal task of the given weight, with the usual slice, on any CPU and in no group.
    pub const fn new(weight: Weight) -> Self {
        Self { weight, slice: None, cpus: None, group: None, class: Class::Normal }
    }
}

/// What a group of tasks, such as a VM, gets as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct GroupSpec {
    /// The weight of the whole group, against the other groups and tasks of its parent.
    pub shares: Weight,
    /// The most CPU time that its tasks may use together in one period.
    pub quota: Option<Nanos>,
    /// The period of the quota.
    pub period: Nanos,
    /// The group that it is in, which must come before it. Its tasks draw on the quotas of both.
    pub parent: Option<GroupId>,
}

impl GroupSpec {
    /// A group at the top level, with the given shares and no quota.
    pub const fn new(shares: Weight) -> Self {
        Self { shares, quota: None, period: Nanos::millis(100), parent: None }
    }
}
