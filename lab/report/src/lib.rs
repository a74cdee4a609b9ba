//! What is known of a run once it is over. Serialised, this is `--json`; every table is drawn from it alone.
//!
//! Scripts read these fields, so add to them freely, but never rename one or change what it means.

#![expect(missing_docs, reason = "only the lab uses this crate")]

mod groups;
mod histogram;
pub mod latency;
pub mod net;
mod promises;
mod summary;
mod task;
mod tasks;
mod trace;

use lagvisor_abi::KernelPlan;
use lagvisor_base::units::quantity;
use lagvisor_scenario::{About, Resolved, Target, sched};
use lagvisor_sched::{Config, Mechanism, Nanos};
use serde::{Serialize, Serializer};

pub use self::groups::Group;
pub use self::histogram::{Histogram, Precision};
pub use self::promises::{Verdict, Violation};
pub use self::summary::{Summary, machine};
pub use self::task::{Accounted, Kind, LagRange, Pool, Stats, Task, Wait};
pub use self::tasks::{COLUMNS, cells, label};
pub use self::trace::{LongWait, TraceFacts};

/// The version of the JSON, and of the trace's own lines.
pub const VERSION: u32 = 1;

/// One run. `None` is for what does not apply, or what a foreign trace cannot tell.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub version: u32,
    /// The scenario or the trace.
    pub name: String,
    #[serde(flatten)]
    pub platform: Platform,
    pub policy: Option<String>,
    pub variants: Vec<String>,
    pub seed: Option<u64>,
    pub elapsed_ns: Nanos,
    /// The part of that time which the statistics leave out.
    pub warmup_ns: Nanos,
    /// When the threads' set-up ended, if that was after the warm-up. Throughput and loops a second count from then.
    pub setup_ns: Option<Nanos>,
    /// `duration`, `done`, `deadlock`, `interrupted` or `failed`.
    pub ending: Option<&'static str>,
    pub score: Option<Figure>,
    /// Why there is no score, if the scenario asks for one.
    pub unscored: Option<String>,
    pub figures: Vec<Figure>,
    pub cpus: Vec<Cpu>,
    pub tasks: Vec<Task>,
    pub pools: Vec<Pool>,
    pub vms: Vec<Vm>,
    /// Of the host and then of each guest. On the host, each VM is one too.
    pub groups: Vec<Group>,
    /// The host's.
    pub sched: Option<Sched>,
    pub mechanisms: Option<Counters>,
    pub net: Option<net::Net>,
    pub promises: Vec<Verdict>,
    pub violations: Vec<Violation>,
    /// Why the promises were not checked, if they were not.
    pub unchecked: Option<String>,
    /// On the real clock: the most that a decision came later than the scheduler had asked.
    pub late_ns: Option<Nanos>,
    /// On the real clock: how long the machine kept each CPU waiting, as a part of the measured time.
    pub late_share: Option<f64>,
    /// On the real clock: how long it stood still. No other time in the report includes that.
    pub paused_ns: Option<Nanos>,
    /// Why the machine under the run was too busy for it to give any figure, if it was.
    pub disturbed: Option<String>,
    pub lost_records: u64,
    /// Who waits for what, if the run ended in a deadlock.
    pub deadlock: Vec<Waiter>,
    /// Why the run counts as failed.
    pub failures: Vec<String>,
    pub warnings: Vec<String>,
    pub scenario: Option<Resolved>,
    /// The trace that it was read from, if it was.
    pub trace: Option<TraceFacts>,
    #[serde(skip)]
    pub about: About,
}

impl Report {
    /// When it begins, on the clock of its instants.
    pub fn start(&self) -> Nanos {
        self.trace.as_ref().map_or(Nanos::ZERO, |trace| trace.start_ns)
    }

    /// The time that the statistics cover.
    pub fn measured(&self) -> Nanos {
        self.elapsed_ns - self.warmup_ns
    }

    /// `count` for each second of that time.
    pub fn per_second(&self, count: u64) -> Option<f64> {
        (self.measured() > Nanos::ZERO).then(|| count as f64 * 1e9 / self.measured().0 as f64)
    }

    /// `count` for each second after both the warm-up and the set-up.
    pub fn rate(&self, count: u64) -> Option<f64> {
        let time = self.elapsed_ns - self.setup_ns.unwrap_or(self.warmup_ns);
        (time > Nanos::ZERO).then(|| count as f64 * 1e9 / time.0 as f64)
    }

