//! The end-to-end tests on Debian 13's QEMU 10, whichever QEMU this machine has installed.

use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use lagvisor_images::{Arch, Result, cache, debian};
use xshell::{PushEnv, Shell, cmd};

use crate::job::Skipped;
use crate::shell::target_dir;
use crate::{kvm, tools};

/// Runs the unpacked program of the script's own name, with Debian 13's libraries, modules and firmware.
const WRAPPER: &str = r#"#!/bin/sh
root=${0%/*}/..
lib=$(echo "$root"/usr/lib/*-linux-gnu)
export QEMU_MODULE_DIR="$lib/qemu"
exec "$lib"/ld-linux-*.so.? --library-path "$lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
    "$root/usr/bin/${0##*/}" -L "$root/usr/share/qemu" -L "$root/usr/share/seabios" "$@"
"#;

/// The part that takes seconds.
pub fn short(sh: &Shell) -> Result {
    let _path = put_on_path(sh)?;
    run_tests(sh, "qemu::sizes::", &[])?;
    run_tests(sh, "qemu::runs::stream_moves_verified_bytes", &[])
}

pub fn full(sh: &Shell) -> Result {
    let _path = put_on_path(sh)?;
    tools::require(sh, "tshark")?;
    let usual = run_tests(sh, "", &["--skip", kvm::FILTER]);
    run_tests(sh, "qemu::sizes::", &["--ignored"]).and(usual)
}

/// Runs the end-to-end tests whose names contain `filter`. There must be some.
fn run_tests(sh: &Shell, filter: &str, options: &[&str]) -> Result {
    let tests = || cmd!(sh, "cargo test --quiet --workspace --test end-to-end -- {filter} {options...}");
    if !tests().arg("--list").read()?.contains(": test") {
        return Err(format!("no test is called {filter}").into());
    }
    Ok(tests().run()?)
}

/// Makes `qemu-system-ARCH` mean Debian 13's, for as long as the result is kept.
fn put_on_path(sh: &Shell) -> Result<PushEnv<'_>> {
    let root = cache(&target_dir()?)?.join("debian-13-qemu");
    debian::programs(&root, "trixie", &["qemu-system-x86", "qemu-system-s390x"])
        .map_err(|why| Skipped(format!("cannot get Debian 13's QEMU: {why}")))?;
    let wrappers = root.join("wrappers");
    for arch in Arch::ALL {
        let wrapper = wrappers.join(format!("qemu-system-{}", arch.name()));
        if sh.read_file(&wrapper).ok().as_deref() != Some(WRAPPER) {
            sh.write_file(&wrapper, WRAPPER)?;
            fs::set_permissions(&wrapper, Permissions::from_mode(0o755))?;
        }
        cmd!(sh, "{wrapper} --version").run()?;
    }
    let path = sh.var_os("PATH").unwrap_or_default();
    Ok(sh.push_env("PATH", env::join_paths([wrappers].into_iter().chain(env::split_paths(&path)))?))
}
