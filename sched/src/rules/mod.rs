//! The built-in rules, which decide among the tasks of one CPU.

mod eevdf;
mod round_robin;

pub(crate) use eevdf::Eevdf;
pub(crate) use round_robin::{Fifo, RoundRobin};
