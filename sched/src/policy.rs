//! The built-in policies. Each is a pick rule and a preset of switches.

use crate::Mechanism::*;
use crate::rules::{Cfs, Eevdf, Fifo, RoundRobin};
use crate::{Config, Mechanism, Nanos, Policy, Rule, Switches};

impl Policy {
    /// The built-in policies, the default first.
    pub const ALL: &[Self] = &[Self::LAGVISOR, EEVDF_6_6, CFS, GLOBAL_RR, STICKY_RR, FIFO];

    /// The default, and the only one that makes the promises.
    pub const LAGVISOR: Self = Self {
        name: "lagvisor",
        summary: "EEVDF with bounded lag, topology-aware wake-ups and machine-wide fairness",
        config: Config::new(
            Switches::of(Mechanism::ALL)
                .with(PeriodicBalance, false)
                .with(GlobalQueue, false)
                .with(Inheritance, false),
        ),
        rule: &Eevdf,
        seed: 0,
    };

    /// A policy of one's own.
    pub const fn new(
        name: &'static str,
        summary: &'static str,
        rule: &'static dyn Rule,
        config: Config,
    ) -> Self {
        Self { name, summary, config, rule, seed: 0 }
    }

    /// The built-in policy called `name`.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|policy| policy.name == name)
    }
}

/// What Linux's fair class did before and after it changed its pick rule.
const LINUX: Switches = Switches::of(&[
    WakePreemption,
    VmShares,
    Quota,
    IdleSearch,
    IdleCore,
    IdleClaim,
    WakeAffine,
    StealTime,
    HaltPolling,
    Pull,
    PeriodicBalance,
    RtReserve,
    FastestIdle,
    MoveUp,
]);

const EEVDF_6_6: Policy = Policy {
    name: "eevdf-6.6",
    summary: "EEVDF as first merged in Linux: driven by the tick, with idle-sibling wake-ups",
    config: Config::new(LINUX.with(LagPlacement, true).with(LagClamp, true)),
    rule: &Eevdf,
    seed: 0,
};

const CFS: Policy = Policy {
    name: "cfs",
    summary: "least virtual runtime first, with credit for sleepers and millisecond granularity",
    config: Config { min_turn: Nanos::millis(1), ..Config::new(LINUX.with(MinTurn, true)) },
    rule: &Cfs,
    seed: 0,
};

/// What the textbook's schedulers take for granted: exact timers, and that an idle CPU is an idle CPU.
const PLAIN: Switches = Switches::of(&[
    Tickless, Quota, IdleSearch, WideSearch, IdleClaim, HaltAware, StealTime, Pull, RtReserve,
]);

const GLOBAL_RR: Policy = Policy {
    name: "global-rr",
    summary: "round robin over one queue for the whole machine, the idea of 4BSD",
    config: Config {
        slice: Nanos::millis(100),
        ..Config::new(PLAIN.with(Push, true).with(GlobalQueue, true))
    },
    rule: &RoundRobin,
    seed: 0,
};

const STICKY_RR: Policy = Policy {
    name: "sticky-rr",
    summary: "round robin on each CPU, balanced by count, the idea of ULE",
    config: Config {
        slice: Nanos::millis(50),
        balance_interval: Nanos::millis(500),
        ..Config::new(PLAIN.with(IdleCore, true).with(PeriodicBalance, true))
    },
    rule: &RoundRobin,
    seed: 0,
};

const FIFO: Policy = Policy {
    name: "fifo",
    summary: "first come, first served: a task runs until it sleeps or yields",
    config: Config::new(PLAIN.with(Push, true)),
    rule: &Fifo,
    seed: 0,
};
