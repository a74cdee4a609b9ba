//! Models of Linux's fair class: of 6.1, of 6.6 and of 6.12. docs/fidelity.md measures them against the kernels.
//!
//! They use only what this crate gives every policy. The kernels differ in how one CPU picks, which is in `cfs` and
//! `eevdf`. Between CPUs they are alike: `placement` is a wake-up's choice and an idle CPU's, and `balance` the tick's.

mod balance;
mod cfs;
mod domains;
mod eevdf;
mod load;
mod placement;
mod state;

use self::cfs::Cfs;
use self::eevdf::Eevdf;
use crate::Mechanism::*;
use crate::{Config, Nanos, Policy, Rule, Switches};

/// What all three kernels do.
const LINUX: Switches = Switches::of(&[
    WakePreemption,
    VmShares,
    Quota,
    IdleSearch,
    IdleCore,
    IdleClaim,
    SearchLimit,
    WakeAffine,
    HaltAware,
    StealTime,
    HaltPolling,
    Pull,
    CacheHot,
    PeriodicBalance,
    LoadTracking,
    RtReserve,
    FastestIdle,
    MoveUp,
]);
const EEVDF: Switches = LINUX.with(LagPlacement, true).with(LagClamp, true).with(RunToParity, true);

pub(crate) const CFS: Policy = model(
    "cfs",
    "a model of Linux 6.1: least virtual runtime first, with credit for sleepers",
    &Cfs,
    LINUX,
    Nanos::millis(3),
);

pub(crate) const EEVDF_6_6: Policy = model(
    "eevdf-6.6",
    "a model of Linux 6.6: EEVDF as first merged, in which a sleeper keeps its debt",
    &Eevdf::V6_6,
    EEVDF,
    Nanos::millis(3),
);

pub(crate) const EEVDF_6_12: Policy = model(
    "eevdf-6.12",
    "a model of Linux 6.12: EEVDF with delayed dequeue, and slices that tasks choose",
    &Eevdf::V6_12,
    EEVDF.with(SleepDebt, true).with(TaskSlices, true),
    Nanos::micros(2800),
);

/// `slice` is that of eight CPUs or more. The balancer looks at every tick, and keeps intervals of its own.
const fn model(
    name: &'static str,
    summary: &'static str,
    rule: &'static dyn Rule,
    switches: Switches,
    slice: Nanos,
) -> Policy {
    let mut config = Config::new(switches);
    (config.slice, config.balance_interval) = (slice, Nanos::micros(500));
    let mut policy = Policy::new(name, summary, rule, config);
    policy.scales_slice = true;
    policy
}
