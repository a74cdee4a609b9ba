//! Why one key has no effect, if it has none.

use std::collections::HashSet;

use lagvisor_abi::KernelPlan;
use lagvisor_base::error::Result;
use lagvisor_sched::{Class, Config, Mechanism, Policy};

use super::{Cause, Reason};
use crate::tree::{Node, same_word};
use crate::{classes, sched, values};

/// The keys of `[sched]` that only a guest reads, and those that only the host does.
const GUEST_ONLY: [&str; 3] = ["halt_aware", "busy_halt", "spin_yield"];
const HOST_ONLY: [&str; 4] = ["halt_polling", "halt_poll", "fastest_idle", "move_up"];
/// Those that only the models of Linux read.
const FOR_MODELS: [&str; 4] = ["run_to_parity", "search_limit", "load_tracking", "cache_hot"];
/// Those that only a rule that picks by deadline reads.
const FOR_DEADLINES: [&str; 2] = ["adaptive_slice", "sleep_credit"];
/// Those that a guest reads only if it has groups.
const FOR_GROUPS: [&str; 3] = ["vm_shares", "quota", "avoid_siblings"];

/// Keys of `[sched]` that count only while one of some switches is on (`true`) or off (`false`).
const NEEDS: [(&str, &[&str], bool); 10] = [
    ("rt_runtime", &["rt_reserve"], true),
    ("rt_period", &["rt_reserve"], true),
    ("tick", &["tickless"], false),
    ("min_turn_time", &["min_turn", "deferred_preemption"], true),
    ("balance_interval", &["periodic_balance", "rotation", "catch_up"], true),
    ("halt_poll", &["halt_polling"], true),
    ("deferred_preemption", &["wake_preemption"], true),
    ("wide_search", &["idle_search"], true),
    ("busy_halt", &["halt_aware"], true),
    ("periodic_balance", &["rotation"], false),
];

/// The built-in policies whose pick rule reads no weight, and those whose rule reads no slice.
const WITHOUT_WEIGHTS: [&str; 3] = ["global-rr", "sticky-rr", "fifo"];
const WITHOUT_SLICES: [&str; 1] = ["fifo"];

pub(super) fn host_key(key: &str, host: &KernelPlan) -> Option<Reason> {
    let cores = HashSet::<u16>::from_iter(host.topology.cpus().map(|cpu| host.topology.position(cpu).core));
    match key {
        "smt_speed" if cores.len() == host.topology.cpu_count() => {
            unless(false, "where no core has two threads", "use a topology such as \"1x4x2\"")
        }
        "speeds" | "smt_speed" => {
            let why = "on the real clock, where CPUs are as fast as they are";
            Some((Cause::RealClock, why.into(), "use --platform sim or --clock virtual".into()))
        }
        _ => None,
    }
}

pub(super) fn vm_key(vm: &Node, key: &str, host: &Scheduler) -> Option<Reason> {
    let vcpus = classes_of(vm);
    let mut all = vcpus.clone();
    all.extend(vm.get("net").filter(|_| !key.starts_with("vcpu_")).map(|_| Class::Normal));
    if key == "slice" { host.slice(&vcpus) } else { group_key("vm", vm, key, &all, host) }
}

/// For a key of a `[[group]]` or a `[[vm]]` whose tasks are of these `classes`.
pub(super) fn group_key(
    kind: &str,
    table: &Node,
    key: &str,
    classes: &[Class],
    kernel: &Scheduler,
) -> Option<Reason> {
    match key {
        "shares" => {
            let help = "only the classes `normal` and `batch` share by weight";
            unless(classes.iter().any(|class| class.is_fair()), "with no fair task", help)
                .or_else(|| kernel.needs(&["vm_shares"], true))
        }
        "quota" | "vcpu_quota" => {
            let help = "as on Linux, only sched.rt_runtime limits them";
            unless(!classes.iter().all(|class| class.is_real_time()), "on real-time tasks", help)
                .or_else(|| kernel.needs(&["quota"], true))
        }
        "period" | "vcpu_period" => {
            let quota = key.replace("period", "quota");
            unless(table.get(&quota).is_some(), "without a quota", &format!("set {kind}.NAME.{quota} too"))
        }
        _ => None,
    }
}

/// The classes that a `[[thread]]` or a `[[vm]]` gives.
pub(super) fn classes_of(table: &Node) -> Vec<Class> {
    let classes = items(table, "class").iter().filter_map(|name| classes::read(name, None).ok());
    if table.get("class").is_some() { classes.collect() } else { vec![Class::Normal] }
}

pub(super) fn net_key(net: &Node, key: &str, host: &Scheduler) -> Option<Reason> {
    let needs_helpers = || {
        let help = "set vm.NAME.net.signal=deferred too";
        unless(has(net, "signal", "deferred"), "while workers interrupt the guest directly", help)
    };
    match key {
        "signal_wait" => needs_helpers(),
        "helper_slice" => needs_helpers().or_else(|| host.needs(&["task_slices"], true)),
        "worker_slice" => host.needs(&["task_slices"], true),
        "segmentation" => {
            let has_checksums = !net.get("checksum_offload").is_some_and(is_off);
            let is_moot = net.get("segmentation").is_some_and(is_off);
            unless(has_checksums || is_moot, "without `checksum_offload`", "leave one of them out")
        }
        "rx_buffer" => {
            unless(!net.get("mergeable").is_some_and(is_off), "without `mergeable`", "leave one of them out")
        }
        _ => None,
    }
}

