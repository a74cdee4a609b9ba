//! `cargo xtask dist`: a release archive for this host, laid out as a prefix such as `~/.local`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use lagvisor_images::{Arch, Result, repository, status};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::shell::target_dir;
use crate::{lagvisor, tools};

/// Each shell, and where it looks.
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/lagvisor"),
    ("fish", "share/fish/vendor_completions.d/lagvisor.fish"),
    ("zsh", "share/zsh/site-functions/_lagvisor"),
];
const DOCUMENTS: [&str; 6] =
    ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "LICENSE-APACHE", "LICENSE-MIT", "docs"];

/// Makes the archive, and says where it is.
pub fn archive(sh: &Shell) -> Result<PathBuf> {
    let (binary, dist) = (lagvisor::build(sh)?, target_dir()?.join("dist"));
    let host = cmd!(sh, "rustc --print host-tuple").read()?;
    let name = format!("lagvisor-{}-{host}", env!("CARGO_PKG_VERSION"));
    let (root, archive) = (dist.join(&name), dist.join(format!("{name}.tar.gz")));
    sh.remove_path(&root)?;

    sh.copy_file(&binary, sh.create_dir(root.join("bin"))?)?;
    cmd!(sh, "{binary} man {root}/share/man/man1").run()?;
    for (shell, file) in COMPLETIONS {
        sh.write_file(root.join(file), cmd!(sh, "{binary} completions {shell}").read()? + "\n")?;
    }
    let documents = root.join("share/doc/lagvisor");
    sh.write_file(documents.join("LICENSE-THIRD-PARTY"), third_party(sh, &host)?)?;
    cmd!(sh, "cp -R {DOCUMENTS...} {documents}").run()?;
    let notices = cmd!(sh, "rustc --print sysroot").read()? + "/share/doc/rust/COPYRIGHT-library.html";
    if let Err(error) = sh.copy_file(notices, documents.join("LICENSE-RUST.html")) {
        status("Warning", &format!("the archive lacks Rust's own notices: {error}"));
    }

    cmd!(sh, "tar -czf {archive} -C {dist} {name}").run()?;
    status("Packaged", &archive.display().to_string());
    Ok(archive)
}

/// The licence and the notices of each crate from a registry that is in the binary, or in its images.
fn third_party(sh: &Shell, host: &str) -> Result<String> {
    let [x86_64, s390x] = Arch::ALL.map(Arch::target);
    let builds = [
        ("Cargo.toml", host, "--package=lagvisor"),
        ("images/Cargo.toml", x86_64, "--workspace"),
        ("images/Cargo.toml", s390x, "--workspace"),
    ];
    let mut crates = BTreeMap::new();
    for (manifest, target, members) in builds {
        let workspace = ["--locked", "--manifest-path", manifest];
        let tree = cmd!(sh, "cargo tree {workspace...} {members} --target {target}");
        let linked = tree.args(["--edges=normal,no-proc-macro", "--prefix=none"]).read()?;
        let metadata =
            cmd!(sh, "cargo metadata {workspace...} --format-version 1 --filter-platform {target}");
        let metadata: Value = metadata.read()?.parse()?;
        for package in metadata["packages"].as_array().ok_or("cargo lists no packages")? {
            let field = |key: &str| package[key].as_str().unwrap_or_default();
            let name = format!("{} v{}", field("name"), field("version"));
            // The line of one of our own crates goes on with its path.
            if linked.lines().any(|line| line == name) {
                let folder = Path::new(field("manifest_path")).with_file_name("");
                crates.insert(format!("{name}: {}", field("license")), folder);
            }
        }
    }

    let mut text = String::from("lagvisor contains these crates.\n");
    for (title, folder) in crates {
        writeln!(text, "\n{}\n{title}", "=".repeat(79))?;
        for notice in sh.read_dir(folder)?.into_iter().filter(|path| is_notice(path)) {
            write!(text, "\n{}", String::from_utf8_lossy(&fs::read(notice)?))?;
        }
    }
    Ok(text)
}

fn is_notice(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
    path.is_file() && ["LICEN", "COPY", "NOTICE"].iter().any(|start| name.starts_with(start))
}

/// Installs lagvisor both ways, and has each copy run with no checkout and no environment but the path.
pub fn try_installing(sh: &Shell) -> Result {
    tools::qemu(sh, &[Arch::S390x])?;
    let (archive, repository) = (archive(sh)?, repository());
    let folder = sh.create_dir(env::temp_dir().join(format!("lagvisor-install-{}", std::process::id())))?;
    let _inside = sh.push_dir(&folder);
    let install = || -> Result {
        sh.create_dir("unpacked")?;
        cmd!(sh, "tar -xzf {archive} --strip-components=1 -C unpacked").run()?;
        // This takes what is committed, and builds all of it anew, the sysroot too.
        let cargo = cmd!(sh, "cargo install --locked lagvisor --git file://{repository} --root installed");
        cargo.env("XDG_CACHE_HOME", folder.join("cache")).env_remove("CARGO_TARGET_DIR").run()?;
        sh.remove_path("cache")?;
        for prefix in ["unpacked", "installed"] {
            let run = cmd!(sh, "{folder}/{prefix}/bin/lagvisor run --arch s390x");
            run.env_clear().env("PATH", sh.var("PATH")?).run()?;
        }
        Ok(())
    };
    let outcome = install();
    sh.remove_path(&folder)?;
    outcome
}
