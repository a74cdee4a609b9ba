//! The `lagvisor` command. Its interface is the command line and the files that it reads and writes.
//!
//! Data flows one way: scenario, checked plan, platform, records, analysis, report.

mod analysis;
#[doc(hidden)]
pub mod checks;
mod commands;
mod error;
mod experiment;
mod import;
mod interrupt;
mod launch;
mod output;
mod page;
mod pcap;
mod promises;
mod report;
mod scenario;
mod story;
mod text;
mod timeline;
mod trace;
mod trials;
mod views;

use std::process::ExitCode;

use clap::Parser;

/// Runs the command that the process's arguments ask for.
pub fn main() -> ExitCode {
    match commands::Command::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::say("error", &error);
            error.status().into()
        }
    }
}
