//! The `[[group]]` tables: shares, quotas and CPUs at each level of a tree, as in cgroup v2.
//!
//! A kernel has only the groups that its tasks are in. A guest's are its own, made from its `[[vm.guest_group]]` tables or
//! else from the scenario's.

use std::collections::HashMap;

use lagvisor_abi::GroupPlan;
use lagvisor_base::error::{Error, Result};
use lagvisor_sched::{Config, CpuSet, GroupId, GroupSpec, Weight};

use super::fields::Fields;
use super::machine::Machine;
use super::tree::Node;
use super::{limits, sched, values};

const KEYS: [&str; 6] = ["name", "parent", "shares", "quota", "period", "cpus"];

/// The groups of one kernel.
#[derive(Clone, Default)]
pub struct Groups<'a> {
    tables: HashMap<String, Fields<'a>>,
    /// The tables that have been made into groups.
    ids: HashMap<String, GroupId>,
    /// Each group, and the CPUs that it and the groups above it leave its tasks.
    made: Vec<(GroupPlan, Option<CpuSet>)>,
}

impl<'a> Groups<'a> {
    /// Checks the tables of a kernel on `machine`. It may also use those of the `outer` one.
    pub fn declare(nodes: &'a [Node], outer: &Self, machine: &Machine) -> Result<Self> {
        let mut groups = Self { tables: outer.tables.clone(), ..Self::default() };
        let mut names: Vec<&Node> = Vec::new();
        for (index, node) in nodes.iter().enumerate() {
            limits::check(index + 1, limits::GROUPS, "groups").map_err(|error| error.at(&node.place))?;
            let table = Fields::new(node, "[[group]]", &KEYS)?;
            let name = table.require("name")?.parse(values::name)?;
            if names.iter().any(|other| other.text().is_ok_and(|other| other == name)) {
                return Err(table.error("name", format!("two groups are called `{name}`")));
            }
            names.push(table.require("name")?);
            groups.tables.insert(name, table);
        }
        let mut unused = groups.clone();
        names.into_iter().try_for_each(|name| unused.make(name, machine, &mut Vec::new()).map(drop))?;
        Ok(groups)
    }

    /// The group that the `group` key of `table` names, if it has one.
    pub fn named_in(&mut self, table: &Fields<'_>, machine: &Machine) -> Result<Option<GroupId>> {
        table.get("group").map(|name| self.make(name, machine, &mut Vec::new())).transpose()
    }

    /// The group called `name`, made after its parents if it is new. `below` holds the groups that wait for it.
    fn make(&mut self, node: &Node, machine: &Machine, below: &mut Vec<String>) -> Result<GroupId> {
        let name = node.text()?.into_owned();
        if let Some(&id) = self.ids.get(&name) {
            return Ok(id);
        }
        let Some(&table) = self.tables.get(&name) else {
            let error = node.error(format!("no [[group]] is called `{name}`"));
            let mut known = Vec::from_iter(self.tables.keys());
            known.sort();
            return Err(if known.is_empty() {
                error.help("add one with that `name`")
            } else {
                error.suggest(&name, known)
            });
        };
        if let Some(start) = below.iter().position(|other| *other == name) {
            let cycle = below[start..].join(" is in ");
            return Err(node.error(format!("a group cannot be inside itself: {cycle} is in {name}")));
        }
        below.push(name.clone());
        let check_depth = |depth| {
            limits::check(depth, limits::NESTING, "levels of groups").map_err(|it| it.at(&node.place))
        };
        check_depth(below.len())?;
        let parent = table.get("parent").map(|parent| self.make(parent, machine, below)).transpose()?;
        check_depth(1 + std::iter::successors(parent, |id| self.made[id.index()].0.spec.parent).count())?;

        let cpus = table.get("cpus").map(|node| machine.set(node)).transpose()?;
        let cpus = self.confine(parent, cpus).map_err(|error| table.locate("cpus", error))?;
        let id = self.add(name.clone(), spec(&table, parent)?);
        self.made[id.index()].1 = cpus;
        self.ids.insert(name, id);
        Ok(id)
    }

    /// Whether a group is called `name`.
    pub fn has(&self, name: &str) -> bool {
        self.tables.contains_key(name) || self.made.iter().any(|(group, _)| group.name == name)
    }

    /// Adds a group that no table names, such as a VM.
    pub fn add(&mut self, name: String, spec: GroupSpec) -> GroupId {
        let cpus = spec.parent.and_then(|parent| self.made[parent.index()].1.clone());
        self.made.push((GroupPlan { name, spec }, cpus));
        GroupId::from_index(self.made.len() - 1)
    }

    /// Those of `cpus` that a member of `group` may use. `None` stands for all.
    pub fn confine(&self, group: Option<GroupId>, cpus: Option<CpuSet>) -> Result<Option<CpuSet>> {
        let Some((GroupPlan { name, .. }, Some(allowed))) = group.map(|id| &self.made[id.index()]) else {
            return Ok(cpus);
        };
        let both: CpuSet =
            allowed.iter().filter(|&cpu| cpus.as_ref().is_none_or(|it| it.contains(cpu))).collect();
        if both.is_empty() {
            return Err(Error::input(format!("the group `{name}` may use none of these CPUs"))
                .help("a member has only the CPUs that every group above it has too"));
        }
        Ok(Some(both))
    }

    pub fn into_plans(self) -> Vec<GroupPlan> {
        self.made.into_iter().map(|(plan, _)| plan).collect()
    }
}

/// The `shares`, `quota` and `period` of a `[[group]]` or a `[[vm]]`.
pub fn spec(table: &Fields<'_>, parent: Option<GroupId>) -> Result<GroupSpec> {
    let shares = table.read("shares", values::weight)?.unwrap_or(Weight::NORMAL);
    with_quota(table, ["quota", "period"], shares, parent)
}

/// A group whose quota and period are at these two keys.
pub fn with_quota(
    table: &Fields<'_>,
    [quota, period]: [&str; 2],
    shares: Weight,
    parent: Option<GroupId>,
) -> Result<GroupSpec> {
    let mut group = GroupSpec::new(shares);
    group.parent = parent;
    group.quota = table.read(quota, values::time_in(Config::SHORTEST..=limits::TIME))?;
    table.update(period, &mut group.period, sched::interval)?;
    Ok(group)
}
