//! The built-in policies. Each is a pick rule and a preset of switches.

use crate::Mechanism::*;
use crate::linux::{CFS, EEVDF_6_6, EEVDF_6_12};
use crate::rules::{Eevdf, Fifo, RoundRobin};
use crate::{Config, Mechanism, Nanos, Policy, Rule, Switches};

impl Policy {
    /// The built-in policies, the default first.
    pub const ALL: &[Self] = &[Self::LAGVISOR, EEVDF_6_12, EEVDF_6_6, CFS, GLOBAL_RR, STICKY_RR, FIFO];

    /// The default, and the only one that makes the promises.
    pub const LAGVISOR: Self = Self {
        name: "lagvisor",
        summary: "EEVDF with bounded lag, topology-aware wake-ups and machine-wide fairness",
        config: Config::new(
            Switches::of(Mechanism::ALL)
                .with(PeriodicBalance, false)
                .with(GlobalQueue, false)
                .with(Inheritance, false)
                .with(RunToParity, false)
                .with(SearchLimit, false)
                .with(CacheHot, false)
                .with(LoadTracking, false),
        ),
        rule: &Eevdf,
        seed: 0,
        scales_slice: false,
    };

    /// A policy of one's own.
    pub const fn new(
        name: &'static str,
        summary: &'static str,
        rule: &'static dyn Rule,
        config: Config,
    ) -> Self {
        Self { name, summary, config, rule, seed: 0, scales_slice: false }
    }

    /// Its preset on a machine with this many CPUs.
    pub fn config_on(&self, cpus: usize) -> Config {
        let quarters = if self.scales_slice { 1 + cpus.clamp(1, 8).ilog2() } else { 4 };
        Config { slice: self.config.slice * quarters.into() / 4, ..self.config }
    }

    /// The built-in policy called `name`.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|policy| policy.name == name)
    }
}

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
    scales_slice: false,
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
    scales_slice: false,
};

const FIFO: Policy = Policy {
    name: "fifo",
    summary: "first come, first served: a task runs until it sleeps or yields",
    config: Config::new(PLAIN.with(Push, true)),
    rule: &Fifo,
    seed: 0,
    scales_slice: false,
};
