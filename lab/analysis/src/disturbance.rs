//! How much the machine under a run on the real clock disturbed it, and what can still be concluded from the run.
//!
//! A kernel records each decision that came late: after a timer or a kick, or because its CPU's thread had no core.
//! Nothing in the warm-up counts, as QEMU is then still translating the code.

use lagvisor_abi::{Clock, KernelPlan, Source};
use lagvisor_base::units::time;
use lagvisor_report::Report;
use lagvisor_scenario::{Metric, Setup};
use lagvisor_sched::Nanos;

/// A decision that is late by more than this many slices is a stall. The promises' bounds grow by the worst lateness,
/// and with more than this they would hold of almost any schedule.
const STALL_SLICES: u64 = 3;
/// A shorter pause is taken for a machine so busy that no CPU had a core, and a longer one for the user's doing.
const SHORTEST_PAUSE: Nanos = Nanos::millis(250);
/// A run has no figures if its CPUs were kept waiting for more than this part of its time. On two cores, two busy
/// processes beside QEMU give about 0.5, and eight about 0.75.
const MOST_LATE: f64 = 2.0 / 3.0;
/// The same, for a run that is compared with others. There, a difference of this size would pass for a policy's.
const MOST_LATE_COMPARED: f64 = 0.1;

const ADVICE: &str = "run it on a quieter machine, or use --platform sim";

/// What has come late so far.
pub struct Disturbance<'a> {
    setup: &'a Setup,
    /// For the host and then each guest, the lateness from which a decision is a stall.
    stall_limits: Vec<Nanos>,
    /// The host's worst lateness.
    worst: Nanos,
    /// The longest stall of any kernel.
    longest_stall: Option<Nanos>,
    /// Summed over the host's CPUs: all lateness and short pauses, and the lateness of stalls.
    late: Nanos,
    stalled: Nanos,
    paused: Nanos,
}

impl<'a> Disturbance<'a> {
    /// `None` on a modelled clock, which nothing can disturb.
    pub fn new(setup: &'a Setup) -> Option<Self> {
        let limit = |kernel: &KernelPlan| kernel.config.slice * STALL_SLICES;
        (setup.plan.host.clock == Clock::Real).then(|| Self {
            setup,
            stall_limits: setup.kernels().map(|(_, kernel, _)| limit(kernel)).collect(),
            worst: Nanos::ZERO,
            longest_stall: None,
            late: Nanos::ZERO,
            stalled: Nanos::ZERO,
            paused: Nanos::ZERO,
        })
    }

    /// A decision that `source` made `at` this time was `late`. A guest is not trusted to cancel others' figures.
    pub fn note_lateness(&mut self, source: Source, at: Nanos, late: Nanos) {
        let late = late.min(at - self.setup.warmup);
        let is_stall = late > self.stall_limits[source.index()];
        if is_stall {
            self.longest_stall = self.longest_stall.max(Some(late));
        }
        if source == Source::Host {
            self.worst = self.worst.max(late);
            self.late += late;
            if is_stall {
                self.stalled += late;
            }
        }
    }

    /// The run's clock stood still `at` this time, for `time`.
    pub fn note_pause(&mut self, at: Nanos, time: Nanos, for_reader: bool) {
        self.paused += time;
        if !for_reader && time < SHORTEST_PAUSE && at >= self.setup.warmup {
            self.late += time * self.setup.plan.host.topology.cpu_count() as u64;
        }
    }

    /// Adds its figures to a `report` that has its CPUs.
    pub fn fill_in(&self, report: &mut Report) {
        let limit = if self.setup.compared { MOST_LATE_COMPARED } else { MOST_LATE };
        let share = share_of(report, self.late);
        report.late_ns = Some(self.worst);
        report.late_share = Some(share);
        report.paused_ns = Some(self.paused);
        if share > limit {
            let [waited, measured] = [self.late / report.cpus.len() as u64, report.measured()].map(time);
            let purpose = if self.setup.compared { " for a comparison" } else { "" };
            report.disturbed = Some(format!(
                "this machine was too busy{purpose}: in {measured} of the run it kept each CPU waiting for {waited}; \
                 {ADVICE}"
            ));
        }
    }

    /// Why the promises cannot be judged, if they cannot.
    pub fn why_unchecked(&self, report: &Report) -> Option<String> {
        report.disturbed.clone().or_else(|| self.longest_stall.map(stall))
    }

    /// Why `metric` would describe this machine and not the scheduler, if it would.
    pub fn why_unmeasured(&self, metric: Metric, report: &Report) -> Option<String> {
        let stalls_reach_the_tail = match metric {
            Metric::Wait(fraction) | Metric::Wakeup(fraction) | Metric::Loop(fraction) => {
                share_of(report, self.stalled) > 1.0 - fraction
            }
            _ => false,
        };
        let stall = self.longest_stall.filter(|_| stalls_reach_the_tail).map(stall);
        report.disturbed.clone().or(stall.map(|stall| format!("{stall}; {ADVICE}")))
    }
}

fn stall(length: Nanos) -> String {
    format!("this machine held up a decision for {}, which is more than {STALL_SLICES} slices", time(length))
}

/// `time` as a part of all CPUs' measured time.
fn share_of(report: &Report, time: Nanos) -> f64 {
    report.percent(time).unwrap_or(0.0) / 100.0 / report.cpus.len() as f64
}

