//! The command line: one module a command.

mod batch;
mod check;
mod compare;
mod explain;
mod focus;
mod grade;
mod import;
mod list;
pub mod network;
mod new;
pub mod options;
mod parallel;
mod report;
pub mod run;
mod show;
mod suite;
mod sweep;
pub mod timelines;

use clap::Subcommand;
use lagvisor_base::error::Result;

#[derive(Subcommand)]
pub enum Command {
    /// Run one scenario and report on it
    Run(run::Run),
    /// Run one scenario under several policies, and show them side by side
    Compare(compare::Compare),
    /// Run one scenario for each value of some keys
    Sweep(sweep::Sweep),
    /// Hold one policy against others over many workloads, by default the built-in suite
    Suite(suite::Suite),
    /// Narrate each decision of a run, with the numbers behind it
    Explain(explain::Explain),
    /// Grade a policy against the six promises and the six cases
    Check(check::Check),
    /// Write an assignment for students: its handout, a policy to fill in, and its tests
    New(new::New),
    /// Mark policies against an assignment
    Grade(grade::Grade),
    /// Give the same tables and page for a trace, lagvisor's own or Linux's
    Report(report::Report),
    /// List the built-in scenarios, policies and switches
    List(list::List),
    /// Print a scenario as TOML
    Show(show::Show),
    /// Turn files of uperf, rt-app, libvirt, lscpu and hwloc into one scenario
    Import(import::Import),
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Run(command) => command.run(),
            Self::Compare(command) => command.run(),
            Self::Sweep(command) => command.run(),
            Self::Suite(command) => command.run(),
            Self::Explain(command) => command.run(),
            Self::Check(command) => command.run(),
            Self::New(command) => command.run(),
            Self::Grade(command) => command.run(),
            Self::Report(command) => command.run(),
            Self::List(command) => command.run(),
            Self::Show(command) => command.run(),
            Self::Import(command) => command.run(),
        }
    }
}
