//! The `[[vm]]` tables: each VM's guest, and its vCPUs and workers on the host.

use std::sync::Arc;

use lagvisor_abi::{Costs, GuestPlan, Role, Signal, TaskPlan, Verify, VmId, VmPlan};
use lagvisor_base::error::Result;
use lagvisor_sched::{CpuId, CpuSet, GroupId, Nanos, TaskSpec, Weight};

use super::fields::Fields;
use super::groups::{self, Groups};
use super::kernel::{KernelBuilder, Labels, Owner};
use super::limits::{self, Totals};
use super::machine::Machine;
use super::net::{Device, Peers};
use super::overrides::ALTERNATIVES;
use super::tree::{Node, Value};
use super::{classes, sched, values};

const KEYS: [&str; 19] = [
    "name",
    "count",
    "vcpus",
    "topology",
    "group",
    "shares",
    "quota",
    "period",
    "vcpu_quota",
    "vcpu_period",
    "class",
    "priority",
    "slice",
    "cpus",
    "pin",
    "sched",
    "net",
    "thread",
    "guest_group",
];

/// A VM whose name is known, and whose table has yet to be read in full.
pub struct Vm<'a> {
    table: Fields<'a>,
    /// The name of its table.
    table_name: String,
    name: String,
    instance: usize,
}

/// Names the VMs of all `tables`, since the threads of one may refer to any other.
pub fn declare(tables: &[Node]) -> Result<Vec<Vm<'_>>> {
    let mut vms: Vec<Vm<'_>> = Vec::new();
    for node in tables {
        let table = Fields::new(node, "[[vm]]", &KEYS)?;
        let table_name = table.require("name")?.parse(values::name)?;
        let count = table.read("count", values::count)?.unwrap_or(1);
        limits::check(vms.len().saturating_add(count), limits::VMS, "VMs")
            .map_err(|it| table.locate("count", it))?;
        for instance in 0..count {
            let name = if count == 1 { table_name.clone() } else { format!("{table_name}{instance}") };
            if let Some(other) =
                vms.iter().find(|vm| vm.name == name || instance == 0 && vm.table_name == table_name)
            {
                let name = if other.table_name == table_name { table_name } else { name };
                return Err(table.error("name", format!("two VMs are called `{name}`")));
            }
            vms.push(Vm { table, table_name: table_name.clone(), name, instance });
        }
    }
    Ok(vms)
}

/// Plans every VM, and adds its tasks to the `host`.
pub fn build<'a>(
    vms: &[Vm<'a>],
    host: &mut KernelBuilder<'a>,
    costs: Costs,
    seed: u64,
    used: &mut Totals,
) -> Result<(Vec<VmPlan>, Vec<Labels>)> {
    let reachable: Vec<_> = vms.iter().map(|vm| (vm.name.clone(), vm.table.get("net").is_some())).collect();
    let (mut plans, mut labels, mut helper_slices) = (Vec::new(), Vec::new(), Vec::new());
    for (index, vm) in vms.iter().enumerate() {
        let (id, table) = (VmId::from_index(index), vm.table);
        let device = table.get("net").map(|node| Device::read(node, &host.machine)).transpose()?;
        let machine = vm.machine(used)?;
        let guest_groups = Groups::declare(table.items("guest_group"), &host.groups, &machine)?;
        let owner = Owner { names: [&vm.table_name, &vm.name], instance: vm.instance };
        let mut guest = KernelBuilder::new(machine, guest_groups, Some(owner));
        guest.add_threads(table.items("thread"), Peers { vms: &reachable, own: Some(id) }, used)?;
        let parent = host.groups.named_in(&table, &host.machine)?;
        let group = host.groups.add(vm.name.clone(), groups::spec(&table, parent)?);
        vm.add_tasks(id, group, device.as_ref(), host, &mut guest)
            .map_err(|error| table.locate("name", error))?;
        helper_slices
            .extend(device.iter().filter(|it| it.plan.signal == Signal::Deferred).map(|it| it.helper_slice));

        let (kernel, guest_labels) = guest.finish(table.get("sched"), costs, seed)?;
        let guest = GuestPlan { id, kernel, net: device.map(|device| device.plan) };
        used.guest_bytes += guest.heap_bytes() + guest.layout().bytes();
        limits::check(used.guest_bytes >> 20, limits::GUEST_MIB, "MiB of guest memory").map_err(|error| {
            table.locate("name", error).help("use fewer VMs, threads or queues, or a smaller `rx_buffer`")
        })?;
        plans.push(VmPlan { name: vm.name.clone(), group, guest });
        labels.push(guest_labels);
    }
    if plans.iter().flat_map(|vm| &vm.guest.net).all(|net| net.verify == Verify::Sample) {
        plans.iter_mut().flat_map(|vm| &mut vm.guest.net).for_each(|net| net.written = Verify::Sample);
    }
    if !helper_slices.is_empty() {
        add_helpers(host, helper_slices.into_iter().flatten().min())?;
    }
    Ok((plans, labels))
}

