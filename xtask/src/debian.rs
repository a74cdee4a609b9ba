//! Debian 13's packages, unpacked into the cache and never installed. This takes no privilege.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use lagvisor_images::{Result, cache, status};
use xshell::{Shell, cmd};

use crate::job::Skipped;
use crate::shell::target_dir;
use crate::tools;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Has apt keep its lists in the current folder, take nothing for installed, and run none of the machine's
/// hooks. The machine's other settings, such as a proxy, still apply.
const PRIVATE_APT: &str = r#"
    Dir::State "./"; Dir::State::status "/dev/null"; Dir::Cache "./";
    Dir::Etc::sourcelist "./sources.list"; Dir::Etc::sourceparts "/dev/null";
    Dir::Etc::preferences "/dev/null"; Dir::Etc::preferencesparts "/dev/null";
    APT::Sandbox::User "root";
    #clear APT::Default-Release;
    #clear APT::Update;
    #clear DPkg;
"#;

/// The folder `name` of the cache, which holds the files of `packages` and of all that they depend on.
/// The error is [`Skipped`] if this machine cannot get them.
pub fn unpacked(sh: &Shell, name: &str, packages: &[&str]) -> Result<PathBuf> {
    let cache = cache(&target_dir()?)?;
    let (folder, scratch) = (cache.join(name), cache.join(format!("{name}.partial")));
    let lock = File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;
    if folder.exists() {
        return Ok(folder);
    }

    sh.remove_path(&scratch)?;
    let _inside = sh.push_dir(sh.create_dir(&scratch)?);
    let archives = download(sh, packages)
        .map_err(|why| Skipped(format!("cannot get Debian 13's {}: {why}", packages.join(" and "))))?;
    for archive in archives {
        cmd!(sh, "dpkg-deb --extract {archive} root").quiet().run()?;
    }
    fs::rename(scratch.join("root"), &folder)?;
    sh.remove_path(scratch)?;
    Ok(folder)
}

/// Downloads `packages` into the shell's folder, from the mirror that this machine's apt uses.
fn download(sh: &Shell, packages: &[&str]) -> Result<Vec<PathBuf>> {
    if tools::find(sh, "apt-get").is_none() || !Path::new(KEYRING).exists() {
        return Err("that takes apt and Debian's keys, which this system does not have".into());
    }
    let mirrors = cmd!(sh, "apt-get indextargets --format $(REPO_URI) 'Label: Debian'").read()?;
    if mirrors.is_empty() {
        return Err("apt has no package list from a Debian mirror. On Debian, run `apt-get update`".into());
    }
    let sources: BTreeSet<_> =
        mirrors.lines().map(|mirror| format!("deb [signed-by={KEYRING}] {mirror} trixie main\n")).collect();
    sh.write_file("sources.list", String::from_iter(sources))?;
    sh.write_file("apt.conf", PRIVATE_APT)?;
    sh.create_dir("lists/partial")?;
    sh.create_dir("archives/partial")?;

    status("Downloading", &format!("Debian 13's {}", packages.join(" and ")));
    cmd!(sh, "apt-get -c apt.conf -qq update").quiet().run()?;
    cmd!(sh, "apt-get -c apt.conf -qq install --download-only --no-install-recommends {packages...}")
        .quiet()
        .run()?;
    let mut files = sh.read_dir("archives")?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "deb"));
    Ok(files)
}
