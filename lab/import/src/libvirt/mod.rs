//! A libvirt domain as a VM: its vCPUs, their topology, `<cputune>`, and one network interface.

mod cputune;
mod interface;
pub mod shares;

use std::collections::BTreeSet;

use lagvisor_base::error::Result;
use lagvisor_scenario::limits;
use lagvisor_sched::{CpuId, CpuSet};

use super::draft::{Draft, Pin, Vm};
use super::layout::{Cpu, Layout};
use super::xml::Element;

/// The elements that are read. A comment names the others, which do not bear on scheduling.
const READ: [&str; 8] = ["name", "resource", "vcpu", "vcpus", "cpu", "cputune", "devices", "interface"];

pub fn read<'a>(domain: &Element<'a>, draft: &mut Draft<'a>) -> Result<()> {
    let (most, active) = vcpus(domain)?;
    let devices = domain.child("devices").map_or(&[][..], |devices| &devices.children);
    let others: BTreeSet<_> = domain
        .children
        .iter()
        .chain(devices)
        .map(|it| it.name.as_str())
        .filter(|name| !READ.contains(name))
        .collect();
    let mut comment = format!("From {}.", domain.at.file());
    if !others.is_empty() {
        comment +=
            &format!(" Left out, as they do not bear on scheduling: {}.", Vec::from_iter(others).join(", "));
    }
    let name = draft.tasks.fresh(domain.child("name").map_or("vm", |name| &name.text));
    let mut vm = Vm::new(name, comment, layout(domain, most, &active)?);

    match domain.child("vcpu") {
        Some(vcpu) if vcpu.has("placement", "auto") => {
            vcpu.at.assume("numad's automatic placement is not modelled: vCPUs with no pin may use any CPU");
        }
        Some(vcpu) if vcpu.attribute("cpuset").is_some() => vm.cpus = Some(pin(vcpu)?),
        _ => {}
    }
    if let Some(numatune) = domain.child("numatune") {
        numatune.at.note("<numatune> is left out: where memory lies is not modelled");
    }
    vm.pins = vec![None; active.len()];
    domain.child("cputune").map(|it| cputune::read(it, most, &active, &mut vm)).transpose()?;
    interface::read(devices, &mut vm)?;
    let partition = domain.child("resource").and_then(|resource| resource.child("partition"));
    vm.partition = partition.map(|partition| (partition.text.trim().to_owned(), partition.at));
    draft.vms.push(vm);
    Ok(())
}

/// Puts each VM in the group of its resource partition. The default one, `/machine`, stands for the whole host
/// unless some VM is outside it.
pub fn add_partitions(draft: &mut Draft<'_>) -> Result<()> {
    const DEFAULT: &str = "/machine";
    fn inside(path: &str) -> Option<&str> {
        path.strip_prefix(DEFAULT).filter(|rest| rest.is_empty() || rest.starts_with('/'))
    }
    let mut given = draft.vms.iter().filter_map(|vm| vm.partition.clone());
    let outsider = given.find(|(path, _)| inside(path).is_none()).map(|(_, at)| at);
    for vm in &mut draft.vms {
        let key = match (&vm.partition, outsider) {
            (Some((path, at)), Some(_)) => draft.groups.key(path, *at)?,
            (Some((path, at)), None) => draft.groups.key(inside(path).unwrap_or_default(), *at)?,
            (None, Some(at)) => draft.groups.key(DEFAULT, at)?,
            (None, None) => None,
        };
        vm.keys.extend(key);
    }
    Ok(())
}

fn pin<'a>(element: &Element<'a>) -> Result<Pin<'a>> {
    Ok(Pin { cpus: element.at.cpus(element.require("cpuset")?)?, at: element.at })
}

/// How many vCPUs it may have, and which are online at boot. As in libvirt, `<vcpus>` overrides `<vcpu>`.
fn vcpus(domain: &Element<'_>) -> Result<(usize, CpuSet)> {
    let Some(vcpu) = domain.child("vcpu") else { return Ok((1, CpuSet::first(1))) };
    let most = vcpu.at.integer(&vcpu.text, 1..=limits::CPUS)?;
    let current = vcpu.attribute("current").map_or(Ok(most), |count| vcpu.at.integer(count, 1..=most))?;
    let Some(list) = domain.child("vcpus") else { return Ok((most, CpuSet::first(current))) };
    let id = |vcpu: &Element<'_>| vcpu.at.integer(vcpu.require("id")?, 0..=most - 1).map(CpuId::from_index);
    let enabled: CpuSet =
        list.all("vcpu").filter(|vcpu| vcpu.has("enabled", "yes")).map(id).collect::<Result<_>>()?;
    if enabled.is_empty() {
        return Err(list.at.error("<vcpus> enables no vCPU"));
    }
    Ok((most, enabled))
}

/// The guest's own topology. QEMU numbers a core's threads adjacently, and gives each die a cache.
fn layout(domain: &Element<'_>, most: usize, active: &CpuSet) -> Result<Layout> {
    let mut cpus: Vec<Cpu> = active.iter().map(|cpu| Cpu { number: cpu.0, ..Cpu::default() }).collect();
    let cpu = domain.child("cpu");
    if let Some(topology) = cpu.and_then(|cpu| cpu.child("topology")) {
        let count =
            |key| topology.attribute(key).map_or(Ok(1), |it| topology.at.integer(it, 1..=limits::CPUS));
        let core = count("threads")?;
        let die = core * count("cores")? * count("clusters")?;
        let socket = die * count("dies")?;
        if topology.attribute("sockets").is_some() && socket * count("sockets")? != most {
            topology
                .at
                .assume(format!("this topology is not one of {most} vCPUs: its sockets are filled in turn"));
        }
        for cpu in &mut cpus {
            [cpu.core, cpu.cache, cpu.socket] =
                [core, die, socket].map(|size| Some(usize::from(cpu.number) / size));
        }
    }
    let cells = cpu.and_then(|cpu| cpu.child("numa")).into_iter().flat_map(|numa| numa.all("cell"));
    for (node, cell) in cells.enumerate() {
        let members = cell.attribute("cpus").map(|list| cell.at.cpus(list)).transpose()?.unwrap_or_default();
        cpus.iter_mut()
            .filter(|cpu| members.contains(CpuId(cpu.number)))
            .for_each(|cpu| cpu.node = Some(node));
    }
    if let Some(cpu) = cpu.filter(|_| {
        cpus.windows(2).any(|it| it[0].core.is_some() && it[0].core == it[1].core && it[0].node != it[1].node)
    }) {
        cpu.at.note("a core that lies in several NUMA cells becomes one core in each");
    }
    Layout::new(cpus, domain.at)
}
