//! `cargo xtask`: gets the tools that are missing, then builds, runs, tests or measures lagvisor.

mod bench;
mod dist;
mod docs;
mod fuzz;
mod job;
mod kvm;
mod lagvisor;
mod linux;
mod linux_guests;
mod page;
mod perfetto;
mod qemu10;
mod shell;
mod site;
mod soak;
mod test;
mod tools;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use lagvisor_images::Result;

const OTHER_COMMANDS: &str = "\
Any other command is lagvisor's own, and runs once lagvisor is built:
  cargo xtask run --arch s390x [SCENARIO] [OPTIONS]
  cargo xtask compare | explain | list | ...";

/// Gets the tools that are missing, then builds, runs, tests or measures lagvisor
#[derive(Parser)]
#[command(name = "lagvisor", bin_name = "cargo xtask", version)]
#[command(after_help = OTHER_COMMANDS, disable_help_subcommand = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run every check and test, or the stages named
    Test {
        #[arg(value_name = "STAGE", value_parser = job::names(test::STAGES))]
        stages: Vec<String>,
    },
    /// Rewrite the output that the docs show
    Docs(docs::Docs),
    /// Measure lagvisor beside its peers, in every group or those named
    Bench {
        #[arg(value_name = "GROUP", value_parser = job::names(bench::GROUPS))]
        groups: Vec<String>,
    },
    /// Boot two of Debian's Linux guests on `lagvisor serve`, and run iperf3 between them
    LinuxGuests(linux_guests::LinuxGuests),
    /// Make a release archive for this host, under target/dist
    Dist,
    /// Build the playground, as static files in target/site
    Site(site::Site),
    /// Fuzz the device, the hypercalls and every parser
    Fuzz(fuzz::Fuzz),
    /// Look for rare faults, with every long run or those named
    Soak {
        #[arg(value_name = "SOAK", value_parser = job::names(soak::SOAKS))]
        soaks: Vec<String>,
    },
    #[command(external_subcommand)]
    Lagvisor(Vec<OsString>),
}

fn main() -> ExitCode {
    match run(Arguments::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Option<Command>) -> Result {
    let sh = &shell::start()?;
    match command {
        Some(Command::Test { stages }) => job::run(sh, test::STAGES, &stages),
        Some(Command::Docs(docs)) => docs.run(sh),
        Some(Command::Bench { groups }) => job::run(sh, bench::GROUPS, &groups),
        Some(Command::LinuxGuests(guests)) => guests.run(sh),
        Some(Command::Dist) => dist::archive(sh).map(drop),
        Some(Command::Site(site)) => site.run(sh),
        Some(Command::Fuzz(fuzz)) => fuzz.run(sh),
        Some(Command::Soak { soaks }) => job::run(sh, soak::SOAKS, &soaks),
        Some(Command::Lagvisor(arguments)) if arguments != ["help"] => lagvisor::exec(sh, &arguments),
        _ => Ok(Arguments::command().print_help()?),
    }
}
