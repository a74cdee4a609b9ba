//! Debian's packages, unpacked into a cache and never installed. This takes no privilege.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use xshell::{Shell, cmd};

use crate::{Result, status};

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

/// Fills `folder` with the files of `packages` of the release `suite`, and of all that they depend on.
pub fn programs(folder: &Path, suite: &str, packages: &[&str]) -> Result {
    unpack_once(folder, suite, "", |sh| {
        status("Downloading", &format!("{} of Debian {suite}", packages.join(" and ")));
        let install = cmd!(sh, "apt-get -c apt.conf -qq install --download-only --no-install-recommends");
        install.args(packages).quiet().run()?;
        for archive in archives(sh, "archives")? {
            cmd!(sh, "dpkg-deb --extract {archive} root").quiet().run()?;
        }
        Ok("root".into())
    })
}

/// Makes `file` the image of the cloud kernel for x86_64 of the release `suite`.
pub fn kernel(file: &Path, suite: &str) -> Result {
    unpack_once(file, suite, r#"APT::Architecture "amd64"; APT::Architectures "amd64";"#, |sh| {
        let listing = cmd!(sh, "apt-cache -c apt.conf depends linux-image-cloud-amd64").read()?;
        let mut names = listing.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
        let package = names.next().ok_or("the mirror has no such kernel")?;
        status("Downloading", &format!("Debian's {package}"));
        cmd!(sh, "apt-get -c apt.conf -qq download {package}").quiet().run()?;
        for archive in archives(sh, ".")? {
            cmd!(sh, "dpkg-deb --extract {archive} root").quiet().run()?;
        }
        let mut files = sh.read_dir("root/boot")?.into_iter();
        Ok(files
            .find(|path| path.to_string_lossy().contains("/boot/vmlinuz"))
            .ok_or("its package has no image")?)
    })
}

/// Unless `path` exists, has `unpack` make it in a scratch folder where apt knows of `suite`.
fn unpack_once(
    path: &Path,
    suite: &str,
    settings: &str,
    unpack: impl Fn(&Shell) -> Result<PathBuf>,
) -> Result {
    let lock = File::create(path.with_added_extension("lock"))?;
    lock.lock()?;
    if path.exists() {
        return Ok(());
    }
    let (sh, scratch) = (Shell::new()?, path.with_added_extension("partial"));
    if !Path::new(KEYRING).exists() {
        return Err("that takes apt and Debian's keys, which this system does not have".into());
    }
    let mirrors = cmd!(sh, "apt-get indextargets --format $(REPO_URI) 'Label: Debian'").read()?;
    if mirrors.is_empty() {
        return Err("apt has no package list from a Debian mirror. On Debian, run `apt-get update`".into());
    }
    sh.remove_path(&scratch)?;
    sh.change_dir(sh.create_dir(&scratch)?);
    let sources: BTreeSet<_> =
        mirrors.lines().map(|mirror| format!("deb [signed-by={KEYRING}] {mirror} {suite} main\n")).collect();
    sh.write_file("sources.list", String::from_iter(sources))?;
    sh.write_file("apt.conf", [PRIVATE_APT, settings].concat())?;
    sh.create_dir("lists/partial")?;
    sh.create_dir("archives/partial")?;
    cmd!(sh, "apt-get -c apt.conf -qq update").quiet().run()?;
    fs::rename(scratch.join(unpack(&sh)?), path)?;
    Ok(sh.remove_path(scratch)?)
}

fn archives(sh: &Shell, folder: &str) -> Result<Vec<PathBuf>> {
    let mut files = sh.read_dir(folder)?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "deb"));
    Ok(files)
}