    /// Whether the set-up took more than a hundredth of the time that the statistics cover.
    pub fn has_long_setup(&self) -> bool {
        self.setup_ns.is_some_and(|end| (end - self.warmup_ns) * 100 > self.measured())
    }

    /// `time` as a percentage of the time that the statistics cover.
    pub fn percent(&self, time: Nanos) -> Option<f64> {
        self.per_second(time.0).map(|nanos| nanos / 1e7)
    }

    /// All that the host scheduled, pooled.
    pub fn host(&self) -> Stats {
        Stats::pooled(self.pools.iter().filter(|pool| !pool.in_guest).map(|pool| &pool.stats))
    }
}

/// Where a run took place.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Platform {
    pub platform: Option<String>,
    pub arch: Option<String>,
    pub clock: Option<String>,
    /// Linux's release, on that platform.
    pub kernel: Option<String>,
    /// All of that, for people.
    #[serde(skip)]
    pub text: String,
}

impl From<Target> for Platform {
    fn from(target: Target) -> Self {
        let (platform, arch) = match target {
            Target::Qemu { arch, .. } => ("qemu", Some(arch.name().to_owned())),
            Target::Kvm => ("kvm", None),
            Target::Serve => ("serve", None),
            Target::Sim => ("sim", None),
            Target::Linux(_) => ("linux", Some("x86_64".into())),
        };
        let clock = if target.clock() == lagvisor_abi::Clock::Real { "real" } else { "virtual" };
        let kernel = target.linux().map(|kernel| kernel.release.clone());
        Self {
            platform: Some(platform.into()),
            arch,
            clock: Some(clock.into()),
            kernel,
            text: target.to_string(),
        }
    }
}

/// A score, or another figure that a scenario asks for.
#[derive(Clone, Debug, Serialize)]
pub struct Figure {
    pub name: String,
    pub unit: &'static str,
    /// Never `None` in a score.
    pub value: Option<f64>,
    pub better: Better,
}

impl Figure {
    /// Its value with its unit, or `-` if it has none.
    pub fn text(&self) -> String {
        self.value.map_or("-".into(), |value| quantity(value, self.unit))
    }
}

/// Which way a figure should go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Better {
    Higher,
    Lower,
}

/// One CPU of the host.
#[derive(Clone, Debug, Serialize)]
pub struct Cpu {
    /// Its number on its machine.
    pub id: u32,
    pub busy_ns: Nanos,
    /// The time in which it may have been busy or idle, because events are missing.
    pub unknown_ns: Nanos,
}

/// One VM.
#[derive(Clone, Debug, Serialize)]
pub struct Vm {
    pub name: String,
    pub vcpus: usize,
    pub shares: u32,
    /// The host's time that its vCPUs and workers took.
    pub run_ns: Nanos,
    /// Summed over its vCPUs, as are its exits.
    pub steal_ns: Nanos,
    pub exits: u64,
    /// Its guest's. On Linux it has none.
    pub sched: Option<Sched>,
    pub mechanisms: Counters,
    /// Why it was stopped, if it was.
    pub fault: Option<String>,
    /// Why its network device first needed a reset, if it did.
    pub device_fault: Option<String>,
    /// The end of what it printed.
    pub console: String,
}

/// A kernel's scheduler, after every override.
#[derive(Clone, Debug, PartialEq)]
pub struct Sched {
    pub policy: String,
    pub config: Config,
}

impl Sched {
    pub fn of(plan: &KernelPlan) -> Self {
        Self { policy: plan.policy.clone(), config: plan.config }
    }
}

impl Serialize for Sched {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeMap;
        let (mut map, mut config) = (out.serialize_map(None)?, self.config);
        map.serialize_entry("policy", &self.policy)?;
        for (key, field) in sched::TIMES {
            map.serialize_entry(&format!("{key}_ns"), field(&mut config))?;
        }
        let on = config.switches.iter().map(Mechanism::name);
        map.serialize_entry("on", &on.collect::<Vec<_>>())?;
        map.end()
    }
}

/// How often each mechanism acted, in the order of [`Mechanism::ALL`].
#[derive(Clone, Debug)]
pub struct Counters(pub [u64; Mechanism::ALL.len()]);

impl Default for Counters {
    fn default() -> Self {
        Self([0; _])
    }
}

impl Serialize for Counters {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(Mechanism::ALL.iter().map(|mechanism| mechanism.name()).zip(self.0))
    }
}

/// A thread that will never run again.
#[derive(Clone, Debug, Serialize)]
pub struct Waiter {
    pub task: String,
    /// What for, and who could end the wait.
    pub waits_for: String,
}
