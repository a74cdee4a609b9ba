//! The QEMU process: its command line, and making sure that it never outlives us.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use lagvisor_abi::{Clock, Plan};
use lagvisor_base::error::{Error, Result};
use lagvisor_scenario::Arch;

use super::files::{self, BootFile};
use super::job_control;
use super::ram::Ram;
use crate::limits;

/// On s390x QEMU loads a boot loader even when it starts a kernel. It puts its own near the end of RAM, on top of
/// a guest, at an offset that depends on the version. It puts one that is not an ELF file at 0x9000, below the
/// host image. So it is given this one, which never runs.
const S390X_FIRMWARE: &[u8] = &[0; 8];

/// A running QEMU. Dropping it ends it.
pub struct Qemu {
    program: String,
    child: Child,
    /// What it has printed.
    log: File,
    boot_files: Vec<BootFile>,
}

impl Qemu {
    /// Boots `image` on a machine with the CPUs of `plan`, and the options of its `uplink`.
    pub fn start(arch: Arch, plan: &Plan, image: &[u8], ram: &Ram, uplink: &str) -> Result<Self> {
        let program = format!("qemu-system-{}", arch.name());
        let start = || {
            let (mut command, mut boot_files) = (Command::new(&program), Vec::new());
            command.args(arguments(arch, plan, ram, uplink).split(' '));
            let firmware = (arch == Arch::S390x).then_some(("-bios", S390X_FIRMWARE));
            for (option, content) in [("-kernel", image)].into_iter().chain(firmware) {
                let file = BootFile::new(content)?;
                command.arg(option).arg(file.path());
                boot_files.push(file);
            }
            let log = files::anonymous()?;
            command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
            let inherited = boot_files.iter().map(BootFile::file).chain([ram.file()]);
            bind_to_parent(&mut command, inherited.map(File::as_raw_fd).collect());
            let child = command.spawn()?;
            job_control::add(child.id());
            Ok(Self { program: program.clone(), child, log, boot_files })
        };
        start().map_err(|error: io::Error| match error.kind() {
            // The error of a temporary file has no number: it is wrapped, with the file's path.
            io::ErrorKind::NotFound if error.raw_os_error().is_some() => {
                Error::failed(format!("{program} is not installed")).help(format!(
                    "install QEMU (`cargo xtask run --arch {}` does), or use --platform sim",
                    arch.name()
                ))
            }
            _ => limits::cannot(&format!("start {program}"), &error),
        })
    }

    /// Call this once the machine runs, so that no file is left if we are killed.
    pub fn drop_boot_files(&mut self) {
        self.boot_files.clear();
    }

    /// If it has exited, the error that says so.
    pub fn exit_error(&mut self) -> Option<Error> {
        let status = self.child.try_wait().ok()??;
        job_control::remove(self.child.id());
        Some(self.failure(&format!("ended before the run did ({status})")))
    }

    /// The error that it `did` something, with what it printed.
    pub fn failure(&mut self, did: &str) -> Error {
        let mut printed = Vec::new();
        let _ = self.log.rewind().and_then(|()| (&self.log).take(4096).read_to_end(&mut printed));
        let printed: String =
            String::from_utf8_lossy(&printed).lines().map(|line| format!("\n  {line}")).collect();
        Error::failed(format!("{} {did}{printed}", self.program))
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        job_control::remove(self.child.id());
        if let Ok(None) = self.child.try_wait() {
            // SAFETY: the child has not been reaped, so the number still names its group. The group takes
            // in the real QEMU where the program is a script around it.
            unsafe { libc::killpg(self.child.id() as libc::pid_t, libc::SIGKILL) };
            let _ = self.child.wait();
        }
    }
}

fn arguments(arch: Arch, plan: &Plan, ram: &Ram, uplink: &str) -> String {
    let host = &plan.host;
    let machine = match arch {
        Arch::X86_64 => {
            "-cpu max -machine microvm,acpi=off,pic=off,pit=off,rtc=off,isa-serial=off,x-option-roms=off"
        }
        Arch::S390x => "-machine s390-ccw-virtio",
    };
    // On the virtual clock one CPU runs at a time, and a change of CPU is cheapest within one thread.
    let threads = if host.clock == Clock::Real { "multi" } else { "single" };
    let (cpus, size) = (host.topology.cpu_count(), ram.mebibytes());
    let ram = ram.file().as_raw_fd();
    format!(
        "-nodefaults -no-user-config -nic none -display none -no-reboot {machine},memory-backend=ram \
         -accel tcg,thread={threads},tb-size=64 -smp {cpus},sockets=1,cores={cpus} \
         -m {size}M -object memory-backend-file,id=ram,size={size}M,mem-path=/dev/fd/{ram},share=on{uplink}"
    )
}

/// Lets the child inherit `files`, keeps the terminal's Ctrl-C from it, and has it die with this thread.
fn bind_to_parent(command: &mut Command, files: Vec<libc::c_int>) {
    let parent = std::process::id();
    let prepare = move || {
        // SAFETY: these calls take no pointers, and act on the child alone.
        let failed = unsafe {
            #[cfg(target_os = "linux")]
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
            files.iter().any(|&file| libc::fcntl(file, libc::F_SETFD, 0) != 0)
                || libc::getppid() as u32 != parent
        };
        if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
    };
    // SAFETY: the closure neither allocates nor locks, as code between `fork` and `exec` must not.
    unsafe { command.process_group(0).pre_exec(prepare) };
}
