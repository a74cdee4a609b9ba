//! The commands' system, when they run as a process.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::num::NonZero;
use std::path::Path;
use std::{env, thread};

use lagvisor_abi::Plan;
use lagvisor_base::error::{self, Error, Result};
use lagvisor_cli::files::{Kind, Output};
use lagvisor_cli::system::{Entry, Input, System};
use lagvisor_launch::interrupt;
use lagvisor_scenario::{Script, Sink, Target};

use crate::{files, terminal};

pub struct Unix;

impl System for Unix {
    fn arguments(&self) -> Vec<String> {
        env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect()
    }

    fn variable(&self, name: &str) -> Option<String> {
        env::var(name).ok()
    }

    fn launch(&self, target: Target, plan: &Plan, sink: &mut Sink<'_>, is_isolated: bool) -> Result<()> {
        let launch = if is_isolated { lagvisor_launch::run_isolated } else { lagvisor_launch::run };
        launch(target, plan, sink)
    }

    fn why_no_qemu(&self) -> Option<&'static str> {
        (!cfg!(feature = "images")).then_some("this build has no images for QEMU")
    }

    fn find_linux(&self, kernel: &str) -> Result<Target> {
        lagvisor_launch::find_linux(kernel)
    }

    fn check_port(&self, port: u16) -> io::Result<()> {
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map(drop)
    }

    fn cores(&self) -> usize {
        thread::available_parallelism().map_or(1, NonZero::get)
    }

    fn on_script_stack(&self, work: Box<dyn FnOnce() -> Result<Script> + Send>) -> Result<Script> {
        let worker = thread::Builder::new().stack_size(Script::STACK_BYTES).spawn(work).map_err(|error| {
            Error::failed(format!("cannot start a thread for a script: {error}")).of_kind(error::Kind::System)
        })?;
        worker.join().unwrap_or_else(|_| Err(Error::input("the script made the interpreter panic")))
    }

    fn catch_interrupts(&self) {
        interrupt::catch();
    }

    fn is_interrupted(&self) -> bool {
        interrupt::requested()
    }

    fn find(&self, path: &Path) -> Option<Entry> {
        path.symlink_metadata().ok().map(|_| if path.is_dir() { Entry::Folder } else { Entry::File })
    }

    fn open(&self, path: &Path) -> Result<Input> {
        let file = files::open(path)?;
        let size = file.metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
        Ok(Input { reader: Box::new(file), size })
    }

    fn peek(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        let mut start = Vec::new();
        File::open(path)?.take(limit).read_to_end(&mut start)?;
        Ok(start)
    }

    fn create(&self, path: &Path, kind: Kind) -> Result<Box<dyn Output>> {
        Ok(Box::new(files::UnnamedFile::create(path, kind)?))
    }

    fn create_folder(&self, path: &Path) -> Result<()> {
        fs::create_dir_all(path).map_err(|error| files::cannot_write(path, &error))
    }

    fn add_files(&self, folder: &Path, files: &[(&str, &str)]) -> Result<()> {
        self.create_folder(folder)?;
        files::add_all(folder, files)
    }

    fn standard_output(&self) -> Box<dyn Write> {
        Box::new(terminal::standard_output())
    }

    fn say(&self, label: &str, message: &str) {
        terminal::say(label, message);
    }

    fn progress(&self, fraction: f64, caption: &dyn Fn() -> String) {
        terminal::progress(fraction, caption);
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use lagvisor_abi::Clock;
    use lagvisor_cli::commands::options::{Platform, PlatformOptions};
    use lagvisor_scenario::Arch;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        options: PlatformOptions,
    }

    /// The target of a command that is usually simulated.
    fn target(line: &str, cpus: usize) -> Option<Target> {
        let words = ["lagvisor"].into_iter().chain(line.split_whitespace());
        Line::parse_from(words).options.target(Platform::Sim, cpus).ok()
    }

    #[test]
    fn an_architecture_means_qemu_and_too_many_cpus_the_virtual_clock() {
        lagvisor_cli::system::start(&Unix);
        let s390x = |clock| Some(Target::Qemu { arch: Arch::S390x, clock });
        assert_eq!(target("", Unix.cores()), Some(Target::Sim));
        assert_eq!(target("--arch s390x", Unix.cores()), s390x(Clock::Real));
        assert_eq!(target("--arch s390x", Unix.cores() + 1), s390x(Clock::Modelled));
        assert_eq!(target("--arch s390x --clock real", Unix.cores() + 1), s390x(Clock::Real));
        assert_eq!(
            target("--clock virtual", 1),
            Some(Target::Qemu { arch: Arch::X86_64, clock: Clock::Modelled })
        );
        assert_eq!(
            [target("--platform kvm --clock virtual", 1), target("--platform sim --clock real", 1)],
            [None; 2]
        );
    }
}
