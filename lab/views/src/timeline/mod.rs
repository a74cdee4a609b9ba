//! What happened where and when, as stretches of time: what `--html` and `--perfetto` both draw.
//!
//! A tracker's changes become [`Mark`]s, each of which can be drawn without the others. Tasks and lanes are numbered
//! across all kernels, the host's first, so a task's number is its place in the report.

mod buffer;
mod builder;
mod decisions;
mod layout;
mod numbers;
mod perfetto;
mod run;
mod series;
mod values;

use std::collections::BTreeMap;
use std::fmt;

use lagvisor_sched::{Block, Migration, Nanos, Placement, Reason};

pub use self::buffer::MarkBuffer;
pub use self::builder::Timeline;
pub use self::layout::{Group, Lane, Layout, TaskLabel};
pub use self::numbers::Numbers;
pub use self::perfetto::Perfetto;
pub use self::run::RunTimeline;
pub use self::series::{Curve, Quantity, Rates};
pub use self::values::Values;

/// One task's turn on one lane, wait for it, or move to it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mark {
    pub kind: Kind,
    pub from: Nanos,
    pub to: Nanos,
    pub lane: u32,
    pub task: u32,
    /// Why it began, and why it ended.
    pub why: Why,
    pub end: Why,
    /// Who woke the task, or who handed it the turn.
    pub other: Option<u32>,
    /// Where the waker ran, or where the task came from.
    pub other_lane: Option<u32>,
    /// Of a wake-up: whether it came at the first instant of its waker's turn.
    pub waker_just_began: bool,
    /// Of a wake-up: whether the trace leaves open if it came from a task or from an interrupt.
    pub waker_unsure: bool,
    /// The task's lag at either end, then its lower and upper bound, in nanoseconds. NaN if unknown.
    pub lag: [f32; 4],
    /// What the scheduler saw as it began, as [`decisions`] writes that.
    pub decision: Box<[u8]>,
}

/// What a [`Mark`] shows. The page knows these by their numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A migration, which takes no time.
    #[default]
    Move,
    /// A wait that follows a sleep.
    Wakeup,
    /// Any other wait. One that moves is a mark on each lane.
    Wait,
    Turn,
    /// A part of a turn that Linux took from the thread that is the CPU. Only its length is exact.
    Stolen,
}

impl Kind {
    pub fn is_wait(self) -> bool {
        matches!(self, Self::Wakeup | Self::Wait)
    }
}

/// A reason, as far as it was recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Why {
    #[default]
    Unknown,
    Picked(Reason),
    Placed(Placement),
    Moved(Option<Migration>),
    Stopped(Block),
    /// It lost the CPU while it was runnable.
    Preempted,
    /// It got the CPU.
    Served,
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => Ok(()),
            Self::Picked(reason) => reason.fmt(f),
            Self::Placed(placement) => placement.fmt(f),
            Self::Moved(Some(cause)) => cause.fmt(f),
            Self::Moved(None) => f.write_str("it changed CPUs"),
            Self::Stopped(cause) => cause.fmt(f),
            Self::Preempted => f.write_str("it lost the CPU while it was still runnable"),
            Self::Served => f.write_str("it got the CPU"),
        }
    }
}

/// All that a page needs of one run, beside its report.
pub struct Recording {
    pub layout: Layout,
    pub buffer: MarkBuffer,
    pub rates: Rates,
    pub values: Values,
    /// For each thread that has any, its slowest loop after the warm-up.
    pub slowest_loops: BTreeMap<u32, [Nanos; 2]>,
}
