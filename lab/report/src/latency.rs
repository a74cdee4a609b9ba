//! The reports that kernel engineers already read: `perf sched latency`, schbench and `runqlat`.

use std::cmp::Reverse;
use std::fmt::{self, Display};

use lagvisor_base::text::printable;
use lagvisor_sched::Nanos;

use super::{Histogram, Report, tasks};

/// The columns of `perf sched latency`, longest delay first. A pool is `name:(N)`, as perf merges tasks.
pub fn perf(report: &Report, all: bool) -> impl Display {
    let mut rows = tasks::rows(report, false, all);
    rows.extend(tasks::rows(report, true, all));
    rows.sort_by_key(|row| Reverse(row.stats.wait_ns.max()));
    let millis = |time: Option<Nanos>| time.unwrap_or_default().0 as f64 / 1e6;
    fmt::from_fn(move |f| {
        let name = |row: &tasks::Row<'_>| match row.members {
            1 => printable(row.name).into_owned(),
            members => format!("{}:({members})", printable(row.name)),
        };
        let width = rows.iter().map(|row| name(row).chars().count()).fold(21, usize::max);
        let rule = "-".repeat(width + 118);
        let titles = "  Runtime ms  | Switches | Avg delay ms    | Max delay ms    | Max delay start           \
                      | Max delay end          |";
        writeln!(f, "\n {rule}\n  {:width$} | {titles}\n {rule}", "Task")?;
        for row in &rows {
            let (stats, waits) = (row.stats, &row.stats.wait_ns);
            let (from, to) = stats.longest_wait.map(|wait| (wait.from_ns, wait.to_ns)).unzip();
            writeln!(
                f,
                "  {:width$} |{:11.3} ms |{:9} | avg:{:8.3} ms | max:{:8.3} ms | max start: {:12.6} s | max end: {:12.6} s",
                name(row),
                millis(Some(stats.run_ns)),
                stats.switches,
                millis(waits.mean()),
                millis(waits.max()),
                millis(from) / 1e3,
                millis(to) / 1e3,
            )?;
        }
        // The guests' tasks run within their vCPUs' time, so the total is the host's.
        let host = report.host();
        writeln!(
            f,
            " {rule}\n  {:width$} |{:11.3} ms |{:9} |",
            "TOTAL:",
            millis(Some(host.run_ns)),
            host.switches
        )
    })
}

/// Each pool's wake-up latency as schbench prints it, with the samples between one percentile and the next.
pub fn percentiles(report: &Report) -> impl Display {
    fmt::from_fn(|f| {
        for pool in &report.pools {
            let wakeups = &pool.stats.wakeup_ns;
            let (Some(min), Some(max)) = (wakeups.min(), wakeups.max()) else { continue };
            let (seconds, total) = (report.measured().0 as f64 / 1e9, wakeups.count());
            let name = printable(&pool.name);
            writeln!(
                f,
                "\n{name}: Wakeup Latencies percentiles (usec) runtime {seconds:.0} (s) ({total} total samples)"
            )?;
            let mut counted = 0;
            for percent in [50.0, 75.0, 90.0, 95.0, 99.0, 99.5, 99.9] {
                let limit = wakeups.percentile(percent / 100.0).unwrap_or(max);
                let within: u64 = wakeups.samples().take_while(|it| it.0 <= limit).map(|it| it.1).sum();
                let mark = if percent == 99.0 { '*' } else { ' ' };
                writeln!(f, "\t{mark}{percent:.1}th: {:<10} ({} samples)", micros(limit), within - counted)?;
                counted = within;
            }
            writeln!(f, "\t min={}, max={}", micros(min), micros(max))?;
        }
        Ok(())
    })
}

fn micros(time: Nanos) -> u64 {
    time.0.saturating_add(500) / 1000
}

/// Each pool's waits and turns on a CPU, in powers of two of nanoseconds.
pub fn histograms(report: &Report) -> impl Display {
    fmt::from_fn(|f| {
        for pool in &report.pools {
            for (what, histogram) in [("wait", &pool.stats.wait_ns), ("on-CPU time", &pool.stats.turn_ns)] {
                if histogram.count() > 0 {
                    writeln!(f, "\n{}: {what}", printable(&pool.name))?;
                    log2(f, histogram)?;
                }
            }
        }
        Ok(())
    })
}

fn log2(f: &mut fmt::Formatter<'_>, histogram: &Histogram) -> fmt::Result {
    const BAR: usize = 40;
    let mut counts = [0u64; 64];
    histogram.samples().for_each(|(time, count)| counts[time.0.max(1).ilog2() as usize] += count);
    let tallest = counts.into_iter().fold(1, u64::max);
    let first = counts.iter().position(|&count| count > 0).unwrap_or(0);
    let last = counts.iter().rposition(|&count| count > 0).unwrap_or(0);
    writeln!(f, "{:>14}{:14} : {:<10} distribution", "nsecs", "", "count")?;
    for (power, &count) in counts.iter().enumerate().take(last + 1).skip(first) {
        let bar = "*".repeat((count as f64 / tallest as f64 * BAR as f64).ceil() as usize);
        let (low, high) = ((1u64 << power) & !1, u64::MAX >> (63 - power));
        writeln!(f, "{low:>12} -> {high:<12} : {count:<10}|{bar:BAR$}|")?;
    }
    Ok(())
}
