//! `lagvisor import`: other tools' files as one scenario.

use std::path::PathBuf;

use clap::Args;
use lagvisor_base::error::Result;
use lagvisor_scenario::Changes;

use crate::{input, output};

#[derive(Args)]
#[command(after_help = "\
Each file is recognised by its content: a uperf profile, an rt-app workload, a libvirt domain, hwloc's XML, or
the output of lscpu. The first two domains are uperf's client and server. rt-app's threads run in the last
domain before their file, or else on the host.

Examples:
  lscpu -p | lagvisor import - db.xml load.json > mine.toml
  h=server proto=tcp lagvisor import netperf.xml")]
pub struct Import {
    /// The files, or - for standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    options: input::ImportOptions,
}

impl Import {
    pub fn run(self) -> Result<()> {
        let scenario = input::import(&self.files, &self.options)?;
        output::warn(scenario.resolve(&Changes::default())?.about.caveats);
        output::print(&scenario.text)
    }
}
