//! Options that several commands share.

use clap::{Args, ValueEnum};
use lagvisor_abi::Clock;
use lagvisor_base::error::{Error, Result};
use lagvisor_base::text::shell_word;
use lagvisor_base::units::plural;
use lagvisor_report::{Report, Summary, latency};
use lagvisor_scenario::{Arch, Changes, Override, Scenario, Target};

use super::parallel::cores;
use crate::input::{self, ImportOptions};
use crate::output;
use crate::system::system;

/// This command line, as it would be typed.
pub fn command_line() -> Vec<String> {
    let words = system().arguments().into_iter().map(|word| shell_word(&word).to_string());
    ["lagvisor".into()].into_iter().chain(words).collect()
}

/// The words that give the option `name` each of `values`, quoted for a shell.
fn words(name: &str, values: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    values
        .into_iter()
        .flat_map(|value| [format!("--{name}"), shell_word(&value.to_string()).into()])
        .collect()
}

/// The word for a value of an option.
fn value_name(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is skipped").get_name().into()
}

/// The options that change a scenario. `--policy` is not among them, because `compare` repeats it.
#[derive(Args)]
#[command(next_help_heading = "Changing the scenario")]
pub struct ScenarioOptions {
    /// A policy for the guests alone
    #[arg(long, value_name = "NAME")]
    guest_policy: Option<String>,
    /// Apply the scenario's [variant.NAME]; repeatable
    #[arg(long, value_name = "NAME")]
    variant: Vec<String>,
    /// Change one key, as in sched.slice=1ms or vm.*.net.mtu=1500; repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// The longest that a run may take, as in 2s
    #[arg(long, value_name = "TIME")]
    duration: Option<String>,
    /// The seed of the threads' random draws
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    import: ImportOptions,
}

impl ScenarioOptions {
    /// The scenario called `name`. `--set` and the `varied` keys may give values to a uperf profile's variables.
    pub fn scenario(&self, name: &str, varied: &[Override]) -> Result<Scenario> {
        input::scenario(name, &self.import, &[varied, &self.changes(None)?.keys].concat())
    }

    /// These options, for another command.
    pub fn words(&self) -> Vec<String> {
        let Self { guest_policy, variant, set, duration, seed, import } = self;
        [
            words("guest-policy", guest_policy),
            words("variant", variant),
            words("set", set),
            words("duration", duration),
            words("seed", seed),
            words("cgroup", import.cgroup.map(value_name)),
            Vec::from_iter(import.approximate.then(|| "--approximate".into())),
        ]
        .concat()
    }

