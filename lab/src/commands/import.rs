//! `lagvisor import`: other tools' files as one scenario.

use std::path::PathBuf;

use clap::Args;
use lagvisor_base::error::Result;
use lagvisor_import::Source;
use lagvisor_scenario::{Changes, limits};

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
}

impl Import {
    pub fn run(self) -> Result<()> {
        let source =
            |path: &PathBuf| Ok(Source::new(&path.to_string_lossy(), input::read(path, limits::FILE_BYTES)?));
        let scenario = input::import(&self.files.iter().map(source).collect::<Result<Vec<_>>>()?)?;
        scenario.resolve(&Changes { strict: self.strict, ..Changes::default() })?;
        output::print(&scenario.text)
    }
}
