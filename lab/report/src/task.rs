//! What a report says of one task, and of several pooled.

use std::collections::HashMap;

use lagvisor_abi::Role;
use lagvisor_sched::Nanos;
use serde::Serialize;

use super::Histogram;

/// What sort of task one is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Thread,
    Vcpu,
    Worker,
}

impl Kind {
    pub fn of(role: Role) -> Self {
        match role {
            Role::Thread { .. } => Self::Thread,
            Role::Vcpu { .. } => Self::Vcpu,
            _ => Self::Worker,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Thread => "thread",
            Self::Vcpu => "vcpu",
            Self::Worker => "worker",
        }
    }
}

/// One task.
#[derive(Clone, Debug, Serialize)]
pub struct Task {
    pub name: String,
    /// In a trace of Linux.
    pub pid: Option<u32>,
    pub kind: Kind,
    /// The VM whose guest schedules it; `None` if the host does.
    pub guest: Option<String>,
    /// The name of its [`Pool`].
    pub pool: String,
    /// With its priority, as in `fifo 50`. A trace of Linux does not tell it, nor the group.
    pub class: Option<String>,
    pub group: Option<String>,
    /// On Linux: the kernel's own figures for it.
    pub linux: Option<Accounted>,
    #[serde(flatten)]
    pub stats: Stats,
}

/// The tasks that one table of a scenario made.
#[derive(Clone, Debug, Serialize)]
pub struct Pool {
    pub name: String,
    pub kind: Kind,
    /// Whether guests schedule them.
    pub in_guest: bool,
    pub count: usize,
    #[serde(flatten)]
    pub stats: Stats,
}

impl Pool {
    /// The pools of `tasks`, in the order of their first members.
    pub fn all(tasks: &[Task]) -> Vec<Self> {
        let (mut indices, mut members) = (HashMap::new(), Vec::<Vec<&Task>>::new());
        for task in tasks {
            let index = *indices.entry(&task.pool).or_insert_with(|| {
                members.push(Vec::new());
                members.len() - 1
            });
            members[index].push(task);
        }
        let pool = |members: Vec<&Task>| Self {
            name: members[0].pool.clone(),
            kind: members[0].kind,
            in_guest: members[0].guest.is_some(),
            count: members.len(),
            stats: Stats::pooled(members.iter().map(|task| &task.stats)),
        };
        members.into_iter().map(pool).collect()
    }
}

/// What happened to a task after the warm-up. `None` is for what does not apply or cannot be told.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Stats {
    /// Time on a CPU, less what was stolen.
    pub run_ns: Nanos,
    /// Time in which it may have run, waited or slept, because events went missing while it ran or waited.
    pub unknown_ns: Nanos,
    /// Turns begun.
    pub switches: u64,
    /// Turns that ended while it was runnable.
    pub preemptions: u64,
    pub migrations: u64,
    /// Passes through its steps.
    pub loops: Option<u64>,
    /// When it ended.
    pub finished_ns: Option<Nanos>,
    /// From its start to its first turn.
    pub response_ns: Option<Nanos>,
    /// From its start to its end.
    pub turnaround_ns: Option<Nanos>,
    /// A vCPU's time without a host CPU that it wanted; of a guest's task, such time during its turns.
    pub steal_ns: Option<Nanos>,
    /// The part of its run time that it spun on a semaphore or a mutex.
    pub spin_ns: Option<Nanos>,
    /// The part of its waits in which its VM or group was out of quota.
    pub throttled_ns: Option<Nanos>,
    /// A vCPU's exits to the hypervisor.
    pub exits: Option<u64>,
    /// From runnable to running.
    pub wait_ns: Histogram,
    /// Likewise, after a sleep.
    pub wakeup_ns: Histogram,
    /// One pass.
    pub loop_ns: Histogram,
    /// One turn on a CPU.
    pub turn_ns: Histogram,
    pub longest_wait: Option<Wait>,
    pub lag_ns: Option<LagRange>,
}

/// What Linux has counted for a task over a whole run, with its warm-up.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Accounted {
    pub run_ns: Nanos,
    pub switches: u64,
}

/// One wait.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Wait {
    pub from_ns: Nanos,
    pub to_ns: Nanos,
}

impl Wait {
    pub fn length(self) -> Nanos {
        self.to_ns - self.from_ns
    }
}

/// The least and the most that a task was owed.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct LagRange {
    pub min: i64,
    pub max: i64,
    /// For a chart of one task's lag: when it reached each, and what it was in the end.
    #[serde(skip)]
    pub min_at: Nanos,
    #[serde(skip)]
    pub max_at: Nanos,
    #[serde(skip)]
    pub last: i64,
}

impl Stats {
    /// Of several tasks: sums, all their samples, the last end, and mean response and turnaround times.
    pub fn pooled<'a>(tasks: impl Iterator<Item = &'a Self> + Clone) -> Self {
        fn sum<T: std::ops::Add<Output = T>>(values: impl Iterator<Item = Option<T>>) -> Option<T> {
            values.flatten().reduce(T::add)
        }
        let times = |field: fn(&Self) -> Option<Nanos>| tasks.clone().map(field);
        let mean = |field| Some(sum(times(field))? / times(field).flatten().count() as u64);
        let all_ended = tasks.clone().all(|task| task.finished_ns.is_some());
        let widen = |a: LagRange, b: LagRange| LagRange { min: a.min.min(b.min), max: a.max.max(b.max), ..a };
        let mut all = Self {
            loops: sum(tasks.clone().map(|task| task.loops)),
            finished_ns: times(|task| task.finished_ns).flatten().max().filter(|_| all_ended),
            response_ns: mean(|task| task.response_ns),
            turnaround_ns: mean(|task| task.turnaround_ns).filter(|_| all_ended),
            steal_ns: sum(times(|task| task.steal_ns)),
            spin_ns: sum(times(|task| task.spin_ns)),
            throttled_ns: sum(times(|task| task.throttled_ns)),
            exits: sum(tasks.clone().map(|task| task.exits)),
            longest_wait: tasks.clone().filter_map(|task| task.longest_wait).max_by_key(|wait| wait.length()),
            lag_ns: tasks.clone().filter_map(|task| task.lag_ns).reduce(widen),
            ..Self::default()
        };
        for task in tasks {
            all.run_ns += task.run_ns;
            all.unknown_ns += task.unknown_ns;
            all.switches += task.switches;
            all.preemptions += task.preemptions;
            all.migrations += task.migrations;
            all.wait_ns.merge(&task.wait_ns);
            all.wakeup_ns.merge(&task.wakeup_ns);
            all.loop_ns.merge(&task.loop_ns);
            all.turn_ns.merge(&task.turn_ns);
        }
        all
    }
}
