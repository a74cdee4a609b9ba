//! Gets missing programs from the system's package manager, or says what to type.

use std::env;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::process::Command;

use lagvisor_images::{Arch, Result, output, run, status};

/// A package manager that we know how to drive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manager {
    Apt,
    Dnf,
    Homebrew,
}

/// Makes sure that QEMU is there for each of `arches`.
pub fn qemu(arches: &[Arch]) -> Result {
    arches.iter().try_for_each(|&arch| {
        require(&format!("qemu-system-{}", arch.name()), |manager| match (manager, arch) {
            (Manager::Homebrew, _) => "qemu",
            (Manager::Apt, Arch::X86_64) => "qemu-system-x86",
            // Debian 12 has only a virtual package of the later name, which apt resolves.
            (Manager::Apt, Arch::S390x) => "qemu-system-s390x",
            (Manager::Dnf, Arch::X86_64) => "qemu-system-x86-core",
            (Manager::Dnf, Arch::S390x) => "qemu-system-s390x-core",
        })
    })
}

/// Makes sure that `program` is on the path, by installing the package that `package` names.
pub fn require(program: &str, package: impl Fn(Manager) -> &'static str) -> Result {
    if exists(program) {
        return Ok(());
    }
    let managers = [("apt-get", Manager::Apt), ("dnf", Manager::Dnf), ("brew", Manager::Homebrew)];
    let Some((tool, manager)) = managers.into_iter().find(|(tool, _)| exists(tool)) else {
        return Err(format!("{program} is missing: install it with your system's package manager").into());
    };
    let options: &[&str] = match manager {
        Manager::Apt => &["install", "-y", "--no-install-recommends"],
        Manager::Dnf => &["install", "-y"],
        Manager::Homebrew => &["install"],
    };
    let privileged = manager == Manager::Homebrew || output(Command::new("id").arg("-u"))? == "0";
    let prefix = if privileged { vec![tool] } else { vec!["sudo", tool] };
    let line = [&prefix, options, &[package(manager)]].concat().join(" ");
    let advice = format!("{program} is missing. Install it with\n\n    {line}\n");
    if !(privileged || exists("sudo") && agrees(&format!("{program} is missing. Run `{line}`?"))?) {
        return Err(advice.into());
    }

    status("Installing", &format!("{program}: {line}"));
    let manage = |arguments: &[&str]| {
        run(Command::new(prefix[0])
            .args(&prefix[1..])
            .args(arguments)
            .env("DEBIAN_FRONTEND", "noninteractive"))
    };
    if manager == Manager::Apt {
        // A fresh machine has no package lists. If some cannot be had, the others may still do.
        let _ = manage(&["update", "-qq"]);
    }
    let installed = manage(&[options, &[package(manager)]].concat()).is_ok() && exists(program);
    if installed { Ok(()) } else { Err(advice.into()) }
}

/// Whether `program` is on the path.
pub fn exists(program: &str) -> bool {
    env::split_paths(&path()).any(|folder| folder.join(program).is_file())
}

/// The path, and the folders that Debian leaves out of it for all but root.
pub fn path() -> OsString {
    let mut path = env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin:/sbin");
    path
}

/// Asks the user, if there is one.
fn agrees(question: &str) -> Result<bool> {
    if !io::stdin().is_terminal() {
        return Ok(false);
    }
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}
