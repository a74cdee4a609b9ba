//! The images to boot: those that `build.rs` made, or a user's own in place of a guest.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use lagvisor_abi::{Plan, boot};
use lagvisor_base::error::{Error, Result};
use lagvisor_scenario::Arch;

/// The most that a guest image can hold.
pub const GUEST_BYTES: usize = boot::RAM - boot::IMAGE;

macro_rules! embedded {
    ($name:literal, $arch:expr) => {
        match $arch {
            Arch::X86_64 => include_bytes!(concat!(env!("OUT_DIR"), "/", $name, "-x86_64")).as_slice(),
            Arch::S390x => include_bytes!(concat!(env!("OUT_DIR"), "/", $name, "-s390x")).as_slice(),
        }
    };
}

/// The hypervisor, as an ELF file.
pub fn host(arch: Arch) -> &'static [u8] {
    embedded!("host", arch)
}

/// The init for Linux, as an ELF file.
pub const LINUX_INIT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/linux-init-x86_64"));

/// Each VM's image: the file that `LAGVISOR_IMAGE_<its name>` names, or else lagvisor's guest.
pub fn guests(arch: Arch, plan: &Plan) -> Result<Vec<Cow<'static, [u8]>>> {
    let image = |variable: String| match std::env::var_os(&variable) {
        Some(path) => read(path.as_ref()).map(Cow::Owned).map_err(|error| error.at(variable)),
        None => Ok(Cow::Borrowed(embedded!("guest", arch))),
    };
    plan.vms.iter().map(|vm| image(format!("LAGVISOR_IMAGE_{}", vm.name))).collect()
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let mut image = Vec::new();
    match File::open(path).and_then(|file| file.take(GUEST_BYTES as u64 + 1).read_to_end(&mut image)) {
        Ok(1..=GUEST_BYTES) => Ok(image),
        Ok(_) => Err(Error::input(format!(
            "{} is not a flat binary of at most {} MiB",
            path.display(),
            GUEST_BYTES >> 20
        ))),
        Err(error) => Err(Error::input(format!("cannot read {}: {error}", path.display()))),
    }
}
