//! The report's figures for a page: of the run, and of each task, CPU, VM and pool. They are text, as in the tables.

use std::collections::{BTreeMap, HashMap};

use lagvisor_base::units::{count, percent, time};
use lagvisor_report::{Kind, Report};
use lagvisor_scenario::Metric;
use lagvisor_sched::Nanos;
use serde::Serialize;

use crate::timeline::{self, Layout, TaskLabel};

/// One figure of the whole run.
#[derive(Serialize)]
pub struct Figure {
    name: String,
    text: String,
    /// Its worst case: the longest `wait` or the slowest `loop` of a task.
    worst: Option<(&'static str, u32)>,
}

#[derive(Serialize)]
pub struct Task {
    #[serde(flatten)]
    label: TaskLabel,
    kind: Kind,
    in_guest: bool,
    class: Option<String>,
    ran: Nanos,
    /// Its row of the tables, with tabs between the cells.
    cells: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    wait: Option<[Nanos; 2]>,
    #[serde(rename = "loop", skip_serializing_if = "Option::is_none")]
    slowest_loop: Option<[Nanos; 2]>,
    /// Its least and its most lag, each after its time.
    #[serde(skip_serializing_if = "Option::is_none")]
    lag: Option<[(Nanos, i64); 2]>,
}

#[derive(Serialize)]
pub struct Lane {
    #[serde(flatten)]
    lane: timeline::Lane,
    busy: Option<String>,
}

#[derive(Serialize)]
pub struct Group {
    #[serde(flatten)]
    group: timeline::Group,
    figures: Vec<(&'static str, String)>,
}

/// Everything of a run that has figures.
#[derive(Serialize)]
pub struct Figures {
    figures: Vec<Figure>,
    tasks: Vec<Task>,
    lanes: Vec<Lane>,
    groups: Vec<Group>,
    /// Each pool's time on CPUs, as a percentage of one.
    shares: Vec<(String, String)>,
}

impl Figures {
    /// Times count from `origin`.
    pub fn new(report: &Report, layout: Layout, loops: &BTreeMap<u32, [Nanos; 2]>, origin: Nanos) -> Self {
        let share = |time| report.percent(time).map(percent);
        let figures = of_run(report, &layout, loops);
        let tasks = (0..).zip(layout.tasks).zip(&report.tasks).map(|((number, label), task)| Task {
            label,
            kind: task.kind,
            in_guest: task.guest.is_some(),
            class: task.class.clone(),
            ran: task.stats.run_ns,
            cells: Vec::from_iter(lagvisor_report::cells(report, task)).join("\t").trim_end().to_owned(),
            wait: task.stats.longest_wait.map(|wait| [wait.from_ns - origin, wait.to_ns - origin]),
            slowest_loop: loops.get(&number).map(|times| times.map(|at| at - origin)),
            lag: task
                .stats
                .lag_ns
                .map(|lag| [(lag.min_at - origin, lag.min), (lag.max_at - origin, lag.max)]),
        });
        let busy: HashMap<_, _> = report.cpus.iter().map(|cpu| (cpu.id, cpu.busy_ns)).collect();
        let lanes = layout.lanes.into_iter().map(|lane| {
            let time = match lane.vcpu {
                Some(task) => Some(report.tasks[task as usize].stats.run_ns),
                None => busy.get(&lane.number).copied(),
            };
            Lane { lane, busy: time.and_then(share) }
        });
        let mut vms = report.vms.iter();
        let groups = layout.groups.into_iter().map(|group| {
            let figures = group.guest.then(|| vms.next()).flatten().map(|vm| {
                vec![
                    ("shares", vm.shares.to_string()),
                    ("ran", time(vm.run_ns)),
                    ("CPU", share(vm.run_ns).unwrap_or_default()),
                    ("stolen", time(vm.steal_ns)),
                    ("exits", count(vm.exits)),
                ]
            });
            Group { group, figures: figures.unwrap_or_default() }
        });
        let shares =
            report.pools.iter().filter_map(|pool| Some((pool.name.clone(), share(pool.stats.run_ns)?)));
        Self {
            figures,
            tasks: tasks.collect(),
            lanes: lanes.collect(),
            groups: groups.collect(),
            shares: shares.collect(),
        }
    }

    /// Whether the longest wait of `task` is the worst case of one of the scenario's figures.
    pub fn measure_wait_of(&self, task: usize) -> bool {
        self.figures.iter().any(|figure| figure.worst == Some(("wait", task as u32)))
    }
}

/// The mean of `time` over the report's CPUs, as a percentage.
pub fn mean_percent(report: &Report, time: impl Fn(&lagvisor_report::Cpu) -> Nanos) -> Option<f64> {
    let sum = report.cpus.iter().map(|cpu| report.percent(time(cpu))).sum::<Option<f64>>()?;
    (!report.cpus.is_empty()).then(|| sum / report.cpus.len() as f64)
}

fn of_run(report: &Report, layout: &Layout, loops: &BTreeMap<u32, [Nanos; 2]>) -> Vec<Figure> {
    let worst = |name: &str| {
        let (_, metric, tasks) = layout.figures.iter().find(|(own, ..)| own == name)?;
        let is_loop = matches!(metric, Metric::Loop(_));
        let length = |task: u32| match is_loop {
            true => loops.get(&task).map(|&[from, to]| to - from),
            false => report.tasks[task as usize].stats.longest_wait.map(|wait| wait.length()),
        };
        let (_, task) = tasks.iter().filter_map(|&task| Some((length(task)?, task))).max()?;
        Some((if is_loop { "loop" } else { "wait" }, task))
    };
    let asked = report.score.iter().chain(&report.figures);
    let asked = asked.map(|it| Figure { name: it.name.clone(), text: it.text(), worst: worst(&it.name) });
    let of_cpus = [
        ("CPUs busy", mean_percent(report, |cpu| cpu.busy_ns)),
        ("unknown", mean_percent(report, |cpu| cpu.unknown_ns).filter(|&share| share > 0.0)),
    ];
    let of_cpus = of_cpus
        .into_iter()
        .filter_map(|(name, share)| Some(Figure { name: name.into(), text: percent(share?), worst: None }));
    asked.chain(of_cpus).collect()
}
