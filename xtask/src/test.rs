//! `cargo xtask test`: every check and test, the quickest to fail first.

use lagvisor_images::{Arch, Result, run};

use crate::cargo::cargo;
use crate::{Job, tools};

pub const STAGES: &[Job] = &[
    Job { name: "format", about: "rustfmt", run: format },
    Job { name: "lint", about: "clippy, with warnings denied", run: lint },
    Job { name: "tests", about: "unit, property and end-to-end tests", run: tests },
    Job { name: "package", about: "lagvisor-sched builds as it would be published", run: package },
];

fn format() -> Result {
    run(&mut cargo("fmt --all --check"))
}

fn lint() -> Result {
    run(&mut cargo("clippy --workspace --all-targets -- -D warnings"))
}

fn tests() -> Result {
    tools::qemu(&Arch::ALL)?;
    run(&mut cargo("test --workspace --no-fail-fast"))
}

fn package() -> Result {
    run(&mut cargo("package --package lagvisor-sched --allow-dirty"))
}
