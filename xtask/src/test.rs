//! `cargo xtask test`: every check and test, the quickest to fail first.

use std::process::Command;

use lagvisor_images::{Arch, Images, Result, run};

use crate::cargo::{cargo, target_dir};
use crate::tools::Manager;
use crate::{Job, kvm, lagvisor, page, tools};

pub const STAGES: &[Job] = &[
    Job { name: "format", about: "rustfmt", run: format },
    Job { name: "lint", about: "clippy, with warnings denied", run: lint },
    Job { name: "tests", about: "unit, property and end-to-end tests", run: tests },
    Job {
        name: "page",
        about: "the page's script: prettier, eslint, tsc, and tests in Chromium",
        run: page::test,
    },
    Job { name: "loom", about: "the scheduler's races, in every interleaving", run: loom },
    Job { name: "package", about: "lagvisor-sched builds as it would be published", run: package },
];

const STRICT: [&str; 3] = ["--", "-D", "warnings"];

fn format() -> Result {
    let check = |manifest| run(cargo("fmt --all --check --manifest-path").arg(manifest));
    ["Cargo.toml", "images/Cargo.toml", "images/stand-ins/std/Cargo.toml", "fuzz/Cargo.toml"]
        .into_iter()
        .try_for_each(check)
}

fn lint() -> Result {
    run(Images::prepare(&target_dir()?)?.cargo("clippy").arg("--locked").args(STRICT))?;
    run(cargo("clippy --manifest-path images/stand-ins/std/Cargo.toml --target-dir").arg(target_dir()?).args(STRICT))?;
    let fuzz = "clippy --manifest-path fuzz/Cargo.toml --no-default-features --target-dir";
    run(cargo(fuzz).arg(target_dir()?).args(STRICT))?;
    lagvisor::first_images()?;
    run(cargo("clippy --locked --workspace --all-targets --keep-going").args(STRICT))?;
    run(cargo("clippy --workspace --no-default-features").args(STRICT))
}

fn tests() -> Result {
    tools::qemu(&Arch::ALL)?;
    tools::require("tshark", |manager| match manager {
        Manager::Apt => "tshark",
        Manager::Dnf => "wireshark-cli",
        Manager::Homebrew => "wireshark",
    })?;
    let mut test = cargo("test --workspace --no-fail-fast");
    if kvm::prepare()? {
        run(test.args(["--", "--skip", kvm::FILTER])).and_then(|()| kvm::test_under_qemu())
    } else {
        run(&mut test)
    }
}

fn loom() -> Result {
    let with_loom = |subcommand: &str| -> Result<Command> {
        let mut cargo = cargo(&format!("{subcommand} --package lagvisor-sched --test loom"));
        // In a folder of its own, since other flags would have cargo build everything again, each time.
        cargo.env("RUSTFLAGS", "--cfg loom").arg("--target-dir").arg(target_dir()?.join("loom"));
        Ok(cargo)
    };
    run(with_loom("clippy")?.args(STRICT))?;
    run(&mut with_loom("test")?)
}

fn package() -> Result {
    run(&mut cargo("package --package lagvisor-sched --allow-dirty"))
}
