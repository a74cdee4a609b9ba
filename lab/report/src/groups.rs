//! What a report says of groups: what each got, with all that is below it.

use std::fmt::{self, Write};

use lagvisor_abi::KernelPlan;
use lagvisor_base::table::Table;
use lagvisor_base::units::{count, percent, time};
use lagvisor_sched::Nanos;
use serde::Serialize;

use super::{Report, Task};

/// The most rows in the table, unless all are wanted.
const ROWS: usize = 16;

/// One group of one kernel.
#[derive(Clone, Debug, Serialize)]
pub struct Group {
    pub name: String,
    /// The VM whose guest has it; `None` if the host does.
    pub guest: Option<String>,
    pub parent: Option<String>,
    pub shares: u32,
    pub quota_ns: Option<Nanos>,
    pub period_ns: Nanos,
    /// The tasks in it and below it, and the sums of their figures.
    pub tasks: usize,
    pub run_ns: Nanos,
    pub throttled_ns: Nanos,
    /// The number of groups above it.
    #[serde(skip)]
    depth: usize,
}

impl Group {
    /// The groups of a kernel that has these `tasks`, each followed by those below it.
    pub fn all(plan: &KernelPlan, tasks: &[Task]) -> Vec<Self> {
        let mut groups = Vec::new();
        for (index, group) in plan.groups.iter().enumerate() {
            let mut path = Vec::from_iter(plan.ancestry(group.spec.parent).map(|id| id.index()));
            path.reverse();
            let figures = Self {
                name: group.name.clone(),
                guest: tasks.first().and_then(|task| task.guest.clone()),
                parent: path.last().map(|&parent| plan.groups[parent].name.clone()),
                shares: group.spec.shares.to_f64() as u32,
                quota_ns: group.spec.quota,
                period_ns: group.spec.period,
                tasks: 0,
                run_ns: Nanos::ZERO,
                throttled_ns: Nanos::ZERO,
                depth: path.len(),
            };
            path.push(index);
            groups.push((path, figures));
        }
        for (planned, Task { stats, .. }) in plan.tasks.iter().zip(tasks) {
            for id in plan.ancestry(planned.spec.group) {
                let (_, group) = &mut groups[id.index()];
                group.tasks += 1;
                group.run_ns += stats.run_ns;
                group.throttled_ns += stats.throttled_ns.unwrap_or_default();
            }
        }
        groups.sort_by(|(a, _), (b, _)| a.cmp(b));
        groups.into_iter().map(|(_, group)| group).collect()
    }
}

/// Writes the tree of groups, unless they are just the VMs, which have a table of their own.
pub fn write(out: &mut impl Write, report: &Report, all: bool) -> fmt::Result {
    if report.groups.len() == report.vms.len() {
        return Ok(());
    }
    let mut table =
        Table::new(["<Groups", "<in guest", "tasks", "shares", "quota", "ran", "CPU", "throttled"]);
    let shown = if all { usize::MAX } else { ROWS };
    for group in report.groups.iter().take(shown) {
        table.row([
            format!("{}{}", ". ".repeat(group.depth), group.name),
            group.guest.clone().unwrap_or_default(),
            count(group.tasks as u64),
            group.shares.to_string(),
            group.quota_ns.map(|quota| format!("{quota}/{}", group.period_ns)).unwrap_or_default(),
            time(group.run_ns),
            report.percent(group.run_ns).map(percent).unwrap_or_default(),
            if group.throttled_ns > Nanos::ZERO { time(group.throttled_ns) } else { String::new() },
        ]);
    }
    write!(out, "\n{table}")?;
    match report.groups.len().saturating_sub(shown) {
        0 => Ok(()),
        more => writeln!(out, "... and {} more; --all-tasks shows each", count(more as u64)),
    }
}
