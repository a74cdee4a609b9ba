//! `--trace`: a run as the text that Linux's ftrace prints.

mod lines;

use std::collections::BTreeMap;
use std::io::Write;

use lagvisor_abi::{Record, Source};
use lagvisor_analysis::{Analysis, Observer};
use lagvisor_base::error::{Error, Result};
use lagvisor_experiment::Experiment;
use lagvisor_scenario::Target;
use lagvisor_sched::Nanos;

use self::lines::Lines;
use super::header;

/// Writes a trace as the run goes.
pub struct TraceWriter<'a, W> {
    out: W,
    lines: Lines<'a>,
    /// Each kernel's records arrive in batches, so some are held back, and sorted by time and then arrival.
    held: BTreeMap<(Nanos, u64), (Source, Record)>,
    most_held: usize,
    arrivals: u64,
}

impl<'a, W: Write> TraceWriter<'a, W> {
    pub fn new(mut out: W, experiment: &'a Experiment) -> Result<Self> {
        let lines = Lines::new(&experiment.setup);
        header::write(&mut out, experiment).map_err(Error::output)?;
        let most_held = if experiment.target == Target::Sim { 0 } else { 1 << 17 };
        Ok(Self { out, lines, held: BTreeMap::new(), most_held, arrivals: 0 })
    }

    fn write_all_but(&mut self, kept: usize) -> Result<()> {
        while self.held.len() > kept
            && let Some((_, (source, record))) = self.held.pop_first()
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
        self.held.insert((record.at, self.arrivals), (source, record));
        self.write_all_but(self.most_held)
    }
}
