//! The shell in which xtask runs every program, and the folders that cargo builds in.

use std::env;
use std::path::PathBuf;

use lagvisor_images::{Images, Result, repository};
use serde_json::Value;
use xshell::{Shell, cmd};

/// A shell at the root of the repository. Call this before starting any thread.
pub fn start() -> Result<Shell> {
    let sh = Shell::new()?;
    sh.change_dir(repository());
    // `cargo run` describes xtask's package in these. A build script that watches one would run again.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            // SAFETY: the process has one thread.
            #[allow(unsafe_code)]
            unsafe {
                env::remove_var(name);
            }
        }
    }
    // Debian leaves these out of the path for all but root.
    let mut path = env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin:/sbin");
    sh.set_var("PATH", path);
    Ok(sh)
}

/// Where cargo puts what it has built: this program is `debug/xtask` there.
pub fn target_dir() -> Result<PathBuf> {
    Ok(env::current_exe()?.ancestors().nth(2).ok_or("xtask is not in a target folder")?.to_owned())
}

/// The images, in the folder that the build script uses too: cargo's `build.build-dir`, or else `target`.
pub fn images(sh: &Shell) -> Result<Images> {
    let metadata: Value = cmd!(sh, "cargo metadata --no-deps --format-version 1").read()?.parse()?;
    Images::prepare(metadata["build_directory"].as_str().ok_or("cargo names no build folder")?.as_ref())
}
