//! Builds the `lagvisor` binary, and hands a command line over to it.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use lagvisor_images::{Arch, Result, status};
use xshell::{Shell, cmd};

use crate::shell::{images, target_dir};
use crate::tools;

/// Brings the optimised binary up to date, and says where it is.
pub fn build(sh: &Shell) -> Result<PathBuf> {
    first_images(sh)?;
    cmd!(sh, "cargo build --release --package lagvisor").quiet().run()?;
    Ok(target_dir()?.join("release/lagvisor"))
}

/// Likewise the binary that the tests use, so that nothing is built twice.
pub fn build_for_tests(sh: &Shell) -> Result<PathBuf> {
    cmd!(sh, "cargo test --workspace --no-run --quiet").run()?;
    Ok(target_dir()?.join("debug/lagvisor"))
}

/// Builds the images if there are none yet. The build script would, but cargo hides its progress.
pub fn first_images(sh: &Shell) -> Result {
    let images = images(sh)?;
    if images.sources().is_err() {
        status("Building", "the hypervisor and its guest. The first build takes a few minutes");
        images.build_embedded()?;
    }
    Ok(())
}

/// Becomes `lagvisor ARGUMENTS`, so that signals and the exit status are its own. Returns only on failure.
pub fn exec(sh: &Shell, arguments: &[OsString]) -> Result {
    tools::qemu(sh, emulated(arguments).as_slice())?;
    Err(Command::new(build(sh)?).env("LAGVISOR_COMMAND", "cargo xtask").args(arguments).exec().into())
}

/// The architecture that a command line will need QEMU for. `lagvisor` itself judges the line.
fn emulated(arguments: &[OsString]) -> Option<Arch> {
    let words: Vec<&str> =
        arguments.iter().filter_map(|word| word.to_str()).flat_map(|word| word.splitn(2, '=')).collect();
    let option = |name| words.windows(2).rfind(|pair| pair[0] == name).map(|pair| pair[1]);
    let implied = words.first() == Some(&"run") || option("--arch").or(option("--clock")).is_some();
    let help = words.iter().any(|word| ["--help", "-h"].contains(word));
    let is_emulated = option("--platform").map_or(implied, |platform| ["qemu", "linux"].contains(&platform));
    let needed = !help && (is_emulated || option("--kernel").is_some());
    Arch::ALL.into_iter().find(|arch| needed && arch.name() == option("--arch").unwrap_or("x86_64"))
}
