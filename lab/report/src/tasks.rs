//! The tables of tasks. However many tasks there are, they fit on a screen.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fmt::{self, Write};

use lagvisor_base::table::{Table, fill};
use lagvisor_base::units::{count, percent, signed_range, time};
use lagvisor_sched::Nanos;

use super::{Kind, Report, Stats, Task};

/// The most rows in one table.
const ROWS: usize = 16;

/// The columns of the two tables, after the name.
pub const COLUMNS: [&[&str]; 2] = [
    &[
        "ran",
        "CPU",
        "unknown",
        "stolen",
        "exits",
        "turns",
        "preempted",
        "moved",
        "wait p50",
        "p99",
        "max",
        "lag",
    ],
    &["loops", "loop p50", "loop p99", "spinning", "response", "turnaround", "ended at"],
];

/// A task, or a pool that stands for its tasks.
pub struct Row<'a> {
    pub name: &'a str,
    pub members: usize,
    pub stats: &'a Stats,
}

/// What a row for this many tasks is called.
pub fn label(name: &str, members: usize) -> String {
    match members {
        1 => name.to_owned(),
        members => format!("{name} ({})", count(members as u64)),
    }
}

/// The host's tasks or the guests'. Unless `all` are wanted, the largest pools are folded until they fit.
pub fn rows(report: &Report, in_guest: bool, all: bool) -> Vec<Row<'_>> {
    let mut pools: Vec<_> = report.pools.iter().filter(|pool| pool.in_guest == in_guest).collect();
    let mut length: usize = pools.iter().map(|pool| pool.count).sum();
    pools.sort_by_key(|pool| Reverse(pool.count));
    let mut folded = HashMap::new();
    for same_size in pools.chunk_by(|a, b| a.count == b.count) {
        if all || length <= ROWS || same_size[0].count == 1 {
            break;
        }
        length -= same_size.len() * (same_size[0].count - 1);
        folded.extend(same_size.iter().map(|&pool| (&pool.name, pool)));
    }
    let mut shown = HashSet::new();
    let tasks = report.tasks.iter().filter(|task| task.guest.is_some() == in_guest);
    let rows = tasks.filter_map(|task| match folded.get(&task.pool) {
        Some(pool) => shown.insert(&pool.name).then_some(Row {
            name: &pool.name,
            members: pool.count,
            stats: &pool.stats,
        }),
        None => Some(Row { name: &task.name, members: 1, stats: &task.stats }),
    });
    rows.collect()
}

/// Cuts `rows` to those that waited longest, if they do not fit. Returns how many went.
fn trim(rows: &mut Vec<Row<'_>>, all: bool) -> usize {
    let extra = if all { 0 } else { rows.len().saturating_sub(ROWS) };
    if extra > 0 {
        rows.sort_by_key(|row| Reverse(row.stats.wait_ns.max()));
        rows.truncate(ROWS);
    }
    extra
}

/// Writes how the host's tasks and the guests' were scheduled, and what their threads got done.
pub fn write(out: &mut impl Write, report: &Report, all: bool) -> fmt::Result {
    let mut work = Table::new(["<Threads"].iter().chain(COLUMNS[1]).copied());
    let (mut folded, mut has_work) = (false, false);
    for (title, in_guest) in [("<On the host", false), ("<In guests", true)] {
        let mut rows = rows(report, in_guest, all);
        if report.sched.is_none() {
            // A trace's tasks have no order of their own, and it may only mention some.
            rows.retain(|row| all || row.stats.turn_ns.count() + row.stats.wait_ns.count() > 0);
            rows.sort_by_key(|row| Reverse(row.stats.wait_ns.max()));
        }
        let extra = trim(&mut rows, all);
        let mut table = Table::new([title].iter().chain(COLUMNS[0]).copied());
        for row in &rows {
            table.row(scheduling(report, row, in_guest));
            if has_progress(row.stats) {
                work.row(progress(row));
                has_work = true;
            }
        }
        if !table.is_empty() {
            write!(out, "\n{table}")?;
        }
        if extra > 0 {
            writeln!(out, "... and {} rows with shorter waits", count(extra as u64))?;
        }
        folded |= extra > 0 || rows.iter().any(|row| row.members > 1);
    }
    writeln!(out, "{}", fill(&legend(report, folded), "  "))?;
    if has_work {
        write!(out, "\n{work}")?;
    }
    Ok(())
}

