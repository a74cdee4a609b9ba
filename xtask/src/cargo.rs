//! Cargo, run in the repository's main workspace.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use lagvisor_images::{Result, repository};

/// `cargo LINE`, where the line is split at spaces.
pub fn cargo(line: &str) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args(line.split_whitespace()).current_dir(repository());
    // `cargo run` describes xtask's package to it. A build script that watches one of these would run again.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Where cargo builds: this program is `debug/xtask` there.
pub fn target_dir() -> Result<PathBuf> {
    Ok(env::current_exe()?.ancestors().nth(2).ok_or("xtask is not in a target folder")?.to_owned())
}
