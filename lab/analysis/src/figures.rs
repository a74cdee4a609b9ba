//! Works out a scenario's score and its other figures. Each is true, or is absent with the reason.

use lagvisor_abi::{Role, Source};
use lagvisor_base::units::{count, plural};
use lagvisor_report::Better::{Higher, Lower};
use lagvisor_report::{Better, Report, Stats};
use lagvisor_scenario::{Figure, Metric, Setup};
use lagvisor_sched::{Nanos, TaskId};

use super::disturbance::Disturbance;
use super::setup_phase::SetupPhase;

/// What a finished run's figures depend on, beside its report.
pub struct Figures<'a> {
    pub setup: &'a Setup,
    pub setup_phase: &'a SetupPhase<'a>,
    pub disturbance: Option<&'a Disturbance<'a>>,
    /// For the host and then each guest, the records that are missing.
    pub lost: &'a [u64],
}

impl Figures<'_> {
    /// Adds the score and the other figures to `report`, with a warning for each that cannot be given.
    pub fn fill_in(&self, report: &mut Report) {
        if let Some(score) = &self.setup.score {
            let value =
                self.value(score, report).and_then(|value| value.ok_or_else(|| self.why_empty(report)));
            match value {
                Ok(value) => report.score = Some(labelled(score, Some(value))),
                Err(why) => {
                    report.warnings.push(format!("there is no score: {why}"));
                    report.unscored = Some(why);
                }
            }
        }
        for figure in &self.setup.figures {
            let value = self.value(figure, report).unwrap_or_else(|why| {
                if report.unscored.as_ref() != Some(&why) {
                    report.warnings.push(format!("`{}` was not measured: {why}", figure.name));
                }
                None
            });
            report.figures.push(labelled(figure, value));
        }
    }

    /// Why the network has no true rate, if it has none.
    pub fn why_no_throughput(&self, report: &Report) -> Option<String> {
        let receivers = self.setup.plan.vms.iter().filter(|vm| vm.guest.net.is_some());
        self.why_untrue(Metric::Throughput, receivers.map(|vm| Source::Guest(vm.guest.id)), report)
    }

    /// Why `metric` would be wrong, if it would. It comes from the records of `sources` and the host's.
    fn why_untrue(
        &self,
        metric: Metric,
        sources: impl Iterator<Item = Source>,
        report: &Report,
    ) -> Option<String> {
        if let Some(lost) =
            sources.chain([Source::Host]).map(|it| self.lost[it.index()]).find(|&lost| lost > 0)
        {
            return Some(format!("{} of the trace records that it comes from are missing", count(lost)));
        }
        if report.measured() == Nanos::ZERO && self.setup.warmup > Nanos::ZERO {
            return Some("the run ended during its warm-up, so nothing was measured".into());
        }
        let disturbed = self.disturbance.and_then(|disturbance| disturbance.why_unmeasured(metric, report));
        match metric {
            Metric::Throughput | Metric::LoopsPerSecond => {
                disturbed.or_else(|| self.setup_phase.why_no_rate(report))
            }
            _ => disturbed,
        }
    }

    /// The value of `figure`; `None` if its tasks did nothing that it measures; or why it would be wrong.
    fn value(&self, figure: &Figure, report: &Report) -> Result<Option<f64>, String> {
        let ids = self.setup.kernels().flat_map(|(_, plan, _)| (0..plan.tasks.len()).map(TaskId::from_index));
        let covered: Vec<(Source, TaskId, &Stats)> = (self.setup.tasks().zip(ids).zip(&report.tasks))
            .filter(|(((task, pool, source), _), _)| figure.covers(task, pool, *source == Source::Host))
            .map(|(((.., source), id), task)| (source, id, &task.stats))
            .collect();
        let why_untrue = match figure.metric {
            Metric::CpuPerByte if report.has_long_setup() => {
                Some("the CPU time includes that of the set-up; give a `warmup` that covers it".into())
            }
            metric if metric.is_of_network() => self.why_no_throughput(report),
            metric => self.why_untrue(metric, covered.iter().map(|&(source, ..)| source), report),
        };
        if let Some(why) = why_untrue {
            return Err(why);
        }

        let stats = || covered.iter().map(|&(.., stats)| stats);
        let (all, net) = (Stats::pooled(stats()), report.net.as_ref());
        let micros = |time: Option<Nanos>| time.map(|time| time.0 as f64 / 1e3);
        let seconds = |time: Option<Nanos>| time.map(|time| time.0 as f64 / 1e9);
        Ok(match figure.metric {
            Metric::Throughput => net.and_then(|net| net.gbps),
            Metric::CpuPerByte => net.and_then(|net| net.cpu_ns_per_byte),
            Metric::FramesPerSecond => net.and_then(|net| net.frames_per_second),
            Metric::KicksPerFrame => net.and_then(|net| net.kicks_per_frame),
            Metric::InterruptsPerFrame => net.and_then(|net| net.interrupts_per_frame),
            Metric::ExitsPerFrame => net.and_then(|net| net.exits_per_frame),
            _ if covered.is_empty() => None,
            Metric::EndTime => seconds(all.finished_ns),
            Metric::EndSpread => {
                let first = stats().filter_map(|task| task.finished_ns).min().filter(|&it| it > Nanos::ZERO);
                all.finished_ns.zip(first).map(|(last, first)| last.0 as f64 / first.0 as f64)
            }
            Metric::LoopsPerSecond => {
                let early: u64 =
                    covered.iter().map(|&(source, id, _)| self.setup_phase.early_loops(source, id)).sum();
                all.loops.and_then(|loops| report.rate(loops.saturating_sub(early)))
            }
            Metric::CpuUse => report.percent(all.run_ns),
            Metric::SwitchesPerSecond => report.per_second(all.switches),
            Metric::MigrationsPerSecond => report.per_second(all.migrations),
            Metric::ResponseTime => seconds(all.response_ns),
            Metric::TurnaroundTime => seconds(all.turnaround_ns),
            Metric::Wait(fraction) => micros(all.wait_ns.percentile(fraction)),
            Metric::Wakeup(fraction) => micros(all.wakeup_ns.percentile(fraction)),
            Metric::Loop(fraction) => micros(all.loop_ns.percentile(fraction)),
        })
    }

    /// Why the score had nothing to measure.
    fn why_empty(&self, report: &Report) -> String {
        let mut unfinished = self.setup.tasks().zip(&report.tasks).filter(|((plan, ..), task)| {
            matches!(plan.role, Role::Thread { repeat: Some(_), .. }) && task.stats.finished_ns.is_none()
        });
        let Some((_, first)) = unfinished.next() else {
            return "its tasks did nothing that it measures".into();
        };
        let advice =
            if report.elapsed_ns >= self.setup.plan.duration { "; try a longer --duration" } else { "" };
        format!(
            "{} had not ended, {} among them{advice}",
            plural(unfinished.count() + 1, "thread"),
            first.name
        )
    }
}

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

fn labelled(figure: &Figure, value: Option<f64>) -> lagvisor_report::Figure {
    let (unit, better) = unit(figure.metric);
    lagvisor_report::Figure { name: figure.name.clone(), unit, value, better }
}

fn unit(metric: Metric) -> (&'static str, Better) {
    match metric {
        Metric::Throughput => ("Gb/s", Higher),
        Metric::CpuPerByte => ("ns/B", Lower),
        Metric::KicksPerFrame | Metric::InterruptsPerFrame | Metric::ExitsPerFrame => ("/frame", Lower),
        Metric::LoopsPerSecond | Metric::FramesPerSecond => ("/s", Higher),
        Metric::CpuUse => ("%", Higher),
        Metric::SwitchesPerSecond | Metric::MigrationsPerSecond => ("/s", Lower),
        Metric::EndSpread => ("x", Lower),
        Metric::EndTime | Metric::ResponseTime | Metric::TurnaroundTime => ("s", Lower),
        Metric::Wait(_) | Metric::Wakeup(_) | Metric::Loop(_) => ("us", Lower),
    }
}
