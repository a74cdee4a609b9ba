//! Builds for a browser what is meant to run in one.

use lagvisor_images::Result;
use xshell::{Shell, cmd};

use crate::shell::target_dir;

const TARGET: &str = "wasm32-unknown-unknown";

/// All of the lab but `launch` and the program.
const CRATES: &[&str] = &[
    "analysis",
    "base",
    "cli",
    "experiment",
    "import",
    "report",
    "scenario",
    "script",
    "sim",
    "trace",
    "views",
];

pub fn build(sh: &Shell) -> Result {
    // In a folder of its own, since it is not optimised and the other builds are.
    let folder = target_dir()?.join("wasm");
    let mut build = cmd!(sh, "cargo build --locked --target {TARGET} --target-dir {folder}")
        .args(["--config", "profile.dev.opt-level=0"])
        .args(CRATES.iter().map(|name| format!("--package=lagvisor-{name}")));
    if !sh.path_exists(cmd!(sh, "rustc --print target-libdir --target {TARGET}").read()?) {
        // rust-src, which the images need anyway, makes up for a target that is not installed.
        build = build.arg("-Zbuild-std=std,panic_abort").env("RUSTC_BOOTSTRAP", "1");
    }
    Ok(build.run()?)
}
