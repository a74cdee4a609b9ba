//! A scenario on real Linux: its `[linux]` table, and the job that its plan becomes there.

use std::ops::RangeInclusive;

use lagvisor_abi::linux::{Cgroup, Job, MAX_CPUS, MAX_THREADS, Setting, Thread, WeightSetting};
use lagvisor_abi::{KernelPlan, Plan, Role, Source, Step, TaskPlan, VmPlan};
use lagvisor_base::error::{Error, Result};
use lagvisor_base::units::{plural, time};
use lagvisor_sched::{Class, CpuId, GroupId, Nanos, TaskId, Topology, Weight};

use super::tree::Node;
use super::values;

/// What Linux accepts for a quota's period, and for a slice. A quota is no shorter than a period may be.
const PERIODS: RangeInclusive<Nanos> = Nanos::millis(1)..=Nanos::secs(1);
const SLICES: RangeInclusive<Nanos> = Nanos::micros(100)..=Nanos::millis(100);

/// The `[linux]` table. A key whose value is `true` or `false` is a feature, and any other a tunable.
pub(super) fn settings(table: Option<&Node>) -> Result<Vec<Setting>> {
    let entries = table.map_or(Ok(&[][..]), Node::entries)?.iter().filter(|entry| entry.is_set());
    let is_word = |text: &str| {
        (1..=64).contains(&text.len())
            && text.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-".contains(&c))
    };
    let setting = |key: &str, value: &str| {
        let name = key.to_lowercase().replace('-', "_");
        let unit =
            [("_ns", 1), ("_us", 1000), ("_ms", 1_000_000)].into_iter().find(|(end, _)| name.ends_with(end));
        match (value.parse::<i64>(), values::switch(value), unit) {
            _ if !is_word(key) => Err(Error::input(format!("`{key}` is no name of a feature or a tunable"))),
            (Err(_), Ok(on), _) => Ok(Setting::Feature(name.to_uppercase(), on)),
            (Err(_), _, Some((end, unit))) => match values::time(value)? {
                Nanos(nanos) if nanos % unit == 0 => Ok(Setting::Tunable(name, (nanos / unit).to_string())),
                _ => Err(Error::input(format!("Linux takes `{name}` in whole {}", &end[1..]))),
            },
            _ if is_word(value) => Ok(Setting::Tunable(name, value.to_owned())),
            _ => Err(Error::input(format!("`{value}` is not true, false, a number or a word"))),
        }
    };
    entries.map(|entry| entry.node.parse(|value| setting(&entry.key, value))).collect()
}

fn cannot(what: String, help: impl Into<String>) -> Error {
    Error::input(format!("this scenario cannot run on Linux: {what}")).help(help)
}

/// The sockets of a machine, the cores of each, and the threads of each core.
pub fn shape(topology: &Topology) -> Result<[u16; 3]> {
    let cpus = topology.cpu_count();
    if cpus > MAX_CPUS {
        return Err(cannot(format!("it has {cpus} CPUs, and that platform at most {MAX_CPUS}"), "use fewer"));
    } else if !topology.has_usual_speeds() {
        return Err(cannot("QEMU's CPUs all have one speed".into(), "leave out `speeds` and `smt_speed`"));
    }
    let last = topology.position(CpuId::from_index(cpus - 1));
    let (sockets, cores) = (last.socket + 1, last.core + 1);
    let shape = [sockets, cores / sockets, cpus as u16 / cores];
    if *topology != Topology::regular(shape[0], shape[1], shape[2]) {
        let what = "QEMU cannot make a machine of its shape";
        return Err(cannot(what.into(), "give host.topology as sockets x cores x threads, as in \"2x4x2\""));
    }
    Ok(shape)
}

