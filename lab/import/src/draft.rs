//! The parts of a scenario that the readers have found so far.

use std::collections::{HashMap, HashSet};

use lagvisor_base::error::Result;
use lagvisor_scenario::limits;
use lagvisor_sched::{CpuSet, Nanos};

use super::layout::{Host, Layout};
use super::source::{At, Severity};

#[derive(Default)]
pub struct Draft<'a> {
    /// Each file, and its kind.
    pub origins: Vec<String>,
    pub host: Option<Host<'a>>,
    /// The host's own threads.
    pub threads: Vec<Thread<'a>>,
    /// Whether their locks have priority inheritance.
    pub inheritance: bool,
    pub groups: Groups,
    pub vms: Vec<Vm<'a>>,
    /// The keys of `[params]`, with their values.
    pub params: Vec<(String, String)>,
    pub traffic: Option<Traffic<'a>>,
    /// How long each workload asks to run.
    pub lengths: Vec<RunTime<'a>>,
    /// The names of threads and VMs, and those of what threads share.
    pub tasks: Names,
    pub objects: Names,
}

/// A time that a workload runs for.
#[derive(Clone)]
pub struct RunTime<'a> {
    pub time: Nanos,
    /// That time, or a parameter that has it.
    pub text: String,
    /// Whether it has threads that only this time ends.
    pub ends_threads: bool,
    pub at: At<'a>,
}

/// The two ends of some network traffic, which have no VMs yet.
pub struct Traffic<'a> {
    /// The client's threads, then the server's.
    pub threads: [Vec<Thread<'a>>; 2],
    /// The largest socket buffer that was asked for.
    pub window: Option<u64>,
    /// How many sockets each end may have at once.
    pub sockets: usize,
    /// How many ports are taken.
    pub ports: u16,
    pub moves_bytes: bool,
    pub at: At<'a>,
}

