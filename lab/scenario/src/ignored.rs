//! Finds the settings that would have no effect, so that none is ignored in silence.
//!
//! One on the command line is refused. One in a file is only warned of, because a file serves for many runs:
//! a variant or another platform may use it. One that only the policy ignores is always a warning.

use std::collections::HashSet;

use lagvisor_abi::{Clock, KernelPlan, Plan};
use lagvisor_base::error::{Error, Result};
use lagvisor_sched::{Class, Config, Mechanism, Policy};

use super::figure::Metric;
use super::setup::Setup;
use super::tree::{Node, Value, same_word};
use super::{Target, classes, sched, values};
use lagvisor_base::place::Place;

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

/// What keeps a setting from having an effect.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Cause {
    Scenario,
    Policy,
    RealClock,
    Linux,
    LinuxWithoutSlices,
    NotLinux,
}

impl Cause {
    fn holds_on(self, target: Target) -> bool {
        match self {
            Self::Scenario => true,
            Self::Policy | Self::NotLinux => target.linux().is_none(),
            Self::RealClock => target.clock() == Clock::Real,
            Self::Linux => target.linux().is_some(),
            Self::LinuxWithoutSlices => target.linux().is_some_and(|kernel| !kernel.has_task_slices()),
        }
    }
}

/// A cause, the words that follow "has no effect", and what to do.
type Reason = (Cause, String, String);

/// A setting that has no effect anywhere in one run.
#[derive(Clone, Debug)]
pub struct Ignored {
    cause: Cause,
    text: String,
    help: String,
    place: Place,
}

impl Ignored {
    fn new(key: &str, (cause, why, help): Reason, place: Place) -> Self {
        Self { cause, text: format!("`{key}` has no effect {why}"), help, place }
    }

    /// `--guest-policy`, in a scenario without guests.
    pub(super) fn guest_policy(place: Place) -> Self {
        Self::new("--guest-policy", (Cause::Scenario, "without a VM".into(), "use --policy".into()), place)
    }

    /// A parameter that stands nowhere.
    pub(super) fn unused_param(name: &str, place: Place) -> Self {
        let help = format!("write {{{name}}} in a step or a value");
        Self::new(&format!("params.{name}"), (Cause::Scenario, "as nothing uses it".into(), help), place)
    }

    /// A `key` that names a policy, which `option` replaces.
    pub(super) fn replaced_policy(key: &str, option: &str, place: Place) -> Self {
        Self::new(
            key,
            (Cause::Policy, format!("as {option} replaces it"), "give only one of them".into()),
            place,
        )
    }

    fn warning(&self) -> String {
        format!("{}: {}; {}", self.place.brief(), self.text, self.help)
    }

    pub(super) fn is_in_file(&self) -> bool {
        self.place.is_in_file()
    }
}

/// The ignored settings of all the runs of one command.
#[derive(Default)]
pub struct IgnoredSettings {
    runs: usize,
    /// Each one, and in how many runs it is ignored.
    found: Vec<(Ignored, usize)>,
}

impl IgnoredSettings {
    /// Those of a command that makes one run.
    pub fn of(setup: &Setup) -> Self {
        let mut settings = Self::default();
        settings.add(setup);
        settings
    }

    /// Adds a run.
    pub fn add(&mut self, setup: &Setup) {
        self.runs += 1;
        for ignored in &setup.ignored {
            match self.found.iter_mut().find(|(known, _)| known.text == ignored.text) {
                Some((_, runs)) => *runs += 1,
                None => self.found.push((ignored.clone(), 1)),
            }
        }
    }

    /// Leaves `setup` with the warnings, among `all`, that are about it on `target`.
    pub fn attach(all: &[String], setup: &mut Setup, target: Target) {
        let own = setup.ignored.iter().filter(|it| it.cause.holds_on(target)).map(Ignored::warning);
        setup.warnings = own.filter(|warning| all.contains(warning)).collect();
    }

    /// Refuses an option that none of the runs would use on any of `targets`. Otherwise returns the warnings.
    pub fn check(&self, targets: &[Target]) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for (ignored, runs) in &self.found {
            let Ignored { cause, text, help, place } = ignored;
            let holding = targets.iter().filter(|&&target| cause.holds_on(target)).count();
            match cause {
                _ if holding == 0 => {}
                Cause::Policy | Cause::LinuxWithoutSlices => warnings.push(ignored.warning()),
                Cause::Scenario if *runs < self.runs => {}
                Cause::NotLinux if holding < targets.len() => {}
                _ if holding == targets.len() && !ignored.is_in_file() => {
                    return Err(Error::input(text).at(place).help(help));
                }
                _ => warnings.push(ignored.warning()),
            }
        }
        Ok(warnings)
    }
}

