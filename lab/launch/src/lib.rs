//! Starts a plan on a platform. Every launcher feeds the same kind of sink, and nothing else leaves it.

mod host_cpus;
#[cfg(feature = "images")]
mod images;
pub mod interrupt;
#[cfg_attr(not(all(feature = "images", target_os = "linux", target_arch = "x86_64")), path = "kvm/absent.rs")]
mod kvm;
mod limits;
#[cfg(feature = "images")]
mod merge;
mod panics;
mod policy_faults;
#[cfg(feature = "images")]
mod qemu;
mod sim;

use std::ops::ControlFlow;

use lagvisor_abi::Plan;
use lagvisor_base::error::Result;
use lagvisor_scenario::{Sink, Target};

pub use self::host_cpus::host_cpus;

/// Runs `plan` to its end. After an error, what the sink has taken is still reported.
///
/// Ctrl-C ends the run at its next record. A launcher that can go long without one also watches
/// [`interrupt::requested`].
pub fn run(target: Target, plan: &Plan, sink: &mut Sink<'_>) -> Result<()> {
    let sink: &mut Sink<'_> = &mut |source, record| {
        sink(source, record)?;
        if interrupt::requested() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    policy_faults::watch(target, plan, sink, |sink| match target {
        #[cfg(feature = "images")]
        Target::Qemu { arch, .. } => qemu::run(arch, plan, sink),
        Target::Kvm => panics::Panic::catch_in_threads(|| kvm::run(plan, sink), &plan.host),
        Target::Sim => sim::run(plan, sink),
        #[cfg(not(feature = "images"))]
        Target::Qemu { .. } => {
            Err(lagvisor_base::error::Error::input(format!("this build cannot run on {target}"))
                .help("use --platform sim"))
        }
    })
}
