//! One run, as the page's script is given it. `web/src/data.d.ts` declares the same shapes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use lagvisor_base::units;
use lagvisor_report::{Report, Stats};
use lagvisor_sched::{Label, Nanos};
use serde::Serialize;

use super::figures::{Figures, mean_percent};
use super::marks::Marks;
use crate::timeline::{Curve, Mark, Quantity, Recording};

/// The most pools with a histogram.
const POOLS: usize = 200;

/// Every time here counts from `origin`, so that a script's floating point holds it exactly.
#[derive(Serialize)]
pub struct Run {
    pub name: String,
    /// Its score, in words.
    score: Option<String>,
    warnings: Vec<String>,
    /// In whole seconds of the run's or the trace's clock.
    origin: u64,
    start: Nanos,
    end: Nanos,
    warmup: Nanos,
    #[serde(flatten)]
    pub figures: Figures,
    marks: Marks,
    gaps: Vec<[Nanos; 2]>,
    unknown: Vec<(u32, [Nanos; 2])>,
    rates: Vec<Rate>,
    values: Vec<Value>,
    /// The time from which they are not known.
    values_end: Option<Nanos>,
    /// Those with the longest waits first.
    pub pools: Vec<Waits>,
}

#[derive(Serialize)]
struct Rate {
    name: String,
    unit: &'static str,
    /// The report's figure for all that it measured, if it has one.
    overall: Option<String>,
    /// Below zero if the first bin begins before the origin.
    start: i64,
    width: Nanos,
    values: Vec<f32>,
}

/// One of the policy's own numbers for one task.
#[derive(Serialize)]
struct Value {
    task: u32,
    name: String,
    /// When it changed, and to what. That is text, since a script's floating point would round it.
    changes: Vec<(Nanos, String)>,
}

/// The waits of one pool.
#[derive(Serialize)]
pub struct Waits {
    pub name: String,
    members: usize,
    count: u64,
    p50: Nanos,
    p99: Nanos,
    /// The longest: whose it was, and when.
    pub task: usize,
    pub from: Nanos,
    pub to: Nanos,
    /// How many there were of each power of two of nanoseconds.
    bins: Vec<(u32, u64)>,
}

/// The instant from which the page counts the times of `report`.
pub fn origin(report: &Report) -> Nanos {
    Nanos::secs(report.start().0 / Nanos::secs(1).0)
}

impl Run {
    pub fn new(report: &Report, recording: Recording) -> Self {
        let Recording { layout, mut buffer, rates, values, slowest_loops } = recording;
        let unknown = std::mem::take(&mut buffer.unknown);
        let (origin, (mut marks, gaps)) = (origin(report), buffer.into_parts());
        end_lags(report, &mut marks);
        // With `--cpu`, the curves cover more than the report does.
        let (cpus, is_whole) = (layout.cpus(), layout.cpus() == report.cpus.len());
        let rates = rates.curves(cpus).map(|Curve { quantity, name, unit, scale, series }| Rate {
            name,
            unit,
            overall: overall(report, quantity).filter(|_| is_whole).map(|it| units::quantity(it, unit)),
            start: series.start().0.wrapping_sub(origin.0) as i64,
            width: series.width(),
            values: series.bins.iter().map(|sum| (sum / series.width().0 as f64 * scale) as f32).collect(),
        });
        let value = |((task, name), changes): ((u32, Label), Vec<(Nanos, i64)>)| Value {
            task,
            name: name.to_string(),
            changes: changes.into_iter().map(|(at, value)| (at - origin, value.to_string())).collect(),
        };
        let start = report.start() - origin;
        Self {
            name: report.policy.clone().unwrap_or_default(),
            score: report.score.as_ref().map(|score| format!("{} {}", score.name, score.text())),
            warnings: report.warnings.clone(),
            origin: origin.0 / Nanos::secs(1).0,
            start,
            end: start + report.elapsed_ns,
            warmup: report.warmup_ns,
            figures: Figures::new(report, layout, &slowest_loops, origin),
            marks: Marks::pack(marks, origin),
            gaps: gaps.into_iter().map(|gap| gap.map(|at| at - origin)).collect(),
            unknown: unknown.into_iter().map(|(lane, times)| (lane, times.map(|at| at - origin))).collect(),
            rates: rates.collect(),
            values: values.changes.into_iter().map(value).collect(),
            values_end: values.known_until.map(|at| at - origin),
            pools: pools(report, origin),
        }
    }
}

/// Gives the host's marks that last to the end their last lag, which only the report knows.
fn end_lags(report: &Report, marks: &mut [Mark]) {
    for mark in marks.iter_mut().filter(|mark| mark.to == report.elapsed_ns && mark.lag[1].is_nan()) {
        let task = &report.tasks[mark.task as usize];
        mark.lag[1] =
            task.stats.lag_ns.filter(|_| task.guest.is_none()).map_or(f32::NAN, |lag| lag.last as f32);
    }
}

fn overall(report: &Report, quantity: Quantity<'_>) -> Option<f64> {
    match quantity {
        Quantity::Throughput => report.net.as_ref()?.gbps,
        Quantity::Loops(None) => report.score.as_ref()?.value,
        // The loops of a long set-up are in a pool's count, but in none of the report's rates.
        Quantity::Loops(_) if report.has_long_setup() => None,
        Quantity::Loops(Some(pool)) => {
            report.rate(report.pools.iter().find(|it| it.name == pool)?.stats.loops?)
        }
        Quantity::Busy => mean_percent(report, |cpu| cpu.busy_ns),
        Quantity::Stolen => None,
        Quantity::Switches => report.per_second(report.host().switches),
    }
}

fn pools(report: &Report, origin: Nanos) -> Vec<Waits> {
    let longest = |stats: &Stats| stats.longest_wait.map(|wait| wait.length());
    let mut waiters = HashMap::new();
    for (index, task) in report.tasks.iter().enumerate() {
        let worst = waiters.entry(&task.pool).or_insert(index);
        *worst = if longest(&task.stats) > longest(&report.tasks[*worst].stats) { index } else { *worst };
    }
    let mut pools: Vec<_> = report.pools.iter().collect();
    pools.sort_by_key(|pool| Reverse(longest(&pool.stats)));
    let waits = pools.into_iter().take(POOLS).filter_map(|pool| {
        let (task, waits) = (*waiters.get(&pool.name)?, &pool.stats.wait_ns);
        let (wait, mut bins) = (report.tasks[task].stats.longest_wait?, BTreeMap::new());
        waits.samples().for_each(|(time, count)| *bins.entry(time.0.max(1).ilog2()).or_default() += count);
        Some(Waits {
            name: pool.name.clone(),
            members: pool.count,
            count: waits.count(),
            p50: waits.percentile(0.5)?,
            p99: waits.percentile(0.99)?,
            task,
            from: wait.from_ns - origin,
            to: wait.to_ns - origin,
            bins: bins.into_iter().collect(),
        })
    });
    waits.collect()
}
