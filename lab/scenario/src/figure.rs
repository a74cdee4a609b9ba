//! The figures that a scenario asks for: its `[score]`, and any `[[figure]]` beside it.

use lagvisor_abi::{Role, TaskPlan};
use lagvisor_base::error::Result;
use lagvisor_base::place::Place;
use lagvisor_base::text::glob;

use super::fields::Fields;
use super::setup::Setup;
use super::tree::{Entry, Node, Value};
use super::{limits, values};

/// What a figure measures.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metric {
    Throughput,
    CpuPerByte,
    FramesPerSecond,
    KicksPerFrame,
    InterruptsPerFrame,
    ExitsPerFrame,
    EndTime,
    EndSpread,
    LoopsPerSecond,
    CpuUse,
    SwitchesPerSecond,
    MigrationsPerSecond,
    ResponseTime,
    TurnaroundTime,
    /// Of the time from runnable to running, the value that this fraction of samples do not exceed.
    Wait(f64),
    /// Likewise, after a sleep.
    Wakeup(f64),
    /// Likewise, of a pass through a thread's steps.
    Loop(f64),
}

impl Metric {
    /// Whether it is of the whole network, and not of some tasks.
    pub fn is_of_network(self) -> bool {
        use Metric::*;
        matches!(
            self,
            Throughput | CpuPerByte | FramesPerSecond | KicksPerFrame | InterruptsPerFrame | ExitsPerFrame
        )
    }

    pub(super) fn named(name: &str) -> Result<Self> {
        values::choice("metric", &METRICS)(name)
    }
}

const METRICS: [(&str, Metric); 26] = [
    ("throughput", Metric::Throughput),
    ("cpu-per-byte", Metric::CpuPerByte),
    ("frames-per-second", Metric::FramesPerSecond),
    ("kicks-per-frame", Metric::KicksPerFrame),
    ("interrupts-per-frame", Metric::InterruptsPerFrame),
    ("exits-per-frame", Metric::ExitsPerFrame),
    ("end-time", Metric::EndTime),
    ("end-spread", Metric::EndSpread),
    ("loops-per-second", Metric::LoopsPerSecond),
    ("cpu-use", Metric::CpuUse),
    ("switches-per-second", Metric::SwitchesPerSecond),
    ("migrations-per-second", Metric::MigrationsPerSecond),
    ("response-time", Metric::ResponseTime),
    ("turnaround-time", Metric::TurnaroundTime),
    ("wait-p50", Metric::Wait(0.5)),
    ("wait-p99", Metric::Wait(0.99)),
    ("wait-p999", Metric::Wait(0.999)),
    ("wait-max", Metric::Wait(1.0)),
    ("wakeup-p50", Metric::Wakeup(0.5)),
    ("wakeup-p99", Metric::Wakeup(0.99)),
    ("wakeup-p999", Metric::Wakeup(0.999)),
    ("wakeup-max", Metric::Wakeup(1.0)),
    ("loop-p50", Metric::Loop(0.5)),
    ("loop-p99", Metric::Loop(0.99)),
    ("loop-p999", Metric::Loop(0.999)),
    ("loop-max", Metric::Loop(1.0)),
];

/// One metric over some tasks.
#[derive(Clone, Debug)]
pub struct Figure {
    pub name: String,
    pub metric: Metric,
    /// Patterns for tasks or their tables. If there are none, each metric has a default.
    pub tasks: Vec<String>,
}

impl Figure {
    /// The `[score]` table, and the variant that it is relative to.
    pub(super) fn score(node: &Node, setup: Option<&Setup>) -> Result<(Self, Option<Node>)> {
        let table = Fields::new(node, "[score]", &["metric", "tasks", "name", "relative_to"])?;
        Ok((Self::read(&table, setup)?, table.get("relative_to").cloned()))
    }

    /// A `[[figure]]` table.
    pub(super) fn extra(node: &Node, setup: Option<&Setup>) -> Result<Self> {
        Self::read(&Fields::new(node, "[[figure]]", &["metric", "tasks", "name"])?, setup)
    }

