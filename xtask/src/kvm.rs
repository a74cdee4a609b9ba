//! The tests of the KVM platform: on `/dev/kvm` where that works, and otherwise in Linux under QEMU.

use std::fs::File;
use std::path::{Path, PathBuf};

use lagvisor_images::{Arch, Images, Result, output, status};

use crate::bench::linux::machine::Root;
use crate::cargo::{cargo, target_dir};
use crate::tools::{self, Manager};

/// The tests that need KVM have this in their paths.
pub const FILTER: &str = "kvm::";

/// The programs that they run.
const PROGRAMS: [&str; 7] = ["bash", "ip", "tc", "ping", "setpriv", "taskset", "unshare"];

/// Gets what the tests need, and says whether they must run under QEMU.
pub fn prepare() -> Result<bool> {
    if !cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        status("Skipping", "the tests of KVM: only Linux on x86_64 has that platform");
        return Ok(false);
    }
    for program in PROGRAMS {
        tools::require(program, |manager| match (program, manager) {
            ("ip" | "tc", Manager::Apt) => "iproute2",
            ("ping", Manager::Apt) => "iputils-ping",
            ("bash", _) => "bash",
            ("ip", _) => "iproute",
            ("tc", _) => "iproute-tc",
            ("ping", _) => "iputils",
            _ => "util-linux",
        })?;
    }
    Ok(File::options().read(true).write(true).open("/dev/kvm").is_err())
}

/// Runs them on KVM inside QEMU's emulator, which needs no privilege at all.
pub fn test_under_qemu() -> Result {
    prepare()?;
    let root = Root::new("kvm-tests", &[])?;
    PROGRAMS.iter().try_for_each(|program| root.add_program(program))?;
    let images = Images::prepare(&target_dir()?)?;
    images.build(&["rogue"])?;
    root.add(&images.path(Arch::X86_64, "rogue"), "rogue")?;

    // The tests know the binary by its path.
    let built = output(&mut cargo("test --workspace --no-run --message-format json-render-diagnostics"))?;
    let built =
        built.split("\"executable\":\"").skip(1).filter_map(|rest| rest.split('"').next().map(PathBuf::from));
    let is_wanted = |path: &PathBuf| ["lagvisor", "end_to_end"].contains(&stem(path));
    let mut script = String::from("export LAGVISOR_TEST_ROGUE=/rogue; status=passed\n");
    for program in built.filter(is_wanted) {
        let name = program
            .to_str()
            .filter(|name| !name.contains('\''))
            .ok_or("the target folder has an odd name")?;
        root.add_program(name)?;
        root.add(&program, name)?;
        if program.parent().is_some_and(|folder| folder.ends_with("deps")) {
            // QEMU 7.2 crashes if its CPU 0 runs a KVM guest.
            script += &format!("/bin/taskset -c 1,2 '{name}' {FILTER} --color never || status=failed\n");
        }
    }
    script += "echo; echo tests $status";

    status("Booting", "Linux under QEMU, for the tests of KVM");
    let printed = root.boot(&root.pack("kvm_amd tun bridge veth sch_tbf", &script)?, 3)?;
    println!("{printed}");
    let passed = printed.lines().any(|line| line.trim() == "tests passed") && printed.contains("test kvm::");
    if passed { Ok(()) } else { Err("the tests of KVM failed under QEMU".into()) }
}

/// The name of a program that cargo has built, without its hash.
fn stem(program: &Path) -> &str {
    program.file_name().and_then(|name| name.to_str()?.split('-').next()).unwrap_or_default()
}
