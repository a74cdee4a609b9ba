//! Which CPUs share a core, a cache, a socket and a NUMA node, and how fast each is. Nothing here assumes a regular machine.

use alloc::vec::Vec;

use crate::{CpuId, Nanos};

/// The work that a CPU does in a given time, against a usual one, in millionths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Speed(pub u32);

impl Speed {
    /// That of a usual CPU.
    pub const ONE: Self = Self(1_000_000);

    /// This speed, scaled by another.
    pub fn times(self, factor: Self) -> Self {
        let product = u64::from(self.0) * u64::from(factor.0) / u64::from(Self::ONE.0);
        Self(product.try_into().unwrap_or(u32::MAX))
    }
}

/// Where one CPU sits. CPUs with equal numbers share that part, so numbers are unique machine-wide.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Position {
    /// Its core.
    pub core: u16,
    /// Its last-level cache.
    pub cache: u16,
    /// Its socket.
    pub socket: u16,
    /// Its NUMA node, which may be part of a socket or span several.
    pub node: u16,
}

impl Position {
    /// A CPU in the given core, last-level cache, socket and node.
    pub const fn new(core: u16, cache: u16, socket: u16, node: u16) -> Self {
        Self { core, cache, socket, node }
    }
}

/// The closest thing that two CPUs share, nearest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Distance {
    /// They are threads of one core, or the same CPU.
    Core,
    /// They share a last-level cache.
    Cache,
    /// They share a socket and a node.
    Local,
    /// They share a socket or a node, but not both.
    Near,
    /// Only the machine.
    Remote,
}

/// The CPUs of a machine.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Topology {
    cpus: Vec<Position>,
    speeds: Vec<Speed>,
    smt_speed: Speed,
    refills: [Nanos; 2],
}

impl Topology {
    /// Any machine, from the position of each CPU in turn. All have the same speed, whatever their siblings do, and
    /// a move costs nothing.
    pub fn new(cpus: Vec<Position>) -> Self {
        Self {
            speeds: alloc::vec![Speed::ONE; cpus.len()],
            smt_speed: Speed::ONE,
            refills: [Nanos::ZERO; 2],
            cpus,
        }
    }

    /// A machine with one cache and one node a socket, and a core's threads numbered adjacently.
    pub fn regular(sockets: u16, cores: u16, threads: u16) -> Self {
        let position = |cpu| {
            let (core, socket) = (cpu / threads, cpu / threads / cores);
            Position::new(core, socket, socket, socket)
        };
        Self::new((0..sockets * cores * threads).map(position).collect())
    }

    /// Sets the speed of `cpu`.
    pub fn set_speed(&mut self, cpu: CpuId, speed: Speed) {
        self.speeds[cpu.index()] = speed;
    }

    /// Sets the factor by which a CPU is slower while another thread of its core is busy.
    pub fn set_smt_speed(&mut self, factor: Speed) {
        self.smt_speed = factor;
    }

    /// Sets the time that a task loses to refilling caches: on another core of its cache domain, and beyond that.
    pub fn set_refills(&mut self, core: Nanos, cache: Nanos) {
        self.refills = [core, cache];
    }

    #[inline]
    pub(crate) fn refill_of_core(&self) -> Nanos {
        self.refills[0]
    }

    /// That time, for a move between these CPUs.
    #[inline]
    pub fn refill(&self, from: CpuId, to: CpuId) -> Nanos {
        match self.distance(from, to) {
            Distance::Core => Nanos::ZERO,
            Distance::Cache => self.refills[0],
            _ => self.refills[1],
        }
    }

    /// The speed of `cpu`, while another thread of its core is busy or while none is.
    #[inline]
    pub fn speed(&self, cpu: CpuId, sibling_is_busy: bool) -> Speed {
        let speed = self.speeds[cpu.index()];
        if sibling_is_busy { speed.times(self.smt_speed) } else { speed }
    }

    /// The same CPUs, all of the usual speed.
    #[must_use]
    pub fn at_usual_speeds(&self) -> Self {
        Self::new(self.cpus.clone())
    }

    /// Whether every CPU always has the usual speed.
    pub fn has_usual_speeds(&self) -> bool {
        self.speeds.iter().chain([&self.smt_speed]).all(|&speed| speed == Speed::ONE)
    }

    /// The number of CPUs.
    pub fn cpu_count(&self) -> usize {
        self.cpus.len()
    }

    /// Every CPU, lowest first.
    pub fn cpus(&self) -> impl Iterator<Item = CpuId> + use<> {
        (0..self.cpus.len()).map(CpuId::from_index)
    }

    /// Where `cpu` sits.
    #[inline]
    pub fn position(&self, cpu: CpuId) -> Position {
        self.cpus[cpu.index()]
    }

    /// How far apart two CPUs are.
    #[inline]
    pub fn distance(&self, a: CpuId, b: CpuId) -> Distance {
        let (a, b) = (self.position(a), self.position(b));
        match (a.socket == b.socket, a.node == b.node) {
            _ if a.core == b.core => Distance::Core,
            _ if a.cache == b.cache => Distance::Cache,
            (true, true) => Distance::Local,
            (false, false) => Distance::Remote,
            _ => Distance::Near,
        }
    }
}