    /// Reads `table`, and makes sure that `setup` has what it measures.
    fn read(table: &Fields<'_>, setup: Option<&Setup>) -> Result<Self> {
        let named = METRICS.map(|(name, metric)| (name, (name, metric)));
        let (metric_name, metric) = table.require("metric")?.parse(values::choice("metric", &named))?;
        let name = table.read("name", |name| Ok(name.replace('\n', " ")))?.unwrap_or(metric_name.into());
        let figure = Self { name, metric, tasks: table.texts("tasks")? };
        limits::check(figure.tasks.len(), limits::FIGURES, "patterns").map_err(|error| {
            table.locate("tasks", error).help("a `*` or a table's name stands for many tasks")
        })?;
        let Some(setup) = setup else { return Ok(figure) };
        if metric.is_of_network() && setup.plan.vms.iter().all(|vm| vm.guest.net.is_none()) {
            return Err(
                table.error("metric", format!("there is no {metric_name} without a VM that has a [vm.net]"))
            );
        }
        for node in table.items("tasks") {
            let pattern = node.text()?;
            if !setup.tasks().any(|(task, pool, _)| matches(&pattern, &task.name, pool)) {
                let mut pools: Vec<_> = setup.tasks().map(|(_, pool, _)| pool).collect();
                pools.dedup();
                return Err(node.error(format!("`{pattern}` names no task")).suggest(&pattern, pools));
            }
        }
        Ok(figure)
    }

    /// Whether it covers `task`, which the table `pool` made, and which runs on the host or in a guest.
    pub fn covers(&self, task: &TaskPlan, pool: &str, on_host: bool) -> bool {
        let named = self.tasks.iter().any(|pattern| matches(pattern, &task.name, pool));
        let (is_thread, ends) = match task.role {
            Role::Thread { repeat, .. } => (true, repeat.is_some()),
            _ => (false, false),
        };
        let all = self.tasks.is_empty();
        match self.metric {
            Metric::EndTime | Metric::EndSpread | Metric::TurnaroundTime => {
                is_thread && (named || all && ends)
            }
            Metric::LoopsPerSecond | Metric::Loop(_) | Metric::ResponseTime | Metric::Wakeup(_) if all => {
                is_thread
            }
            // A VM's time is that of its tasks on the host: counting its threads too would count it twice.
            Metric::CpuUse if !on_host => {
                self.tasks.iter().any(|it| it.contains('/') && matches(it, &task.name, pool))
            }
            _ => named || all && on_host,
        }
    }
}

/// Adds a `[[figure]]` to the scenario `root`, for the `argument` of `--metric`. That is also its name.
pub(super) fn add(root: &mut Node, argument: &str) -> Result<()> {
    let place = Place::from(format!("--metric {argument}"));
    let node = |value| Node { value, place: place.clone() };
    let entry = |key: &str, node| Entry { key: key.into(), place: place.clone(), node };
    let text = |key, text: &str| entry(key, node(Value::Text(text.into())));
    let mut table = match argument.split_once(':') {
        Some((metric, tasks)) => vec![text("metric", metric), text("tasks", tasks)],
        None => vec![text("metric", argument)],
    };
    table.push(text("name", argument));

    let mut figures = root.get("figure").map_or(Vec::new(), |figures| figures.items().to_vec());
    figures.push(node(Value::Table(table)));
    root.remove("figure");
    let Value::Table(entries) = &mut root.value else { return Err(root.error("a scenario is a table")) };
    entries.push(entry("figure", node(Value::Array(figures))));
    Ok(())
}

/// Whether `pattern` names the task or its table, or what either is a part of.
pub fn matches(pattern: &str, task: &str, pool: &str) -> bool {
    [task, pool].iter().any(|name| {
        name.match_indices('/')
            .map(|(slash, _)| &name[..slash])
            .chain([*name])
            .any(|part| glob(pattern, part))
    })
}
