//! The summary that a plain `lscpu` prints. It counts threads, cores and sockets, but lists only the CPUs
//! of each NUMA node, so the rest is laid out the way that Linux usually numbers it.

use std::collections::{BTreeMap, BTreeSet};

use lagvisor_base::error::Result;
use lagvisor_scenario::limits;
use lagvisor_sched::{CpuId, CpuSet};

use super::super::layout::Cpu;
use super::super::source::At;
use super::super::speeds::{self, Speeds};

/// Fields in lower case, with their values. Each model of CPU repeats some.
#[derive(Default)]
pub struct Summary<'a>(Vec<(String, String, At<'a>)>);

impl<'a, 't> Extend<(&'t str, &'t str, At<'a>)> for Summary<'a> {
    fn extend<I: IntoIterator<Item = (&'t str, &'t str, At<'a>)>>(&mut self, lines: I) {
        for (field, value, at) in lines {
            let words: Vec<_> = field.trim_end_matches(':').split_whitespace().collect();
            self.0.push((words.join(" ").to_lowercase(), value.trim().to_owned(), at));
        }
    }
}

impl<'a> Summary<'a> {
    fn all(&self, name: &'static str) -> impl Iterator<Item = (&str, At<'a>)> {
        let found =
            self.0.iter().filter(move |(field, value, _)| field == name && !["", "-"].contains(&&**value));
        found.map(|(_, value, at)| (value.as_str(), *at))
    }

    pub fn at(&self, field: &'static str) -> Option<At<'a>> {
        self.all(field).next().map(|(_, at)| at)
    }

    fn counts(&self, field: &'static str) -> Result<Vec<usize>> {
        self.all(field).map(|(value, at)| at.integer(value, 0..=limits::CPUS)).collect()
    }

    /// The largest count in `field`. lscpu prints 0 for what it does not know.
    pub fn count(&self, field: &'static str) -> Result<Option<usize>> {
        Ok(self.counts(field)?.into_iter().max().filter(|&count| count > 0))
    }

    fn list(&self, field: &'static str) -> Result<Option<CpuSet>> {
        self.all(field).next().map(|(value, at)| at.cpus(value)).transpose()
    }

    pub fn online(&self) -> Result<Option<CpuSet>> {
        self.list("on-line cpu(s) list")
    }

    pub fn has_one_thread_a_core(&self) -> bool {
        self.count("thread(s) per core").is_ok_and(|threads| threads == Some(1))
    }

    /// The speeds of the `online` CPUs. Each model has a section, and its CPUs are taken to follow the last one's.
    pub fn speeds(&self, online: &CpuSet) -> Speeds {
        let first = self.all("model name").next().map(|(name, _)| name);
        let Some((_, at)) = self.all("model name").find(|&(name, _)| Some(name) != first) else {
            return Speeds::new();
        };
        let mut frequencies = Vec::new();
        for section in self.0.split(|(field, ..)| field == "model name").skip(1) {
            let number =
                |name: &str| section.iter().find(|it| it.0 == name).and_then(|it| speeds::megahertz(&it.1));
            let counts = [
                "thread(s) per core",
                "core(s) per socket",
                "core(s) per cluster",
                "socket(s)",
                "cluster(s)",
            ];
            let count = counts.into_iter().filter_map(number).fold(1, u32::saturating_mul) as usize;
            frequencies.extend(
                std::iter::repeat_n(number("cpu max mhz"), count).take(limits::CPUS + 1 - frequencies.len()),
            );
        }
        match frequencies.into_iter().collect::<Option<Vec<_>>>() {
            Some(frequencies) if frequencies.len() == online.len() => {
                speeds::from_frequencies(&online.iter().zip(frequencies).collect::<Vec<_>>(), at)
            }
            _ => speeds::unknown(at),
        }
    }

    /// The online CPUs, and whether another numbering would fit the counts too.
    pub fn cpus(&self, at: At<'_>) -> Result<(Vec<Cpu>, bool)> {
        if let Some((_, second)) = self.all("cpu(s)").nth(1) {
            return Err(second
                .error("this file has the summaries of two machines")
                .help("a scenario has one host"));
        }
        if let Some(mask) = self.at("on-line cpu(s) mask") {
            return Err(mask.error("CPUs are given as masks here").help("run lscpu without --hex"));
        }
        let all =
            CpuSet::first(self.count("cpu(s)")?.ok_or_else(|| at.error("this does not count its CPUs"))?);
        let offline = self.list("off-line cpu(s) list")?.unwrap_or_default();
        let online =
            self.online()?.unwrap_or_else(|| all.iter().filter(|&cpu| !offline.contains(cpu)).collect());
        let threads = self.count("thread(s) per core")?.unwrap_or(1);
        let (per_book, per_drawer) = (self.count("socket(s) per book")?, self.count("book(s) per drawer")?);
        let (sockets, cores) = self.sockets_and_cores(online.len().div_ceil(threads), at)?;

        // Where the counts are those of the whole machine, its offline CPUs keep their places.
        let is_whole = all.len() == cores * threads && online.iter().all(|cpu| all.contains(cpu));
        let slots: Vec<CpuId> = if is_whole { all.iter().collect() } else { online.iter().collect() };
        let nodes = self.nodes()?;
        let mut siblings = self.siblings(&slots, threads, cores, &nodes);
        siblings.sort_by_key(|core| core.iter().find_map(|cpu| nodes.get(cpu)).copied());
        let (per_socket, caches) = (cores.div_ceil(sockets), self.caches()?);
        let per_cache = caches.filter(|&caches| cores % caches == 0).map(|caches| cores / caches);
        let mut cpus = Vec::new();
        for (core, members) in siblings.iter().enumerate() {
            let book = per_book.map(|per_book| core / per_socket / per_book);
            cpus.extend(members.iter().filter(|&&cpu| online.contains(cpu)).map(|cpu| Cpu {
                number: cpu.0,
                core: Some(core),
                cache: per_cache.map(|per_cache| core / per_cache),
                socket: Some(core / per_socket),
                book,
                drawer: book.zip(per_drawer).map(|(book, per_drawer)| book / per_drawer),
                node: nodes.get(cpu).copied(),
            }));
        }
        let nodes_tell_sockets =
            !nodes.is_empty() && nodes.values().collect::<BTreeSet<_>>().len() % sockets == 0;
        Ok((cpus, threads > 1 && cores > 1 || sockets > 1 && per_socket > 1 && !nodes_tell_sockets))
    }

    /// How many of each the machine has. Without a count of cores, there are `otherwise`.
    fn sockets_and_cores(&self, otherwise: usize, at: At<'_>) -> Result<(usize, usize)> {
        let levels = [
            "socket(s)",
            "cpu socket(s)",
            "socket(s) per book",
            "book(s) per drawer",
            "book(s)",
            "drawer(s)",
        ];
        let mut sockets = 1;
        for level in levels {
            sockets = limits::CPUS.min(sockets * self.count(level)?.unwrap_or(1));
        }
        let (mut cores, mut groups) = (self.counts("core(s) per socket")?, self.counts("socket(s)")?);
        if cores.is_empty() {
            (cores, groups) = (self.counts("core(s) per cluster")?, self.counts("cluster(s)")?);
        }
        groups.resize(cores.len(), sockets);
        match cores.iter().zip(groups).map(|(cores, groups)| cores * groups).sum() {
            0 => {
                at.assume("this does not count its cores, so its CPUs are shared out evenly");
                Ok((sockets, otherwise.max(1)))
            }
            cores => Ok((sockets, cores)),
        }
    }

    /// The node of each CPU.
    fn nodes(&self) -> Result<BTreeMap<CpuId, usize>> {
        let mut nodes = BTreeMap::new();
        for (field, list, at) in self.0.iter().filter(|(_, list, _)| !list.is_empty()) {
            if let Some(node) = field.strip_prefix("numa node").and_then(|rest| rest.strip_suffix(" cpu(s)"))
            {
                let node = at.integer(node, 0..=usize::MAX)?;
                if let Some(cpu) = at.cpus(list)?.iter().find(|&cpu| nodes.insert(cpu, node).is_some()) {
                    return Err(at.error(format!("CPU {} is in two NUMA nodes", cpu.0)));
                }
            }
        }
        Ok(nodes)
    }

    /// How many last-level caches there are, from `L3 cache: 256 MiB (8 instances)`.
    fn caches(&self) -> Result<Option<usize>> {
        let Some((size, at)) = self.all("l3 cache").chain(self.all("l3")).next() else { return Ok(None) };
        let count = size.split_once('(').and_then(|(_, rest)| rest.split_whitespace().next());
        count.map(|count| at.integer(count, 1..=limits::CPUS)).transpose()
    }

    /// The CPUs of each core.
    fn siblings(
        &self,
        slots: &[CpuId],
        threads: usize,
        cores: usize,
        nodes: &BTreeMap<CpuId, usize>,
    ) -> Vec<Vec<CpuId>> {
        let is_vendor = |names: &[&str]| {
            self.all("vendor id").any(|(id, _)| names.iter().any(|it| id.eq_ignore_ascii_case(it)))
        };
        let is_x86 = is_vendor(&["GenuineIntel", "AuthenticAMD", "HygonGenuine"]);
        if slots.len() == cores * threads {
            // An x86 machine numbers one thread of every core first. Its NUMA nodes show whether this one does.
            let fits = slots.iter().enumerate().all(|(i, cpu)| {
                match (nodes.get(cpu), nodes.get(&slots[i % cores])) {
                    (Some(own), Some(first)) => own == first,
                    _ => true,
                }
            });
            let has_nodes = nodes.values().any(|node| Some(node) != nodes.values().next());
            if fits && (has_nodes || is_x86 && self.at("hypervisor vendor").is_none()) {
                return (0..cores)
                    .map(|core| slots[core..].iter().copied().step_by(cores).collect())
                    .collect();
            }
        }
        // A hybrid processor has its cores with several threads first.
        let is_hybrid = is_x86 && (cores + 1..cores * threads).contains(&slots.len());
        let even = if is_hybrid { (slots.len() - cores) / (threads - 1) * threads } else { slots.len() };
        slots[..even].chunks(threads).chain(slots[even..].chunks(1)).map(<[_]>::to_vec).collect()
    }
}