/// A `[[vm]]` table.
pub struct Vm<'a> {
    pub name: String,
    pub comment: String,
    pub layout: Layout,
    /// The number in its `<shares>`.
    pub shares: Option<(u64, At<'a>)>,
    /// Further keys, with their values as TOML.
    pub keys: Vec<(&'static str, String)>,
    pub cpus: Option<Pin<'a>>,
    /// For each vCPU, where it alone may run.
    pub pins: Vec<Option<Pin<'a>>>,
    pub worker_cpus: Option<Pin<'a>>,
    /// The keys of its `[vm.net]`.
    pub net: Option<Vec<(&'static str, String)>>,
    /// How its network device differs. That bears on the result only if the device carries traffic.
    pub net_remarks: Vec<(At<'a>, Severity, String)>,
    /// The path of its resource partition, unless that is the default.
    pub partition: Option<(String, At<'a>)>,
    pub threads: Vec<Thread<'a>>,
    /// Whether their locks have priority inheritance.
    pub inheritance: bool,
}

/// A `[[thread]]` table.
#[derive(Clone, Default)]
pub struct Thread<'a> {
    pub name: String,
    pub comment: String,
    pub count: usize,
    /// Further keys, with their values as TOML.
    pub keys: Vec<(&'static str, String)>,
    pub cpus: Option<Pin<'a>>,
    pub setup: Vec<Step<'a>>,
    pub steps: Vec<Step<'a>>,
    /// `None` for ever.
    pub repeat: Option<u64>,
    /// The parameters to write in place of `count` and `repeat`.
    pub count_param: Option<String>,
    pub repeat_param: Option<String>,
}

/// CPUs by their machine's own numbers. Whether it has them is known only once every file is read.
#[derive(Clone)]
pub struct Pin<'a> {
    pub cpus: CpuSet,
    pub at: At<'a>,
}

#[derive(Clone)]
pub enum Step<'a> {
    Plain(String),
    /// `None` for all.
    Cpus(Option<Pin<'a>>),
    Repeat(u64, Vec<Step<'a>>),
    For(Nanos, Vec<Step<'a>>),
    /// A comment on the steps after it.
    Note(String),
}

/// `steps`, repeated `times` times.
pub fn repeated(times: u64, steps: Vec<Step<'_>>) -> Vec<Step<'_>> {
    if times == 1 { steps } else { vec![Step::Repeat(times, steps)] }
}

/// A number of bytes, in the largest unit that keeps it whole.
pub fn size(bytes: u64) -> String {
    let unit = [(20, "m"), (10, "k")].into_iter().find(|&(shift, _)| bytes.trailing_zeros() >= shift);
    unit.map_or(bytes.to_string(), |(shift, unit)| format!("{}{unit}", bytes >> shift))
}

impl<'a> Draft<'a> {
    /// Takes the host that a file describes. Of two descriptions of one machine, the exact one is kept.
    pub fn set_host(&mut self, host: Host<'a>) -> Result<()> {
        let Some(first) = self.host.take() else {
            self.host = Some(host);
            return Ok(());
        };
        if first.layout.numbers() != host.layout.numbers() {
            let cause = format!("{} describes a host with other CPUs than this file does", first.at.file());
            return Err(host.at.error(cause).help("a scenario has one host"));
        }
        let [mut kept, other] = if first.is_guess && !host.is_guess { [host, first] } else { [first, host] };
        if !other.is_guess && other.layout.parts() != kept.layout.parts() {
            other.at.assume(format!("this topology differs from that in {}, which is used", kept.at.file()));
        }
        if kept.speeds.is_empty() {
            kept.speeds = other.speeds;
        }
        self.host = Some(kept);
        Ok(())
    }
}

impl Vm<'_> {
    pub fn new(name: String, comment: String, layout: Layout) -> Self {
        let (keys, cpus, pins, worker_cpus, net, net_remarks, partition, threads, inheritance) =
            Default::default();
        Self {
            name,
            comment,
            layout,
            shares: None,
            keys,
            cpus,
            pins,
            worker_cpus,
            net,
            net_remarks,
            partition,
            threads,
            inheritance,
        }
    }
}

/// The `[[group]]` tables.
#[derive(Default)]
pub struct Groups {
    /// Each one's name and its parent's. A parent comes before its children.
    pub tables: Vec<(String, Option<String>)>,
    /// The name of each, by its parent's name and its own part of the path.
    children: HashMap<(Option<String>, String), String>,
    names: Names,
}

impl Groups {
    /// The key that puts a task in the cgroup at `path`, which is added with its ancestors. The root needs none.
    pub fn key(&mut self, path: &str, at: At<'_>) -> Result<Option<(&'static str, String)>> {
        let mut group = None;
        for (depth, part) in path.split('/').map(str::trim).filter(|part| !part.is_empty()).enumerate() {
            limits::check(depth + 1, limits::NESTING, "nested groups").map_err(|error| at.locate(error))?;
            let child = self.children.entry((group.clone(), part.to_owned())).or_insert_with(|| {
                let name = self.names.fresh(part);
                self.tables.push((name.clone(), group));
                name
            });
            group = Some(child.clone());
        }
        Ok(group.map(|name| ("group", super::write::quoted(name))))
    }
}

/// Makes names that a scenario allows, no two the same.
#[derive(Default)]
pub struct Names {
    taken: HashSet<String>,
    /// How many names have been made from each stem.
    uses: HashMap<String, usize>,
}

impl Names {
    /// A new name, which is `wanted` if that can be.
    pub fn fresh(&mut self, wanted: &str) -> String {
        let plain =
            |c: char| if c.is_whitespace() || c.is_control() || "/*={}".contains(c) { '_' } else { c };
        let mut stem: String = wanted.trim().chars().take(limits::NAME - 16).map(plain).collect();
        // A VM's own tasks have such names, and the last is a word of the `timer` step.
        let bare = stem.trim_end_matches(|c: char| c.is_ascii_digit());
        if stem.is_empty()
            || bare != stem && ["vcpu", "io", "net"].contains(&bare)
            || stem.eq_ignore_ascii_case("absolute")
        {
            stem.push('_');
        }
        let uses = self.uses.entry(stem.clone()).or_default();
        loop {
            *uses += 1;
            let name = if *uses == 1 { stem.clone() } else { format!("{stem}-{uses}") };
            if self.taken.insert(name.clone()) {
                return name;
            }
        }
    }
}
