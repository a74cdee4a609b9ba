//! Finds or gets rust-src, the source of `core` and `alloc`: s390x has no prebuilt ones for bare metal.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;
use crate::command::{output, run, rustc, status};

const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// The folder of the library's workspace. A copy that rustup cannot supply goes in `scratch`.
pub fn get(scratch: &Path) -> Result<PathBuf> {
    let find =
        |prefix: &Path| Some(prefix.join(LIBRARY)).filter(|library| library.join("Cargo.lock").exists());
    let toolchain = PathBuf::from(output(rustc().args(["--print", "sysroot"]))?);
    if let Some(library) = find(&toolchain) {
        return Ok(library);
    }

    status("Installing", "rust-src");
    let _ = run(Command::new("rustup").args(["component", "add", "rust-src"]));
    if let Some(library) = find(&toolchain) {
        return Ok(library);
    }

    // Where rustup is absent or cannot download, conda-forge has the same files.
    let version = output(rustc().arg("--version"))?;
    let package = format!("rust-src={}", version.split(' ').nth(1).unwrap_or_default());
    let prefix = scratch.join("rust-src");
    let options =
        ["create", "--quiet", "--yes", "--no-deps", "--override-channels", "--channel", "conda-forge"];
    let _ = run(Command::new("micromamba").args(options).arg("--prefix").arg(&prefix).arg(package));
    let advice = "the bare-metal images need rust-src. Install it with\n\n    rustup component add rust-src\n\n\
                  or build the simulator alone, with --no-default-features";
    Ok(find(&prefix).ok_or(advice)?)
}
