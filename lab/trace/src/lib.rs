//! Traces in the text of Linux's ftrace: `--trace` writes them, and `report` reads them and Linux's own.
//!
//! lagvisor's trace holds its scenario and its records, so reading one repeats the run's own analysis.
//! Any other is followed by its switches, wake-ups and migrations alone.

#![expect(missing_docs, reason = "only the lab uses this crate")]

mod header;
pub mod read;
mod write;

pub use self::write::TraceWriter;
