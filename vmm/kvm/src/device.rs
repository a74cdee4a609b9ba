//! `/dev/kvm`: opening it, and saying what to do where that fails.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;

use kvm_bindings::{CpuId, KVM_API_VERSION, KVM_CAP_VCPU_ATTRIBUTES, KVM_MAX_CPUID_ENTRIES};
use kvm_ioctls::{Cap, Kvm, VcpuFd};
use lagvisor_hosted::{Cannot, Error, Result};

use crate::tsc;

const PATH: &str = "/dev/kvm";

/// A KVM that has all that lagvisor needs.
pub struct Device {
    pub(crate) kvm: Kvm,
    /// KVM refuses long mode to a vCPU whose CPUID lacks it.
    pub(crate) cpuid: CpuId,
    /// How often the time-stamp counter counts in a millisecond.
    pub(crate) counter_khz: u32,
    /// A vCPU that never runs, and answers questions about the counter.
    probe: VcpuFd,
}

impl Device {
    /// Opens `/dev/kvm`.
    pub fn open() -> Result<Self> {
        let kvm = Kvm::new().map_err(|error| explain(&error.into()))?;
        if kvm.get_api_version() != KVM_API_VERSION as i32 {
            let error = Error::new(format!("{PATH} is not a KVM device"));
            return Err(error.help("if this is a container, start it with --device /dev/kvm"));
        }
        if !kvm.check_extension(Cap::SyncRegs) || kvm.check_extension_raw(KVM_CAP_VCPU_ATTRIBUTES.into()) <= 0
        {
            let error = Error::new("this KVM cannot give a guest the host's time-stamp counter");
            return Err(error.help("use Linux 5.16 or later"));
        }
        let cpuid =
            kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES).or_cannot("ask KVM for its CPU's features")?;
        // Only a vCPU tells the rate. Making one also shows that no other hypervisor has taken the CPU.
        let probe = kvm.create_vm().and_then(|vm| vm.create_vcpu(0)).or_cannot("create a VM");
        let probe = probe.map_err(|error| match error.errno {
            Some(libc::EBUSY) => error.help("stop any other hypervisor, such as VirtualBox"),
            Some(libc::EMFILE | libc::EAGAIN) => error,
            _ => error.help("see what `dmesg` says of kvm"),
        })?;
        tsc::share(&probe)?;
        tsc::check_shared(&probe)?;
        let counter_khz = probe.get_tsc_khz().ok().filter(|&khz| khz > 0);
        let counter_khz =
            counter_khz.ok_or_else(|| Error::new("Linux knows no rate for the time-stamp counter"))?;
        Ok(Self { kvm, cpuid, counter_khz, probe })
    }

    /// Fails if guests no longer read the same time-stamp counter as the host.
    pub(crate) fn check_counter(&self) -> Result {
        tsc::check_shared(&self.probe)
    }
}

fn explain(error: &io::Error) -> Error {
    let cause = Error { errno: error.raw_os_error(), ..Error::new(format!("cannot open {PATH}: {error}")) };
    match cause.errno {
        Some(libc::ENOENT | libc::ENODEV | libc::ENXIO) => {
            cause.help(how_to_enable(&fs::read_to_string("/proc/cpuinfo").unwrap_or_default()))
        }
        Some(libc::EACCES) => cause.help(match group() {
            Some(group) => format!("run `sudo usermod -aG {group} $USER`, and log in again"),
            None => format!("give yourself access with `sudo setfacl -m u:$USER:rw {PATH}`"),
        }),
        Some(libc::EPERM) => {
            cause.help("a container or a sandbox forbids it: start it with --device /dev/kvm")
        }
        _ => cause,
    }
}

/// How to get a `/dev/kvm` on the CPU that `cpuinfo` describes.
fn how_to_enable(cpuinfo: &str) -> String {
    let has = |flag| cpuinfo.split_whitespace().any(|word| word == flag);
    let advice = match () {
        () if has("vmx") => "run `sudo modprobe kvm_intel`",
        () if has("svm") => "run `sudo modprobe kvm_amd`",
        () if has("hypervisor") => "turn on nested virtualization for this virtual machine",
        () => "turn on VT-x or AMD-V in the firmware's settings",
    };
    format!("{advice}; in a container, start it with --device /dev/kvm")
}

/// The group whose members may use the device, unless that is root's.
fn group() -> Option<String> {
    let device = fs::metadata(PATH).ok().filter(|it| it.gid() != 0 && it.mode() & 0o060 == 0o060)?;
    let (groups, id) = (fs::read_to_string("/etc/group").ok()?, device.gid().to_string());
    let line = groups.lines().find(|line| line.split(':').nth(2) == Some(&id))?;
    line.split(':').next().map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advice_for_a_missing_device_depends_on_the_cpu() {
        let cases = [
            ("flags : fpu vmx hypervisor", "modprobe kvm_intel"),
            ("flags : fpu svm", "modprobe kvm_amd"),
            ("flags : fpu svm_lock hypervisor", "nested virtualization"),
            ("flags : fpu", "firmware"),
        ];
        for (cpuinfo, advice) in cases {
            assert!(how_to_enable(cpuinfo).contains(advice), "{cpuinfo}");
        }
    }
}
