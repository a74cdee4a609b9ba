//! The tasks and CPUs that hooks are given, with the scheduler's properties of each. Times are in nanoseconds.

use std::cell::Cell;

use lagvisor_sched::{
    CpuId, CpuSet, Cpus, Entity, Nanos, Presence, RunQueue, TaskSample, Topology, VirtualTime, Weight,
};
use rhai::{Array, Dynamic, INT};

use crate::object::{Id, Object};

/// Which of a CPU's lists a script needs. Making one takes time for each task in it.
#[derive(Clone, Copy)]
pub struct Lists {
    pub waiters: bool,
    pub tasks: bool,
}

/// `cpus` is for the hooks in which a task can say which CPUs it may use.
pub fn cpu_for(lists: Lists, queue: &RunQueue, cpus: Option<&dyn Cpus>) -> Dynamic {
    let give = |task| task_for(task, queue, cpus);
    let mut given = vec![
        ("runner", queue.runner().map_or(Dynamic::UNIT, give)),
        ("ran", nanos(queue.runner().map_or(Nanos::ZERO, |_| queue.ran()))),
        ("runnable", (queue.runnable_of_any_class() as INT).into()),
        ("virtual_time", virtual_nanos(queue.virtual_time())),
    ];
    if lists.waiters {
        let mut waiters = Vec::from_iter(queue.waiters());
        for equals in waiters.chunk_by_mut(|a, b| a.order() == b.order()) {
            equals.sort_by(|a, b| b.ticket().is_before(a.ticket()).cmp(&a.ticket().is_before(b.ticket())));
        }
        given.push(("waiters", waiters.into_iter().map(give).collect::<Array>().into()));
    }
    if lists.tasks {
        given.push(("tasks", queue.tasks().map(give).collect::<Array>().into()));
    }
    object(queue.data(), Id::Cpu(queue.cpu().0)).give(given, None)
}

/// The object that is kept in `data`.
fn object(data: &Cell<Option<Object>>, id: Id) -> Object {
    let object = data.take().unwrap_or_else(|| Object::new(id));
    data.set(Some(object.clone()));
    object
}

pub fn object_of_task(task: &Entity) -> Object {
    object(task.data(), Id::Task(task.task().0))
}

pub fn task_for(task: &Entity, queue: &RunQueue, cpus: Option<&dyn Cpus>) -> Dynamic {
    let given = [
        ("weight", weight(task.weight()).into()),
        ("slice", nanos(task.slice())),
        ("slice_left", nanos(task.slice_left())),
        ("vruntime", virtual_nanos(task.vruntime())),
        ("deadline", virtual_nanos(task.deadline())),
        ("waiting_since", virtual_nanos(task.ticket())),
        ("waiting", task.is_waiting().into()),
        ("lag", queue.lag(task.slot()).0.into()),
    ];
    let mask =
        cpus.map(|cpus| cpus.topology().cpus().filter(|&cpu| cpus.allows(task, cpu)).collect::<CpuSet>());
    object_of_task(task).give(given, mask)
}

/// A task as the balancer sees it, without the script's own values: those are under its queue's lock.
pub fn sample_for(task: &TaskSample) -> Dynamic {
    let given = [
        ("cpu", INT::from(task.cpu.0).into()),
        ("weight", weight(task.fair_weight).into()),
        ("runnable", task.runnable.into()),
        ("waiting", task.waiting.into()),
        ("wanted", nanos(task.wanted)),
        ("service", nanos(task.service)),
    ];
    Object::view(Id::Task(task.id.0)).give(given, Some(task.cpus().clone()))
}

pub fn all_cpus(topology: &Topology, cpus: Option<&dyn Cpus>) -> Dynamic {
    topology.cpus().map(|cpu| other_cpu(cpu, topology, cpus)).collect::<Array>().into()
}

/// A CPU whose queue is not locked.
pub fn other_cpu(cpu: CpuId, topology: &Topology, cpus: Option<&dyn Cpus>) -> Dynamic {
    let at = topology.position(cpu);
    let parts = [("core", at.core), ("cache", at.cache), ("socket", at.socket), ("node", at.node)];
    let mut given = Vec::from(parts.map(|(part, number)| (part, INT::from(number).into())));
    given.push(("speed", (f64::from(topology.speed(cpu, false).0) / 1e6).into()));
    if let Some(status) = cpus.map(|cpus| cpus.status(cpu)) {
        let vcpu = match status.presence {
            Presence::Preempted => "preempted",
            Presence::Halted => "halted",
            Presence::HaltedBusy => "halted_busy",
            _ => "running",
        };
        let [runnable, load] = [status.runnable as INT, status.load as INT].map(Dynamic::from);
        given.extend([
            ("idle", status.is_idle.into()),
            ("runnable", runnable),
            ("load", load),
            ("vcpu", vcpu.into()),
        ]);
    }
    Object::view(Id::Cpu(cpu.0)).give(given, None)
}

pub fn nanos(time: Nanos) -> Dynamic {
    INT::try_from(time.0).unwrap_or(INT::MAX).into()
}

pub fn weight(weight: Weight) -> INT {
    weight.to_f64().ceil() as INT
}

fn virtual_nanos(point: VirtualTime) -> Dynamic {
    point.nanos_since(VirtualTime::default()).into()
}
