//! `--trace`: a run as the text that Linux's ftrace prints.

mod lines;

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::io::Write;

use lagvisor_abi::{Record, Source};
use lagvisor_analysis::{Analysis, Observer};
use lagvisor_base::error::{Error, Result};
use lagvisor_experiment::Experiment;
use lagvisor_scenario::Target;

use self::lines::Lines;
use super::header;

/// Writes a trace as the run goes.
pub struct TraceWriter<'a, W> {
    out: W,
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

impl<'a, W: Write> TraceWriter<'a, W> {
    pub fn new(mut out: W, experiment: &'a Experiment) -> Result<Self> {
        let lines = Lines::new(&experiment.setup);
        header::write(&mut out, experiment).map_err(Error::output)?;
        let most_held = if experiment.target == Target::Sim { 0 } else { 1 << 17 };
        Ok(Self { out, lines, held: BinaryHeap::new(), most_held, arrivals: 0 })
    }

    fn write_all_but(&mut self, kept: usize) -> Result<()> {
        while self.held.len() > kept
            && let Some(Held { source, record, .. }) = self.held.pop()
        {
            self.lines.record(&mut self.out, source, &record).map_err(Error::output)?;
        }
        Ok(())
    }

    /// Writes the rest.
    pub fn finish(mut self) -> Result<W> {
        self.write_all_but(0)?;
        Ok(self.out)
    }
}

impl<W: Write> Observer for TraceWriter<'_, W> {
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
