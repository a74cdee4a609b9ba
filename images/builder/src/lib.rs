//! Builds the bare-metal images, for `lab/launch/build.rs` and for `cargo xtask`.
//!
//! Both run the same cargo command in the same folder, so whichever comes second finds the work done.

mod arch;
mod command;
mod source;
mod sysroot;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

pub use arch::Arch;
pub use command::{output, run, status};

/// A failure, in words for the user.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The images that the `lagvisor` binary embeds, for each architecture.
pub const EMBEDDED: [&str; 2] = ["host", "guest"];

/// The root of the repository. Cargo rebuilds nothing when a checkout is moved or copied, so where it
/// says that we are now counts for more than where we were compiled.
pub fn repository() -> &'static Path {
    static ROOT: LazyLock<PathBuf> = LazyLock::new(|| {
        let packages = [env::var_os("CARGO_MANIFEST_DIR"), Some(env!("CARGO_MANIFEST_DIR").into())];
        let mut folders = packages.iter().flatten().flat_map(|package| Path::new(package).ancestors());
        folders.find(|folder| folder.join("images/builder").is_dir()).expect("the sources exist").to_owned()
    });
    &ROOT
}

/// The images' workspace, ready to build.
pub struct Images {
    sysroot: PathBuf,
    target_dir: PathBuf,
}

impl Images {
    /// Makes the sysroot if this compiler has none yet. The images will be built under `target_dir`.
    pub fn prepare(target_dir: &Path) -> Result<Self> {
        let target_dir = target_dir.join("images");
        Ok(Self { sysroot: sysroot::get(&cache(&target_dir)?)?, target_dir })
    }

    /// `cargo SUBCOMMAND` in the workspace, for every architecture.
    pub fn cargo(&self, subcommand: &str) -> Command {
        let sysroot = format!("--sysroot={}", self.sysroot.display());
        let mut cargo = command::cross_cargo(subcommand, &[&sysroot]);
        cargo.current_dir(repository().join("images")).arg("--target-dir").arg(&self.target_dir);
        cargo
    }

    /// Brings the images called `names` up to date.
    pub fn build(&self, names: &[&str]) -> Result {
        run(self.cargo("build").args(names.iter().flat_map(|name| ["--bin", name])))
    }

    /// Where an image is, once built.
    pub fn path(&self, arch: Arch, name: &str) -> PathBuf {
        self.target_dir.join(arch.target()).join("release").join(name)
    }

    /// Every file that went into the embedded images: what cargo read, and the manifests above it.
    pub fn sources(&self) -> Result<BTreeSet<PathBuf>> {
        let mut sources =
            BTreeSet::from(["images/Cargo.lock", "images/stand-ins/std/src"].map(|path| repository().join(path)));
        for (arch, name) in Arch::ALL.into_iter().flat_map(|arch| EMBEDDED.map(|name| (arch, name))) {
            let rule = fs::read_to_string(self.path(arch, name).with_extension("d"))?.replace("\\ ", "\0");
            for file in rule.split_whitespace().skip(1).map(|file| PathBuf::from(file.replace('\0', " "))) {
                let folders = file.ancestors().filter(|folder| folder.starts_with(repository()));
                sources.extend(folders.map(|folder| folder.join("Cargo.toml")).filter(|path| path.exists()));
                sources.insert(file);
            }
        }
        Ok(sources)
    }
}

/// Where to keep what depends on the compiler alone, so that it outlives `cargo clean` and `cargo install`.
fn cache(fallback: &Path) -> Result<PathBuf> {
    let home = || Some(env::home_dir()?.join(".cache"));
    let shared =
        env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute()).or_else(home);
    let mut folders = shared.map(|path| path.join("lagvisor")).into_iter().chain([fallback.to_owned()]);
    let writable = |folder: &PathBuf| {
        fs::create_dir_all(folder).is_ok() && fs::File::create(folder.join("lock")).is_ok()
    };
    Ok(folders.find(writable).ok_or_else(|| format!("cannot write to {}", fallback.display()))?)
}
