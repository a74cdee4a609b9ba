//! Goes through a scenario's tables, and asks for each key whether it has an effect.

use std::collections::HashSet;

use lagvisor_abi::{KernelPlan, Plan};
use lagvisor_base::error::Result;
use lagvisor_base::place::Place;

use super::reasons::{Scheduler, classes_of, count, group_key, host_key, items, net_key, unless, vm_key};
use super::{Cause, Ignored, Reason};
use crate::figure::Metric;
use crate::tree::{Node, Value, same_word};

/// The ignored settings of the checked scenario `root`, one for each different message.
pub(crate) fn find(root: &Node, plan: &Plan) -> Result<Vec<Ignored>> {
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