/// The scheduler of the host or of a guest.
pub(super) struct Scheduler {
    policy: String,
    config: Config,
    is_guest: bool,
    has_groups: bool,
}

impl Scheduler {
    pub fn of(owner: &Node, is_guest: bool) -> Result<Self> {
        let (policy, config) = sched::read(owner.get("sched"), 1)?;
        let has_groups = items(owner, "thread").iter().any(|thread| thread.get("group").is_some());
        Ok(Self { policy, config, is_guest, has_groups })
    }

    pub fn sched_key(&self, key: &str, value: &Node) -> Option<Reason> {
        if !self.is_guest && GUEST_ONLY.contains(&key) {
            return unless(false, "on the host, as only guests read it", &format!("use vm.*.sched.{key}"));
        }
        if self.is_guest && (HOST_ONLY.contains(&key) || FOR_GROUPS.contains(&key) && !self.has_groups) {
            return unless(false, "in a guest, as only the host reads it", &format!("use sched.{key}"));
        }
        if key == "slice" {
            return self.ignored_by(&WITHOUT_SLICES, "slices");
        }
        if FOR_MODELS.contains(&key) && !Policy::named(&self.policy).is_some_and(|policy| policy.scales_slice)
        {
            let (why, help) = (format!("under {}", self.policy), "only the models of Linux read it".into());
            return Some((Cause::Policy, why, help));
        }
        let is_other_rule = |(_, policy): (_, Policy)| !policy.rule.picks_by_deadline();
        if FOR_DEADLINES.contains(&key)
            && !is_off(value)
            && sched::policy(&self.policy).is_ok_and(is_other_rule)
        {
            let (why, help) = (format!("under {}", self.policy), "only lagvisor's own pick reads it".into());
            return Some((Cause::Policy, why, help));
        }
        let &(_, switches, on) = NEEDS.iter().find(|(dependent, ..)| *dependent == key)?;
        if Mechanism::named(key).is_some() && is_off(value) { None } else { self.needs(switches, on) }
    }

    pub fn thread_key(&self, thread: &Node, key: &str) -> Option<Reason> {
        match key {
            "nice" | "weight" => {
                let help = "only the classes `normal` and `batch` share by weight";
                unless(classes_of(thread)[0].is_fair(), "in this class", help)
                    .or(self.ignored_by(&WITHOUT_WEIGHTS, "weights"))
            }
            "slice" => self.slice(&classes_of(thread)),
            "stagger" => unless(count(thread) > 1, "on a single thread", "use `start`, or raise `count`"),
            _ => None,
        }
    }

    /// For the `slice` of tasks of these `classes`.
    pub fn slice(&self, classes: &[Class]) -> Option<Reason> {
        if classes.iter().any(|class| matches!(class, Class::RoundRobin(_) | Class::Idle)) {
            return None;
        }
        unless(classes.iter().any(|class| class.is_fair()), "in the class `fifo`", "use `rr` for turns")
            .or(self.ignored_by(&WITHOUT_SLICES, "slices"))
            .or(self.needs(&["task_slices"], true))
    }

    /// A reason, unless one of `switches` is in the state `on`.
    fn needs(&self, switches: &[&str], on: bool) -> Option<Reason> {
        let mut mechanisms = switches.iter().filter_map(|name| Mechanism::named(name));
        if mechanisms.any(|mechanism| self.config.switches.on(mechanism) == on) {
            return None;
        }
        let (switch, table) = (switches[0], if self.is_guest { "vm.*.sched" } else { "sched" });
        let why = format!("under {}, as `{switch}` is {}", self.policy, if on { "off" } else { "on" });
        Some((Cause::Policy, why, format!("it needs {table}.{switch}={on}")))
    }

    /// A reason, if this is one of the `policies` that have no `what`.
    fn ignored_by(&self, policies: &[&str], what: &str) -> Option<Reason> {
        let why = format!("under {}", self.policy);
        policies.contains(&&*self.policy).then(|| (Cause::Policy, why, format!("that policy has no {what}")))
    }
}

/// A reason that lies in the scenario, unless the setting `is_used`.
pub(super) fn unless(is_used: bool, why: &str, help: &str) -> Option<Reason> {
    if is_used { None } else { Some((Cause::Scenario, why.into(), help.into())) }
}

pub(super) fn items<'a>(table: &'a Node, key: &str) -> &'a [Node] {
    table.get(key).map_or(&[], Node::items)
}

fn has(table: &Node, key: &str, word: &str) -> bool {
    table.get(key).is_some_and(|node| node.text().is_ok_and(|text| same_word(&text, word)))
}

fn is_off(switch: &Node) -> bool {
    matches!(switch.parse(values::switch), Ok(false))
}

pub(super) fn count(table: &Node) -> usize {
    table.get("count").and_then(|count| count.parse(values::count).ok()).unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_and_policy_that_is_named_here_exists() {
        let needed = NEEDS.iter().flat_map(|(key, switches, _)| switches.iter().chain([key]));
        for key in
            GUEST_ONLY.iter().chain(&HOST_ONLY).chain(&FOR_GROUPS).chain(needed).chain(&["task_slices"])
        {
            assert!(sched::keys().contains(key), "{key}");
        }
        for policy in WITHOUT_WEIGHTS.iter().chain(&WITHOUT_SLICES) {
            assert!(sched::policy(policy).is_ok(), "{policy}");
        }
    }
}
