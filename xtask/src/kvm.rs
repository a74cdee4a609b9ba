//! The tests of the KVM platform: on `/dev/kvm` where that works, and otherwise in Linux under QEMU.

use std::fs::File;
use std::path::Path;

use lagvisor_images::{Arch, Result, status};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::linux::Initramfs;
use crate::shell::images;
use crate::tools;

/// The tests that need KVM have this in their paths.
pub const FILTER: &str = "kvm::";

/// The programs that they run.
const PROGRAMS: [&str; 8] = ["bash", "ip", "tc", "ping", "prlimit", "setpriv", "taskset", "unshare"];

/// Gets the programs that the tests need, and says whether they must run under QEMU.
pub fn needs_qemu(sh: &Shell) -> Result<bool> {
    if !cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        status("Skipped", "the tests of KVM: only Linux on x86_64 has that platform");
        return Ok(false);
    }
    PROGRAMS.iter().try_for_each(|program| tools::require(sh, program))?;
    Ok(File::options().read(true).write(true).open("/dev/kvm").is_err())
}

/// Runs them on KVM inside QEMU's emulator, which needs no privilege at all.
pub fn test_under_qemu(sh: &Shell) -> Result {
    let (root, images) = (Initramfs::new(sh, "kvm-tests", &PROGRAMS)?, images(sh)?);
    images.build(&["rogue"])?;
    root.add(&images.path(Arch::X86_64, "rogue"), "rogue")?;

    let mut script = String::from("export LAGVISOR_TEST_ROGUE=/rogue; status=passed\n");
    let built =
        cmd!(sh, "cargo test --workspace --no-run --message-format json-render-diagnostics").read()?;
    for message in built.lines() {
        let message: Value = message.parse()?;
        let (target, Some(program)) = (&message["target"]["name"], message["executable"].as_str()) else {
            continue;
        };
        // The tests know the binary by its path, so both keep theirs.
        if target == "lagvisor" || target == "end-to-end" {
            root.add_with_libraries(program.as_ref(), program)?;
        }
        if target == "end-to-end" {
            let mock = Path::new(program).with_file_name("liblagvisor_mock_host.so");
            root.add(&mock, &mock.to_string_lossy())?;
            let program = program.replace('\'', r"'\''");
            // QEMU 7.2 crashes if its CPU 0 runs a KVM guest.
            script += &format!("/bin/taskset -c 1,2 '{program}' {FILTER} --color never || status=failed\n");
        }
    }
    script += "echo; echo tests $status";

    status("Booting", "Linux under QEMU, for the tests of KVM");
    let printed = root.pack("kvm_amd tun bridge veth sch_tbf", &script)?.boot(3)?;
    println!("{printed}");
    let passed = printed.lines().any(|line| line.trim() == "tests passed") && printed.contains("test kvm::");
    if passed { Ok(()) } else { Err("the tests of KVM failed under QEMU".into()) }
}
