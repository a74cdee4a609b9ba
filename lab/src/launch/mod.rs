//! Starts a plan on a platform. Every launcher feeds the same kind of sink, and nothing else leaves it.

#[cfg(feature = "images")]
mod images;
#[cfg_attr(not(all(feature = "images", target_os = "linux", target_arch = "x86_64")), path = "kvm/absent.rs")]
mod kvm;
#[cfg(feature = "images")]
mod merge;
mod panics;
#[cfg(feature = "images")]
mod qemu;
mod sim;
mod target;

use std::ops::ControlFlow;

use lagvisor_abi::{Plan, Record, Source};

pub use self::target::{Arch, Target};
use crate::error::Result;

/// Takes a run's records: each kernel's in order, and the host's `End` after all that count.
///
/// `Break` asks the launcher to interrupt the run. A launcher that can go long without a record also
/// watches [`crate::interrupt::requested`].
pub type Sink<'a> = dyn FnMut(Source, Record) -> ControlFlow<()> + 'a;

/// Runs `plan` to its end. After an error, what the sink has taken is still reported.
pub fn run(target: Target, plan: &Plan, sink: &mut Sink<'_>) -> Result<()> {
    match target {
        #[cfg(feature = "images")]
        Target::Qemu { arch, .. } => qemu::run(arch, plan, sink),
        Target::Kvm => panics::Panic::catch_in_threads(|| kvm::run(plan, sink), &plan.host),
        Target::Sim => sim::run(plan, sink),
        #[cfg(not(feature = "images"))]
        Target::Qemu { .. } => Err(crate::error::Error::input(format!("this build cannot run on {target}"))
            .help("use --platform sim")),
    }
}
