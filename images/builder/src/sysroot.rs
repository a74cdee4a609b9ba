//! The images' private sysroot: `core`, `alloc`, and the stand-in for `std` in `images/stand-ins/std`.
//!
//! Cargo does not notice a changed sysroot, so the folder is named after all that goes into it.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use crate::command::{cross_cargo, output, run, rustc, status};
use crate::{Arch, Result, repository, source};

/// Link-time optimisation needs the bitcode.
const FLAGS: &[&str] = &["-Cembed-bitcode=yes"];

/// The sysroot for this compiler, built in `cache` unless it is there.
pub fn get(cache: &Path) -> Result<PathBuf> {
    let shim = repository().join("images/stand-ins/std");
    let sysroot = cache.join(format!("sysroot-{:016x}", fingerprint(&shim)?));
    let lock = File::create(cache.join("lock"))?;
    lock.lock()?;
    if !sysroot.exists() {
        let scratch = cache.join("scratch");
        let _ = fs::remove_dir_all(&scratch);
        fs::rename(build(&shim, &scratch)?, &sysroot)?;
        fs::remove_dir_all(scratch)?;
    }
    Ok(sysroot)
}

fn fingerprint(shim: &Path) -> Result<u64> {
    let sources = fs::read_dir(shim.join("src"))?.map(|entry| fs::read(entry?.path()));
    let mut sources = sources.collect::<std::io::Result<Vec<_>>>()?;
    sources.sort();
    let mut hasher = DefaultHasher::new();
    (output(rustc().arg("-vV"))?, sources, FLAGS, Arch::ALL.map(Arch::rustflags)).hash(&mut hasher);
    Ok(hasher.finish())
}

fn build(shim: &Path, scratch: &Path) -> Result<PathBuf> {
    let library = source::get(scratch)?;
    status("Building", "core and alloc for bare metal, once for this compiler");
    run(cross_cargo("build", FLAGS)
        .current_dir(shim)
        .args(["-Zbuild-std=core,alloc", "--target-dir"])
        .arg(scratch)
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library))?;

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