    /// The changes that these options make, together with `--policy`.
    pub fn changes(&self, policy: Option<&str>) -> Result<Changes> {
        let duration =
            self.duration.iter().map(|time| Override::new("duration", time, &format!("--duration {time}")));
        let keys = self
            .set
            .iter()
            .map(|set| Override::parse(set))
            .chain(duration)
            .chain(self.seed.map(Override::seed));
        Ok(Changes {
            policy: policy.map(String::from),
            guest_policy: self.guest_policy.clone(),
            variants: self.variant.clone(),
            keys: keys.collect::<Result<_>>()?,
            metrics: Vec::new(),
        })
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Platform {
    Qemu,
    Kvm,
    #[value(alias = "simulator")]
    Sim,
    Linux,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ClockName {
    Real,
    Virtual,
}

/// Where to run.
#[derive(Args)]
#[command(next_help_heading = "Where to run")]
pub struct PlatformOptions {
    /// Default: qemu for `run` without a script, or with --arch or --clock; otherwise sim
    #[arg(long, ignore_case = true)]
    platform: Option<Platform>,
    /// For qemu. Default: x86_64
    #[arg(long, ignore_case = true)]
    arch: Option<Arch>,
    /// For qemu. Default: real, unless the scenario has more CPUs than this machine has cores
    #[arg(long, ignore_case = true)]
    clock: Option<ClockName>,
    /// For linux, which it implies: 6.1, 6.12 (the default) or a kernel image. A comparison takes several, as further columns
    #[arg(long, value_name = "KERNEL")]
    kernel: Vec<String>,
}

/// The kernel of `--platform linux` alone.
const USUAL_KERNEL: &str = "6.12";

impl PlatformOptions {
    /// These options, for another command, but for those that choose Linux.
    pub fn words(&self) -> Vec<String> {
        let platform = self.platform.filter(|&platform| platform != Platform::Linux);
        let values = [platform.map(value_name), self.arch.map(value_name), self.clock.map(value_name)];
        ["platform", "arch", "clock"]
            .into_iter()
            .zip(values)
            .flat_map(|(name, value)| words(name, value))
            .collect()
    }

    /// The target for a command that judges times, and so needs a modelled clock.
    pub fn modelled_target(&self) -> Result<Target> {
        if self.platform == Some(Platform::Kvm) || self.clock == Some(ClockName::Real) {
            return Err(Error::input("on the real clock, a miss may be this machine's and not the policy's")
                .help("use the simulator, or --arch for QEMU's virtual clock"));
        }
        if self.platform == Some(Platform::Linux) || !self.kernel.is_empty() {
            return Err(Error::input("no policy runs on Linux").help("use the simulator, or --arch"));
        }
        let is_chosen = self.platform.is_some() || self.arch.is_some();
        Self { clock: self.clock.or(is_chosen.then_some(ClockName::Virtual)), kernel: Vec::new(), ..*self }
            .target(Platform::Sim, 1)
    }

    /// For a comparison: the kernels to set beside its policies, as they were given.
    pub fn kernel_names(&self) -> impl Iterator<Item = &str> {
        let usual =
            (self.kernel.is_empty() && self.platform == Some(Platform::Linux)).then_some(USUAL_KERNEL);
        self.kernel.iter().map(String::as_str).chain(usual)
    }

    pub fn kernels(&self) -> Result<Vec<Target>> {
        self.kernel_names().map(|kernel| system().find_linux(kernel)).collect()
    }

    /// And where those policies run.
    pub fn target_beside_kernels(&self, cpus: usize) -> Result<Target> {
        let platform = self.platform.filter(|&platform| platform != Platform::Linux);
        Self { platform, kernel: Vec::new(), ..*self }.target(Platform::Sim, cpus)
    }

    /// The target for a command whose default platform is `usual`, and whose runs have at most `cpus` CPUs.
    pub fn target(&self, usual: Platform, cpus: usize) -> Result<Target> {
        let platform = match self.platform {
            Some(Platform::Linux) | None if !self.kernel.is_empty() => Platform::Linux,
            Some(_) if !self.kernel.is_empty() => {
                return Err(Error::input("--kernel is for --platform linux alone"));
            }
            Some(platform) => platform,
            None if self.arch.is_some() || self.clock.is_some() => Platform::Qemu,
            None if usual == Platform::Qemu
                && let Some(why) = system().why_no_qemu() =>
            {
                output::say("note", format_args!("{why}, so it uses the simulator"));
                Platform::Sim
            }
            None => usual,
        };
        let too_many = (cpus > cores())
            .then(|| format!("{cpus} CPUs are more than this machine's {}", plural(cores(), "core")));
        let refuse = |option: &str| Err(Error::input(format!("{option} is for --platform qemu alone")));
        let target = match (platform, self.clock) {
            (Platform::Qemu, clock) => {
                if let (None, Some(too_many)) = (clock, &too_many) {
                    output::say("note", format_args!("{too_many}, so this uses the virtual clock"));
                }
                let is_real = clock.map_or(too_many.is_none(), |clock| clock == ClockName::Real);
                let clock = if is_real { Clock::Real } else { Clock::Modelled };
                Target::Qemu { arch: self.arch.unwrap_or(Arch::X86_64), clock }
            }
            (Platform::Linux, _) if self.kernel.len() > 1 => {
                return Err(Error::input("this command runs on one kernel").help("`compare` takes several"));
            }
            (Platform::Linux, None | Some(ClockName::Virtual)) if self.arch != Some(Arch::S390x) => {
                system().find_linux(self.kernel.first().map_or(USUAL_KERNEL, String::as_str))?
            }
            _ if self.arch.is_some() => return refuse("--arch"),
            (Platform::Linux, _) | (Platform::Sim, Some(ClockName::Real)) => return refuse("--clock real"),
            (Platform::Kvm, Some(ClockName::Virtual)) => return refuse("--clock virtual"),
            (Platform::Sim, _) => Target::Sim,
            (Platform::Kvm, _) => Target::Kvm,
        };
        Ok(target)
    }
}

/// How to print a report.
#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct ReportOptions {
    /// Print the report as JSON, and nothing else
    #[arg(long, conflicts_with_all = ["latency", "percentiles", "histograms"])]
    pub json: bool,
    /// Give every task a row, however many there are
    #[arg(long)]
    all_tasks: bool,
    /// Add the table of `perf sched latency`
    #[arg(long)]
    latency: bool,
    /// Add wake-up percentiles, as schbench prints them
    #[arg(long)]
    percentiles: bool,
    /// Add log2 histograms of waits and of time on a CPU
    #[arg(long)]
    histograms: bool,
}

impl ReportOptions {
    pub fn print(&self, report: &Report) -> Result<()> {
        if self.json {
            return output::print_json(report);
        }
        output::print(self.tables(report))
    }

    /// What is printed without `--json`.
    pub fn tables(&self, report: &Report) -> impl std::fmt::Display {
        std::fmt::from_fn(move |out| {
            write!(out, "{}", Summary { report, all: self.all_tasks })?;
            if self.latency {
                write!(out, "{}", latency::perf(report, self.all_tasks))?;
            }
            if self.percentiles {
                write!(out, "{}", latency::percentiles(report))?;
            }
            if self.histograms {
                write!(out, "{}", latency::histograms(report))?;
            }
            Ok(())
        })
    }
}
