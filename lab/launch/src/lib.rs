//! Starts a plan on a platform. Every launcher feeds the same kind of sink, and nothing else leaves it.

mod child;
mod host_cpus;
#[cfg_attr(
    not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))),
    path = "hosted/absent.rs"
)]
mod hosted;
#[cfg(feature = "images")]
mod images;
pub mod interrupt;
mod limits;
#[cfg(feature = "images")]
mod linux;
#[cfg(any(feature = "images", target_os = "linux"))]
mod merge;
mod panics;
#[cfg(feature = "images")]
mod qemu;
mod sim;

use std::ops::ControlFlow;

use lagvisor_abi::Plan;
use lagvisor_base::error::{Error, Result};
use lagvisor_scenario::{Sink, Target};

pub use self::child::serve_if_child;
pub use self::host_cpus::host_cpus;
#[cfg(feature = "images")]
pub use self::linux::find_linux;

/// Runs `plan` to its end. After an error, what the sink has taken is still reported.
///
/// Ctrl-C ends the run at its next record. A launcher that can go long without one also watches
/// [`interrupt::requested`].
pub fn run(target: Target, plan: &Plan, sink: &mut Sink<'_>) -> Result<()> {
    launch(target, plan, sink, child::is_needed(plan))
}

/// The same, but the simulator has a process of its own whatever the policy. This needs [`serve_if_child`].
pub fn run_isolated(target: Target, plan: &Plan, sink: &mut Sink<'_>) -> Result<()> {
    launch(target, plan, sink, true)
}

fn launch(target: Target, plan: &Plan, sink: &mut Sink<'_>, is_isolated: bool) -> Result<()> {
    if let Some(script) = plan.script().filter(|_| target != Target::Sim) {
        return Err(Error::input(format!("{script} is a script, and a script runs only in the simulator"))
            .help("use --platform sim, or write the policy in Rust: see docs/policies.md"));
    }
    let sink: &mut Sink<'_> = &mut |source, records| {
        sink(source, records)?;
        if interrupt::requested() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    match target {
        #[cfg(feature = "images")]
        Target::Qemu { arch, .. } => qemu::run(arch, plan, sink),
        Target::Kvm => panics::Panic::catch_in_threads(|| hosted::run_on_kvm(plan, sink), &plan.host),
        Target::Serve => panics::Panic::catch_in_threads(|| hosted::serve(plan, sink), &plan.host),
        Target::Sim if is_isolated => child::run(plan, sink),
        Target::Sim => sim::run(plan, sink),
        #[cfg(feature = "images")]
        Target::Linux(kernel) => linux::run(kernel, plan, sink),
        #[cfg(not(feature = "images"))]
        Target::Qemu { .. } | Target::Linux(_) => Err(no_images(target)),
    }
}

#[cfg(not(feature = "images"))]
fn no_images(platform: impl std::fmt::Display) -> Error {
    Error::input(format!("this build cannot run on {platform}")).help("use --platform sim")
}

/// Fails, as this build has no init for Linux.
#[cfg(not(feature = "images"))]
pub fn find_linux(_: &str) -> Result<Target> {
    Err(no_images("Linux"))
}
