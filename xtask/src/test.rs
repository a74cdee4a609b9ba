//! `cargo xtask test`: every check and test, the quickest to fail first.

use lagvisor_images::{Arch, Result};
use xshell::{Shell, cmd};

use crate::job::Job;
use crate::shell::{images, target_dir};
use crate::{kvm, lagvisor, linux_guests, page, perfetto, qemu10, site, tools};

pub const STAGES: &[Job] = &[
    Job::new("format", "rustfmt", format),
    Job::new("lint", "clippy, with warnings denied", lint),
    Job::new("tests", "unit, property and end-to-end tests", tests),
    Job::new("qemu10", "boots and streams on Debian 13's QEMU", qemu10::short),
    Job::new("qemu10-full", "the end-to-end tests, and VMs of 1 to 64 vCPUs, on that QEMU", qemu10::full)
        .only_by_name(),
    Job::new(
        "linux-guests",
        "a file from x86_64 Linux to s390x Linux, over `serve`",
        linux_guests::tests::short,
    ),
    Job::new(
        "linux-guests-full",
        "Linux guests that differ, pause, reboot and lose their back end",
        linux_guests::tests::full,
    )
    .only_by_name(),
    Job::new(
        "page",
        "the page's script: prettier, eslint, tsc, and tests in Chromium and Firefox",
        page::test,
    ),
    Job::new("perfetto", "`--perfetto` and `--trace`, in Perfetto's own trace processor", perfetto::test),
    Job::new("site", "the playground: an unoptimised build, its linters, and tests in Chromium", site::test),
    Job::new(
        "site-full",
        "the playground as it is published, with every lesson and scenario",
        site::test_fully,
    )
    .only_by_name(),
    Job::new("loom", "the scheduler's races, in every interleaving", loom),
    Job::new("package", "lagvisor-sched builds as it would be published", package),
];

fn format(sh: &Shell) -> Result {
    for manifest in ["Cargo.toml", "images/Cargo.toml", "fuzz/Cargo.toml"] {
        cmd!(sh, "cargo fmt --all --check --manifest-path {manifest}").run()?;
    }
    Ok(())
}

fn lint(sh: &Shell) -> Result {
    check_fetch(sh)?;
    let (target, strict) = (target_dir()?, ["--", "-D", "warnings"]);
    images(sh)?.cargo("clippy").arg("--locked").args(strict).run()?;
    images(sh)?.cargo_for_init("clippy").arg("--locked").args(strict).run()?;
    let fuzz = "fuzz/Cargo.toml";
    cmd!(sh, "cargo clippy --manifest-path {fuzz} --no-default-features --target-dir {target} {strict...}")
        .run()?;
    lagvisor::first_images(sh)?;
    cmd!(sh, "cargo clippy --locked --workspace --all-targets --keep-going {strict...}").run()?;
    cmd!(sh, "cargo clippy --workspace --no-default-features {strict...}").run()?;
    Ok(())
}

/// `cargo fetch` reads only the main lock file, so an offline build needs the images' crates to be in it.
fn check_fetch(sh: &Shell) -> Result {
    let (main, images) = (sh.read_file("Cargo.lock")?, sh.read_file("images/Cargo.lock")?);
    for package in images.split("[[package]]") {
        if let Some((name_and_version, _)) = package.split_once("source = ")
            && !main.contains(name_and_version)
        {
            return Err(format!(
                "Cargo.lock lacks a crate of the images: see images/README.md{name_and_version}"
            )
            .into());
        }
    }
    Ok(())
}

fn tests(sh: &Shell) -> Result {
    tools::qemu(sh, &Arch::ALL)?;
    tools::require(sh, "tshark")?;
    let test = cmd!(sh, "cargo test --workspace --no-fail-fast");
    if kvm::needs_qemu(sh)? {
        test.args(["--", "--skip", kvm::FILTER]).run()?;
        kvm::test_under_qemu(sh)
    } else {
        Ok(test.run()?)
    }
}

fn loom(sh: &Shell) -> Result {
    // In a folder of its own, since other flags would have cargo build everything again, each time.
    let (target, _flags) = (target_dir()?.join("loom"), sh.push_env("RUSTFLAGS", "--cfg loom"));
    cmd!(sh, "cargo clippy --package lagvisor-sched --test loom --target-dir {target} -- -D warnings")
        .run()?;
    cmd!(sh, "cargo test --package lagvisor-sched --test loom --target-dir {target}").run()?;
    Ok(())
}

fn package(sh: &Shell) -> Result {
    Ok(cmd!(sh, "cargo package --package lagvisor-sched --allow-dirty").run()?)
}
