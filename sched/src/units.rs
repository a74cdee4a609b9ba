//! The quantities that the scheduler works in. Each is a type, so that none is taken for another.

use core::fmt;
use core::num::NonZeroU32;
use core::ops::{Add, AddAssign, Div, Mul, Sub, SubAssign};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($raw:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        pub struct $name(pub $raw);

        impl $name {
            /// The id of the entry at `index` of a table.
            #[inline]
            pub const fn from_index(index: usize) -> Self {
                Self(index as $raw)
            }

            /// The id as an index into a table.
            #[inline]
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}

id!(
    /// A CPU, numbered from 0 without gaps.
    CpuId(u16)
);
id!(
    /// A task. Tasks are numbered from 0 as they are added, and the id of one that was removed is used again.
    TaskId(u32)
);
id!(
    /// Tasks that share one weight and one quota, such as the vCPUs and workers of a VM.
    GroupId(u16)
);

/// A span of time, or a reading of a clock. Its arithmetic saturates, so "never" stays never.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Nanos(pub u64);

impl Nanos {
    /// No time.
    pub const ZERO: Self = Self(0);
    /// For ever, or never.
    pub const MAX: Self = Self(u64::MAX);

    /// `n` microseconds.
    pub const fn micros(n: u64) -> Self {
        Self(n.saturating_mul(1_000))
    }

    /// `n` milliseconds.
    pub const fn millis(n: u64) -> Self {
        Self(n.saturating_mul(1_000_000))
    }

    /// `n` seconds.
    pub const fn secs(n: u64) -> Self {
        Self(n.saturating_mul(1_000_000_000))
    }

    /// The first multiple of `period` after this instant.
    pub const fn next_multiple(self, period: Self) -> Self {
        match self.0.checked_div(period.0) {
            Some(periods) => Self(periods.saturating_add(1).saturating_mul(period.0)),
            None => self,
        }
    }
}

impl Add for Nanos {
    type Output = Self;
    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Nanos {
    type Output = Self;
    #[inline]
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl AddAssign for Nanos {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Nanos {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Mul<u64> for Nanos {
    type Output = Self;
    #[inline]
    fn mul(self, times: u64) -> Self {
        Self(self.0.saturating_mul(times))
    }
}

impl Div<u64> for Nanos {
    type Output = Self;
    #[inline]
    fn div(self, parts: u64) -> Self {
        Self(self.0 / parts)
    }
}

/// Exact, in the largest unit that divides it: `3ms`, `1500us`.
impl fmt::Display for Nanos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(1_000_000_000, "s"), (1_000_000, "ms"), (1_000, "us")];
        let (size, unit) =
            units.into_iter().find(|(size, _)| self.0.is_multiple_of(*size)).unwrap_or((1, "ns"));
        write!(f, "{}{unit}", self.0 / size)
    }
}

/// Service that a task is owed, in nanoseconds. It is negative while the task is in debt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Lag(pub i64);

/// A task's claim on a CPU, relative to other tasks'. Nice 0 is 1024.
///
/// It keeps ten binary places, because a group's weight is divided among its members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Weight(NonZeroU32);

impl Weight {
    /// The weight of nice 0.
    pub const NORMAL: Self = Self::new(1024);
    /// The largest weight that can be asked for, as for a Linux cgroup.
    pub const LIMIT: u32 = 1 << 18;

    const ONE: u32 = 1 << 10;
    /// Light enough for any use, and heavy enough that a slice spans a fraction of virtual time's range.
    const LIGHTEST: u32 = 64;

    /// `weight`, brought into `1..=LIMIT`.
    pub const fn new(weight: u32) -> Self {
        let weight = if weight > Self::LIMIT { Self::LIMIT } else { weight };
        Self::from_raw(if weight == 0 { 1 } else { weight } * Self::ONE)
    }

    /// Linux's weight for a nice level from -20 to 19: about 1.25 times a step.
    pub fn from_nice(nice: i32) -> Option<Self> {
        const WEIGHTS: [u32; 40] = [
            88761, 71755, 56483, 46273, 36291, 29154, 23254, 18705, 14949, 11916, 9548, 7620, 6100, 4904,
            3906, 3121, 2501, 1991, 1586, 1277, 1024, 820, 655, 526, 423, 335, 272, 215, 172, 137, 110, 87,
            70, 56, 45, 36, 29, 23, 18, 15,
        ];
        WEIGHTS.get(usize::try_from(nice.checked_add(20)?).ok()?).copied().map(Self::new)
    }

    /// The weight as a number, for display.
    pub fn to_f64(self) -> f64 {
        f64::from(self.0.get()) / f64::from(Self::ONE)
    }

    /// The weight in 1024ths.
    #[inline]
    pub(crate) const fn raw(self) -> u64 {
        self.0.get() as u64
    }

    #[inline]
    const fn from_raw(raw: u32) -> Self {
        match NonZeroU32::new(raw) {
            Some(raw) => Self(raw),
            None => Self(NonZeroU32::MIN),
        }
    }

    /// This weight times `part / 2³²`, which is at most 1.
    #[inline]
    pub(crate) fn scaled(self, part: u64) -> Self {
        Self::from_raw((((self.raw() * part) >> u32::BITS) as u32).max(Self::LIGHTEST))
    }

    /// This weight, halved `times` times. It stays heavy enough that `longest_slice` spans at most 2⁵⁸ units of
    /// virtual time, which wraps at 2⁶³.
    #[inline]
    pub(crate) fn halved(self, times: u8, longest_slice: Nanos) -> Self {
        let lightest = (longest_slice.0 >> (58 - VirtualTime::SHIFT)) as u32 + 1;
        Self::from_raw((self.0.get() >> times).max(lightest)).min(self)
    }
}

/// A point in a queue's virtual time, in which a task moves at the inverse of its weight.
///
/// It wraps, so points are compared by their distance; it has no `Ord`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct VirtualTime(pub(crate) i64);

impl VirtualTime {
    /// Service in nanoseconds, shifted left by this and divided by a raw weight, is virtual time.
    pub(crate) const SHIFT: u32 = 30;
    /// How far a task of nice 0 moves in a nanosecond.
    const PER_NANO: i64 = (1 << Self::SHIFT) / Weight::NORMAL.raw() as i64;

    /// Where a task of nice 0 stands after running for `time` from the origin.
    #[inline]
    pub const fn from_nanos(time: Nanos) -> Self {
        Self((time.0 as i64).wrapping_mul(Self::PER_NANO))
    }

    /// How far this point is past `earlier`, in nanoseconds of a task of nice 0.
    #[inline]
    pub const fn nanos_since(self, earlier: Self) -> i64 {
        self.since(earlier) / Self::PER_NANO
    }

    /// The point that many such nanoseconds later, or earlier if they are negative.
    #[inline]
    pub const fn plus_nanos(self, nanos: i64) -> Self {
        self.plus(nanos.wrapping_mul(Self::PER_NANO))
    }

    /// Whether this point comes before `other`.
    #[inline]
    pub const fn is_before(self, other: Self) -> bool {
        self.since(other) < 0
    }

    #[inline]
    pub(crate) const fn since(self, earlier: Self) -> i64 {
        self.0.wrapping_sub(earlier.0)
    }

    #[inline]
    pub(crate) const fn plus(self, distance: i64) -> Self {
        Self(self.0.wrapping_add(distance))
    }

    #[inline]
    pub(crate) const fn earlier(self, other: Self) -> Self {
        if other.is_before(self) { other } else { self }
    }
}
