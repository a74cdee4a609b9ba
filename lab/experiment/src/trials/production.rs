//! Gives a random scenario what a production host has: classes, inheritance, nested groups and unequal CPUs.

use toml::{Table, Value, toml};

use super::dice::{Dice, micros};

/// A group that was drawn, and whether it or one above it has only some of the CPUs.
struct Group {
    name: String,
    is_confined: bool,
}

/// Changes `scenario`, whose host has this many `cpus`. No period is shorter than `shortest_period` microseconds.
pub(super) fn add_to(scenario: &mut Table, dice: &mut Dice, cpus: u32, shortest_period: u32) {
    let mut drawer =
        Drawer { has_classes: dice.one_in(2), has_groups: dice.one_in(2), dice, shortest_period };
    let groups = drawer.kernel(scenario, "group", cpus);
    for vm in tables(scenario, "vm") {
        let vcpus = vm["vcpus"].as_integer().unwrap_or(1) as u32;
        drawer.member(vm, &groups);
        drawer.kernel(vm, "guest_group", vcpus);
        if drawer.has_groups && drawer.dice.one_in(6) {
            drawer.quota(vm, ["vcpu_quota", "vcpu_period"], 1);
        }
    }
    let Some(Value::Table(host)) = scenario.get_mut("host") else { return };
    if dice.one_in(3) {
        let speed = dice.pick(&[0.1, 0.5, 0.6, 1.5]);
        host.insert("speeds".into(), Table::from_iter([(dice.mask(cpus), speed.into())]).into());
    }
    if dice.one_in(3) {
        host.insert("smt_speed".into(), dice.pick(&[0.5, 0.62, 0.9]).into());
    }
}

/// Adds a group of many hogs, whose small errors add up, and hogs that compete with it for the host's `cpus`.
pub(super) fn add_wide_group(scenario: &mut Table, dice: &mut Dice, cpus: u32) {
    let (count, rivals) = (dice.number(5..=cpus.min(32)), dice.number(cpus / 2..=2 * cpus));
    let (shares, slice) = (count * dice.spread(512, 4096), dice.pick(&["1ms", "3ms"]));
    let mut add = |key: &str, table: Table| {
        let tables = scenario.entry(key).or_insert(Value::Array(Vec::new()));
        tables.as_array_mut().expect("it is a list of tables").push(table.into());
    };
    add("group", toml! { name = "wide" shares = shares });
    add("thread", toml! { name = "wide" group = "wide" count = count slice = slice steps = ["run forever"] });
    add("thread", toml! { name = "rival" count = rivals slice = slice steps = ["run forever"] });
}

struct Drawer<'a> {
    dice: &'a mut Dice,
    has_classes: bool,
    has_groups: bool,
    shortest_period: u32,
}

impl Drawer<'_> {
    /// Draws the groups of the host or of a VM, at `key`, and changes its threads and its `[sched]`.
    fn kernel(&mut self, owner: &mut Table, key: &str, cpus: u32) -> Vec<Group> {
        let (mut groups, mut drawn) = (Vec::<Group>::new(), Vec::new());
        for index in 0..if self.has_groups { self.dice.number(1..=5) } else { 0 } {
            let (name, mut is_confined) = (format!("{key}{index}"), false);
            let mut table = toml! { name = (name.clone()) };
            if index > 0 && !self.dice.one_in(3) {
                let parent = &groups[self.dice.number(0..=index - 1) as usize];
                table.insert("parent".into(), parent.name.clone().into());
                is_confined = parent.is_confined;
            }
            match self.dice.number(0..=3) {
                0 => table.insert("shares".into(), self.dice.weight().into()),
                1 => table.insert("shares".into(), self.dice.pick(&[128, 3072, 8192]).into()),
                _ => None,
            };
            if self.dice.one_in(4) {
                self.quota(&mut table, ["quota", "period"], cpus);
            }
            if self.dice.one_in(5) {
                table.insert("cpus".into(), format!("0-{}", self.dice.number(0..=cpus - 1)).into());
                is_confined = true;
            }
            groups.push(Group { name, is_confined });
            drawn.push(table);
        }
        owner.insert(key.into(), drawn.into());
        tables(owner, "thread").for_each(|thread| self.member(thread, &groups));

        let Some(Value::Table(sched)) = owner.get_mut("sched") else { return groups };
        if self.dice.one_in(2) {
            sched.insert("inheritance".into(), true.into());
        }
        if self.has_classes && self.dice.one_in(2) {
            let period = self.dice.spread(self.shortest_period, 400_000);
            sched.insert("rt_period".into(), micros(period).into());
            sched.insert("rt_runtime".into(), micros(period / 20 * self.dice.number(4..=19)).into());
        }
        groups
    }

    /// Gives a `[[thread]]` or a `[[vm]]` a class and a group.
    fn member(&mut self, table: &mut Table, groups: &[Group]) {
        if self.has_classes && self.dice.one_in(2) {
            let class = self.dice.pick(&["batch", "idle", "fifo", "rr"]);
            table.insert("class".into(), class.into());
            if matches!(class, "fifo" | "rr") {
                table.insert("priority".into(), self.dice.pick(&[1, 50, 50, 99]).into());
            }
        }
        if !groups.is_empty() && !self.dice.one_in(4) {
            let group = &groups[self.dice.number(0..=groups.len() as u32 - 1) as usize];
            // Its own CPUs might be none of the group's.
            let steps = table.get("steps").map(Value::to_string).unwrap_or_default();
            let has_cpus = table.contains_key("cpus") || table.contains_key("pin") || steps.contains("cpus");
            if !(group.is_confined && has_cpus) {
                table.insert("group".into(), group.name.clone().into());
            }
        }
    }

    /// From a sliver of a CPU to all of `cpus`.
    fn quota(&mut self, table: &mut Table, [quota, period]: [&str; 2], cpus: u32) {
        let length = self.dice.spread(self.shortest_period, 200_000);
        table.insert(period.into(), micros(length).into());
        table.insert(quota.into(), micros(self.dice.spread(length / 50, length * cpus)).into());
    }
}

fn tables<'a>(owner: &'a mut Table, key: &str) -> impl Iterator<Item = &'a mut Table> + use<'a> {
    owner.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_table_mut)
}
