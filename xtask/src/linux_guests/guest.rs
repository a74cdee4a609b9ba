//! A Linux guest with one virtio-net device, which runs the commands that are typed at its console.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use lagvisor_images::{Arch, Result};
use xshell::{Shell, cmd};

use super::server::Process;
use crate::linux::{COMMAND_LINE, Initramfs, Linux};

/// The longest that a guest may print nothing.
const PATIENCE: Duration = Duration::from_secs(180);
/// It ends each command's output, and is followed by the status.
const DONE: &str = "@done ";
/// Guest number `n` is 10.0.0.`n`. `up` does that again, after the driver has been reloaded.
const SCRIPT: &str = r#"
    up() { ip link set eth0 up && ip addr add 10.0.0.$n/24 dev eth0; }
    stty -echo; dmesg -n 1; ip link set lo up; up; echo "@done $?"
    while read -r line; do eval "$line" < /dev/null 2>&1; status=$?; echo; echo "@done $status"; done"#;

/// What guests of one architecture boot.
pub struct Image<'a> {
    linux: Linux<'a>,
    arch: Arch,
    /// The option that has this QEMU connect again each second.
    reconnect: &'static str,
}

impl<'a> Image<'a> {
    pub fn new(sh: &'a Shell, arch: Arch) -> Result<Self> {
        let root = Initramfs::with_iperf3(sh, arch, &format!("guest-{}", arch.name()))?;
        let name = arch.name();
        let is_recent = cmd!(sh, "qemu-system-{name} -help").read()?.contains("reconnect-ms");
        let reconnect = if is_recent { "reconnect-ms=1000" } else { "reconnect=1" };
        Ok(Self { linux: root.pack("virtio_net 8021q", SCRIPT)?, arch, reconnect })
    }

    /// Starts guest `number` as the front end of `socket`. `device` holds more properties, each after a comma.
    pub fn on_socket(&self, socket: &Path, number: u8, device: &str) -> Result<Guest> {
        let queues = if device.contains("mq=on") { 2 } else { 1 };
        let (monitor, socket) = (socket.with_extension("monitor"), option_value(socket));
        let mut qemu = self.command(&[], number, queues, device);
        qemu.args(["-chardev", &format!("socket,id=switch,path={socket},{}", self.reconnect)]);
        qemu.args(["-netdev", &format!("vhost-user,id=net,chardev=switch,queues={queues}")]);
        qemu.args(["-qmp", &format!("unix:{},server=on,wait=off", option_value(&monitor))]);
        Guest::start(qemu, monitor)
    }

    /// Starts it on QEMU's own device and the tap `tapNUMBER`. `wrapper` runs QEMU where that tap is.
    pub fn on_tap(&self, wrapper: &[&str], number: u8) -> Result<Guest> {
        let mut qemu = self.command(wrapper, number, 1, "");
        qemu.args(["-netdev", &format!("tap,id=net,ifname=tap{number},script=no,downscript=no")]);
        Guest::start(qemu, PathBuf::new())
    }

    fn command(&self, wrapper: &[&str], number: u8, cpus: usize, device: &str) -> Command {
        // QEMU 7.2 crashes if an emulated machine has MSI-X and a vhost device.
        let (machine, model) = match self.arch {
            Arch::X86_64 => ("q35,memory-backend=ram", "virtio-net-pci,romfile=,vectors=0"),
            Arch::S390x => ("memory-backend=ram", "virtio-net-ccw"),
        };
        // A guest would otherwise outlive an xtask that is killed.
        let wrapper = [wrapper, &["setpriv", "--pdeathsig", "KILL"]].concat();
        let mut qemu = self.linux.qemu(&wrapper, cpus, &format!("{COMMAND_LINE} n={number}"));
        // QEMU 7.2 leaves out the memory barriers of a machine that can have only one CPU, so a kick could be lost.
        qemu.args(["-smp", &format!("{cpus},maxcpus=2")]);
        qemu.args(["-accel", "tcg", "-serial", "stdio", "-m", "256M", "-machine", machine]);
        qemu.args(["-object", "memory-backend-memfd,id=ram,size=256M,share=on"]);
        qemu.args(["-device", &format!("{model},netdev=net,mac=52:54:00:00:00:{number:02x}{device}")]);
        qemu
    }
}

fn option_value(path: &Path) -> String {
    path.to_string_lossy().replace(',', ",,")
}

pub struct Guest {
    qemu: Process,
    console: Receiver<String>,
    monitor: PathBuf,
}

impl Guest {
    fn start(mut qemu: Command, monitor: PathBuf) -> Result<Self> {
        let (reader, writer) = std::io::pipe()?;
        let qemu = Process(qemu.stdin(Stdio::piped()).stdout(writer).spawn()?);
        let (lines, console) = mpsc::channel();
        thread::spawn(move || {
            let mut printed = BufReader::new(reader).split(b'\n').map_while(|line| line.ok());
            printed.try_for_each(|line| lines.send(String::from_utf8_lossy(&line).trim_end().to_owned()))
        });
        Ok(Self { qemu, console, monitor })
    }

    /// Waits until all of `guests` have booted.
    pub fn boot_all<const N: usize>(mut guests: [Self; N]) -> Result<[Self; N]> {
        guests.iter_mut().try_for_each(|guest| guest.finish().map(drop))?;
        Ok(guests)
    }

    /// Types a command.
    pub fn begin(&mut self, command: &str) -> Result {
        Ok(writeln!(self.qemu.0.stdin.as_ref().expect("it is a pipe"), "{command}")?)
    }

    /// What it prints until its command, or its boot, has succeeded.
    pub fn finish(&mut self) -> Result<String> {
        let mut printed = String::new();
        loop {
            let line = self.console.recv_timeout(PATIENCE);
            let line = line.map_err(|_| format!("a guest has stopped, or does not answer:\n{printed}"))?;
            match line.split_once(DONE) {
                Some((_, "0")) => return Ok(printed.trim().to_owned()),
                Some(_) => return Err(format!("a guest's command failed:\n{printed}").into()),
                None => printed.extend([&line, "\n"]),
            }
        }
    }

    /// What a command prints. It must succeed.
    pub fn run(&mut self, command: &str) -> Result<String> {
        self.begin(command)?;
        self.finish().map_err(|error| format!("{command}: {error}").into())
    }

    /// Has QEMU's monitor carry out a command.
    pub fn tell_monitor(&self, command: &str) -> Result {
        let mut monitor = UnixStream::connect(&self.monitor)?;
        monitor.set_read_timeout(Some(PATIENCE))?;
        for command in ["qmp_capabilities", command] {
            writeln!(monitor, "{}", serde_json::json!({ "execute": command }))?;
        }
        let lines = BufReader::new(monitor).lines().map_while(|line| line.ok());
        let answer = lines.filter(|line| line.contains(r#""return""#)).nth(1);
        answer.map(drop).ok_or_else(|| format!("QEMU's monitor did not carry out `{command}`").into())
    }
}
