//! A libvirt domain as a VM: its vCPUs, their topology, `<cputune>`, and one network interface.

use std::collections::BTreeSet;

use lagvisor_abi::NetPlan;
use lagvisor_sched::{CpuId, CpuSet, Nanos, Weight};

use super::draft::{Draft, Pin, Vm};
use super::layout::{Cpu, Layout};
use super::xml::Element;
use crate::error::Result;
use crate::scenario::limits;

/// The period of a quota that gives none, as in Linux's cgroups.
const PERIOD: Nanos = Nanos::millis(100);
/// The elements that are read. A comment names the others, which do not bear on scheduling.
const READ: [&str; 7] = ["name", "vcpu", "vcpus", "cpu", "cputune", "devices", "interface"];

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
        comment += &format!(" A VM here has nothing that matches: {}.", Vec::from_iter(others).join(", "));
    }
    let name = draft.tasks.fresh(domain.child("name").map_or("vm", |name| &name.text));
    let mut vm = Vm::new(name, comment, layout(domain, most, &active)?);

    match domain.child("vcpu") {
        Some(vcpu) if vcpu.has("placement", "auto") => {
            vcpu.at.warn("numad's automatic placement is not modelled: vCPUs with no pin may use any CPU");
        }
        Some(vcpu) if vcpu.attribute("cpuset").is_some() => vm.cpus = Some(pin(vcpu)?),
        _ => {}
    }
    if let Some(numatune) = domain.child("numatune") {
        numatune.at.warn("<numatune> is left out: where memory lies is not modelled");
    }
    vm.pins = vec![None; active.len()];
    domain.child("cputune").map(|cputune| tune(cputune, most, &active, &mut vm)).transpose()?;
    vm.net = network(devices.iter().filter(|device| device.name == "interface").collect())?;
    draft.vms.push(vm);
    Ok(())
}

fn pin<'a>(element: &Element<'a>) -> Result<Pin<'a>> {
    Ok(Pin { cpus: element.at.cpus(element.require("cpuset")?)?, at: element.at })
}

/// How many vCPUs it may have, and which are online at boot.
fn vcpus(domain: &Element<'_>) -> Result<(usize, CpuSet)> {
    let Some(vcpu) = domain.child("vcpu") else { return Ok((1, CpuSet::first(1))) };
    let most = vcpu.at.integer(&vcpu.text, 1..=limits::CPUS)?;
    let current = vcpu.attribute("current").map_or(Ok(most), |count| vcpu.at.integer(count, 1..=most))?;
    let Some(list) = domain.child("vcpus") else { return Ok((most, CpuSet::first(current))) };
    let id = |vcpu: &Element<'_>| vcpu.at.integer(vcpu.require("id")?, 0..=most - 1).map(CpuId::from_index);
    let enabled: CpuSet =
        list.all("vcpu").filter(|vcpu| vcpu.has("enabled", "yes")).map(id).collect::<Result<_>>()?;
    if enabled.len() == current {
        return Ok((most, enabled));
    }
    list.at.warn(format!("<vcpus> enables {} vCPUs but <vcpu> says {current}, which is used", enabled.len()));
    Ok((most, CpuSet::first(current)))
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
                .warn(format!("this topology is not one of {most} vCPUs: its sockets are filled in turn"));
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
        cpu.at.warn("a core that lies in several NUMA cells becomes one core in each");
    }
    Layout::new(cpus, domain.at)
}

fn tune<'a>(cputune: &Element<'a>, most: usize, active: &CpuSet, vm: &mut Vm<'a>) -> Result<()> {
    for element in &cputune.children {
        let (name, at) = (element.name.as_str(), element.at);
        match name {
            "vcpupin" => match at.integer(element.require("vcpu")?, 0..=usize::MAX)? {
                id if id >= most => at.warn(format!("there is no vCPU {id}, so its pin is left out")),
                id => {
                    if let Some(index) = active.iter().position(|cpu| cpu.index() == id) {
                        vm.pins[index] = Some(pin(element)?);
                    }
                }
            },
            // vhost's workers belong to the emulator.
            "emulatorpin" => vm.worker_cpus = Some(pin(element)?),
            "shares" | "quota" | "global_quota" => {}
            _ if name.ends_with("period") => {}
            _ if name.ends_with("_quota") && micros(element)?.is_none() => {}
            _ if name.ends_with("sched") => {
                at.warn(format!("<{name}> is left out: every task is scheduled by its share"))
            }
            _ => at.warn(format!("<{name}> is not modelled, and is left out")),
        }
    }
    if let Some(element) = cputune.child("shares") {
        let asked = element.at.integer(&element.text, 0..=u64::MAX)?;
        let shares = asked.clamp(2, Weight::LIMIT.into());
        if shares != asked {
            element.at.warn(format!("shares of {asked} become {shares}, as they do in Linux"));
        }
        vm.keys.push(("shares", shares.to_string()));
    }
    let mut quotas = Vec::new();
    for (quota, period, times) in [("quota", "period", active.len()), ("global_quota", "global_period", 1)] {
        let Some((element, time)) = cputune.child(quota).map(|it| Ok((it, micros(it)?))).transpose()? else {
            continue;
        };
        let Some(time) = time else { continue };
        let period = cputune.child(period).map(micros).transpose()?.flatten().unwrap_or(PERIOD);
        quotas.push(((time * times as u64).min(limits::TIME), period, element.at, times));
    }
    quotas.sort_by(|a, b| {
        (u128::from(a.0.0) * u128::from(b.1.0)).cmp(&(u128::from(b.0.0) * u128::from(a.1.0)))
    });
    if let [(quota, period, at, times), looser @ ..] = &quotas[..] {
        if *times > 1 {
            at.warn(format!("a quota for each vCPU is not modelled: the {times} vCPUs share one of {quota}"));
        }
        looser.iter().for_each(|it| it.2.warn("a VM has one quota, so this looser one is left out"));
        vm.keys.extend([("quota", format!("\"{quota}\"")), ("period", format!("\"{period}\""))]);
    }
    Ok(())
}

