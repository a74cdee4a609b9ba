//! The comments at the top of lagvisor's own trace, from which its scenario can be set up again.

use std::io::{self, Write};

use clap::ValueEnum;
use lagvisor_abi::{Clock, Role, Source};
use lagvisor_base::error::{Error, Result};
use lagvisor_experiment::Experiment;
use lagvisor_report::{Kind, Platform};
use lagvisor_scenario::{Arch, LinuxKernel, Scenario, Target};
use serde::{Deserialize, Serialize};

const RUN: &str = "# lagvisor_run: ";
const SCENARIO: &str = "# lagvisor_scenario:";
/// More than any scenario takes once it is resolved.
const SCENARIO_BYTES: usize = 16 << 20;

/// What a resolved scenario does not say of its run.
#[derive(Serialize, Deserialize)]
struct Run {
    version: u32,
    name: String,
    platform: Option<String>,
    arch: Option<String>,
    clock: Option<String>,
    /// On Linux: its name among policies, and its release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    kernel: Option<[String; 2]>,
    baseline: bool,
    variants: Vec<String>,
    uplink: bool,
    /// These two show whether the scenario still means what it did.
    cpus: usize,
    tasks: usize,
}

/// Writes ftrace's own comments, the run, its scenario, and the pid of each task.
pub fn write(out: &mut impl Write, Experiment { setup, target }: &Experiment) -> io::Result<()> {
    let Platform { platform, arch, clock, .. } = (*target).into();
    let run = Run {
        version: lagvisor_report::VERSION,
        name: setup.name.clone(),
        platform,
        arch,
        clock,
        kernel: target.linux().map(|kernel| [kernel.name.clone(), kernel.release.clone()]),
        baseline: setup.baseline,
        variants: setup.variants.clone(),
        uplink: setup.plan.host.tasks.iter().any(|task| task.role == Role::Uplink),
        cpus: setup.plan.host.topology.cpu_count(),
        tasks: setup.tasks().count(),
    };
    writeln!(out, "# tracer: nop\n#\n{RUN}{}", serde_json::to_string(&run)?)?;
    for line in toml::to_string(&setup.resolved).map_err(io::Error::other)?.lines() {
        writeln!(out, "{SCENARIO}{}{line}", if line.is_empty() { "" } else { " " })?;
    }
    writeln!(out, "#")?;
    for ((task, pool, source), pid) in setup.tasks().zip(1..) {
        write!(out, "# task: comm={} pid={pid} kind={} pool={pool}", task.name, Kind::of(task.role).name())?;
        match source {
            Source::Host => writeln!(out),
            Source::Guest(vm) => writeln!(out, " guest={}", setup.plan.vms[vm.index()].name),
        }?;
    }
    writeln!(out, "#\n#           TASK-PID     CPU#  |||||     TIMESTAMP  FUNCTION")?;
    writeln!(out, "#              | |         |   |||||        |         |")
}

/// What has been read of those comments.
#[derive(Default)]
pub struct Header {
    run: Option<String>,
    scenario: String,
}

impl Header {
    /// Takes a line from before the first event.
    pub fn note(&mut self, line: &str) {
        if let Some(run) = line.trim_start().strip_prefix(RUN) {
            *self = Self { run: Some(run.to_owned()), scenario: String::new() };
        } else if let Some(text) = line.trim_start().strip_prefix(SCENARIO)
            && self.scenario.len() < SCENARIO_BYTES
        {
            self.scenario.extend([text.strip_prefix(' ').unwrap_or(text), "\n"]);
        }
    }

    /// The run that the trace is of, if it is lagvisor's own.
    pub fn experiment(&self) -> Option<Result<Experiment>> {
        self.run.as_ref().map(|run| {
            let run: Run = serde_json::from_str(run).map_err(|error| Error::input(error.to_string()))?;
            if run.version != lagvisor_report::VERSION {
                return Err(Error::input(format!("it is of version {}", run.version)));
            }
            let clock = if run.clock.as_deref() == Some("real") { Clock::Real } else { Clock::Modelled };
            let target = match (run.platform.as_deref(), run.arch.map(|arch| Arch::from_str(&arch, true))) {
                (Some("qemu"), Some(Ok(arch))) => Target::Qemu { arch, clock },
                (Some("kvm"), _) => Target::Kvm,
                (Some("serve"), _) => Target::Serve,
                (Some("sim"), _) => Target::Sim,
                (Some("linux"), _) if let Some([name, release]) = run.kernel => {
                    Target::Linux(Box::leak(Box::new(LinuxKernel {
                        name,
                        release,
                        image: Default::default(),
                    })))
                }
                _ => return Err(Error::input("its platform is unknown")),
            };
            let mut setup = Scenario::restore(&run.name, &self.scenario)?;
            (setup.baseline, setup.variants) = (run.baseline, run.variants);
            if run.uplink {
                setup.add_uplink()?;
            }
            if (setup.plan.host.topology.cpu_count(), setup.tasks().count()) != (run.cpus, run.tasks) {
                return Err(Error::input("its scenario has other CPUs or tasks here than it had"));
            }
            Ok(Experiment::new(setup, target))
        })
    }
}
