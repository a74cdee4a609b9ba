//! A domain's `<cputune>`: its pins, its shares and its quota.

use lagvisor_base::error::Result;
use lagvisor_scenario::limits;
use lagvisor_sched::{CpuSet, Nanos};

use super::super::draft::Vm;
use super::super::xml::Element;
use super::pin;

/// The period of a quota that gives none, as in Linux's cgroups.
const PERIOD: Nanos = Nanos::millis(100);

/// Tunes a VM that has at `most` so many vCPUs, of which some are `active`.
pub fn read<'a>(cputune: &Element<'a>, most: usize, active: &CpuSet, vm: &mut Vm<'a>) -> Result<()> {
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
        vm.shares = Some((element.at.integer(&element.text, 0..=u64::MAX)?, element.at));
    }
    quota(cputune, active.len(), vm)
}

/// A VM has one quota: the tighter of that for each of its `vcpus`, and that for all of them.
fn quota(cputune: &Element<'_>, vcpus: usize, vm: &mut Vm<'_>) -> Result<()> {
    let mut quotas = Vec::new();
    for (quota, period, times) in [("quota", "period", vcpus), ("global_quota", "global_period", 1)] {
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
