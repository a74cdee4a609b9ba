//! A machine's CPUs and what they share, in one form for all the tools.

use std::collections::HashMap;
use std::hash::Hash;

use lagvisor_base::error::Result;
use lagvisor_base::units::plural;
use lagvisor_scenario::limits;
use lagvisor_sched::{CpuId, CpuSet};

use super::source::At;
use super::speeds::Speeds;

/// One online CPU. Those with equal numbers share that part; `None` is a part that the file does not tell.
#[derive(Clone, Copy, Default)]
pub struct Cpu {
    pub number: u16,
    /// Its number need only be unique within its socket and node.
    pub core: Option<usize>,
    pub cache: Option<usize>,
    /// Its number need only be unique within its book and drawer.
    pub socket: Option<usize>,
    pub book: Option<usize>,
    pub drawer: Option<usize>,
    pub node: Option<usize>,
}

/// Some CPUs, by rising number.
pub struct Layout(Vec<Cpu>);

/// A layout in the levels that a scenario has.
#[derive(PartialEq)]
pub struct Parts {
    pub cores: Vec<CpuSet>,
    pub caches: Vec<CpuSet>,
    pub sockets: Vec<CpuSet>,
    pub nodes: Vec<CpuSet>,
}

/// The host that one file describes.
pub struct Host<'a> {
    pub layout: Layout,
    /// Its NUMA nodes, counting those that have no CPU, if the file has any.
    pub nodes: Option<usize>,
    /// Whether the file only counts the parts, and so leaves open which CPUs share them.
    pub is_guess: bool,
    pub speeds: Speeds,
    pub at: At<'a>,
}

impl Layout {
    /// The `cpus` that the file at `at` lists.
    pub fn new(mut cpus: Vec<Cpu>, at: At<'_>) -> Result<Self> {
        limits::check(cpus.len(), limits::CPUS, "CPUs").map_err(|error| at.locate(error))?;
        cpus.sort_by_key(|cpu| cpu.number);
        match cpus.windows(2).find(|pair| pair[0].number == pair[1].number) {
            Some(pair) => Err(at.error(format!("CPU {} is listed twice", pair[0].number))),
            None if cpus.is_empty() => Err(at.error("no CPU is online here")),
            None => Ok(Self(cpus)),
        }
    }

    /// `count` cores in one socket.
    pub fn flat(count: usize) -> Self {
        Self((0..count).map(|number| Cpu { number: number as u16, ..Cpu::default() }).collect())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn numbers(&self) -> CpuSet {
        self.0.iter().map(|cpu| CpuId(cpu.number)).collect()
    }

    pub fn parts(&self) -> Parts {
        let socket = |cpu: &Cpu| (cpu.drawer, cpu.book, cpu.socket);
        let core = |cpu: &Cpu| (socket(cpu), cpu.node, cpu.core.ok_or(cpu.number));
        let (cores, sockets) = (self.group(core), self.group(socket));
        // The scheduler can only use a cache level whose caches hold whole cores, and more than one each.
        let keeps_cores = self.group(|cpu| (core(cpu), cpu.cache)).len() == cores.len();
        let caches = self.level(|cpu| cpu.cache).filter(|caches| keeps_cores && caches.len() < cores.len());
        let nodes = self.above_sockets().into_iter().next().map(|(_, parts)| parts);
        Parts {
            caches: caches.unwrap_or_else(|| sockets.clone()),
            nodes: nodes.or_else(|| self.level(|cpu| cpu.node)).unwrap_or_else(|| sockets.clone()),
            cores,
            sockets,
        }
    }

    /// The different ways in which NUMA nodes, books and drawers divide it. A scenario has room for the first.
    fn above_sockets(&self) -> Vec<(&'static str, Vec<CpuSet>)> {
        let levels = [
            ("NUMA node", self.level(|cpu| cpu.node)),
            ("book", self.level(|cpu| Some((cpu.drawer, cpu.book?)))),
            ("drawer", self.level(|cpu| cpu.drawer)),
        ];
        let sockets = self.group(|cpu| (cpu.drawer, cpu.book, cpu.socket));
        let mut found: Vec<(_, Vec<CpuSet>)> = Vec::new();
        for (name, parts) in levels.into_iter().filter_map(|(name, parts)| Some((name, parts?))) {
            let is_new =
                (name == "NUMA node" || parts != sockets) && found.iter().all(|other| other.1 != parts);
            found.extend((parts.len() > 1 && is_new).then_some((name, parts)));
        }
        found
    }

    /// The CPUs with each `key`, if any has one.
    fn level<K: Hash + Eq>(&self, key: impl Fn(&Cpu) -> Option<K>) -> Option<Vec<CpuSet>> {
        self.0.iter().any(|cpu| key(cpu).is_some()).then(|| self.group(key))
    }

    fn group<K: Hash + Eq>(&self, key: impl Fn(&Cpu) -> K) -> Vec<CpuSet> {
        let (mut indices, mut groups) = (HashMap::new(), Vec::new());
        for cpu in &self.0 {
            let index = *indices.entry(key(cpu)).or_insert(groups.len());
            groups.resize_with(groups.len().max(index + 1), CpuSet::default);
            groups[index].insert(CpuId(cpu.number));
        }
        groups
    }

    /// Its sockets, cores a socket and threads a core, if those describe it fully.
    pub fn shape(&self) -> Option<[usize; 3]> {
        let Parts { cores, caches, sockets, nodes } = self.parts();
        let is_even = |parts: &[CpuSet]| {
            let size = self.count() / parts.len();
            parts
                .iter()
                .enumerate()
                .all(|(i, part)| part.iter().map(CpuId::index).eq(i * size..(i + 1) * size))
        };
        (is_even(&cores) && is_even(&sockets) && caches == sockets && nodes == sockets)
            .then(|| [sockets.len(), cores.len() / sockets.len(), self.count() / cores.len()])
    }
}

impl Host<'_> {
    /// A comment that describes it. This also remarks on what a scenario cannot express.
    pub fn describe(&self) -> String {
        if self.is_guess {
            self.at.assume(
                "which CPUs share a core or a socket is guessed from the counts; `lscpu -p` tells exactly",
            );
        }
        let (parts, levels) = (self.layout.parts(), self.layout.above_sockets());
        let mut counts = vec![
            plural(self.layout.count(), "CPU"),
            plural(parts.cores.len(), "core"),
            plural(parts.sockets.len(), "socket"),
        ];
        let used = self.layout.level(|cpu| cpu.node).map(|nodes| nodes.len());
        if let Some(nodes) = self.nodes.max(used) {
            let bare = used.map(|used| nodes - used).filter(|&bare| bare > 0);
            let bare = bare.map_or(String::new(), |bare| format!(" ({bare} with no CPUs of their own)"));
            counts.push(plural(nodes, "NUMA node") + &bare);
        }
        if let [(kept, groups), others @ ..] = &levels[..] {
            if *kept != "NUMA node" {
                counts.push(plural(groups.len(), kept) + " as `nodes`");
            }
            for (other, _) in others {
                self.at.note(format!(
                    "one level above the socket is modelled: {kept}s are kept, {other}s left out"
                ));
            }
        }
        format!("From {}: {}.", self.at.file(), counts.join(", "))
    }
}
