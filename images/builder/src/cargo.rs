//! The commands that compile for bare metal.

use std::env;
use std::path::Path;

use xshell::{Cmd, Shell, cmd};

use crate::Arch;

/// The beginnings of the variables through which a cargo that called us would pass on its own settings.
const INHERITED: [&str; 6] = [
    "CARGO_ENCODED_RUSTFLAGS",
    "CARGO_INCREMENTAL",
    "CARGO_PROFILE_",
    "CLIPPY_",
    "RUSTC_WORKSPACE_WRAPPER",
    "RUSTFLAGS",
];

/// The compiler that is building us.
pub fn rustc(sh: &Shell) -> Cmd<'_> {
    sh.cmd(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()))
}

/// `cargo SUBCOMMAND` for the bare-metal targets of `arches`, with all its files in `folder`.
pub fn cross<'a>(
    sh: &'a Shell,
    subcommand: &str,
    arches: &[Arch],
    rustflags: &[&str],
    folder: &Path,
) -> Cmd<'a> {
    let program = env::var_os("CARGO").unwrap_or_else(|| "cargo".into());
    let mut cargo = cmd!(sh, "{program} {subcommand} --release --target-dir {folder}").quiet();
    // A `build.build-dir` in the user's settings would be the calling cargo's, which holds its lock.
    cargo = cargo.env("CARGO_BUILD_BUILD_DIR", folder);
    for arch in arches {
        let flags =
            format!("target.{}.rustflags={:?}", arch.target(), [rustflags, arch.rustflags()].concat());
        cargo = cargo.args(["--target", arch.target(), "--config", &flags]);
    }
    for (name, _) in env::vars_os() {
        if INHERITED.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo = cargo.env_remove(name);
        }
    }
    cargo
}
