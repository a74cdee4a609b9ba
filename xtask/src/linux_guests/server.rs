//! `lagvisor serve`, running beside xtask with its sockets in a folder of their own.

use std::io::Read;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use lagvisor_images::Result;
use xshell::{Shell, TempDir, cmd};

/// A process that ends when this is dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub struct Server<'a> {
    sh: &'a Shell,
    command: Command,
    process: Process,
    folder: TempDir,
}

impl<'a> Server<'a> {
    /// Starts it with these `ports` and further `arguments`, and waits for its sockets.
    pub fn start(sh: &'a Shell, lagvisor: &Path, ports: &[&str], arguments: &[&str]) -> Result<Self> {
        Self::start_with(sh, Command::new(lagvisor), ports, arguments)
    }

    /// Likewise, where `command` runs lagvisor.
    pub fn start_with(
        sh: &'a Shell,
        mut command: Command,
        ports: &[&str],
        arguments: &[&str],
    ) -> Result<Self> {
        let folder = sh.create_temp_dir()?;
        let sockets: Vec<_> = ports.iter().map(|port| folder.path().join(format!("{port}.sock"))).collect();
        // It ends by itself even if xtask is killed.
        command.args(["serve", "--duration", "3600s"]).args(arguments).arg("--socket").args(&sockets);
        let mut process =
            Process(command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?);
        while !sockets.iter().all(|path| path.metadata().is_ok_and(|file| file.file_type().is_socket())) {
            if process.0.try_wait()?.is_some() {
                return Err(
                    format!("lagvisor serve did not start:\n{}", read_all(&mut process.0.stderr)?).into()
                );
            }
            sleep(Duration::from_millis(10));
        }
        Ok(Self { sh, command, process, folder })
    }

    pub fn socket(&self, port: &str) -> PathBuf {
        self.folder.path().join(format!("{port}.sock"))
    }

    /// Kills it, and starts another in its place.
    pub fn crash_and_restart(&mut self) -> Result {
        self.process.0.kill().and_then(|()| self.process.0.wait())?;
        self.process = Process(self.command.spawn()?);
        Ok(())
    }

    /// Presses Ctrl-C, shows its warnings, and returns its report.
    pub fn stop(mut self) -> Result<String> {
        let (child, sh) = (&mut self.process.0, self.sh);
        let id = child.id().to_string();
        cmd!(sh, "sh -c 'kill -INT $0' {id}").quiet().run()?;
        let (report, said) = (read_all(&mut child.stdout)?, read_all(&mut child.stderr)?);
        if !child.wait()?.success() {
            return Err(format!("lagvisor serve failed:\n{said}").into());
        }
        said.lines().filter(|line| line.starts_with("warning")).for_each(|line| eprintln!("{line}"));
        Ok(report)
    }
}

fn read_all(pipe: &mut Option<impl Read>) -> Result<String> {
    Ok(std::io::read_to_string(pipe.take().ok_or("it has been read")?)?)
}
