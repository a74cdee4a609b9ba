//! Gets missing programs from the system's package manager, or says what to type.

use std::env;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::Command;

use lagvisor_images::{Arch, Result, status};
use xshell::{Shell, cmd};

/// The package managers that we can drive, with the arguments that install a package.
const MANAGERS: [(&str, &str); 3] =
    [("apt-get", "install -y --no-install-recommends"), ("dnf", "install -y"), ("brew", "install")];

/// The package that has `program`, for each of [`MANAGERS`].
fn packages(program: &str) -> [&str; 3] {
    match program {
        "qemu-system-x86_64" => ["qemu-system-x86", "qemu-system-x86-core", "qemu"],
        // On Debian 12 this is a virtual package, which apt resolves.
        "qemu-system-s390x" => ["qemu-system-s390x", "qemu-system-s390x-core", "qemu"],
        "c++" => ["g++", "gcc-c++", "gcc"],
        "dpdk-testpmd" => ["dpdk-dev", "dpdk-tools", "dpdk"],
        "firefox" => ["firefox-esr", "firefox", "firefox"],
        "ip" => ["iproute2", "iproute", "iproute2"],
        "node" => ["nodejs", "nodejs", "node"],
        "npm" => ["npm", "npm", "node"],
        "perf" => ["linux-perf", "perf", "perf"],
        "pip3" => ["python3-pip", "python3-pip", "python"],
        "ping" => ["iputils-ping", "iputils", "iputils"],
        "prlimit" | "setpriv" | "taskset" | "unshare" => ["util-linux"; 3],
        "tc" => ["iproute2", "iproute-tc", "iproute2"],
        "tshark" => ["tshark", "wireshark-cli", "wireshark"],
        _ => [program; 3],
    }
}

/// Makes sure that QEMU is there for each of `arches`.
pub fn qemu(sh: &Shell, arches: &[Arch]) -> Result {
    arches.iter().try_for_each(|arch| require(sh, &format!("qemu-system-{}", arch.name())))
}

/// Makes sure that `program` is on the path. Only root gets it installed without being asked first.
pub fn require(sh: &Shell, program: &str) -> Result {
    if find(sh, program).is_some() {
        return Ok(());
    }
    let mut managers = MANAGERS.into_iter().zip(packages(program));
    let Some(((manager, install), package)) = managers.find(|((name, _), _)| find(sh, name).is_some()) else {
        return Err(format!("{program} is missing: install it with your system's package manager").into());
    };
    let is_root = cmd!(sh, "id -u").read()? == "0";
    let sudo = if is_root || manager == "brew" { "" } else { "sudo " };
    let line = format!("{sudo}{manager} {install} {package}");
    let advice = format!("{program} is missing. Install it with\n\n    {line}\n");
    if !is_root && !agrees(&format!("{program} is missing. Run `{line}`?"))? {
        return Err(advice.into());
    }

    status("Installing", &format!("{program}: {line}"));
    if manager == "apt-get" {
        // A fresh machine has no package lists. If some cannot be had, the others may still do.
        let _ = interact(&format!("{sudo}apt-get update -qq"));
    }
    if interact(&line)? && find(sh, program).is_some() { Ok(()) } else { Err(advice.into()) }
}

/// Where `program` is on the path.
pub fn find(sh: &Shell, program: &str) -> Option<PathBuf> {
    env::split_paths(&sh.var_os("PATH")?).map(|folder| folder.join(program)).find(|file| file.is_file())
}

/// Runs a package manager, which may use the terminal but not standard output: that is for the report.
fn interact(line: &str) -> Result<bool> {
    let mut command = Command::new("sh");
    command.args(["-c", line]).env("DEBIAN_FRONTEND", "noninteractive").stdout(io::stderr());
    Ok(command.status()?.success())
}

/// Asks the user. Without a terminal the answer is no.
fn agrees(question: &str) -> Result<bool> {
    if !io::stdin().is_terminal() {
        return Ok(false);
    }
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}
