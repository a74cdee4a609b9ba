//! What a report says of the trace that it was read from.

use std::fmt;

use lagvisor_base::units::{count, plural};
use lagvisor_sched::Nanos;
use serde::Serialize;

/// Each line that is not blank is an event, skipped or damaged.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TraceFacts {
    /// The time of the first event. Every instant in the report is on the trace's clock.
    pub start_ns: Nanos,
    /// Of any kind.
    pub events: u64,
    /// The lines of `sched_switch`, damaged or not.
    pub switches: u64,
    /// Lines that are no events: comments, stack frames, a mail's prose.
    pub skipped_lines: u64,
    /// Events of the scheduler whose fields could not be read.
    pub damaged_lines: u64,
    /// On the host and in a guest, the longer first.
    pub longest_waits: Vec<LongWait>,
}

/// A wait and its story.
#[derive(Clone, Debug, Serialize)]
pub struct LongWait {
    pub task: String,
    pub cpu: String,
    pub from_ns: Nanos,
    pub to_ns: Nanos,
    pub wait_ns: Nanos,
    pub story: Vec<String>,
}

impl fmt::Display for TraceFacts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Read {} ({} sched_switch)", plural(self.events as usize, "event"), count(self.switches))?;
        match self.skipped_lines {
            0 => Ok(()),
            1 => write!(f, "; skipped 1 line that is no event"),
            lines => write!(f, "; skipped {} lines that are no events", count(lines)),
        }
    }
}
