//! The `lagvisor` program: the commands of `lab/cli`, on a system that has files, processes and a terminal.

mod doctor;
mod files;
mod manual;
mod serve;
mod terminal;
mod unix;

use std::process::ExitCode;

use clap::Parser;
use lagvisor_base::error::Result;
use lagvisor_cli::{commands, output, system};

const EXAMPLES: &str = "\
Examples:
  lagvisor list                              the built-in scenarios, policies and switches
  lagvisor run --arch s390x                  two real guests stream over virtio-net under QEMU
  lagvisor compare nine-on-eight             a known scheduler failure beside its cure
  lagvisor show three-hogs > mine.toml       start a scenario of your own";

/// A small hypervisor for studying schedulers.
#[derive(Parser)]
#[command(name = "lagvisor", version, after_help = EXAMPLES, args_override_self = true)]
enum Command {
    #[command(flatten)]
    Portable(Box<commands::Command>),
    /// Be the vhost-user-net back end of QEMU's or DPDK's guests, with a switch port for each socket
    Serve(Box<serve::Serve>),
    /// Try each platform on this machine, and say how to get those that do not work
    Doctor(doctor::Doctor),
    /// Print a shell's completions for lagvisor
    Completions(manual::Completions),
    /// Write lagvisor's manual pages into a folder
    Man(manual::Man),
}

impl Command {
    fn run(self) -> Result<()> {
        match self {
            Self::Portable(command) => command.run(),
            Self::Serve(command) => command.run(),
            Self::Doctor(command) => command.run(),
            Self::Completions(command) => command.run(),
            Self::Man(command) => command.run(),
        }
    }
}

fn main() -> ExitCode {
    system::start(&unix::Unix);
    terminal::describe();
    lagvisor_scenario::Machine::set_auto(lagvisor_launch::host_cpus);
    lagvisor_launch::serve_if_child();
    match Command::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::say("error", &error);
            error.status().into()
        }
    }
}
