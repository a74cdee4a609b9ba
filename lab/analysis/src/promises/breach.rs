//! The promises by name, the ways to break them, and the worst breach of each kind by each task or group.

use std::collections::BTreeMap;

use lagvisor_abi::KernelPlan;
use lagvisor_base::units::{count, time};
use lagvisor_report::Violation;
use lagvisor_sched::Mechanism::*;
use lagvisor_sched::{CpuId, Nanos, Switches};

/// The most breaches of one promise that are reported for one kernel.
const REPORTED: usize = 8;
/// What is allowed for rounding in a time, in nanoseconds.
const ROUNDING: f64 = 100.0;

/// The promises that one run can check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    BoundedLag,
    BoundedWait,
    NoWaste,
    MachineWideFairness,
    NoThrashing,
}

impl Promise {
    pub const ALL: [Self; 5] =
        [Self::BoundedLag, Self::BoundedWait, Self::NoWaste, Self::MachineWideFairness, Self::NoThrashing];

    pub fn name(self) -> &'static str {
        match self {
            Self::BoundedLag => "bounded lag",
            Self::BoundedWait => "bounded wait",
            Self::NoWaste => "no waste",
            Self::MachineWideFairness => "fair across the machine",
            Self::NoThrashing => "no thrashing",
        }
    }

    /// What it says, for a newcomer.
    pub fn meaning(self) -> &'static str {
        match self {
            Self::BoundedLag => "a task stays within about a slice of its share of its CPU",
            Self::BoundedWait => "a task waits no longer than the slices and weights on its CPU explain",
            Self::NoWaste => "no CPU idles while a task that it could help waits",
            Self::MachineWideFairness => "busy tasks and VMs stay close to their share of all CPUs",
            Self::NoThrashing => "tasks switch and migrate no more often than they give cause to",
        }
    }

    /// Whether the mechanisms that it needs are on.
    pub(super) fn is_made_by(self, switches: Switches) -> bool {
        let all = |needed: &[_]| needed.iter().all(|&mechanism| switches.on(mechanism));
        match self {
            Self::BoundedLag | Self::BoundedWait => all(&[LagPlacement, LagClamp, SleepDebt, Tickless]),
            Self::NoWaste => all(&[IdleSearch, WideSearch, IdleClaim, Pull, Push, Rotation]),
            Self::MachineWideFairness => {
                Self::BoundedLag.is_made_by(switches)
                    && Self::NoWaste.is_made_by(switches)
                    && all(&[VmShares, CatchUp])
                    && !switches.on(GlobalQueue)
            }
            Self::NoThrashing => all(&[MinTurn]) && !switches.on(GlobalQueue),
        }
    }
}

/// What went beyond its bound. The figures are in nanoseconds, unless a variant says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// A task's lag on its queue.
    Lag,
    /// The factor by which a task's weight on its queue was above (positive) or below the user's.
    Weight,
    /// One wait.
    Wait,
    /// How long a real-time task waited beside a CPU that it may use, and that had less urgent work or none.
    Outranked,
    /// How long real-time tasks ran on a CPU in one period, when another task still waited there.
    Reserve,
    /// How long a CPU ran the idle class beside a fair waiter that may use it.
    IdleClass,
    /// How long a CPU idled beside a waiter that may use it.
    IdleCpu,
    /// How long a CPU idled while a chain of moves could have run a waiter.
    IdleChain,
    /// How far a task or a group was behind (positive) or ahead of its max-min share.
    Share,
    /// How far a task was behind the tasks with the same mask.
    PeerShare,
    /// What a group used in one period.
    OverQuota,
    /// What was left of a group's quota when it was throttled.
    EarlyThrottle,
    /// How long a task stayed throttled in a new period.
    LateRelease,
    /// The number of switches in an interval.
    Switches,
    /// The number of migrations in an interval that gained nothing.
    Migrations,
}

impl Kind {
    fn promise(self) -> Promise {
        match self {
            Self::Lag | Self::Weight => Promise::BoundedLag,
            Self::Wait | Self::Outranked | Self::Reserve => Promise::BoundedWait,
            Self::IdleCpu | Self::IdleClass | Self::IdleChain => Promise::NoWaste,
            Self::Share | Self::PeerShare | Self::OverQuota | Self::EarlyThrottle | Self::LateRelease => {
                Promise::MachineWideFairness
            }
            Self::Switches | Self::Migrations => Promise::NoThrashing,
        }
    }

    fn is_time(self) -> bool {
        !matches!(self, Self::Weight | Self::Switches | Self::Migrations)
    }
}

/// Whom a breach concerns, by index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Party {
    Task(usize),
    Group(usize),
}

/// A figure and its bound, which is positive and limits the figure's size.
#[derive(Clone, Copy, Debug)]
pub(super) struct Breach {
    pub kind: Kind,
    pub at: Nanos,
    pub value: f64,
    pub bound: f64,
    /// How much the bound on a time grows for each nanosecond that decisions came late.
    pub per_lateness: f64,
    /// The CPU that idled.
    pub cpu: CpuId,
    /// The length of the interval in which switches or migrations were counted.
    pub interval: Nanos,
}

