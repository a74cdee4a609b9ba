//! `lagvisor doctor`: which platforms work here. It runs a guest on each to find out.

use std::fmt::Write;

use clap::{Args, ValueEnum};
use lagvisor_abi::Clock;
use lagvisor_base::error::{Error, Result};
use lagvisor_base::text::printable;
use lagvisor_base::units::plural;
use lagvisor_cli::output;
use lagvisor_experiment::Experiment;
use lagvisor_scenario::{Arch, Changes, Scenario, Target};
use serde_json::json;

/// A guest that computes, sleeps and ends, and so needs the platform's timer and its hypercalls.
const PROBE: &str = r#"
duration = "10s"
[[vm]]
name = "probe"
[[vm.thread]]
name = "work"
steps = ["run 1ms", "sleep 1ms"]
repeat = 2
"#;

#[derive(Args)]
pub struct Doctor {
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

/// The options that choose a platform, and whether a guest ran there.
type Probe = (String, Result<()>);

impl Doctor {
    pub fn run(self) -> Result<()> {
        let qemu =
            |&arch: &Arch| (format!("--arch {}", arch.name()), Target::Qemu { arch, clock: Clock::Real });
        let targets = [("--platform sim".into(), Target::Sim)]
            .into_iter()
            .chain(Arch::value_variants().iter().map(qemu))
            .chain([("--platform kvm".into(), Target::Kvm)]);
        let probes: Vec<Probe> = targets.map(|(options, target)| (options, probe(target))).collect();
        let cpus = lagvisor_launch::host_cpus().numbers.len();
        if self.json {
            output::print_json(&as_json(&probes, cpus))
        } else {
            output::print(as_text(&probes, cpus))
        }
    }
}

fn probe(target: Target) -> Result<()> {
    let setup = Scenario::parse("probe", PROBE)?.resolve(&Changes::default())?;
    let outcome = Experiment::new(setup, target).run(lagvisor_launch::run, &mut [])?;
    match (outcome.error, outcome.report.failures.first(), outcome.report.ending) {
        (Some(error), ..) => Err(error),
        (_, Some(failure), _) => Err(Error::failed(failure.clone())),
        (_, _, Some("done")) => Ok(()),
        _ => Err(Error::failed("a guest with 4 ms to go did not end in 10 s")),
    }
}

fn as_text(probes: &[Probe], cpus: usize) -> String {
    const NEXT_LINE: &str = "\n                  ";
    let (version, os, arch) = (env!("CARGO_PKG_VERSION"), std::env::consts::OS, std::env::consts::ARCH);
    let mut text = format!("lagvisor {version} on {os} {arch}, with {} to use\n\n", plural(cpus, "CPU"));
    for (options, outcome) in probes {
        let verdict = match outcome.as_ref().map_err(Error::cause_and_help) {
            Ok(()) => "works".into(),
            Err((cause, None)) => format!("does not work: {cause}"),
            Err((cause, Some(help))) => format!("does not work: {cause}\nhelp: {help}"),
        };
        let _ = writeln!(text, "  {options:<16}{}", printable(&verdict).replace('\n', NEXT_LINE));
    }
    text
}

fn as_json(probes: &[Probe], cpus: usize) -> serde_json::Value {
    let platforms = probes.iter().map(|(options, outcome)| {
        let (cause, help) = outcome.as_ref().err().map(Error::cause_and_help).unzip();
        json!({ "options": options, "works": outcome.is_ok(), "cause": cause, "help": help.flatten() })
    });
    json!({ "version": lagvisor_report::VERSION, "cpus": cpus, "platforms": platforms.collect::<Vec<_>>() })
}
