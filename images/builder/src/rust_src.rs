//! Finds or gets rust-src, the source of `core` and `alloc`: s390x has no prebuilt ones for bare metal.

use std::path::{Path, PathBuf};

use xshell::{Shell, cmd};

use crate::cargo::rustc;
use crate::{Result, status};

const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// The folder of the library's workspace. A copy that rustup cannot supply goes in `scratch`.
pub fn get(sh: &Shell, scratch: &Path) -> Result<PathBuf> {
    let find =
        |prefix: &Path| Some(prefix.join(LIBRARY)).filter(|library| library.join("Cargo.lock").exists());
    let toolchain = PathBuf::from(rustc(sh).args(["--print", "sysroot"]).read()?);
    if let Some(library) = find(&toolchain) {
        return Ok(library);
    }

    status("Installing", "rust-src");
    let _ = cmd!(sh, "rustup component add rust-src").read();
    if let Some(library) = find(&toolchain) {
        return Ok(library);
    }

    // Where rustup is absent or cannot download, conda-forge has the same files.
    let version = rustc(sh).arg("--version").read()?;
    let package = format!("rust-src={}", version.split(' ').nth(1).unwrap_or_default());
    let prefix = scratch.join("rust-src");
    let create = cmd!(sh, "micromamba create --quiet --yes --no-deps --prefix {prefix} {package}");
    let _ = create.args(["--override-channels", "--channel", "conda-forge"]).read();
    let advice = "the bare-metal images need rust-src. Install it with\n\n    rustup component add rust-src\n\n\
                  or build the simulator alone, with --no-default-features";
    Ok(find(&prefix).ok_or(advice)?)
}