/// The ignored settings of the checked scenario `root`, one for each different message.
pub(super) fn find(root: &Node, plan: &Plan) -> Result<Vec<Ignored>> {
    let mut scan = Scan::default();
    let host = Scheduler::of(root, false)?;
    scan.kernel(root, &host);
    scan.table(root.get("host"), |key, _| host_key(key, &plan.host));
    for group in items(root, "group") {
        scan.group(group, plan.kernels().collect(), &host);
    }
    scan.table(root.get("costs"), |_, _| {
        let help = "use --platform sim or --clock virtual";
        Some((Cause::RealClock, "on the real clock, which charges no [costs]".into(), help.into()))
    });
    for figure in items(root, "score").iter().chain(items(root, "figure")) {
        scan.table(Some(figure), |key, _| {
            let metric = figure.get("metric")?;
            let why = format!("on `{}`, which is that of the whole network", metric.text().ok()?);
            unless(key != "tasks" || !metric.parse(Metric::named).ok()?.is_of_network(), &why, "leave it out")
        });
    }
    for port in items(root, "port") {
        scan.table(Some(port), |key, _| match key {
            "slice" => host.slice(&classes_of(port)),
            _ => group_key("port", port, key, &classes_of(port), &host),
        });
    }
    for vm in items(root, "vm") {
        if scan.is_left_out(vm) {
            continue;
        }
        scan.table(Some(vm), |key, _| vm_key(vm, key, &host));
        scan.table(vm.get("net"), |key, _| net_key(vm.get("net")?, key, &host));
        let guest = Scheduler::of(vm, true)?;
        scan.kernel(vm, &guest);
        for group in items(vm, "guest_group") {
            scan.group(group, plan.vms.iter().map(|vm| &vm.guest.kernel).collect(), &guest);
        }
    }
    Ok([scan.finish(), for_linux(root)].concat())
}

/// The settings that count only on Linux, or only elsewhere.
fn for_linux(root: &Node) -> Vec<Ignored> {
    let mut scan = Scan::default();
    let reason = |cause, why: &str, help: &str| Some((cause, why.to_owned(), help.to_owned()));
    scan.table(root.get("linux"), |_, _| {
        reason(Cause::NotLinux, "except on Linux", "use --kernel, or set [sched]")
    });
    scan.table(root.get("costs"), |_, _| {
        reason(Cause::Linux, "on Linux, which has its own costs", "leave it out")
    });
    for owner in [root].into_iter().chain(items(root, "vm")) {
        scan.table(owner.get("sched"), |key, _| {
            reason(Cause::Linux, "on Linux, which has its own scheduler", "set [linux]")
                .filter(|_| key != "inheritance")
        });
    }
    for table in items(root, "thread").iter().chain(items(root, "vm")).filter(|table| count(table) > 0) {
        scan.table(Some(table), |key, _| {
            reason(Cause::LinuxWithoutSlices, "on Linux before 6.12", "use a later kernel")
                .filter(|_| key == "slice")
        });
    }
    scan.finish()
}

