//! The images' private sysroot: `core` and `alloc`, built from source.
//!
//! Cargo does not notice a changed sysroot, so the folder is named after all that goes into it.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use xshell::Shell;

use crate::cargo::{cross, rustc};
use crate::{Arch, Result, repository, rust_src, status};

/// Link-time optimisation needs the bitcode.
const FLAGS: &[&str] = &["-Cembed-bitcode=yes"];

/// The sysroot for this compiler, built in `cache` unless it is there.
pub fn get(sh: &Shell, cache: &Path) -> Result<PathBuf> {
    let sysroot = cache.join(format!("sysroot-{:016x}", fingerprint(sh)?));
    let lock = File::create(cache.join("lock"))?;
    lock.lock()?;
    if !sysroot.exists() {
        let scratch = cache.join("scratch");
        let _ = fs::remove_dir_all(&scratch);
        fs::rename(build(sh, &scratch)?, &sysroot)?;
        fs::remove_dir_all(scratch)?;
    }
    Ok(sysroot)
}

fn fingerprint(sh: &Shell) -> Result<u64> {
    let mut hasher = DefaultHasher::new();
    (rustc(sh).arg("-vV").read()?, FLAGS, Arch::ALL.map(Arch::rustflags)).hash(&mut hasher);
    Ok(hasher.finish())
}

fn build(sh: &Shell, scratch: &Path) -> Result<PathBuf> {
    let library = rust_src::get(sh, scratch)?;
    status("Building", "core and alloc for bare metal, once for this compiler");
    let _inside = sh.push_dir(repository().join("images/sysroot"));
    let build = cross(sh, "build", &Arch::ALL, FLAGS, scratch).arg("-Zbuild-std=core,alloc");
    if let Err(error) = build.env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", &library).run() {
        let fetch = format!("RUSTC_BOOTSTRAP=1 cargo fetch --manifest-path {:?}", library.join("Cargo.toml"));
        let advice =
            format!("To build offline, first get the crates of Rust's library too:\n\n    {fetch}\n");
        return Err(format!("cannot build core and alloc: {error}\n{advice}").into());
    }

    let sysroot = scratch.join("sysroot");
    for target in Arch::ALL.map(Arch::target) {
        let folder = sysroot.join("lib/rustlib").join(target).join("lib");
        fs::create_dir_all(&folder)?;
        for entry in fs::read_dir(scratch.join(target).join("release/deps"))? {
            let entry = entry?;
            if entry.path().extension().is_some_and(|extension| extension == "rlib") {
                fs::rename(entry.path(), folder.join(entry.file_name()))?;
            }
        }
    }
    Ok(sysroot)
}
