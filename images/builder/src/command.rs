//! Runs other programs, and says which one failed.

use std::env;
use std::process::{Command, Stdio};

use crate::{Arch, Result};

/// Tells the user what is happening, in the style of cargo's own lines.
pub fn status(verb: &str, what: &str) {
    eprintln!("{verb:>12} {what}");
}

/// Runs `command`, which must succeed. What it prints goes to standard error: standard output is a
/// report's, or a build script's.
pub fn run(command: &mut Command) -> Result {
    output(command.stdout(std::io::stderr())).map(drop)
}

/// Runs `command`, which must succeed, and returns its standard output.
pub fn output(command: &mut Command) -> Result<String> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    let output = command.stdin(Stdio::inherit()).stderr(Stdio::inherit()).output();
    match output.map_err(|error| format!("cannot run `{line}`: {error}"))? {
        output if output.status.success() => Ok(String::from_utf8(output.stdout)?.trim().to_owned()),
        output => Err(format!("`{line}` failed ({})", output.status).into()),
    }
}

/// The compiler that is building us.
pub fn rustc() -> Command {
    Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()))
}

/// `cargo SUBCOMMAND` for every bare-metal target, free of the settings of a cargo that may have called us.
pub fn cross_cargo(subcommand: &str, rustflags: &[&str]) -> Command {
    const INHERITED: [&str; 7] = [
        "CARGO_BUILD_BUILD_DIR",
        "CARGO_ENCODED_RUSTFLAGS",
        "CARGO_INCREMENTAL",
        "CARGO_PROFILE_",
        "CLIPPY_",
        "RUSTC_WORKSPACE_WRAPPER",
        "RUSTFLAGS",
    ];
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args([subcommand, "--release"]);
    for arch in Arch::ALL {
        let flags =
            format!("target.{}.rustflags={:?}", arch.target(), [rustflags, arch.rustflags()].concat());
        cargo.args(["--target", arch.target(), "--config", &flags]);
    }
    for (name, _) in env::vars_os() {
        if INHERITED.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo
}
