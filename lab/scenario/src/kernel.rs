//! Builds the plan of one kernel, host or guest, from its `[[thread]]` tables and the tasks that serve it.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use lagvisor_abi::{Clock, Costs, KernelPlan, Role, ScriptRule, Step, TaskPlan};
use lagvisor_base::error::{Error, Result};
use lagvisor_sched::{Nanos, TaskSpec, Weight};

use super::fields::Fields;
use super::groups::Groups;
use super::limits::{self, Totals};
use super::machine::Machine;
use super::net::{self, Peers};
use super::overrides::ALTERNATIVES;
use super::steps::{self, Compiled, Compiler, Objects};
use super::tree::Node;
use super::{classes, livelock, resources, sched, values};

const THREAD_KEYS: [&str; 14] = [
    "name", "count", "class", "priority", "nice", "weight", "slice", "cpus", "group", "start", "stagger",
    "setup", "steps", "repeat",
];

/// The user's names for what a kernel's plan identifies by number.
#[derive(Clone, Debug)]
pub struct Labels {
    /// The number of each CPU.
    pub cpus: Vec<u32>,
    /// For each task, the table that made it: `hog`, `db/query`, `db/vcpu*`, `db/io*`, `helper/*`.
    pub pools: Vec<Arc<str>>,
    pub semaphores: Vec<String>,
    pub mutexes: Vec<String>,
    pub conditions: Vec<String>,
    pub barriers: Vec<String>,
}

/// The VM that a guest kernel belongs to.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    /// The name of its table, and its own: `db` and `db0`.
    pub names: [&'a str; 2],
    /// Which of its table's VMs it is.
    pub instance: usize,
}

/// Builds one kernel's plan.
pub struct KernelBuilder<'a> {
    pub machine: Machine,
    pub groups: Groups<'a>,
    owner: Option<Owner<'a>>,
    tasks: Vec<TaskPlan>,
    names: HashSet<String>,
    pools: Vec<Arc<str>>,
    objects: Objects,
    programs: Vec<(Compiled<'a>, Option<u64>)>,
    barriers: Vec<u32>,
}

impl<'a> KernelBuilder<'a> {
    /// A kernel with no tasks yet.
    pub fn new(machine: Machine, groups: Groups<'a>, owner: Option<Owner<'a>>) -> Self {
        let (tasks, names, pools, objects, programs, barriers) = Default::default();
        Self { machine, groups, owner, tasks, names, pools, objects, programs, barriers }
    }

    /// Adds a task, whose name must be new.
    pub fn add(&mut self, task: TaskPlan, pool: &Arc<str>) -> Result<()> {
        if !self.names.insert(task.name.clone()) {
            return Err(Error::input(format!("two tasks are called `{}`", task.name)));
        }
        self.tasks.push(task);
        self.pools.push(Arc::clone(pool));
        Ok(())
    }

    /// Adds the instances of each `[[thread]]` table.
    pub fn add_threads(&mut self, tables: &'a [Node], peers: Peers<'_>, used: &mut Totals) -> Result<()> {
        let mut names = HashSet::new();
        for node in tables {
            let table = Fields::new(node, "[[thread]]", &THREAD_KEYS)?;
            let name = table.require("name")?.parse(values::name)?;
            if !names.insert(name.clone()) {
                return Err(table
                    .error("name", format!("two [[thread]] tables are called `{name}`"))
                    .help("give each its own name, or one of them a `count`"));
            }
            if self.owner.is_some() && is_reserved(&name) {
                return Err(
                    table.error("name", format!("in a VM, the name `{name}` is kept for its own tasks"))
                );
            }
            let count = table.read("count", values::count)?.unwrap_or(1);
            let bytes = node.bytes().saturating_mul(if varies(&table) { count.max(1) } else { 1 });
            let expanded = "bytes of [[thread]] tables, written out for each VM and each `{i}`,";
            limits::add_to(&mut used.threads, count, limits::THREADS, "threads")
                .and_then(|()| {
                    limits::add_to(&mut used.expanded_bytes, bytes, limits::EXPANDED_BYTES, expanded)
                })
                .and_then(|()| self.add_instances(&table, &name, count, peers, used))
                .map_err(|error| table.locate("count", error))?;
        }
        Ok(())
    }

