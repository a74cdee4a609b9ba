//! Who and what a timeline shows: its tasks, its lanes, and the sockets and VMs that hold the lanes.

use std::collections::{BTreeSet, HashMap};

use lagvisor_abi::{Role, Source};
use lagvisor_analysis::story::{Names, words};
use lagvisor_scenario::{Metric, Setup};
use lagvisor_sched::{CpuId, Position};
use serde::Serialize;

use super::decisions;

/// The tasks, lanes and groups of one run.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub tasks: Vec<TaskLabel>,
    pub lanes: Vec<Lane>,
    pub groups: Vec<Group>,
    /// For the host and then each guest, the numbers of its first task and its first lane.
    pub firsts: Vec<(u32, u32)>,
    /// The figures that are about waits or loops: the name and metric of each, and its tasks.
    pub figures: Vec<(String, Metric, Vec<u32>)>,
}

/// One task.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TaskLabel {
    pub name: String,
    pub pool: String,
    /// Why it wins a pick against others, if that is by its class.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pick: Option<String>,
}

/// A CPU of the host, or of a guest.
#[derive(Clone, Debug, Serialize)]
pub struct Lane {
    pub name: String,
    pub group: u32,
    /// Lanes are shown in the order of these two, and threads of one core close together.
    pub core: u32,
    pub number: u32,
    /// The host's task that it is, in a guest.
    pub vcpu: Option<u32>,
    /// Whether its events are known. A trace may name a CPU that it does not cover.
    pub traced: bool,
}

impl Lane {
    /// The CPU that a trace calls `number`, before any of its events is known.
    pub fn of_trace(number: u32) -> Self {
        Self { name: format!("CPU {number}"), group: 0, core: number, number, vcpu: None, traced: false }
    }
}

/// The CPUs that share a cache, a socket and a node, or those of one VM.
#[derive(Clone, Debug, Serialize)]
pub struct Group {
    pub name: String,
    pub guest: bool,
    /// Why a pick goes to its winner when it is alone and when it is not, if that is known.
    pub picks: Option<[&'static str; 2]>,
    /// The wording of its kernel's other decisions.
    pub phrases: Vec<String>,
}

impl Layout {
    /// That of a trace which tells nothing of its machine, before its first event.
    pub fn flat() -> Self {
        let group = Group { name: "CPUs".into(), guest: false, picks: None, phrases: Vec::new() };
        Self { groups: vec![group], firsts: vec![(0, 0)], ..Self::default() }
    }

    /// That of a scenario.
    pub fn of(setup: &Setup) -> Self {
        let mut layout = Self::default();
        for (source, plan, labels) in setup.kernels() {
            layout.firsts.push((layout.tasks.len() as u32, layout.lanes.len() as u32));
            let positions: Vec<_> = plan.topology.cpus().map(|cpu| plan.topology.position(cpu)).collect();
            let names = match source {
                Source::Host => domains(&positions),
                Source::Guest(vm) => vec![format!("VM {}", setup.plan.vms[vm.index()].name); positions.len()],
            };
            let picks = Some([1, 2].map(|candidates| words::winner(plan, candidates)));
            let mut groups = HashMap::new();
            for (cpu, name) in names.into_iter().enumerate() {
                let group = *groups.entry(name.clone()).or_insert_with(|| {
                    let phrases = decisions::phrases(plan);
                    layout.groups.push(Group { name, guest: source != Source::Host, picks, phrases });
                    layout.groups.len() as u32 - 1
                });
                let (name, core) = (setup.cpu(source, CpuId::from_index(cpu)), positions[cpu].core.into());
                layout.lanes.push(Lane {
                    name,
                    group,
                    core,
                    number: labels.cpus[cpu],
                    vcpu: None,
                    traced: true,
                });
            }
            let tasks = plan.tasks.iter().zip(&labels.pools);
            layout.tasks.extend(tasks.map(|(task, pool)| TaskLabel {
                name: task.name.clone(),
                pool: pool.to_string(),
                pick: words::winner_by_class(task.spec.class),
            }));
        }
        for (task, plan) in (0..).zip(&setup.plan.host.tasks) {
            if let Role::Vcpu { vm, index } = plan.role {
                let first = layout.firsts[Source::Guest(vm).index()].1;
                layout.lanes[first as usize + index.index()].vcpu = Some(task);
            }
        }
        for figure in setup.score.iter().chain(&setup.figures) {
            if matches!(figure.metric, Metric::Wait(_) | Metric::Wakeup(_) | Metric::Loop(_)) {
                let tasks = (0..).zip(setup.tasks());
                let own = tasks
                    .filter(|(_, (task, pool, source))| figure.covers(task, pool, *source == Source::Host));
                layout.figures.push((
                    figure.name.clone(),
                    figure.metric,
                    own.map(|(task, _)| task).collect(),
                ));
            }
        }
        layout
    }

    /// How many of the host's CPUs it covers.
    pub fn cpus(&self) -> usize {
        self.lanes.iter().filter(|lane| lane.vcpu.is_none() && lane.traced).count()
    }
}

/// What each CPU's group is called: its socket, and its node and cache where those divide a socket.
fn domains(cpus: &[Position]) -> Vec<String> {
    let distinct = |key: fn(&Position) -> [u16; 3]| cpus.iter().map(key).collect::<BTreeSet<_>>().len();
    let sockets = distinct(|it| [it.socket, 0, 0]);
    let nodes = distinct(|it| [it.socket, it.node, 0]);
    let caches = distinct(|it| [it.socket, it.node, it.cache]);
    let name = |cpu: &Position| {
        let node = if nodes > sockets { format!(", node {}", cpu.node) } else { String::new() };
        let cache = if caches > nodes { format!(", cache {}", cpu.cache) } else { String::new() };
        format!("Socket {}{node}{cache}", cpu.socket)
    };
    cpus.iter().map(name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_is_named_for_what_tells_it_apart() {
        let cpus = [Position::new(0, 0, 0, 0), Position::new(1, 1, 0, 0), Position::new(2, 2, 1, 1)];
        assert_eq!(domains(&cpus), ["Socket 0, cache 0", "Socket 0, cache 1", "Socket 1, cache 2"]);
        assert_eq!(domains(&cpus[1..]), ["Socket 0", "Socket 1"]);
    }
}