#[cfg(test)]
mod tests {
    use lagvisor_abi::{Ending, Entry, Record};
    use lagvisor_report::Platform;
    use lagvisor_scenario::Scenario;
    use lagvisor_sched::{CpuId, Event, Placement, Reason, TaskId};

    use super::*;
    use crate::Analysis;

    /// The report of a second in which one thread runs, and `count` decisions are each `late`.
    fn report(count: u64, late: Nanos, compared: bool) -> Report {
        let scenario = "duration = '1s'\nthread = [{ name = 't', steps = ['run forever'] }]\n\
                        score.metric = 'cpu-use'\nfigure = [{ metric = 'wait-max' }, { metric = 'wait-p50' }]";
        let mut setup = Scenario::restore("test", scenario).unwrap();
        (setup.plan.host.clock, setup.compared) = (Clock::Real, compared);
        let (task, end) = (TaskId(0), Nanos::secs(1));
        let start = [
            Event::Wake { task, by: None, placement: Placement::Pinned },
            Event::Switch { prev: None, next: Some(task), donor: None, reason: Reason::Arrival },
        ];
        let entries = (start.into_iter().map(|event| (Nanos::ZERO, Entry::Sched(event))))
            .chain((1..=count).map(|number| (end * number / count, Entry::Late(late))))
            .chain([
                (end, Entry::Paused { time: Nanos::secs(3), for_reader: false }),
                (end, Entry::End(Ending::Duration)),
            ]);
        let mut analysis = Analysis::new(&setup, &crate::Focus::all(&setup));
        entries
            .for_each(|(at, entry)| _ = analysis.observe(Source::Host, &Record { at, cpu: CpuId(0), entry }));
        analysis.end(&mut []);
        analysis.finish(Platform::default())
    }

    /// Whether there is a score, a longest wait, a median wait, and a verdict on the promises.
    fn given(report: &Report) -> [bool; 4] {
        assert_eq!(report.score.is_none(), report.unscored.is_some());
        assert_eq!(report.promises.is_empty(), report.unchecked.is_some());
        let [longest, median] = [0, 1].map(|index| report.figures[index].value.is_some());
        [report.score.is_some(), longest, median, report.unchecked.is_none()]
    }

    #[test]
    fn ordinary_noise_and_a_pause_leave_every_figure() {
        let report = report(20, Nanos::millis(4), true);
        assert_eq!(given(&report), [true; 4]);
        assert_eq!((report.late_ns, report.paused_ns), (Some(Nanos::millis(4)), Some(Nanos::secs(3))));
    }

    #[test]
    fn one_stall_leaves_the_promises_unchecked_and_cancels_the_longest_wait_alone() {
        let report = report(1, Nanos::millis(30), false);
        assert_eq!(given(&report), [true, false, true, false]);
        assert!(
            report.warnings[0]
                .contains("`wait-max` was not measured: this machine held up a decision for 30")
        );
    }

    #[test]
    fn a_busy_machine_cancels_every_figure_and_a_comparison_sooner_than_a_run() {
        assert_eq!(given(&report(50, Nanos::millis(4), false)), [true; 4]);
        assert_eq!(given(&report(50, Nanos::millis(4), true)), [false; 4]);
        let report = report(200, Nanos::millis(4), false);
        assert_eq!(given(&report), [false; 4]);
        assert!(report.unscored.unwrap().contains("kept each CPU waiting for 800 ms"));
    }

    /// The promises that are broken by one turn of 40 ms beside a waiter, from `start`, in a run whose first decision
    /// came 50 ms late. `None` if they were not checked.
    fn broken(warmup: &str, start: Nanos) -> Option<usize> {
        let scenario =
            format!("warmup = '{warmup}'\nthread = [{{ name = 't', count = 2, steps = ['run forever'] }}]");
        let mut setup = Scenario::restore("test", &scenario).unwrap();
        setup.plan.host.clock = Clock::Real;
        let wake =
            |task| Entry::Sched(Event::Wake { task: TaskId(task), by: None, placement: Placement::Pinned });
        let switch = |prev, next| {
            Entry::Sched(Event::Switch {
                prev,
                next: Some(TaskId(next)),
                donor: None,
                reason: Reason::SliceEnd,
            })
        };
        let sleep =
            |task| Entry::Sched(Event::Block { task: TaskId(task), cause: lagvisor_sched::Block::Sleep });
        let end = start + Nanos::millis(40);
        let entries = [(Nanos::millis(50), Entry::Late(Nanos::millis(50)))]
            .into_iter()
            .chain([wake(0), wake(1), switch(None, 0)].map(|entry| (start, entry)))
            .chain([sleep(0), switch(Some(TaskId(0)), 1)].map(|entry| (end, entry)))
            .chain([(Nanos::secs(1), Entry::End(Ending::Duration))]);
        let mut analysis = Analysis::new(&setup, &crate::Focus::all(&setup));
        entries
            .for_each(|(at, entry)| _ = analysis.observe(Source::Host, &Record { at, cpu: CpuId(0), entry }));
        analysis.end(&mut []);
        let report = analysis.finish(Platform::default());
        report.unchecked.is_none().then_some(report.violations.len())
    }

    #[test]
    fn a_stall_in_the_warm_up_neither_breaks_a_promise_nor_excuses_a_later_breach() {
        assert_eq!(broken("0s", Nanos::millis(50)), None);
        assert_eq!(broken("200ms", Nanos::millis(50)), Some(0));
        assert!(broken("200ms", Nanos::millis(300)) > Some(0));
    }
}
