//! Linux's scheduling domains: a core's threads, the cores of a cache, the caches of a node, and the nodes.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use crate::{CpuId, Position, Topology};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Level {
    Core,
    Cache,
    Node,
    Machine,
}

/// CPUs that share something, in groups that each share the next smaller thing. There are at least two groups.
#[derive(Clone)]
pub struct Domain {
    pub level: Level,
    pub groups: Vec<Vec<CpuId>>,
}

impl Domain {
    /// All of a machine's, the lowest level first.
    pub fn all(topology: &Topology) -> Vec<Self> {
        let mut domains = Vec::new();
        for (index, level) in [Level::Core, Level::Cache, Level::Node, Level::Machine].into_iter().enumerate()
        {
            let mut found = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
            for cpu in topology.cpus() {
                let Position { core, cache, node, .. } = topology.position(cpu);
                let parts = [cpu.0, core, cache, node, 0];
                found.entry(parts[index + 1]).or_default().entry(parts[index]).or_default().push(cpu);
            }
            let groups = found.into_values().filter(|groups| groups.len() > 1);
            domains.extend(groups.map(|groups| Self { level, groups: groups.into_values().collect() }));
        }
        domains
    }

    pub fn cpus(&self) -> impl Iterator<Item = CpuId> {
        self.groups.iter().flatten().copied()
    }

    /// How much heavier than another, in percent, a group must be to count as heavier.
    pub fn margin(&self) -> u64 {
        if self.level == Level::Core { 110 } else { 117 }
    }
}