/// The job for `plan`, or why Linux cannot do what that asks.
pub fn job(plan: &Plan) -> Result<Job> {
    shape(&plan.host.topology)?;
    let mut job = Job { plan: plan.clone(), cgroups: Vec::new(), threads: Vec::new() };
    for group in &plan.host.groups {
        let (name, spec) = (&group.name, group.spec);
        check_weight(name, "shares", spec.shares)?;
        if spec.quota.is_some_and(|quota| quota < *PERIODS.start() || !PERIODS.contains(&spec.period)) {
            let help = "it takes a quota of at least 1ms, and a period from 1ms to 1s";
            return Err(cannot(format!("it has no such quota or period as those of `{name}`"), help));
        }
        let (parent, quota) = (spec.parent.map(GroupId::index), spec.quota.map(|quota| (quota, spec.period)));
        job.cgroups.push(Cgroup { parent, shares: spec.shares, quota });
    }
    plan.vms.iter().try_for_each(check_vm)?;
    for (index, task) in plan.host.tasks.iter().enumerate() {
        let (source, id) = match task.role {
            Role::Vcpu { vm, index } => (Source::Guest(vm), index.index()),
            _ => (Source::Host, index),
        };
        let kernel = plan.kernel(source);
        let Some(thread @ &TaskPlan { role: Role::Thread { start, .. }, .. }) = kernel.tasks.get(id) else {
            continue;
        };
        let own_steps = if source == Source::Host { steps(kernel, thread) } else { &[] };
        let (mut spec, owns_cgroup) = (task.spec.clone(), needs_own_cgroup(task, own_steps)?);
        if owns_cgroup {
            job.cgroups.push(Cgroup {
                parent: spec.group.map(GroupId::index),
                shares: spec.weight,
                quota: None,
            });
            spec.group = Some(GroupId::from_index(job.cgroups.len() - 1));
        }
        spec.slice = slice(task)?;
        let [task, host_task] = [id, index].map(TaskId::from_index);
        job.threads.push(Thread { source, task, host_task, start, spec, owns_cgroup });
    }
    job.threads.retain(|thread| thread.start < plan.duration);
    job.threads.sort_by_key(|thread| thread.start);
    if job.threads.len() > MAX_THREADS {
        let what = format!("it has {} threads, and that platform at most {MAX_THREADS}", job.threads.len());
        return Err(cannot(what, "use fewer"));
    }
    Ok(job)
}

fn steps<'a>(kernel: &'a KernelPlan, task: &TaskPlan) -> &'a [Step] {
    let Role::Thread { program, .. } = task.role else { return &[] };
    &kernel.programs[program as usize].steps
}

/// A VM's guest does not run there, so it must have nothing to decide.
fn check_vm(VmPlan { name, guest, .. }: &VmPlan) -> Result<()> {
    let (kernel, plain) = (&guest.kernel, "write the same pattern in [[thread]] tables");
    let (threads, vcpus) = (kernel.tasks.len(), kernel.topology.cpu_count());
    let uses = |is_wanted: fn(&Step) -> bool| kernel.programs.iter().flat_map(|it| &it.steps).any(is_wanted);
    if guest.net.is_some() {
        Err(cannot(format!("the VM `{name}` has a network device, and that platform has no network"), plain))
    } else if threads > vcpus {
        let what = format!("the VM `{name}` has {} on {}", plural(threads, "thread"), plural(vcpus, "vCPU"));
        Err(cannot(what, "no guest runs there, so a VM needs a vCPU for each of its threads"))
    } else if uses(|step| matches!(step, Step::Call(_))) {
        Err(cannot(format!("a thread of `{name}` has a `call` step, which needs lagvisor's guest"), plain))
    } else if uses(|step| matches!(step, Step::Cpus(_)))
        || kernel.tasks.iter().any(|task| task.spec.cpus.is_some() || task.spec.group.is_some())
    {
        let what = format!("a thread of `{name}` has `cpus` or a `group`, which are its guest's to honour");
        Err(cannot(what, "no guest runs there; give them to the VM instead"))
    } else {
        Ok(())
    }
}

/// Whether a thread ever has a weight that is no nice level's.
fn needs_own_cgroup(task: &TaskPlan, steps: &[Step]) -> Result<bool> {
    let changes =
        steps.iter().filter_map(|step| if let Step::Weight(weight) = step { Some(*weight) } else { None });
    let mut weights = changes.chain([task.spec.weight]).filter(|_| task.spec.class.is_fair());
    let is_needed = weights.clone().any(|weight| WeightSetting::nice(weight).is_none());
    weights.try_for_each(|weight| check_weight(&task.name, "weight", weight)).map(|()| is_needed)
}

fn check_weight(name: &str, key: &str, weight: Weight) -> Result<()> {
    WeightSetting::of_cgroup(weight).map(drop).ok_or_else(|| {
        let what = format!("it has no weight within 3% of the {key} of `{name}`, {}", weight.to_f64());
        cannot(what, "it has the nice levels' weights, and the multiples of 10.24 up to 102,400")
    })
}

fn slice(task: &TaskPlan) -> Result<Option<Nanos>> {
    match (task.spec.slice, task.spec.class) {
        (None, _) | (_, Class::Fifo(_)) => Ok(None),
        (Some(slice), Class::Normal | Class::Batch) if SLICES.contains(&slice) => Ok(Some(slice)),
        (Some(slice), class) => Err(cannot(
            format!("it cannot give `{}`, of the class {class}, a slice of {}", task.name, time(slice)),
            "a fair thread's may be from 100us to 100ms, and linux.rr_timeslice_ms sets that of every `rr` thread",
        )),
    }
}
