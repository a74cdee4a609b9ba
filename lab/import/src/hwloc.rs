//! hwloc's XML, versions 1 to 3: a tree of objects, whose leaves are the CPUs.
//!
//! In version 1 a NUMA node is an ancestor of its CPUs. Since version 2 it hangs beside them, from the
//! object that it is local to.

use lagvisor_base::error::Result;
use lagvisor_scenario::limits;
use lagvisor_sched::CpuId;

use super::layout::{Cpu, Host, Layout};
use super::speeds::{self, Speeds};
use super::xml::Element;

#[derive(Default)]
struct Walk {
    cpus: Vec<Cpu>,
    nodes: usize,
    /// Objects so far. Their own indices are not unique, so this numbers them.
    objects: usize,
}

pub fn read<'a>(root: &Element<'a>) -> Result<Host<'a>> {
    let major = root.attribute("version").and_then(|version| version.split('.').next());
    if let Some(major) = major.filter(|major| !["1", "2", "3"].contains(major)) {
        root.at.assume(format!("hwloc XML of version {major} is not known, and is read as version 3"));
    }
    let mut walk = Walk::default();
    root.all("object").try_for_each(|object| walk.visit(object, Cpu::default()))?;
    let nodes = Some(walk.nodes).filter(|&nodes| nodes > 0);
    let layout = Layout::new(walk.cpus, root.at)?;
    Ok(Host { speeds: read_speeds(root, &layout)?, layout, nodes, is_guess: false, at: root.at })
}

/// From the capacity that Linux gives each kind of CPU, or else its frequency. On x86 the capacities may all be equal.
fn read_speeds(root: &Element<'_>, layout: &Layout) -> Result<Speeds> {
    let Some(second) = root.all("cpukind").nth(1) else { return Ok(Speeds::new()) };
    let online = layout.numbers();
    limits::check(root.all("cpukind").count(), limits::CPUS, "kinds of CPU")
        .map_err(|it| second.at.locate(it))?;
    let ratings = |name: &str| {
        let mut ratings = Vec::new();
        for kind in root.all("cpukind") {
            let info = kind.all("info").find(|info| info.has("name", name))?;
            let (rating, words) =
                (speeds::megahertz(info.attribute("value")?)?, bitmap(kind.attribute("cpuset")?)?);
            let is_member =
                |cpu: &CpuId| words.get(cpu.index() / 32).is_some_and(|it| it >> (cpu.0 % 32) & 1 == 1);
            ratings.extend(online.iter().filter(is_member).map(|cpu| (cpu, rating)));
        }
        Some(ratings)
    };
    Ok(match (ratings("linuxcapacity").map(|it| speeds::from_ratings(&it)), ratings("frequencymaxmhz")) {
        (Some(speeds), _) if !speeds.is_empty() => speeds,
        (_, Some(frequencies)) => speeds::from_frequencies(&frequencies, second.at),
        (Some(equal), None) => equal,
        (None, None) => speeds::unknown(second.at),
    })
}

/// The words of a bitmap such as `0x00000003,,0x0000000f`, lowest first. An empty one is 0.
fn bitmap(text: &str) -> Option<Vec<u32>> {
    let word =
        |word: &str| u32::from_str_radix(&format!("0{}", word.trim().trim_start_matches("0x")), 16).ok();
    text.to_lowercase().rsplit(',').map(word).collect()
}

impl Walk {
    /// Adds the CPUs under `object`, whose ancestors have filled in some of `cpu`.
    fn visit(&mut self, object: &Element<'_>, mut cpu: Cpu) -> Result<()> {
        self.objects += 1;
        let (kind, this) = (object.require("type")?.to_lowercase(), Some(self.objects));
        if object.all("object").any(|child| is_memory(child) && !has_cpus(child)) {
            cpu.node = this;
        }
        match kind.as_str() {
            "pu" | "proc" if is_online(object) => {
                cpu.number = object.at.integer(object.require("os_index")?, 0..=u16::MAX)?;
                self.cpus.push(cpu);
            }
            "core" => cpu.core = this,
            "package" | "socket" => cpu.socket = this,
            "numanode" | "node" => (cpu.node, self.nodes) = (this, self.nodes + 1),
            "group" if is_subtype(object, "book") => cpu.book = this,
            "group" if is_subtype(object, "drawer") => cpu.drawer = this,
            // The outermost cache that holds data is the last level.
            _ if kind.ends_with("cache") && is_data_cache(object, &kind) => cpu.cache = cpu.cache.or(this),
            _ => {}
        }
        object.all("object").try_for_each(|child| self.visit(child, cpu))
    }
}

fn is_memory(object: &Element<'_>) -> bool {
    object.has("type", "numanode") || object.has("type", "memcache")
}

fn has_cpus(object: &Element<'_>) -> bool {
    object.has("type", "pu") || object.all("object").any(has_cpus)
}

/// Version 1 may list an offline CPU, with no bit in its `online_cpuset`.
fn is_online(cpu: &Element<'_>) -> bool {
    cpu.attribute("online_cpuset").is_none_or(|bits| bits.contains(|c| !"0xX,".contains(c)))
}

fn is_data_cache(object: &Element<'_>, kind: &str) -> bool {
    let holds_code = kind.ends_with("icache") || object.has("cache_type", "2");
    !holds_code && kind != "memcache" && !is_subtype(object, "memorysidecache")
}

/// Version 1 has a subtype as an `<info>`.
fn is_subtype(object: &Element<'_>, name: &str) -> bool {
    object.has("subtype", name)
        || object.all("info").any(|info| info.has("name", "type") && info.has("value", name))
}