impl Breach {
    #[inline]
    pub fn new(kind: Kind, at: Nanos, value: f64, bound: f64) -> Self {
        Self { kind, at, value, bound, per_lateness: 1.0, cpu: CpuId(0), interval: Nanos::ZERO }
    }

    /// How far the figure is beyond its bound. For a time, this is the lateness that would explain it.
    fn excess(&self) -> f64 {
        (self.value.abs() - self.bound) / self.per_lateness
    }

    /// What the task or group did or suffered, and the bound.
    fn describe(&self) -> (String, String) {
        let [value, bound] = [self.value.abs(), self.bound].map(|nanos| time(Nanos(nanos as u64)));
        let (side, cpu) = (if self.value > 0.0 { "behind" } else { "ahead of" }, self.cpu.0);
        let what = match self.kind {
            Kind::Lag => format!("was {value} {side} its share of its CPU"),
            Kind::Wait => format!("waited for {value}"),
            Kind::Outranked => format!("waited for {value} while CPU {cpu} had less urgent work"),
            Kind::Reserve => {
                format!("and other real-time tasks had {value} of CPU {cpu} in one period, beside a waiter")
            }
            Kind::IdleClass => format!("waited for {value} while CPU {cpu} idled or ran the idle class"),
            Kind::IdleCpu => format!("waited for {value} while CPU {cpu} idled"),
            Kind::IdleChain => {
                format!("or another waited for {value} while moves could have used idle CPU {cpu}")
            }
            Kind::Share => format!("was {value} {side} its share of the machine"),
            Kind::PeerShare => format!("was {value} behind the tasks that may use the same CPUs"),
            Kind::OverQuota => format!("used {value} in one period of its quota"),
            Kind::EarlyThrottle => format!("was throttled with {value} of its quota left"),
            Kind::LateRelease => format!("stayed throttled for {value} of a new period"),
            Kind::Weight => {
                let how = if self.value > 0.0 { "multiplied" } else { "divided" };
                return (
                    format!("had its weight {how} by {:.2}", self.value.abs()),
                    format!("{:.0}", self.bound),
                );
            }
            Kind::Switches | Kind::Migrations => {
                let noun = if self.kind == Kind::Switches { "switches" } else { "needless migrations" };
                let (number, interval) = (count(self.value as u64), time(self.interval));
                return (format!("had the last of {number} {noun} in {interval}"), count(self.bound as u64));
            }
        };
        (what, bound)
    }
}

pub(super) struct Breaches {
    worst: BTreeMap<(Kind, Party), Breach>,
    from: Nanos,
}

impl Breaches {
    /// Nothing before `from` is judged.
    pub fn new(from: Nanos) -> Self {
        Self { worst: BTreeMap::new(), from }
    }

    /// Notes `breach`, if its figure is beyond its bound.
    #[inline]
    pub fn test(&mut self, party: Party, breach: Breach) {
        let rounding = match breach.kind {
            // The scheduler makes no change to a weight of under 1/128.
            Kind::Weight => breach.bound / 100.0,
            Kind::Switches | Kind::Migrations => 0.0,
            _ => ROUNDING,
        };
        if breach.value.abs() > breach.bound + rounding && breach.at >= self.from {
            self.note(party, breach);
        }
    }

    #[cold]
    fn note(&mut self, party: Party, breach: Breach) {
        let worst = self.worst.entry((breach.kind, party)).or_insert(breach);
        if breach.excess() > worst.excess() {
            *worst = breach;
        }
    }

    /// Those that `lateness` does not explain, the worst first within each promise.
    pub fn into_violations(
        self,
        plan: &KernelPlan,
        lateness: Nanos,
        binding: impl Fn(Promise) -> bool,
    ) -> Vec<Violation> {
        let mut breaches = Vec::new();
        for ((kind, party), mut breach) in self.worst {
            if kind.is_time() {
                breach.bound += lateness.0 as f64 * breach.per_lateness;
            }
            if breach.excess() > 0.0 {
                breaches.push((party, breach));
            }
        }
        breaches.sort_by(|(_, a), (_, b)| b.excess().total_cmp(&a.excess()));

        let violation = |&(party, breach): &(Party, Breach)| {
            let task = match party {
                Party::Task(task) => plan.tasks[task].name.clone(),
                Party::Group(group) => plan.groups[group].name.clone(),
            };
            let (promise, (what, bound)) = (breach.kind.promise(), breach.describe());
            let (value_ns, bound_ns) = if breach.kind.is_time() {
                (breach.value as i64, breach.bound.copysign(breach.value) as i64)
            } else {
                (breach.interval.0 as i64, 0)
            };
            Violation {
                text: format!(
                    "{}: at {}, {task} {what}; the bound is {bound}",
                    promise.name(),
                    time(breach.at)
                ),
                promise: promise.name().into(),
                task,
                at_ns: breach.at,
                value_ns,
                bound_ns,
                binding: binding(promise),
            }
        };
        let of = |promise| breaches.iter().filter(move |(_, it)| it.kind.promise() == promise).take(REPORTED);
        Promise::ALL.into_iter().flat_map(of).map(violation).collect()
    }
}
