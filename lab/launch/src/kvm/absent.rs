//! The KVM platform, in a build that does not have it.

use lagvisor_abi::Plan;
use lagvisor_base::error::{Error, Result};

use super::Sink;

pub fn run(_: &Plan, _: &mut Sink<'_>) -> Result<()> {
    Err(if cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        Error::input("this build has no guest image, so it cannot run on KVM")
            .help("use --platform sim, or build without --no-default-features")
    } else {
        Error::input("the KVM platform needs Linux on x86_64").help("use --platform qemu or --platform sim")
    })
}
