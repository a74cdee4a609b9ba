//! The real clock, as the host and its guests read it: the CPU's counter, scaled, and never past a limit.
//!
//! The host moves the limit on for as long as it runs. So the clock stands still while the machine is paused, and
//! the host then restarts it from the time at which it stood.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Release};

use lagvisor_sched::Nanos;

/// One setting of the clock. The default stands still at 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClockSetting {
    /// The count at which the run's time was 0, had there been no pause.
    pub origin: u64,
    /// A count lasts this many 2⁻³² ns.
    pub scale: u64,
    /// The time at which the clock stops.
    pub limit: Nanos,
}

impl ClockSetting {
    /// The time at `count`, whatever the limit. `None` if the counter has gone back, as it may in a suspend.
    #[inline]
    pub fn unlimited(&self, count: u64) -> Option<Nanos> {
        let counts = u64::try_from(count.wrapping_sub(self.origin) as i64).ok()?;
        Some(Nanos(((u128::from(counts) * u128::from(self.scale)) >> 32) as u64))
    }

    /// The time at `count`.
    #[inline]
    pub fn at(&self, count: u64) -> Nanos {
        self.unlimited(count).map_or(self.limit, |time| time.min(self.limit))
    }

    /// Moves the origin so that the time at `count` is the limit.
    pub fn restart(&mut self, count: u64) {
        let counts = (u128::from(self.limit.0) << 32).div_ceil(self.scale.into());
        self.origin = count.wrapping_sub(counts as u64);
    }
}

/// A [`ClockSetting`] that one CPU changes while others read it.
#[derive(Default)]
#[repr(C)]
pub struct Timebase {
    origin: AtomicU64,
    scale: AtomicU64,
    limit: AtomicU64,
}

impl Timebase {
    /// Publishes `setting`. The limit goes last, so that no reader pairs a new limit with an old origin.
    pub fn set(&self, setting: ClockSetting) {
        self.scale.store(setting.scale, Release);
        self.origin.store(setting.origin, Release);
        self.limit.store(setting.limit.0, Release);
    }

    /// The time at which the clock stops, unless the host moves it on.
    #[inline]
    pub fn limit(&self) -> Nanos {
        Nanos(self.limit.load(Acquire))
    }

    /// The run's time, by the CPU's `counter`.
    #[inline]
    pub fn now(&self, counter: impl Fn() -> u64) -> Nanos {
        loop {
            let (origin, count) = (self.origin.load(Acquire), counter());
            let setting = ClockSetting { origin, scale: self.scale.load(Acquire), limit: self.limit() };
            // If the reader itself was paused between these loads, the origin has changed.
            if self.origin.load(Acquire) == origin {
                return setting.at(count);
            }
        }
    }
}
