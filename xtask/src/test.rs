//! `cargo xtask test`: every check and test, the quickest to fail first.

use lagvisor_images::{Arch, Images, Result, run};

use crate::cargo::{cargo, target_dir};
use crate::{Job, lagvisor, tools};

pub const STAGES: &[Job] = &[
    Job { name: "format", about: "rustfmt", run: format },
    Job { name: "lint", about: "clippy, with warnings denied", run: lint },
    Job { name: "tests", about: "unit, property and end-to-end tests", run: tests },
    Job { name: "package", about: "lagvisor-sched builds as it would be published", run: package },
];

fn format() -> Result {
    let check = |manifest| run(cargo("fmt --all --check --manifest-path").arg(manifest));
    ["Cargo.toml", "images/Cargo.toml", "images/std/Cargo.toml"].into_iter().try_for_each(check)
}

fn lint() -> Result {
    const STRICT: [&str; 3] = ["--", "-D", "warnings"];
    run(Images::prepare(&target_dir()?)?.cargo("clippy").arg("--locked").args(STRICT))?;
    run(cargo("clippy --manifest-path images/std/Cargo.toml --target-dir").arg(target_dir()?).args(STRICT))?;
    lagvisor::first_images()?;
    run(cargo("clippy --locked --workspace --all-targets").args(STRICT))?;
    run(cargo("clippy --workspace --no-default-features").args(STRICT))
}

fn tests() -> Result {
    tools::qemu(&Arch::ALL)?;
    run(&mut cargo("test --workspace --no-fail-fast"))
}

fn package() -> Result {
    run(&mut cargo("package --package lagvisor-sched --allow-dirty"))
}
