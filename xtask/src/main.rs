//! `cargo xtask`: gets the tools that are missing, then builds, runs, tests or measures lagvisor.

mod bench;
mod cargo;
mod dist;
mod docs;
mod fuzz;
mod kvm;
mod lagvisor;
mod page;
mod soak;
mod test;
mod tools;

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;

use lagvisor_images::Result;

const USAGE: &str = "\
Gets the tools that are missing, builds, and then:

  cargo xtask run --arch s390x [SCENARIO] [OPTIONS]   runs a scenario (see `cargo xtask run --help`)
  cargo xtask compare | explain | list | ...          runs any other `lagvisor` command
  cargo xtask test [STAGE...]                         runs every check and test
  cargo xtask docs [--sim] [PAGE...]                  rewrites the output that the docs show
  cargo xtask bench [GROUP...]                        measures lagvisor beside its peers
  cargo xtask dist                                    makes a release archive under target/dist
  cargo xtask fuzz [TARGET...] [--minutes N]          fuzzes the device, the hypercalls and every parser
  cargo xtask soak [SOAK...]                          runs for a long time, looking for rare faults";

fn main() -> ExitCode {
    match dispatch(&env::args_os().skip(1).collect::<Vec<_>>()) {
        Ok(status) => status,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch(arguments: &[OsString]) -> Result<ExitCode> {
    match arguments.first().map(|word| word.to_string_lossy()).as_deref() {
        None | Some("help" | "--help" | "-h") if arguments.len() <= 1 => {
            println!("{USAGE}");
            Ok(ExitCode::SUCCESS)
        }
        Some("test") => run_jobs(test::STAGES, &arguments[1..]),
        Some("docs") => docs::rewrite(&arguments[1..]).map(|()| ExitCode::SUCCESS),
        Some("bench") => run_jobs(bench::GROUPS, &arguments[1..]),
        Some("dist") if arguments.len() == 1 => dist::archive().map(|_| ExitCode::SUCCESS),
        Some("dist") => {
            Err("`cargo xtask dist` takes no arguments: it makes an archive for this host".into())
        }
        Some("fuzz") => fuzz::fuzz(&arguments[1..]).map(|()| ExitCode::SUCCESS),
        Some("soak") => run_jobs(soak::SOAKS, &arguments[1..]),
        _ => Err(lagvisor::exec(arguments)),
    }
}

/// A part of a command that can be asked for by name.
struct Job {
    name: &'static str,
    about: &'static str,
    run: fn() -> Result,
}

/// Runs the jobs called `names`, or all of them, even after a failure. Any other word lists the jobs.
fn run_jobs(jobs: &[Job], names: &[OsString]) -> Result<ExitCode> {
    if let Some(unknown) = names.iter().find(|name| jobs.iter().all(|job| *name != job.name)) {
        let list: String = jobs.iter().map(|job| format!("\n  {:<12} {}", job.name, job.about)).collect();
        if unknown == "--help" || unknown == "-h" {
            println!("Runs all of these, or those named:\n{list}");
            return Ok(ExitCode::SUCCESS);
        }
        eprintln!("error: `{}` is not one of:{list}", unknown.display());
        return Ok(ExitCode::from(2));
    }
    let mut failed = Vec::new();
    for job in jobs.iter().filter(|job| names.is_empty() || names.iter().any(|name| name == job.name)) {
        let start = std::time::Instant::now();
        lagvisor_images::status("Starting", &format!("{}: {}", job.name, job.about));
        let outcome = (job.run)().inspect_err(|error| eprintln!("error: {error}"));
        let verb = if outcome.is_ok() { "Done" } else { "Failed" };
        lagvisor_images::status(verb, &format!("{} in {} s", job.name, start.elapsed().as_secs()));
        failed.extend(outcome.err().map(|_| job.name));
    }
    if failed.is_empty() {
        Ok(ExitCode::SUCCESS)
    } else {
        Err(format!("failed: {}", failed.join(", ")).into())
    }
}
