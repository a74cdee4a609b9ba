//! The `lagvisor` command. Its interface is the command line and the files that it reads and writes.
//!
//! Data flows one way: scenario, checked plan, platform, records, analysis, report.

#![allow(dead_code, unused_imports)]

mod error;
mod interrupt;
mod launch;

use std::process::ExitCode;

/// Runs the command that the process's arguments ask for.
pub fn main() -> ExitCode {
    ExitCode::SUCCESS
}
