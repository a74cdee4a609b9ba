//! `cargo xtask dist`: a release archive for this host, laid out as a prefix such as `~/.local`.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use lagvisor_images::{Arch, Result, output, repository, run, status};

use crate::cargo::{cargo, target_dir};
use crate::lagvisor;

/// Each shell, and where it looks.
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/lagvisor"),
    ("fish", "share/fish/vendor_completions.d/lagvisor.fish"),
    ("zsh", "share/zsh/site-functions/_lagvisor"),
];
const DOCUMENTS: [&str; 5] = ["README.md", "CONTRIBUTING.md", "LICENSE-APACHE", "LICENSE-MIT", "docs"];

/// Makes the archive, and says where it is.
pub fn archive() -> Result<PathBuf> {
    let binary = lagvisor::build()?;
    let host = output(Command::new("rustc").args(["--print", "host-tuple"]))?;
    let (dist, name) = (target_dir()?.join("dist"), format!("lagvisor-{}-{host}", env!("CARGO_PKG_VERSION")));
    let (root, archive) = (dist.join(&name), dist.join(format!("{name}.tar.gz")));
    let _ = fs::remove_dir_all(&root);
    let place = |file: &str| -> Result<PathBuf> {
        let path = root.join(file);
        fs::create_dir_all(path.parent().ok_or("a file has a folder")?)?;
        Ok(path)
    };

    fs::copy(&binary, place("bin/lagvisor")?)?;
    run(Command::new(&binary).arg("man").arg(root.join("share/man/man1")))?;
    for (shell, file) in COMPLETIONS {
        fs::write(place(file)?, output(Command::new(&binary).args(["completions", shell]))? + "\n")?;
    }
    fs::write(place("share/doc/lagvisor/LICENSE-THIRD-PARTY")?, third_party(&host)?)?;
    let documents = root.join("share/doc/lagvisor");
    run(Command::new("cp").arg("-R").args(DOCUMENTS).arg(&documents).current_dir(repository()))?;
    let toolchain = PathBuf::from(output(Command::new("rustc").args(["--print", "sysroot"]))?);
    if fs::copy(toolchain.join("share/doc/rust/COPYRIGHT-library.html"), documents.join("LICENSE-RUST.html"))
        .is_err()
    {
        status(
            "Warning",
            "this toolchain has no COPYRIGHT-library.html, so the archive lacks Rust's own notices",
        );
    }

    run(Command::new("tar").arg("-czf").arg(&archive).arg(&name).current_dir(&dist))?;
    status("Packaged", &archive.display().to_string());
    Ok(archive)
}

/// The licence and the notices of each crate from a registry that is in the binary, or in its images.
fn third_party(host: &str) -> Result<String> {
    let [x86_64, s390x] = Arch::ALL.map(Arch::target);
    let builds = [
        ("Cargo.toml", host, "--package lagvisor"),
        ("images/Cargo.toml", x86_64, "--workspace"),
        ("images/Cargo.toml", s390x, "--workspace"),
    ];
    let (mut crates, mut manifests) = (BTreeSet::new(), Vec::new());
    for (manifest, target, packages) in builds {
        let tree = format!(
            "tree --locked --manifest-path {manifest} {packages} --target {target} --edges normal,no-proc-macro \
             --prefix none --no-dedupe --format {{p}}|{{l}}"
        );
        crates.extend(output(&mut cargo(&tree))?.lines().map(String::from));
        let metadata = format!(
            "metadata --locked --format-version 1 --manifest-path {manifest} --filter-platform {target}"
        );
        let metadata = output(&mut cargo(&metadata))?;
        let paths = metadata.split("\"manifest_path\":\"").skip(1).filter_map(|rest| rest.split('"').next());
        manifests.extend(paths.map(PathBuf::from));
    }

    let mut text = String::from("lagvisor contains these crates.\n");
    // The name of one of ours ends with its path, in brackets.
    for (package, licence) in
        crates.iter().filter_map(|line| line.split_once('|')).filter(|it| !it.0.ends_with(')'))
    {
        let mut folders = manifests.iter().filter_map(|manifest| manifest.parent());
        let folder = folders.find(|folder| folder.ends_with(package.replacen(" v", "-", 1)));
        writeln!(text, "\n{}\n{package}: {licence}", "=".repeat(79))?;
        for notice in notices(folder.ok_or_else(|| format!("cannot find the source of {package}"))?)? {
            write!(text, "\n{}", String::from_utf8_lossy(&fs::read(notice)?))?;
        }
    }
    Ok(text)
}

fn notices(folder: &Path) -> Result<BTreeSet<PathBuf>> {
    let is_notice = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
        path.is_file() && ["LICEN", "COPY", "NOTICE"].iter().any(|start| name.starts_with(start))
    };
    Ok(fs::read_dir(folder)?.flatten().map(|entry| entry.path()).filter(is_notice).collect())
}

/// Installs lagvisor both ways, and has each copy run with no checkout and no environment.
pub fn try_installing() -> Result {
    crate::tools::qemu(&[Arch::S390x])?;
    let scratch = std::env::temp_dir().join(format!("lagvisor-install-{}", std::process::id()));
    fs::create_dir(&scratch)?;
    let outcome = install_in(&scratch);
    fs::remove_dir_all(scratch)?;
    outcome
}

fn install_in(scratch: &Path) -> Result {
    let [unpacked, installed, cache] = ["archive", "cargo", "cache"].map(|name| scratch.join(name));
    fs::create_dir(&unpacked)?;
    run(Command::new("tar").arg("-xzf").arg(archive()?).arg("--strip-components=1").current_dir(&unpacked))?;

    // This takes what is committed, and builds all of it anew, the sysroot too.
    let mut install = cargo("install --locked lagvisor --git");
    install.arg(format!("file://{}", repository().display())).arg("--root").arg(&installed);
    run(install.current_dir(scratch).env("XDG_CACHE_HOME", &cache).env_remove("CARGO_TARGET_DIR"))?;
    fs::remove_dir_all(cache)?;

    for prefix in [unpacked, installed] {
        let mut lagvisor = Command::new(prefix.join("bin/lagvisor"));
        lagvisor.args(["run", "--arch", "s390x"]).current_dir(scratch).env_clear();
        // Without a path, only /usr/bin is searched for QEMU.
        run(lagvisor.envs(std::env::var_os("PATH").map(|path| ("PATH", path))))?;
    }
    Ok(())
}
