//! The tables that tune a kernel: `[sched]`, `[vm.sched]` and `[costs]`.

use lagvisor_abi::Costs;
use lagvisor_base::error::Result;
use lagvisor_sched::{Config, Mechanism, Nanos, Policy};

use super::fields::Fields;
use super::scripts::Script;
use super::tree::Node;
use super::values;

/// A key that holds a time, and the field that it sets.
pub type Time<T> = (&'static str, fn(&mut T) -> &mut Nanos);

/// The times of `[sched]`.
pub const TIMES: [Time<Config>; 7] = [
    ("slice", |config| &mut config.slice),
    ("tick", |config| &mut config.tick),
    ("balance_interval", |config| &mut config.balance_interval),
    ("min_turn_time", |config| &mut config.min_turn),
    ("halt_poll", |config| &mut config.halt_poll),
    ("rt_runtime", |config| &mut config.rt_runtime),
    ("rt_period", |config| &mut config.rt_period),
];

/// The keys of `[costs]`.
pub const COSTS: [Time<Costs>; 9] = [
    ("switch", |costs| &mut costs.switch),
    ("kick", |costs| &mut costs.kick),
    ("exit", |costs| &mut costs.exit),
    ("cold_core", |costs| &mut costs.cold_core),
    ("cold_cache", |costs| &mut costs.cold_cache),
    ("step", |costs| &mut costs.step),
    ("frame", |costs| &mut costs.frame),
    ("kib", |costs| &mut costs.kib),
    ("signal", |costs| &mut costs.signal),
];

/// The name of the policy that a word names, and that policy. A script begins with lagvisor's preset.
pub fn policy(text: &str) -> Result<(String, Policy)> {
    if Script::is_named(text) {
        return Ok((text.to_owned(), Policy::LAGVISOR));
    }
    let choices: Vec<_> = lagvisor_policies::all().map(|policy| (policy.name, policy)).collect();
    values::choice("policy", &choices)(text).map(|policy| (policy.name.to_owned(), policy))
}

/// A slice, a tick or a period.
pub fn interval(text: &str) -> Result<Nanos> {
    values::time_in(Config::SHORTEST..=Config::LONGEST_SLICE)(text)
}

/// The keys of `[sched]`.
pub(super) fn keys() -> Vec<&'static str> {
    let switches = Mechanism::ALL.iter().map(|mechanism| mechanism.name());
    ["policy"].into_iter().chain(TIMES.map(|(key, _)| key)).chain(switches).collect()
}

/// A policy's name, and its preset for this many `cpus` after the changes in the table `node`.
pub fn read(node: Option<&Node>, cpus: usize) -> Result<(String, Config)> {
    let table = Fields::new(node, "[sched]", &keys())?;
    let (name, policy) = table.read("policy", policy)?.map_or_else(|| policy(Policy::LAGVISOR.name), Ok)?;
    let mut config = policy.config_on(cpus);
    for (key, field) in TIMES {
        let least = if matches!(key, "min_turn_time" | "halt_poll") { Nanos::ZERO } else { Config::SHORTEST };
        table.update(key, field(&mut config), values::time_in(least..=Config::LONGEST_SLICE))?;
    }
    for &mechanism in Mechanism::ALL {
        let switch = |text: &str| match values::switch(text) {
            Err(error) if mechanism == Mechanism::MinTurn => Err(error.help("its length is `min_turn_time`")),
            Err(error) if mechanism == Mechanism::Quota => {
                Err(error.help("a quota is vm.NAME.quota or group.NAME.quota"))
            }
            other => other,
        };
        if let Some(on) = table.read(mechanism.name(), switch)? {
            config.switches = config.switches.with(mechanism, on);
        }
    }
    if config.rt_runtime >= config.rt_period {
        let key = if table.get("rt_runtime").is_some() { "rt_runtime" } else { "rt_period" };
        let cause = format!(
            "an `rt_runtime` of {} leaves nothing of an `rt_period` of {}",
            config.rt_runtime, config.rt_period
        );
        return Err(table
            .error(key, cause)
            .help("make it shorter than the period, or set rt_reserve = false"));
    }
    Ok((name, config))
}

/// The default costs after the changes in the table `node`. Its `jitter` scales each by a draw from `seed`.
pub fn costs(node: Option<&Node>, seed: u64) -> Result<Costs> {
    let keys: Vec<_> = COSTS.iter().map(|(key, _)| *key).chain(["jitter"]).collect();
    let table = Fields::new(node, "[costs]", &keys)?;
    let jitter = table.read("jitter", values::percent(50.0))?.unwrap_or(0.0) / 100.0;
    let (mut costs, mut random) = (Costs::default(), fastrand::Rng::with_seed(seed));
    for (key, field) in COSTS {
        let cost = field(&mut costs);
        table.update(key, cost, values::time_in(Nanos::ZERO..=Nanos::secs(1)))?;
        let factor = 1.0 + jitter * (2.0 * random.f64() - 1.0);
        *cost = Nanos((cost.0 as f64 * factor).round() as u64);
    }
    Ok(costs)
}
