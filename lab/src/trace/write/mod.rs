//! `--trace`: a run as the text that Linux's ftrace prints.

mod lines;

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use lagvisor_abi::{Record, Source};

use self::lines::Lines;
use super::header;
use crate::analysis::Analysis;
use crate::error::Result;
use crate::experiment::{Experiment, Observer};
use crate::launch::Target;
use crate::output::OutputFile;

/// Writes a trace as the run goes.
pub struct TraceWriter<'a> {
    file: OutputFile,
    lines: Lines<'a>,
    /// Each kernel's records arrive in batches, so some are held back to be merged by time.
    held: BinaryHeap<Held>,
    most_held: usize,
    arrivals: u64,
}

struct Held {
    arrival: u64,
    source: Source,
    record: Record,
}

impl<'a> TraceWriter<'a> {
    pub fn new(mut file: OutputFile, experiment: &'a Experiment) -> Result<Self> {
        let lines = Lines::new(&experiment.setup);
        file.write(|out| header::write(out, experiment))?;
        let most_held = if experiment.target == Target::Sim { 0 } else { 1 << 17 };
        Ok(Self { file, lines, held: BinaryHeap::new(), most_held, arrivals: 0 })
    }

    fn write_all_but(&mut self, kept: usize) -> Result<()> {
        while self.held.len() > kept
            && let Some(Held { source, record, .. }) = self.held.pop()
        {
            self.file.write(|out| self.lines.record(out, source, &record))?;
        }
        Ok(())
    }

    /// Writes the rest, and gives the file its name.
    pub fn finish(mut self, cut_short: bool) -> Result<()> {
        self.write_all_but(0)?;
        self.file.finish(cut_short)
    }
}

impl Observer for TraceWriter<'_> {
    fn observe(&mut self, source: Source, &record: &Record, _: &Analysis<'_>) -> Result<()> {
        self.arrivals += 1;
        self.held.push(Held { arrival: self.arrivals, source, record });
        self.write_all_but(self.most_held)
    }
}

/// The earliest is the greatest, so that the heap gives it first.
impl Ord for Held {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.record.at, other.arrival).cmp(&(self.record.at, self.arrival))
    }
}

impl PartialOrd for Held {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Held {
    fn eq(&self, other: &Self) -> bool {
        self.arrival == other.arrival
    }
}

impl Eq for Held {}