/// A quota or a period. Zero means none, as does a negative quota.
fn micros(element: &Element<'_>) -> Result<Option<Nanos>> {
    let most = if element.name.ends_with("period") { 1_000_000 } else { i64::MAX };
    match element.at.integer(&element.text, i64::MIN..=i64::MAX)? {
        ..=0 => Ok(None),
        _ => Ok(Some(Nanos::micros(1) * element.at.integer(&element.text, 1000..=most)? as u64)),
    }
}

/// The keys of `[vm.net]`, from the interface with the most queues; of those, the first that is virtio.
fn network(interfaces: Vec<&Element<'_>>) -> Result<Option<Vec<(&'static str, String)>>> {
    let mut ranked = Vec::new();
    for interface in interfaces {
        let asked =
            interface.child("driver").and_then(|driver| Some((driver.attribute("queues")?, driver.at)));
        let queues = asked.map_or(Ok(1), |(queues, at)| at.integer(queues, 0..=u32::MAX))?.max(1);
        let model = interface.child("model").and_then(|model| model.attribute("type")).map(str::to_lowercase);
        ranked.push((
            queues,
            model.as_ref().is_some_and(|model| model.starts_with("virtio")),
            model,
            interface,
        ));
    }
    ranked.sort_by_key(|&(queues, is_virtio, ..)| std::cmp::Reverse((queues, is_virtio)));
    let [(queues, is_virtio, model, interface), others @ ..] = &ranked[..] else { return Ok(None) };
    let line = interface.at.line();
    others.iter().for_each(|it| {
        it.3.at.warn(format!("a VM has one network device, that of line {line}: this one is left out"))
    });
    if !is_virtio {
        let model = model.as_deref().unwrap_or("the hypervisor's default");
        interface.at.warn(format!("this interface's model is {model}: it becomes virtio-net"));
    }
    if let Some(kind) =
        ["vhostuser", "vdpa", "hostdev", "user"].into_iter().find(|kind| interface.has("type", kind))
    {
        interface
            .at
            .warn(format!("a {kind} back end is not modelled: the VM's own I/O workers move its frames"));
    }
    for element in interface.all("bandwidth").chain(interface.all("tune")).chain(interface.all("coalesce")) {
        element.at.warn(format!("<{}> is not modelled, and is left out", element.name));
    }
    let within = |element: &Element<'_>, what: &str, asked: u32, least: u32, most: u32| {
        let value = asked.clamp(least, most);
        if value != asked {
            element.at.warn(format!("{what} must be from {least} to {most}, so {asked} becomes {value}"));
        }
        value.to_string()
    };
    let mut keys = vec![("queues", within(interface, "the number of queues", *queues, 1, 64))];
    if let Some(mtu) = interface.child("mtu") {
        let size = mtu.at.integer(mtu.require("size")?, 0..=u32::MAX)?;
        keys.push(("mtu", within(mtu, "an MTU", size, NetPlan::default().mtu.into(), u16::MAX.into())));
    }
    if let Some(driver) = interface.child("driver") {
        keys.extend(driver_keys(driver)?);
    }
    Ok(Some(keys))
}

fn driver_keys(driver: &Element<'_>) -> Result<Vec<(&'static str, String)>> {
    let size = |key| driver.attribute(key).map(|size| driver.at.integer(size, 8..=4096u16)).transpose();
    let (usual, sizes) = (NetPlan::default().queue_size, [size("rx_queue_size")?, size("tx_queue_size")?]);
    let mut keys = Vec::new();
    if let Some(size) = sizes.into_iter().flatten().max().map(u16::next_power_of_two) {
        if sizes.iter().any(|asked| asked.unwrap_or(usual) != size) {
            driver.at.warn(format!("both rings of a queue have one size here: {size}"));
        }
        keys.push(("queue_size", size.to_string()));
    }
    let is_off = |key| driver.children.iter().any(|side| side.has(key, "off"));
    let switches = [
        ("event_idx", driver.has("event_idx", "off")),
        ("mergeable", is_off("mrg_rxbuf")),
        ("checksum_offload", is_off("csum")),
    ];
    keys.extend(switches.into_iter().filter(|&(_, off)| off).map(|(key, _)| (key, "false".to_owned())));
    if driver.has("packed", "on") {
        driver.at.warn("packed rings are not modelled: the device has split rings");
    }
    Ok(keys)
}
