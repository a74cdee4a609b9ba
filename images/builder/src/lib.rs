//! Builds the images, for `lab/launch/build.rs` and for `cargo xtask`, and gets those that are Debian's.
//!
//! Both run the same cargo command in the same folder, so whichever comes second finds the work done.

mod arch;
mod cargo;
pub mod debian;
mod rust_src;
mod sysroot;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

pub use arch::Arch;
use xshell::{Cmd, Shell};

/// A failure, in words for the user.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The images that the `lagvisor` binary embeds, for each architecture.
const EMBEDDED: [&str; 2] = ["host", "guest"];

/// The one that it embeds for x86_64 alone.
const LINUX_INIT: &str = "linux-init";

/// The architecture and name of each.
pub fn embedded() -> impl Iterator<Item = (Arch, &'static str)> {
    let bare = Arch::ALL.into_iter().flat_map(|arch| EMBEDDED.map(|name| (arch, name)));
    bare.chain([(Arch::X86_64, LINUX_INIT)])
}

/// Tells the user what is happening, in the style of cargo's own lines.
pub fn status(verb: &str, what: &str) {
    eprintln!("{verb:>12} {what}");
}

/// The root of the repository. Cargo rebuilds nothing when a checkout is moved or copied, so the path that it
/// gives at run time comes before the one that was compiled in.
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
    sh: Shell,
    sysroot: PathBuf,
    target_dir: PathBuf,
}

impl Images {
    /// Makes the sysroot if this compiler has none yet. The images will be built under `target_dir`.
    pub fn prepare(target_dir: &Path) -> Result<Self> {
        let target_dir = target_dir.join("images");
        let sh = Shell::new()?;
        sh.change_dir(repository().join("images"));
        Ok(Self { sysroot: sysroot::get(&sh, &cache(&target_dir)?)?, sh, target_dir })
    }

    /// `cargo SUBCOMMAND` for the bare-metal images, on every architecture.
    pub fn cargo(&self, subcommand: &str) -> Cmd<'_> {
        self.cross(subcommand, &Arch::ALL).args(["--workspace", "--exclude", "lagvisor-linux-init"])
    }

    /// `cargo SUBCOMMAND` for Linux's init.
    pub fn cargo_for_init(&self, subcommand: &str) -> Cmd<'_> {
        self.cross(subcommand, &[Arch::X86_64]).args(["--workspace", "--bin", LINUX_INIT])
    }

    fn cross(&self, subcommand: &str, arches: &[Arch]) -> Cmd<'_> {
        let sysroot = format!("--sysroot={}", self.sysroot.display());
        cargo::cross(&self.sh, subcommand, arches, &[&sysroot], &self.target_dir)
    }

    /// Brings every embedded image up to date.
    pub fn build_embedded(&self) -> Result {
        self.build(&EMBEDDED)?;
        Ok(self.cargo_for_init("build").run()?)
    }

    /// Brings the images called `names` up to date.
    pub fn build(&self, names: &[&str]) -> Result {
        Ok(self.cargo("build").args(names.iter().flat_map(|name| ["--bin", name])).run()?)
    }

    /// Where an image is, once built.
    pub fn path(&self, arch: Arch, name: &str) -> PathBuf {
        self.target_dir.join(arch.target()).join("release").join(name)
    }

    /// Every file that went into the embedded images: what cargo read, and the manifests above it.
    pub fn sources(&self) -> Result<BTreeSet<PathBuf>> {
        let mut sources = BTreeSet::from([repository().join("images/Cargo.lock")]);
        for (arch, name) in embedded() {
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

/// Where to keep what does not depend on the checkout, so that it outlives `cargo clean` and `cargo install`.
pub fn user_cache() -> Option<PathBuf> {
    let home = || Some(env::home_dir()?.join(".cache"));
    let shared = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(shared.or_else(home)?.join("lagvisor")).filter(|folder| is_writable(folder))
}

/// That folder, or else `fallback`.
pub fn cache(fallback: &Path) -> Result<PathBuf> {
    let folder = user_cache().or_else(|| is_writable(fallback).then(|| fallback.to_owned()));
    Ok(folder.ok_or_else(|| format!("cannot write to {}", fallback.display()))?)
}

fn is_writable(folder: &Path) -> bool {
    fs::create_dir_all(folder).is_ok() && fs::File::create(folder.join("lock")).is_ok()
}
