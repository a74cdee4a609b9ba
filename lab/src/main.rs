//! The `lagvisor` command. Its interface is the command line and the files that it reads and writes.
//!
//! Data flows one way: scenario, checked plan, platform, records, analysis, report.

mod commands;
mod files;
mod input;
mod output;
mod running;
mod scripts;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    output::describe_terminal();
    lagvisor_scenario::Machine::set_auto(lagvisor_launch::host_cpus);
    lagvisor_scenario::Script::set_loader(scripts::load);
    lagvisor_launch::serve_if_child();
    match commands::Command::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::say("error", &error);
            error.status().into()
        }
    }
}
