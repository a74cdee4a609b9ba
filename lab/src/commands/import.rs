//! `lagvisor import`: other tools' files as one scenario.

use std::path::PathBuf;

use clap::Args;
use lagvisor_base::error::Result;
use lagvisor_import::Cgroup;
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
    /// Refuse what cannot be modelled, instead of warning of it
    #[arg(long)]
    strict: bool,
    /// The host's version of cgroups, which sets the scale of libvirt's <shares>. Default: v2
    #[arg(long, ignore_case = true)]
    cgroup: Option<Cgroup>,
}

impl Import {
    pub fn run(self) -> Result<()> {
        let scenario = input::import(&self.files, self.cgroup)?;
        scenario.resolve(&Changes { strict: self.strict, ..Changes::default() })?;
        output::print(&scenario.text)
    }
}
