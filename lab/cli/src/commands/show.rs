//! `lagvisor show`: a scenario as TOML.

use clap::Args;
use lagvisor_base::error::{Error, Result};
use lagvisor_scenario::{IgnoredSettings, Target};

use super::options::ScenarioOptions;
use crate::output;

#[derive(Args)]
pub struct Show {
    /// A built-in scenario or a file. With no options it is printed as it was written
    #[arg(value_name = "NAME")]
    scenario: String,
    /// The policy of the host and every guest, or `baseline` for the scenario's [baseline]
    #[arg(long, value_name = "NAME")]
    policy: Option<String>,
    #[command(flatten)]
    changes: ScenarioOptions,
}

impl Show {
    pub fn run(self) -> Result<()> {
        let scenario = self.changes.scenario(&self.scenario, &[])?;
        let changes = self.changes.changes(self.policy.as_deref())?;
        let setup = scenario.resolve(&changes)?;
        output::warn(&setup.about.caveats);
        output::warn(IgnoredSettings::of(&setup).check(&[Target::Sim])?);
        if changes.is_empty() {
            return output::print(&scenario.text);
        }
        let text = toml::to_string(&setup.resolved);
        output::print(
            text.map_err(|error| Error::input(format!("cannot write this scenario as TOML: {error}")))?,
        )
    }
}
