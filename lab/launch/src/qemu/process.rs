//! A QEMU process, which never outlives us.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use lagvisor_base::error::{Error, Result};
use lagvisor_scenario::Arch;

use super::files::{self, BootFile};
use super::job_control;
use crate::limits;

/// A running QEMU. Dropping it ends it.
pub struct Qemu {
    program: String,
    child: Child,
    /// What it has printed.
    log: File,
    boot_files: Vec<BootFile>,
}

impl Qemu {
    /// Starts it with these `arguments`, and an option for each of the `contents`, which it gets as files. It can open
    /// the `inherited` files as /dev/fd/N.
    pub fn start(
        arch: Arch,
        arguments: &[&str],
        contents: &[(&str, &[u8])],
        inherited: &[&File],
    ) -> Result<Self> {
        let program = format!("qemu-system-{}", arch.name());
        let start = || {
            let (mut command, mut boot_files) = (Command::new(&program), Vec::new());
            command
                .args("-nodefaults -no-user-config -nic none -display none -no-reboot".split(' '))
                .args(arguments);
            for (option, content) in contents {
                let file = BootFile::new(content)?;
                command.arg(option).arg(file.path());
                boot_files.push(file);
            }
            let log = files::anonymous()?;
            command.stdin(Stdio::piped()).stdout(log.try_clone()?).stderr(log.try_clone()?);
            let inherited = boot_files.iter().map(BootFile::file).chain(inherited.iter().copied());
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

    /// Writes to its standard input. If it has exited, `exit_error` says so.
    pub fn tell(&mut self, line: &str) {
        self.child.stdin.iter_mut().for_each(|input| _ = writeln!(input, "{line}"));
    }

    /// The last few KiB of what it has printed.
    pub fn printed(&self) -> String {
        files::tail(&self.log)
    }

    /// Keeps it stopped while `work` is done.
    pub fn stopped<R>(&mut self, work: impl FnOnce() -> R) -> R {
        job_control::stopped(self.child.id(), work)
    }

    /// If it has exited, the error that says so.
    pub fn exit_error(&mut self) -> Option<Error> {
        let status = self.child.try_wait().ok()??;
        job_control::remove(self.child.id());
        Some(self.failure(&format!("ended before the run did ({status})")))
    }

    /// Whether it has exited for another reason than that its machine was reset or switched off.
    pub fn has_failed(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(Some(status)) if !status.success())
    }

    /// The error that it `did` something, with what it printed.
    pub fn failure(&mut self, did: &str) -> Error {
        let printed: String = self.printed().lines().map(|line| format!("\n  {line}")).collect();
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
