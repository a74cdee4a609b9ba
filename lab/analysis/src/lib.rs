//! One pass over a run's records, in memory that does not grow with its length.
//!
//! A [`tracker::Tracker`] follows who runs and waits in one kernel, from any scheduler's events. The statistics, the
//! promises and the stories read its changes. [`Analysis`] has one for each kernel of a run, and adds what only
//! lagvisor's own records tell.

#![expect(missing_docs, reason = "only the lab uses this crate")]

mod deadlock;
mod disturbance;
mod figures;
mod focus;
mod incidents;
mod kernel;
mod net;
pub mod ports;
mod printed;
pub mod promises;
mod run;
mod run_clock;
mod setup_phase;
mod statistics;
pub mod story;
pub mod tracker;

use lagvisor_abi::{Record, Source};
use lagvisor_base::error::Result;

pub use self::focus::{Focus, Selection};
pub use self::incidents::describe;
pub use self::printed::PrintedLines;
pub use self::run::{Analysis, ending_name};
pub use self::statistics::Statistics;
use self::tracker::Change;

/// Watches a run beside its analysis, as a trace's writer does.
pub trait Observer {
    /// Takes the changes in who runs and waits that a record makes, before that record; and those of the run's end.
    fn follow(&mut self, _source: Source, _changes: &[Change], _analysis: &Analysis<'_>) {}

    /// Takes a record that counts, just after `analysis` has. Its CPUs and tasks exist. An error ends the run.
    fn observe(&mut self, source: Source, record: &Record, analysis: &Analysis<'_>) -> Result<()>;
}
