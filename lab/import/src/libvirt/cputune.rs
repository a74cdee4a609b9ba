//! A domain's `<cputune>`: its pins, its shares, its quotas and its vCPUs' scheduling classes.

use lagvisor_base::error::Result;
use lagvisor_scenario::{limits, values};
use lagvisor_sched::{CpuSet, Nanos};

use super::super::draft::Vm;
use super::super::source::Severity;
use super::super::write::quoted;
use super::super::xml::Element;
use super::pin;

/// libvirt's elements for a quota and its period, and the scenario's keys.
const QUOTAS: [([&str; 2], [&str; 2]); 2] = [
    (["global_quota", "global_period"], ["quota", "period"]),
    (["quota", "period"], ["vcpu_quota", "vcpu_period"]),
];

/// Tunes a VM that has at `most` so many vCPUs, of which some are `active`.
pub fn read<'a>(cputune: &Element<'a>, most: usize, active: &CpuSet, vm: &mut Vm<'a>) -> Result<()> {
    for element in &cputune.children {
        let (name, at) = (element.name.as_str(), element.at);
        match name {
            "vcpupin" => match at.integer(element.require("vcpu")?, 0..=usize::MAX)? {
                id if id >= most => at.note(format!("there is no vCPU {id}, so its pin is left out")),
                id => {
                    if let Some(index) = active.iter().position(|cpu| cpu.index() == id) {
                        vm.pins[index] = Some(pin(element)?);
                    }
                }
            },
            "shares" | "quota" | "global_quota" | "vcpusched" => {}
            _ if name.ends_with("period") => {}
            _ if name.ends_with("_quota") && micros(element)?.is_none() => {}
            // vhost's workers belong to the emulator.
            "emulatorpin" => vm.worker_cpus = Some(pin(element)?),
            "emulator_quota" | "emulatorsched" => {
                let message = format!("<{name}> is not modelled, so it does not apply to the I/O workers");
                vm.net_remarks.push((at, Severity::Approximation, message));
            }
            _ if name.starts_with("iothread") => at.note(format!("<{name}> is left out: there are no disks")),
            "cachetune" | "memorytune" => {
                at.note(format!("<{name}> is left out: a thread's steps give its CPU time"))
            }
            _ => at.approximate(format!("<{name}> is not modelled, and is left out")),
        }
    }
    if let Some(element) = cputune.child("shares") {
        vm.shares = Some((element.at.integer(&element.text, 0..=u64::MAX)?, element.at));
    }
    for (elements, [quota_key, period_key]) in QUOTAS {
        let [quota, period] = elements.map(|name| cputune.child(name).map_or(Ok(None), micros));
        if let Some(quota) = quota? {
            vm.keys.push((quota_key, quoted(quota.min(limits::TIME))));
            // Both have a default of 100 ms.
            vm.keys.extend(period?.map(|period| (period_key, quoted(period))));
        }
    }
    classes(cputune, active, vm)
}

/// The class and the priority of each of the `active` vCPUs.
fn classes(cputune: &Element<'_>, active: &CpuSet, vm: &mut Vm<'_>) -> Result<()> {
    let names = [("none", "normal"), ("batch", "batch"), ("idle", "idle"), ("fifo", "fifo"), ("rr", "rr")];
    let (mut classes, mut priorities) = (vec![quoted("normal"); active.len()], vec![0; active.len()]);
    for element in cputune.all("vcpusched").take(limits::CPUS) {
        let at = element.at;
        let class =
            values::choice("scheduler", &names)(element.require("scheduler")?).map_err(|it| at.locate(it))?;
        let priority = if matches!(class, "fifo" | "rr") {
            at.integer(element.require("priority")?, 1..=99)?
        } else {
            0
        };
        let vcpus = at.cpus(element.require("vcpus")?)?;
        for (index, _) in active.iter().enumerate().filter(|&(_, vcpu)| vcpus.contains(vcpu)) {
            (classes[index], priorities[index]) = (quoted(class), priority);
        }
    }
    let for_each_vcpu = |values: Vec<String>| match &values[..] {
        [first, others @ ..] if others.iter().all(|other| other == first) => first.clone(),
        _ => format!("[{}]", values.join(", ")),
    };
    if classes.iter().any(|class| *class != quoted("normal")) {
        vm.keys.push(("class", for_each_vcpu(classes)));
    }
    if priorities.iter().any(|&priority| priority > 0) {
        vm.keys.push(("priority", for_each_vcpu(priorities.iter().map(u8::to_string).collect())));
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
