//! `lagvisor serve`: the switch and its workers, as a vhost-user-net back end for other programs' guests.

mod status;

use clap::Args;
use lagvisor_base::error::{Error, Result};
use lagvisor_cli::commands::options::ScenarioOptions;
use lagvisor_cli::commands::run::RunOutputs;
use lagvisor_scenario::{Scenario, Target, builtin};

use self::status::Status;

#[derive(Args)]
pub struct Serve {
    /// Listen at PATH for one front end, such as QEMU. Its port is named after the file; repeatable
    #[arg(long, value_name = "PATH", required = true, num_args = 1..)]
    socket: Vec<String>,
    /// A scenario with CPUs, competing threads, VMs, or the ports' shares and quotas. Default: one CPU
    scenario: Option<String>,
    /// The policy of the host and every guest: a name, or `baseline` for the scenario's [baseline]
    #[arg(long, value_name = "NAME")]
    policy: Option<String>,
    #[command(flatten)]
    changes: ScenarioOptions,
    #[command(flatten)]
    outputs: RunOutputs,
}

impl Serve {
    pub fn run(mut self) -> Result<()> {
        // `--socket` takes every word that follows it.
        if self.scenario.is_none() && self.socket.len() > 1 {
            self.scenario = self.socket.pop_if(|last| is_scenario(last));
        }
        let sockets = &self.socket;
        if let Some(at) = (1..sockets.len()).find(|&at| sockets[..at].contains(&sockets[at])) {
            return Err(Error::input(format!("{} is given twice", sockets[at])).at("--socket"));
        }
        let mut scenario = match &self.scenario {
            Some(name) => self.changes.scenario(name, &[])?,
            None => Scenario::parse("serve", "")?,
        };
        scenario.add_ports(sockets)?;
        let mut setup = scenario.resolve(&self.changes.changes(self.policy.as_deref())?)?;
        setup.plan.switch.ports.iter_mut().zip(sockets).for_each(|(port, path)| port.socket.clone_from(path));

        let experiment = self.outputs.prepare(setup, Target::Serve)?;
        let status = Status::start(&experiment.setup.plan);
        self.outputs.run(experiment, status, Vec::new())
    }
}

fn is_scenario(word: &str) -> bool {
    word == "-"
        || word.to_lowercase().ends_with(".toml")
        || builtin::ALL.iter().any(|(name, _)| *name == word)
}