fn host_key(key: &str, host: &KernelPlan) -> Option<Reason> {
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

fn vm_key(vm: &Node, key: &str, host: &Scheduler) -> Option<Reason> {
    let vcpus = classes_of(vm);
    let mut all = vcpus.clone();
    all.extend(vm.get("net").filter(|_| !key.starts_with("vcpu_")).map(|_| Class::Normal));
    if key == "slice" { host.slice(&vcpus) } else { group_key("vm", vm, key, &all, host) }
}

/// For a key of a `[[group]]` or a `[[vm]]` whose tasks are of these `classes`.
fn group_key(kind: &str, table: &Node, key: &str, classes: &[Class], kernel: &Scheduler) -> Option<Reason> {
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
fn classes_of(table: &Node) -> Vec<Class> {
    let classes = items(table, "class").iter().filter_map(|name| classes::read(name, None).ok());
    if table.get("class").is_some() { classes.collect() } else { vec![Class::Normal] }
}

fn net_key(net: &Node, key: &str, host: &Scheduler) -> Option<Reason> {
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
struct Scheduler {
    policy: String,
    config: Config,
    is_guest: bool,
    has_groups: bool,
}

impl Scheduler {
    fn of(owner: &Node, is_guest: bool) -> Result<Self> {
        let (policy, config) = sched::read(owner.get("sched"), 1)?;
        let has_groups = items(owner, "thread").iter().any(|thread| thread.get("group").is_some());
        Ok(Self { policy, config, is_guest, has_groups })
    }

    fn sched_key(&self, key: &str, value: &Node) -> Option<Reason> {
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

    fn thread_key(&self, thread: &Node, key: &str) -> Option<Reason> {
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
    fn slice(&self, classes: &[Class]) -> Option<Reason> {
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

/// The settings seen so far. An override with a `*` sets many keys, and has an effect if any of them does.
#[derive(Default)]
struct Scan {
    used: HashSet<String>,
    unused: Vec<(String, Place, Reason)>,
}

impl Scan {
    /// Asks for the `reason` of each key of `table`, which it is given in lower case.
    fn table(&mut self, table: Option<&Node>, reason: impl Fn(&str, &Node) -> Option<Reason>) {
        let entries = table.and_then(|table| table.entries().ok()).unwrap_or_default();
        for entry in entries.iter().filter(|entry| entry.is_set()) {
            let (key, place) = (entry.key.to_lowercase().replace('-', "_"), entry.node.place.clone());
            match reason(&key, &entry.node) {
                Some(reason) => self.unused.push((key, place, reason)),
                None => _ = self.used.insert(id(&key, &place)),
            }
        }
    }

    /// The `[sched]` and the threads of the host or of a VM.
    fn kernel(&mut self, owner: &Node, scheduler: &Scheduler) {
        self.table(owner.get("sched"), |key, value| scheduler.sched_key(key, value));
        for thread in items(owner, "thread") {
            if !self.is_left_out(thread) {
                self.table(Some(thread), |key, _| scheduler.thread_key(thread, key));
            }
        }
    }

    /// A `[[group]]`, which any of `kernels` may have made.
    fn group(&mut self, group: &Node, kernels: Vec<&KernelPlan>, scheduler: &Scheduler) {
        let (name, mut classes) =
            (group.get("name").and_then(|it| it.text().ok()).unwrap_or_default(), Vec::new());
        for kernel in kernels {
            let Some(id) = kernel.groups.iter().position(|group| group.name == name) else { continue };
            let members = kernel
                .tasks
                .iter()
                .filter(|task| kernel.ancestry(task.spec.group).any(|it| it.index() == id));
            classes.extend(members.map(|task| task.spec.class));
        }
        self.table(Some(group), |key, _| match key {
            "name" | "parent" => None,
            _ if classes.is_empty() => unless(
                false,
                &format!("in `{name}`, which has no task"),
                &format!("give a thread or a VM group = \"{name}\""),
            ),
            _ => group_key("group", group, key, &classes, scheduler),
        });
    }

    /// Whether `table` has a count of 0. If so, what the command line sets in it has no effect.
    fn is_left_out(&mut self, table: &Node) -> bool {
        if count(table) > 0 {
            return false;
        }
        let inner = ["sched", "net", "thread"].into_iter().flat_map(|key| items(table, key));
        for (index, part) in [table].into_iter().chain(inner).enumerate() {
            for entry in part.entries().unwrap_or_default() {
                let is_value = entry.is_set() && !matches!(entry.node.value, Value::Table(_));
                // `--policy` sets the policy of every VM, whatever its count.
                let is_exempt =
                    same_word(&entry.key, "policy") || index == 0 && same_word(&entry.key, "count");
                if is_value && !is_exempt && !entry.node.place.is_in_file() {
                    let reason =
                        (Cause::Scenario, "in a table whose count is 0".into(), "raise `count`".into());
                    self.unused.push((entry.key.to_lowercase(), entry.node.place.clone(), reason));
                }
            }
        }
        true
    }

    fn finish(self) -> Vec<Ignored> {
        let unused = self.unused.into_iter().filter(|(key, place, _)| !self.used.contains(&id(key, place)));
        let mut found: Vec<_> =
            unused.map(|(key, place, reason)| Ignored::new(&key, reason, place)).collect();
        // Of several with one message, an option is kept before a line of the file.
        found.sort_by_key(Ignored::is_in_file);
        let mut seen = HashSet::new();
        found.retain(|ignored| seen.insert(ignored.text.clone()));
        found
    }
}

/// What all the keys that one line or one option sets have in common.
fn id(key: &str, place: &Place) -> String {
    match place {
        Place::File(_, span) => format!("{key} {}", span.start),
        Place::Named(option) => format!("{key} {option}"),
    }
}

/// A reason that lies in the scenario, unless the setting `is_used`.
fn unless(is_used: bool, why: &str, help: &str) -> Option<Reason> {
    if is_used { None } else { Some((Cause::Scenario, why.into(), help.into())) }
}

fn items<'a>(table: &'a Node, key: &str) -> &'a [Node] {
    table.get(key).map_or(&[], Node::items)
}

fn has(table: &Node, key: &str, word: &str) -> bool {
    table.get(key).is_some_and(|node| node.text().is_ok_and(|text| same_word(&text, word)))
}

fn is_off(switch: &Node) -> bool {
    matches!(switch.parse(values::switch), Ok(false))
}

fn count(table: &Node) -> usize {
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