/// What the tables say of `task`, in the order of [`COLUMNS`]. A cell is empty where that is nothing.
pub fn cells(report: &Report, task: &Task) -> impl Iterator<Item = String> {
    let row = Row { name: "", members: 1, stats: &task.stats };
    let progress = if has_progress(row.stats) { progress(&row) } else { Default::default() };
    scheduling(report, &row, task.guest.is_some()).into_iter().skip(1).chain(progress.into_iter().skip(1))
}

fn has_progress(stats: &Stats) -> bool {
    stats.loops > Some(0) || stats.spin_ns > Some(Nanos::ZERO)
}

/// What the columns and the rows mean, as far as `report` has them.
fn legend(report: &Report, folded: bool) -> String {
    let has = |kind, in_guest| report.pools.iter().any(|pool| (pool.kind, pool.in_guest) == (kind, in_guest));
    let has_lag = report.pools.iter().any(|pool| pool.stats.lag_ns.is_some());
    let has_unknown = report.pools.iter().any(|pool| pool.stats.unknown_ns > Nanos::ZERO);
    let sentences = [
        (true, "A turn is one stay on a CPU, and a wait lasts from runnable to running."),
        (has_unknown, "Unknown is time after events went missing while a task ran or waited."),
        (has_lag, "Lag is CPU time that a task was owed (+) or had in advance (-)."),
        (has(Kind::Thread, true), "Stolen is time that the host took from a guest."),
        (
            has(Kind::Worker, true),
            "A VM's ioN is a worker that moves its frames; its netN runs its driver and TCP.",
        ),
        (folded, "A row with (N) pools N tasks; --all-tasks shows each."),
    ];
    sentences.iter().filter_map(|&(applies, text)| applies.then_some(text)).collect::<Vec<_>>().join(" ")
}

fn maybe(value: Option<Nanos>) -> String {
    value.map(time).unwrap_or_default()
}

fn scheduling(report: &Report, row: &Row<'_>, in_guest: bool) -> [String; 13] {
    let stats = row.stats;
    [
        label(row.name, row.members),
        time(stats.run_ns),
        report.percent(stats.run_ns).map(percent).unwrap_or_default(),
        maybe(Some(stats.unknown_ns).filter(|&unknown| unknown > Nanos::ZERO)),
        maybe(stats.steal_ns.filter(|_| in_guest)),
        // A run's exits are in the table of its VMs.
        stats.exits.filter(|_| report.sched.is_none()).map(count).unwrap_or_default(),
        count(stats.switches),
        count(stats.preemptions),
        count(stats.migrations),
        maybe(stats.wait_ns.percentile(0.5)),
        maybe(stats.wait_ns.percentile(0.99)),
        maybe(stats.wait_ns.max()),
        stats.lag_ns.map(|lag| signed_range(lag.min, lag.max)).unwrap_or_default(),
    ]
}

fn progress(row: &Row<'_>) -> [String; 8] {
    let stats = row.stats;
    [
        label(row.name, row.members),
        stats.loops.map(count).unwrap_or_default(),
        maybe(stats.loop_ns.percentile(0.5)),
        maybe(stats.loop_ns.percentile(0.99)),
        maybe(stats.spin_ns.filter(|&spin| spin > Nanos::ZERO)),
        maybe(stats.response_ns.filter(|_| stats.finished_ns.is_some())),
        maybe(stats.turnaround_ns),
        maybe(stats.finished_ns),
    ]
}
