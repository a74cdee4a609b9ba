//! The `[[port]]` tables: the switch's vhost-user ports, and the host's tasks that serve them.

use std::path::Path;
use std::sync::Arc;

use lagvisor_abi::{NetPlan, PortPlan, Role, TaskPlan};
use lagvisor_base::error::{Error, Result};
use lagvisor_base::place::Place;
use lagvisor_sched::{Nanos, TaskSpec, Weight};

use super::fields::Fields;
use super::kernel::KernelBuilder;
use super::tree::{Entry, Node, Value};
use super::{classes, groups, limits, sched, values};

const KEYS: [&str; 13] = [
    "name",
    "served_by",
    "workers",
    "batch",
    "poll",
    "group",
    "shares",
    "quota",
    "period",
    "class",
    "priority",
    "slice",
    "cpus",
];

/// The name of each socket's port: its file's, without the extension. If those will not do, they are numbered.
pub fn names(sockets: &[String]) -> Vec<String> {
    let stem = |path: &String| values::name(Path::new(path).file_stem()?.to_str()?).ok();
    let stems: Option<Vec<_>> = sockets.iter().map(stem).collect();
    let are_distinct = |names: &Vec<String>| (1..names.len()).all(|at| !names[..at].contains(&names[at]));
    stems.filter(are_distinct).unwrap_or_else(|| (0..sockets.len()).map(|at| format!("port{at}")).collect())
}

/// Gives `root` a table for each of `names`, in that order. It may have some already, but no others.
pub fn declare(root: &mut Node, names: &[String]) -> Result<()> {
    let place = Place::from("--socket".to_owned());
    let node = |value| Node { value, place: place.clone() };
    let entry = |key: &str, value| Entry { key: key.into(), place: place.clone(), node: node(value) };
    let mut tables: Vec<Option<Node>> = vec![None; names.len()];
    for table in root.remove("port").iter().flat_map(Node::items) {
        let name = Fields::new(table, "[[port]]", &KEYS)?.require("name")?;
        let text = name.text()?;
        let Some(index) = names.iter().position(|name| *name == text) else {
            let help = format!("add --socket {text}.sock; the sockets' ports are {}", names.join(", "));
            return Err(name.error(format!("the port `{text}` has no socket")).help(help));
        };
        if tables[index].replace(table.clone()).is_some() {
            return Err(name.error(format!("two ports are called `{text}`")));
        }
    }
    let new = |name: &String| node(Value::Table(vec![entry("name", Value::Text(name.clone()))]));
    let tables = tables.into_iter().zip(names).map(|(table, name)| table.unwrap_or_else(|| new(name)));
    let Value::Table(entries) = &mut root.value else { return Err(root.error("a scenario is a table")) };
    entries.push(entry("port", Value::Array(tables.collect())));
    Ok(())
}

/// Plans every port, and adds its tasks to the `host`.
pub fn build(nodes: &[Node], host: &mut KernelBuilder<'_>) -> Result<Vec<PortPlan>> {
    if let Some(extra) = nodes.get(PortPlan::MAX_PORTS) {
        limits::check(nodes.len(), PortPlan::MAX_PORTS, "ports").map_err(|error| error.at(&extra.place))?;
    }
    let tables = nodes.iter().map(|node| Fields::new(node, "[[port]]", &KEYS)).collect::<Result<Vec<_>>>()?;
    let names = tables.iter().map(|table| table.require("name")?.parse(values::name));
    let names = names.collect::<Result<Vec<_>>>()?;
    let mut plans = Vec::new();
    for (port, (table, name)) in (0..).zip(tables.iter().zip(&names)) {
        let served_by = server(table, &tables, &names)?.unwrap_or(port);
        let batch = table.read("batch", values::integer(1..=u16::MAX))?.unwrap_or(NetPlan::default().batch);
        let poll = table.read("poll", values::time)?.unwrap_or(Nanos::ZERO);
        plans.push(PortPlan { name: name.clone(), socket: String::new(), served_by, batch, poll });
        add_tasks(table, name, port, served_by == port, host).map_err(|error| table.locate("name", error))?;
    }
    Ok(plans)
}

/// The port whose workers serve that of `table`, if it names one.
fn server(table: &Fields<'_>, tables: &[Fields<'_>], names: &[String]) -> Result<Option<u16>> {
    let Some(node) = table.get("served_by") else { return Ok(None) };
    let name = node.text()?;
    let Some(index) = names.iter().position(|other| *other == name) else {
        return Err(node.error(format!("there is no port `{name}`")).suggest(&name, names));
    };
    if tables[index].get("served_by").is_some() {
        return Err(node.error(format!("`{name}` has no workers of its own")));
    }
    match KEYS[2..].iter().find(|key| table.get(key).is_some()) {
        Some(key) => Err(table
            .error(key, format!("`{key}` has no effect on a port without workers"))
            .help(format!("set port.{name}.{key}"))),
        None => Ok(Some(index as u16)),
    }
}

fn add_tasks(
    table: &Fields<'_>,
    name: &str,
    port: u16,
    has_workers: bool,
    host: &mut KernelBuilder<'_>,
) -> Result<()> {
    if host.groups.has(name) {
        return Err(Error::input(format!("a port cannot be called `{name}`, as a VM or a group is")));
    }
    let parent = host.groups.named_in(table, &host.machine)?;
    let mut spec = TaskSpec::new(Weight::NORMAL);
    spec.group = Some(host.groups.add(name.to_owned(), groups::spec(table, parent)?));
    let cpus = table.get("cpus").map(|node| host.machine.set(node)).transpose()?;
    spec.cpus = host.groups.confine(spec.group, cpus).map_err(|error| table.locate("cpus", error))?;
    (spec.slice, spec.class) = (table.read("slice", sched::interval)?, classes::of(table, 1)?[0]);

    let workers =
        table.read("workers", values::integer(1..=PortPlan::MAX_PAIRS))?.unwrap_or(has_workers.into());
    let pool = Arc::from(format!("{name}/io*"));
    for worker in 0..workers {
        let name = format!("{name}/io{worker}");
        host.add(TaskPlan { name, spec: spec.clone(), role: Role::PortWorker { port } }, &pool)?;
    }
    let name = format!("{name}/control");
    host.add(TaskPlan { name: name.clone(), spec, role: Role::PortControl { port } }, &name.into())
}