    fn add_instances(
        &mut self,
        table: &Fields<'a>,
        name: &str,
        count: usize,
        peers: Peers<'_>,
        used: &mut Totals,
    ) -> Result<()> {
        if count == 0 {
            return Ok(());
        }
        let spec = self.spec(table)?;
        let first = table.read("start", values::time)?.unwrap_or(Nanos::ZERO);
        let stagger = table.read("stagger", values::time)?.unwrap_or(Nanos::ZERO);
        let repeat = table.read("repeat", steps::repeat)?.flatten();
        if repeat == Some(0) {
            return Err(table
                .error("repeat", "a thread makes at least one pass")
                .help("to leave it out, set count = 0"));
        }
        let [pool, stem] = match self.owner {
            Some(owner) => owner.names.map(|vm| format!("{vm}/{name}")),
            None => [name, name].map(String::from),
        };
        let pool = pool.into();
        let varies = varies(table);
        for instance in 0..count {
            if varies || instance == 0 {
                let vm_instance = self.owner.map_or(0, |owner| owner.instance);
                let compiler = Compiler {
                    machine: &self.machine,
                    peers,
                    objects: &mut self.objects,
                    instance,
                    vm_instance,
                };
                let mut compiled = compiler.compile(table)?;
                for (step, source) in compiled.program.steps.iter_mut().zip(&compiled.sources) {
                    if let Step::Cpus(cpus) = step {
                        let confined = self.groups.confine(spec.group, Some(cpus.clone()));
                        *cpus = confined.map_err(|error| error.at(&source.place))?.unwrap_or_default();
                    }
                }
                self.add_program(compiled, repeat, if varies { 1 } else { count }, used)?;
            }
            let name = if count == 1 { stem.clone() } else { format!("{stem}/{instance}") };
            let (program, start) = (self.programs.len() as u32 - 1, first + stagger * instance as u64);
            self.add(
                TaskPlan { name, spec: spec.clone(), role: Role::Thread { program, start, repeat } },
                &pool,
            )?;
        }
        Ok(())
    }

    fn spec(&mut self, table: &Fields<'_>) -> Result<TaskSpec> {
        table.at_most_one(ALTERNATIVES[0])?;
        let weight = table.read("nice", values::nice)?.or(table.read("weight", values::weight)?);
        let mut spec = TaskSpec::new(weight.unwrap_or(Weight::NORMAL));
        spec.slice = table.read("slice", sched::interval)?;
        (spec.class, spec.group) = (classes::of(table, 1)?[0], self.groups.named_in(table, &self.machine)?);
        let cpus = table.get("cpus").map(|node| self.machine.set(node)).transpose()?;
        spec.cpus = self.groups.confine(spec.group, cpus).map_err(|error| table.locate("cpus", error))?;
        Ok(spec)
    }

    /// Adds a program that `threads` threads follow.
    fn add_program(
        &mut self,
        compiled: Compiled<'a>,
        passes: Option<u64>,
        threads: usize,
        used: &mut Totals,
    ) -> Result<()> {
        let steps = &compiled.program.steps;
        limits::add_to(&mut used.steps, steps.len(), limits::STEPS, "steps")?;
        if net::is_endpoint(steps) {
            limits::add_to(&mut used.endpoints, threads, limits::ENDPOINTS, "threads with a connection")?;
        }
        resources::check(&compiled, passes)?;
        let barrier = |step: &Step| if let Step::Barrier(id) = step { Some(id.0 as usize) } else { None };
        for barrier in steps.iter().filter_map(barrier).collect::<BTreeSet<_>>() {
            self.barriers.resize(self.barriers.len().max(barrier + 1), 0);
            self.barriers[barrier] += threads as u32;
        }
        self.programs.push((compiled, passes));
        Ok(())
    }

    /// The plan, under the `[sched]` table `sched`, for a modelled clock.
    pub fn finish(self, sched: Option<&Node>, costs: Costs, seed: u64) -> Result<(KernelPlan, Labels)> {
        livelock::check(&self.programs)?;
        let (policy, config) = sched::read(sched, self.machine.numbers.len())?;
        let labels = Labels {
            cpus: self.machine.numbers,
            pools: self.pools,
            semaphores: self.objects.semaphores.into_list(),
            mutexes: self.objects.mutexes.into_list(),
            conditions: self.objects.conditions.into_list(),
            barriers: self.objects.barriers.into_list(),
        };
        let plan = KernelPlan {
            clock: Clock::Modelled,
            costs,
            seed,
            explain: false,
            topology: self.machine.topology,
            policy,
            script: ScriptRule::default(),
            config,
            tasks: self.tasks,
            groups: self.groups.into_plans(),
            programs: self.programs.into_iter().map(|(compiled, _)| compiled.program).collect(),
            semaphores: labels.semaphores.len() as u32,
            mutexes: labels.mutexes.len() as u32,
            conditions: labels.conditions.len() as u32,
            timers: self.objects.timers.into_list().len() as u32,
            barriers: self.barriers,
        };
        Ok((plan, labels))
    }
}

/// Whether each instance of a `[[thread]]` table needs a program of its own.
fn varies(table: &Fields<'_>) -> bool {
    ["setup", "steps"].iter().any(|key| steps::vary_by_instance(table.items(key)))
}

/// Whether a guest's thread called `name` could be taken for a vCPU, a worker or a poller.
fn is_reserved(name: &str) -> bool {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    stem != name && ["vcpu", "io", "net"].contains(&stem)
}
