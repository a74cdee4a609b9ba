//! Scheduling classes, and the one order in which they run: real-time by priority, then fair, then idle.

use core::fmt;

/// A real-time priority, from 1 to 99. The higher runs first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(try_from = "u8"))]
pub struct Priority(u8);

impl Priority {
    /// The priority as a number.
    pub const fn get(self) -> u8 {
        self.0
    }
}

impl TryFrom<u8> for Priority {
    type Error = &'static str;

    fn try_from(priority: u8) -> Result<Self, Self::Error> {
        if matches!(priority, 1..=99) { Ok(Self(priority)) } else { Err("a priority is from 1 to 99") }
    }
}

/// How a task competes. Only the two *fair* classes have weights and lag, and only they are a [`Rule`](crate::Rule)'s
/// to order. The others have a fixed rank, and are served in the order in which they began to wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Class {
    /// Fair.
    #[default]
    Normal,
    /// Fair, but it never preempts at a wake-up.
    Batch,
    /// It runs only where no task of another class wants to, a slice at a time.
    Idle,
    /// Real-time: it runs until it stops, or a higher priority wants its CPU.
    Fifo(Priority),
    /// The same, but it takes turns with its equals.
    RoundRobin(Priority),
}

impl Class {
    /// Its place in the order of classes and priorities.
    #[inline]
    pub const fn rank(self) -> Rank {
        match self {
            Self::Idle => Rank::IDLE,
            Self::Normal | Self::Batch => Rank::FAIR,
            Self::Fifo(priority) | Self::RoundRobin(priority) => Rank(Rank::FAIR.0 + priority.0),
        }
    }

    /// Whether it shares a CPU by weight.
    #[inline]
    pub const fn is_fair(self) -> bool {
        matches!(self, Self::Normal | Self::Batch)
    }

    /// Whether it runs ahead of the fair classes.
    #[inline]
    pub const fn is_real_time(self) -> bool {
        matches!(self, Self::Fifo(_) | Self::RoundRobin(_))
    }
}

/// `normal`, `batch`, `idle`, `fifo 50` or `rr 50`.
impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Normal => f.write_str("normal"),
            Self::Batch => f.write_str("batch"),
            Self::Idle => f.write_str("idle"),
            Self::Fifo(priority) => write!(f, "fifo {}", priority.0),
            Self::RoundRobin(priority) => write!(f, "rr {}", priority.0),
        }
    }
}

/// How urgent a task is, or the most urgent task of a CPU. A higher rank runs first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(pub(crate) u8);

impl Rank {
    /// No task at all.
    pub const NONE: Self = Self(0);
    /// The idle class.
    pub const IDLE: Self = Self(1);
    /// The fair classes.
    pub const FAIR: Self = Self(2);
    /// A CPU whose real-time tasks have had all their time in this period, while others want it.
    pub const RESERVED: Self = Self(u8::MAX);
}
