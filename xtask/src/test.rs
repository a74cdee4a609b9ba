//! `cargo xtask test`: every check and test, the quickest to fail first.

use lagvisor_images::{Arch, Images, Result, run};

use crate::cargo::{cargo, target_dir};
use crate::tools::Manager;
use crate::{Job, kvm, lagvisor, tools};

pub const STAGES: &[Job] = &[
    Job { name: "format", about: "rustfmt", run: format },
    Job { name: "lint", about: "clippy, with warnings denied", run: lint },
    Job { name: "tests", about: "unit, property and end-to-end tests", run: tests },
    Job { name: "package", about: "lagvisor-sched builds as it would be published", run: package },
];

fn format() -> Result {
    let check = |manifest| run(cargo("fmt --all --check --manifest-path").arg(manifest));
    ["Cargo.toml", "images/Cargo.toml", "images/std/Cargo.toml", "fuzz/Cargo.toml"]
        .into_iter()
        .try_for_each(check)
}

fn lint() -> Result {
    const STRICT: [&str; 3] = ["--", "-D", "warnings"];
    run(Images::prepare(&target_dir()?)?.cargo("clippy").arg("--locked").args(STRICT))?;
    run(cargo("clippy --manifest-path images/std/Cargo.toml --target-dir").arg(target_dir()?).args(STRICT))?;
    let fuzz = "clippy --manifest-path fuzz/Cargo.toml --no-default-features --target-dir";
    run(cargo(fuzz).arg(target_dir()?).args(STRICT))?;
    lagvisor::first_images()?;
    run(cargo("clippy --locked --workspace --all-targets").args(STRICT))?;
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

fn package() -> Result {
    run(&mut cargo("package --package lagvisor-sched --allow-dirty"))
}
