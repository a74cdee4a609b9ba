//! The topology, as the sets of CPUs that a search goes through.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::cmp::Reverse;

use crate::{CpuId, CpuSet, Distance, Speed, Topology};

/// The CPUs that would run a task at one speed: with their whole core idle, or with only themselves.
pub(super) struct SpeedLevel {
    pub speed: Speed,
    pub cpus: CpuSet,
    pub needs_idle_core: bool,
}

pub(super) struct Domains {
    pub all: CpuSet,
    /// Whether any core has more than one thread.
    pub has_threads: bool,
    /// The fastest first. It is empty if all are equally fast.
    pub speed_levels: Vec<SpeedLevel>,
    cores: Vec<Vec<CpuId>>,
    rings: Vec<Vec<CpuSet>>,
    /// For each CPU, indices into those two.
    places: Vec<(usize, usize)>,
}

impl Domains {
    /// Unless it `sees_siblings`, a CPU is taken to be as fast whatever the rest of its core does.
    pub fn new(topology: &Topology, sees_siblings: bool) -> Self {
        let (mut cores, mut rings) = (Vec::<Vec<_>>::new(), Vec::new());
        let (mut core_indices, mut ring_indices) = (BTreeMap::new(), BTreeMap::new());
        let mut place = |cpu| {
            let at = topology.position(cpu);
            let core = *core_indices.entry(at.core).or_insert_with(|| {
                cores.push(Vec::new());
                cores.len() - 1
            });
            cores[core].push(cpu);
            let ring = *ring_indices.entry((at.cache, at.socket, at.node)).or_insert_with(|| {
                let ring = |distance| -> CpuSet {
                    let there =
                        |&other: &CpuId| topology.distance(cpu, other).max(Distance::Cache) == distance;
                    topology.cpus().filter(there).collect()
                };
                let distances = [Distance::Cache, Distance::Local, Distance::Near, Distance::Remote];
                rings.push(distances.map(ring).into_iter().filter(|ring| !ring.is_empty()).collect());
                rings.len() - 1
            });
            (core, ring)
        };
        let places: Vec<_> = topology.cpus().map(&mut place).collect();
        let has_threads = cores.len() < places.len();
        let speed_levels = speed_levels(topology, has_threads && sees_siblings);
        Self { all: topology.cpus().collect(), has_threads, speed_levels, cores, rings, places }
    }

    /// The threads of the core of `cpu`.
    #[inline]
    pub fn core(&self, cpu: CpuId) -> &[CpuId] {
        &self.cores[self.places[cpu.index()].0]
    }

    /// The machine as seen from `cpu`: its cache domain, and then the other CPUs by their distance.
    #[inline]
    pub fn rings(&self, cpu: CpuId) -> &[CpuSet] {
        &self.rings[self.places[cpu.index()].1]
    }

    #[inline]
    pub fn share_cache(&self, a: CpuId, b: CpuId) -> bool {
        self.rings(a)[0].contains(b)
    }
}

fn speed_levels(topology: &Topology, sees_siblings: bool) -> Vec<SpeedLevel> {
    let mut levels = BTreeMap::<_, CpuSet>::new();
    for cpu in topology.cpus() {
        levels.entry(Reverse((topology.speed(cpu, sees_siblings), false))).or_default().insert(cpu);
        if sees_siblings {
            levels.entry(Reverse((topology.speed(cpu, false), true))).or_default().insert(cpu);
        }
    }
    let level = |(Reverse((speed, needs_idle_core)), cpus)| SpeedLevel { speed, cpus, needs_idle_core };
    let levels: Vec<_> = levels.into_iter().map(level).collect();
    if levels.iter().all(|level| level.speed == levels[0].speed) { Vec::new() } else { levels }
}