impl Vm<'_> {
    fn machine(&self, used: &mut Totals) -> Result<Machine> {
        let count = self.table.read("vcpus", values::count)?;
        let machine = match self.table.get("topology") {
            Some(node) => Machine::read(node),
            None => Machine::flat(count.unwrap_or(1)),
        };
        let locate = |error| self.table.locate("vcpus", error);
        let machine = machine.map_err(locate)?;
        let found = machine.numbers.len();
        limits::add_to(&mut used.vcpus, found, limits::CPUS, "vCPUs").map_err(locate)?;
        match count.filter(|&count| count != found) {
            Some(count) => Err(self
                .table
                .error("vcpus", format!("`{}` has {count} vCPUs, but its topology has {found}", self.name))
                .help("change both, or leave one of them out")),
            None => Ok(machine),
        }
    }

    /// Where each of its `count` vCPUs is pinned, if they are.
    fn pins(&self, count: usize, host: &Machine) -> Result<Option<Vec<CpuSet>>> {
        let Some(node) = self.table.get("pin") else { return Ok(None) };
        let pins: Vec<CpuSet> = match &node.value {
            Value::Array(items) => {
                items.iter().take(count).map(|item| host.set(item)).collect::<Result<_>>()?
            }
            _ => node.parse(|text| host.list(text))?.into_iter().take(count).map(only).collect(),
        };
        if pins.len() < count {
            return Err(node
                .error(format!("`pin` places {} of the {count} vCPUs of `{}`", pins.len(), self.name))
                .help("give a CPU for each vCPU, or use `cpus` to let them share some"));
        }
        Ok(Some(pins))
    }

    /// Adds its vCPUs and workers to the host, and its pollers to the guest.
    fn add_tasks(
        &self,
        vm: VmId,
        group: GroupId,
        device: Option<&Device>,
        host: &mut KernelBuilder<'_>,
        guest: &mut KernelBuilder<'_>,
    ) -> Result<()> {
        self.table.at_most_one(ALTERNATIVES[1])?;
        let vcpus = guest.machine.numbers.clone();
        let cpus = self.table.get("cpus").map(|node| host.machine.set(node)).transpose()?;
        let pins = self.pins(vcpus.len(), &host.machine)?;
        let slice = self.table.read("slice", sched::interval)?;
        let (classes, cpus_key) =
            (classes::of(&self.table, vcpus.len())?, if pins.is_some() { "pin" } else { "cpus" });
        let own_group =
            groups::with_quota(&self.table, ["vcpu_quota", "vcpu_period"], Weight::NORMAL, Some(group))?;
        let [vcpu_pool, worker_pool, poller_pool] =
            ["vcpu", "io", "net"].map(|kind| Arc::from(format!("{}/{kind}*", self.table_name)));
        for (index, number) in vcpus.iter().enumerate() {
            let (name, role) =
                (format!("{}/vcpu{number}", self.name), Role::Vcpu { vm, index: CpuId::from_index(index) });
            let cpus = pins.as_ref().map(|pins| &pins[index]).or(cpus.as_ref()).cloned();
            let cpus =
                host.groups.confine(Some(group), cpus).map_err(|it| self.table.locate(cpus_key, it))?;
            let group =
                if own_group.quota.is_some() { host.groups.add(name.clone(), own_group) } else { group };
            let mut vcpu = task(name, role, cpus, slice, Some(group));
            vcpu.spec.class = classes[index];
            host.add(vcpu, &vcpu_pool)?;
        }
        let Some(device) = device else { return Ok(()) };
        for queue in 0..device.plan.queues {
            let name = format!("{}/io{queue}", self.name);
            let cpus = host.groups.confine(Some(group), device.worker_cpus.clone().or(cpus.clone()));
            let cpus = cpus.map_err(|error| self.table.locate("net", error))?;
            host.add(
                task(name, Role::Worker { vm, queue }, cpus, device.worker_slice, Some(group)),
                &worker_pool,
            )?;
            let vcpu = only(CpuId::from_index(usize::from(queue) % vcpus.len()));
            guest.add(
                task(format!("{}/net{queue}", self.name), Role::Poller { queue }, Some(vcpu), None, None),
                &poller_pool,
            )?;
        }
        Ok(())
    }
}

fn add_helpers(host: &mut KernelBuilder<'_>, slice: Option<Nanos>) -> Result<()> {
    let pool = "helper/*".into();
    host.machine.topology.cpus().try_for_each(|cpu| {
        let name = format!("helper/{}", host.machine.numbers[cpu.index()]);
        host.add(task(name, Role::Helper { cpu }, Some(only(cpu)), slice, None), &pool)
    })
}

fn task(
    name: String,
    role: Role,
    cpus: Option<CpuSet>,
    slice: Option<Nanos>,
    group: Option<GroupId>,
) -> TaskPlan {
    let mut spec = TaskSpec::new(Weight::NORMAL);
    (spec.cpus, spec.slice, spec.group) = (cpus, slice, group);
    TaskPlan { name, spec, role }
}

fn only(cpu: CpuId) -> CpuSet {
    CpuSet::from_iter([cpu])
}
