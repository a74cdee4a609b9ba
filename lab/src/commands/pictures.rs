//! `--html` and `--perfetto`, which `run`, `compare` and `report` share.

use std::path::{Path, PathBuf};

use clap::Args;
use lagvisor_base::error::Result;
use lagvisor_views::Views;

use crate::output::OutputFile;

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
    /// Starts the files. Neither may be the other, or one that the command also `uses`.
    pub fn create(&self, uses: &[&Path]) -> Result<Views<OutputFile>> {
        let page = self.html.as_deref().map(|path| OutputFile::create_beside(path, uses)).transpose()?;
        let uses: Vec<_> = uses.iter().copied().chain(self.html.as_deref()).collect();
        let export =
            self.perfetto.as_deref().map(|path| OutputFile::create_beside(path, &uses)).transpose()?;
        Views::new(page, export)
    }
}
