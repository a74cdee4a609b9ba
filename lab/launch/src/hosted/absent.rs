//! The platforms that are threads of this process, on a system that cannot have them.

use lagvisor_abi::Plan;
use lagvisor_base::error::{Error, Result};

use super::Sink;

pub fn run_on_kvm(_: &Plan, _: &mut Sink<'_>) -> Result<()> {
    Err(Error::input("the KVM platform needs Linux on x86_64").help("use --platform qemu or --platform sim"))
}

pub fn serve(_: &Plan, _: &mut Sink<'_>) -> Result<()> {
    Err(Error::input("`serve` needs Linux on x86_64 or aarch64"))
}
