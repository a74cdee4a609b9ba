//! The built-in rules, which decide among the tasks of one CPU.

mod cfs;
mod eevdf;
mod round_robin;

pub(crate) use cfs::Cfs;
pub(crate) use eevdf::Eevdf;
pub(crate) use round_robin::{Fifo, RoundRobin};
