//! `<shares>`, whose scale depends on the host's version of cgroups. A domain does not say which that is.
//!
//! libvirt writes the number as it stands: to `cpu.shares` under v1, where the default is 1,024 as it is in a
//! scenario, and to `cpu.weight` under v2, where the default is 100.

use std::ops::RangeInclusive;

use lagvisor_base::error::Result;
use lagvisor_sched::Weight;

use super::super::draft::Vm;

/// What `cpu.weight` can be.
const V2_WEIGHTS: RangeInclusive<u64> = 1..=10_000;

/// A version of Linux's control groups.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Cgroup {
    /// The default of `<shares>` is 1,024.
    #[value(alias = "1")]
    V1,
    /// The default of `<shares>` is 100.
    #[value(alias = "2")]
    V2,
}

/// Gives `vms` their `shares`, on a host that has the cgroups that the user `stated`, if any.
pub fn apply(vms: &mut [Vm<'_>], host_has_threads: bool, stated: Option<Cgroup>) -> Result<()> {
    let fits_v2 = vms.iter().filter_map(|vm| vm.shares).all(|(asked, _)| V2_WEIGHTS.contains(&asked));
    // If every competitor has `<shares>`, both versions give the same ratios.
    let scale_matters = host_has_threads || vms.iter().any(|vm| vm.shares.is_none());
    for vm in vms {
        let Some((asked, at)) = vm.shares else { continue };
        let from_v2 = || (asked * 1024 + 50) / 100;
        let shares = match stated {
            Some(Cgroup::V2) if V2_WEIGHTS.contains(&asked) => from_v2(),
            Some(Cgroup::V2) => {
                let error = at.error(format!("cgroup v2 takes shares from 1 to 10000, not {asked}"));
                return Err(error.help("for a host with cgroup v1, give --cgroup v1"));
            }
            None if fits_v2 && scale_matters => {
                at.assume(
                    "<shares> is read for cgroup v2, where the default is 100; say which the host has with \
                     --cgroup v2, or --cgroup v1 for a default of 1024",
                );
                from_v2()
            }
            None if fits_v2 => asked,
            None | Some(Cgroup::V1) => {
                let shares = asked.clamp(2, Weight::LIMIT.into());
                if shares != asked {
                    at.note(format!("shares of {asked} become {shares}, as they do under cgroup v1"));
                }
                shares
            }
        };
        vm.keys.insert(0, ("shares", shares.to_string()));
    }
    Ok(())
}
