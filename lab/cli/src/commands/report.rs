//! `lagvisor report`: the tables, the page and the longest wait of a trace.

use std::io::{self, Read};
use std::path::PathBuf;

use clap::Args;
use lagvisor_base::error::Result;
use lagvisor_trace::read::{self, TraceReport};

use super::focus::FocusOptions;
use super::options::ReportOptions;
use super::timelines::TimelineOptions;
use crate::output;
use crate::system::{Input, interrupt, system};

#[derive(Args)]
pub struct Report {
    /// The text of ftrace, `trace-cmd report`, `perf script` or `lagvisor run --trace`; - for standard input
    trace: PathBuf,
    #[command(flatten)]
    focus: FocusOptions,
    #[command(flatten)]
    report: ReportOptions,
    #[command(flatten)]
    timelines: TimelineOptions,
}

impl Report {
    pub fn run(self) -> Result<()> {
        let selection = self.focus.selection(read::instant)?;
        let Input { reader: source, size } = system().open(&self.trace)?;
        let name = self.trace.to_string_lossy();
        let name = if name == "-" { "standard input" } else { &name };
        interrupt::catch();
        let mut views = self.timelines.create()?;
        let mut source = ProgressReader { source, size, read: 0 };
        let TraceReport { report, stories, error } = read::read(name, &mut source, &selection, &mut views)?;

        let written = views.finish(self.report.tables(&report), |file| file.finish(error.is_some()));
        self.report.print(&report)?;
        if !self.report.json {
            stories.iter().try_for_each(|story| output::print(format_args!("\n{story}")))?;
        }
        // A failure of the traced run is no failure of this command.
        report.warnings.iter().chain(&report.failures).for_each(|warning| output::say("warning", warning));
        error.map_or(written, Err)
    }
}

/// Reads a trace, shows how much has been read, and stops at Ctrl-C.
struct ProgressReader {
    source: Box<dyn Read>,
    /// The size of the whole, if that is known.
    size: Option<u64>,
    read: u64,
}

impl Read for ProgressReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if interrupt::requested() {
            return Err(io::Error::other("it was interrupted"));
        }
        let bytes = self.source.read(buffer)?;
        self.read += bytes as u64;
        let fraction = self.size.map_or(0.0, |size| self.read as f64 / size as f64);
        output::progress(fraction, || format!("{} MiB", self.read >> 20));
        Ok(bytes)
    }
}
