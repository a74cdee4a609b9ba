//! One pass over a run's records, in memory that does not grow with its length.
//!
//! [`Tally`] is the part that any scheduler's trace can feed. [`Analysis`] feeds one for each kernel of a
//! run, and adds what only lagvisor's own records tell.

#![expect(missing_docs, reason = "only the lab uses this crate")]

mod deadlock;
mod disturbance;
mod figures;
mod incidents;
mod kernel;
mod net;
pub mod promises;
mod run;
mod run_clock;
mod setup_phase;
mod statistics;
pub mod story;

use lagvisor_abi::{Record, Source};
use lagvisor_base::error::Result;

pub use self::incidents::describe;
pub use self::run::{Analysis, ending_name};
pub use self::statistics::Tally;

/// Watches a run beside its analysis, as a trace's writer does.
pub trait Observer {
    /// Takes a record that counts, just after `analysis` has. Its CPUs and tasks exist. An error ends the run.
    fn observe(&mut self, source: Source, record: &Record, analysis: &Analysis<'_>) -> Result<()>;
}
