//! `lagvisor report`: the tables, the page and the longest wait of a trace.

use std::fs;
use std::path::PathBuf;

use clap::Args;

use super::options::ReportOptions;
use super::pictures::PictureOptions;
use crate::error::Result;
use crate::report::Summary;
use crate::trace::read::{self, Reading};
use crate::{interrupt, output, text};

#[derive(Args)]
pub struct Report {
    /// The text of ftrace, `trace-cmd report`, `perf script` or `lagvisor run --trace`; - for standard input
    trace: PathBuf,
    #[command(flatten)]
    report: ReportOptions,
    #[command(flatten)]
    pictures: PictureOptions,
}

impl Report {
    pub fn run(self) -> Result<()> {
        let mut source = text::open(&self.trace)?;
        let size = fs::metadata(&self.trace).ok().filter(|it| it.is_file()).map(|it| it.len());
        let name = self.trace.to_string_lossy();
        let name = if name == "-" { "standard input" } else { &name };
        interrupt::catch();
        let mut views = self.pictures.create(&[&self.trace])?;
        let Reading { report, stories, error } = read::read(name, &mut source, size, &mut views)?;

        let written = views.finish(Summary { report: &report, all: false }, error.is_some());
        self.report.print(&report)?;
        if !self.report.json {
            stories.iter().try_for_each(|story| output::print(format_args!("\n{story}")))?;
        }
        // It is the traced run that failed, if any did, and not the reading of it.
        report.warnings.iter().chain(&report.failures).for_each(|warning| output::say("warning", warning));
        error.map_or(written, Err)
    }
}
