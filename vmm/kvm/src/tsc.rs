//! Keeps the time-stamp counter the same in every guest as in the host, since it is the clock of both.

use std::io;

use kvm_bindings::{KVM_VCPU_TSC_CTRL, KVM_VCPU_TSC_OFFSET, KVMIO, kvm_device_attr};
use kvm_ioctls::VcpuFd;
use lagvisor_hosted::{Cannot, Error, Result, check};
use vmm_sys_util::ioctl::{_IOC_WRITE, ioctl_expr, ioctl_with_ref};

const KVM_SET_DEVICE_ATTR: u64 = ioctl_expr(_IOC_WRITE, KVMIO, 0xe1, size_of::<kvm_device_attr>() as u32);
const KVM_GET_DEVICE_ATTR: u64 = ioctl_expr(_IOC_WRITE, KVMIO, 0xe2, size_of::<kvm_device_attr>() as u32);

/// Reads it.
pub fn read() -> u64 {
    // SAFETY: every x86_64 CPU has one.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// Has `rdtsc` read the same on `vcpu` as in the host.
pub fn share(vcpu: &VcpuFd) -> Result {
    offset_ioctl(vcpu, KVM_SET_DEVICE_ATTR, &mut 0).or_cannot("give a KVM vCPU the host's time-stamp counter")
}

/// Fails if `vcpu` no longer has the counter that [`share`] gave it.
///
/// Once Linux has marked the counter unstable, KVM changes the offset at every call on a vCPU, to hide the time
/// for which it did not run. It also changes it after a suspend that has reset the counter.
pub fn check_shared(vcpu: &VcpuFd) -> Result {
    let mut offset = 0;
    offset_ioctl(vcpu, KVM_GET_DEVICE_ATTR, &mut offset).or_cannot("read a KVM vCPU's time-stamp offset")?;
    if offset == 0 {
        return Ok(());
    }
    let error =
        Error::new("the time-stamp counter is unstable, so guests on KVM cannot keep the host's time");
    Err(error.help(
        "`dmesg | grep -i tsc` says why. Boot Linux without `tsc=unstable`, or use --platform qemu or --platform sim",
    ))
}

fn offset_ioctl(vcpu: &VcpuFd, request: u64, offset: &mut u64) -> io::Result<()> {
    let attribute = kvm_device_attr {
        group: KVM_VCPU_TSC_CTRL,
        attr: KVM_VCPU_TSC_OFFSET.into(),
        addr: std::ptr::from_mut(offset).expose_provenance() as u64,
        flags: 0,
    };
    // SAFETY: both requests read the attribute, and read or write only the word that it points to.
    check(unsafe { ioctl_with_ref(vcpu, request, &attribute) })
}
