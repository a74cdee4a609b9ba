//! `--html` and `--perfetto`, which `run`, `compare` and `report` share.

use std::path::PathBuf;

use clap::Args;
use lagvisor_base::error::Result;
use lagvisor_views::Views;

use crate::files::{Kind, OutputFile};

/// Which pictures to draw.
#[derive(Args)]
#[command(next_help_heading = "Pictures")]
pub struct PictureOptions {
    /// Write a timeline to FILE, as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write a timeline to FILE, as JSON for ui.perfetto.dev
    #[arg(long, value_name = "FILE")]
    perfetto: Option<PathBuf>,
}

impl PictureOptions {
    /// Starts the files.
    pub fn create(&self) -> Result<Views<OutputFile>> {
        let page = self.html.as_deref().map(|path| OutputFile::create(path, Kind::Page)).transpose()?;
        let export =
            self.perfetto.as_deref().map(|path| OutputFile::create(path, Kind::Perfetto)).transpose()?;
        Views::new(page, export)
    }
}
