//! `--html` and `--perfetto`, which `run`, `compare` and `report` share.

use std::path::PathBuf;

use clap::Args;
use lagvisor_base::error::Result;
use lagvisor_views::Views;

use crate::files::{Kind, OutputFile};

/// Which timelines to write.
#[derive(Args)]
#[command(next_help_heading = "Timelines")]
pub struct TimelineOptions {
    /// Write a timeline to FILE, as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write a timeline to FILE, as JSON for ui.perfetto.dev
    #[arg(long, value_name = "FILE")]
    perfetto: Option<PathBuf>,
}

impl TimelineOptions {
    /// Starts the files.
    pub fn create(&self) -> Result<Views<OutputFile>> {
        let page = self.html.as_deref().map(|path| OutputFile::create(path, Kind::Page)).transpose()?;
        let export =
            self.perfetto.as_deref().map(|path| OutputFile::create(path, Kind::Perfetto)).transpose()?;
        Views::new(page, export)
    }
}
