//! Works out a scenario's score and its other figures from a finished report.

use lagvisor_abi::Source;
use lagvisor_report::Better::{Higher, Lower};
use lagvisor_report::{Report, Stats};
use lagvisor_scenario::{Figure, Metric, Setup};
use lagvisor_sched::Nanos;

/// Empty statistics for the task at `index` of a kernel. The histograms that a figure reads keep full precision.
pub fn empty_stats(setup: &Setup, source: Source, index: usize) -> Stats {
    let ((plan, labels), mut stats) = (setup.kernel(source), Stats::default());
    for figure in setup.score.iter().chain(&setup.figures) {
        let histogram = match figure.metric {
            Metric::Wait(..1.0) => &mut stats.wait_ns,
            Metric::Wakeup(..1.0) => &mut stats.wakeup_ns,
            Metric::Loop(..1.0) => &mut stats.loop_ns,
            _ => continue,
        };
        if figure.covers(&plan.tasks[index], &labels.pools[index], source == Source::Host) {
            *histogram = lagvisor_report::Histogram::scored();
        }
    }
    stats
}

/// The value of `figure` in the `report` of a run of `setup`.
pub fn measure(figure: &Figure, setup: &Setup, report: &Report) -> lagvisor_report::Figure {
    let covered: Vec<&Stats> = (setup.tasks().zip(&report.tasks))
        .filter(|((task, pool, source), _)| figure.covers(task, pool, *source == Source::Host))
        .map(|(_, task)| &task.stats)
        .collect();
    let all = Stats::pooled(covered.iter().copied());
    let micros = |time: Option<Nanos>| time.map(|time| time.0 as f64 / 1e3);
    let seconds = |time: Option<Nanos>| time.map(|time| time.0 as f64 / 1e9);
    let (value, unit, better) = match figure.metric {
        Metric::Throughput => (report.net.as_ref().map(|net| net.gbps), "Gb/s", Higher),
        Metric::EndTime => (seconds(all.finished_ns), "s", Lower),
        Metric::EndSpread => {
            let first =
                covered.iter().filter_map(|task| task.finished_ns).min().filter(|&it| it > Nanos::ZERO);
            (all.finished_ns.zip(first).map(|(last, first)| last.0 as f64 / first.0 as f64), "x", Lower)
        }
        Metric::LoopsPerSecond => (all.loops.and_then(|loops| report.per_second(loops)), "/s", Higher),
        Metric::CpuUse => (report.percent(all.run_ns), "%", Higher),
        Metric::SwitchesPerSecond => (report.per_second(all.switches), "/s", Lower),
        Metric::MigrationsPerSecond => (report.per_second(all.migrations), "/s", Lower),
        Metric::ResponseTime => (seconds(all.response_ns), "s", Lower),
        Metric::TurnaroundTime => (seconds(all.turnaround_ns), "s", Lower),
        Metric::Wait(fraction) => (micros(all.wait_ns.percentile(fraction)), "us", Lower),
        Metric::Wakeup(fraction) => (micros(all.wakeup_ns.percentile(fraction)), "us", Lower),
        Metric::Loop(fraction) => (micros(all.loop_ns.percentile(fraction)), "us", Lower),
    };
    let value = value.filter(|_| !covered.is_empty() || figure.metric == Metric::Throughput);
    lagvisor_report::Figure { name: figure.name.clone(), unit, value, better }
}
