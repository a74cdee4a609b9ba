//! The analysis of a whole run: it hands each record to what counts it, and writes the report at the end.

use lagvisor_abi::{Ending, Entry, NetEvent, Record, Role, Source};
use lagvisor_base::error::Error;
use lagvisor_report::{Group, Kind, Platform, Pool, Precision, Report, Sched, Stats, Task, Vm};
use lagvisor_scenario::Setup;
use lagvisor_sched::{CpuId, Event, Nanos, TaskId};

use super::deadlock;
use super::disturbance::Disturbance;
use super::figures::Figures;
use super::incidents::Incidents;
use super::kernel::Kernel;
use super::net::NetStatistics;
use super::setup_phase::SetupPhase;
use crate::promises::{Checker, Standing};
use crate::tracker::What;
use crate::{Focus, Observer};

/// What is known of a run so far. Its size does not depend on the run's length.
pub struct Analysis<'a> {
    setup: &'a Setup,
    /// The host, then each guest.
    kernels: Vec<Kernel>,
    net: Option<NetStatistics<'a>>,
    incidents: Incidents,
    /// It follows lagvisor's queues, and so has nothing to go by on Linux.
    checker: Option<Checker<'a>>,
    setup_phase: SetupPhase<'a>,
    disturbance: Option<Disturbance<'a>>,
    /// The time of the host's latest record.
    now: Nanos,
    ending: Option<Ending>,
}

impl<'a> Analysis<'a> {
    /// Its statistics are of the CPUs in `focus`.
    pub fn new(setup: &'a Setup, focus: &Focus) -> Self {
        let precision = Precision::for_tasks(setup.tasks_that_start());
        let kernel =
            |(source, ..): (Source, _, _)| Kernel::new(setup, source, &focus.cpus[source.index()], precision);
        Self {
            setup,
            kernels: setup.kernels().map(kernel).collect(),
            net: NetStatistics::new(setup),
            incidents: Incidents::new(setup),
            checker: setup.linux.is_none().then(|| Checker::new(&setup.plan, setup.warmup)),
            setup_phase: SetupPhase::new(setup),
            disturbance: Disturbance::new(setup),
            now: Nanos::ZERO,
            ending: None,
        }
    }

    /// How far the run has come.
    pub fn now(&self) -> Nanos {
        self.now
    }

    /// The lag of a task as of its queue's last event, with its bounds.
    pub fn standing(&self, source: Source, task: TaskId) -> Option<Standing> {
        Some(self.checker.as_ref()?.standing(source, task))
    }

    /// The task that the host's `cpu` is known to be running.
    pub fn runner(&self, cpu: CpuId) -> Option<TaskId> {
        self.kernels[0].tracker.runner(cpu)
    }

    /// Takes some records of one kernel, and shows each to `observers` until one of them has left an `error`.
    pub fn take(
        &mut self,
        source: Source,
        records: &[Record],
        observers: &mut [&mut dyn Observer],
        error: &mut Option<Error>,
    ) {
        for record in records {
            let counts = self.observe(source, record);
            self.tell_changes(source, observers);
            if counts
                && error.is_none()
                && let Err(failed) = observers.iter_mut().try_for_each(|it| it.observe(source, record, self))
            {
                *error = Some(failed);
            }
        }
    }

    /// Tells `observers` what the latest record of `source`, or its end, has changed in who runs and waits there.
    #[inline]
    fn tell_changes(&self, source: Source, observers: &mut [&mut dyn Observer]) {
        let changes = self.kernels[source.index()].tracker.changes();
        if !changes.is_empty() {
            observers.iter_mut().for_each(|observer| observer.follow(source, changes, self));
        }
    }

    /// Takes a record. Returns whether it counts: it is valid, and not from after the end.
    #[inline(always)]
    pub(crate) fn observe(&mut self, source: Source, record: &Record) -> bool {
        let kernel = &mut self.kernels[source.index()];
        kernel.tracker.clear_changes();
        let latest = match (self.ending, source) {
            (Some(_), _) => self.now,
            (None, Source::Host) => Nanos::MAX,
            (None, Source::Guest(_)) => self.setup.plan.duration,
        };
        if record.at > latest && !matches!(record.entry, Entry::Lost(_)) {
            return false;
        }
        if !kernel.is_valid(source, record) {
            self.incidents.lose(source, 1);
            kernel.lose_records(self.now);
            return false;
        }
        match record.entry {
            // Only some runs are asked to explain themselves, and that must change no figure. Nor may what a policy says.
            Entry::Sched(
                Event::Picking { .. }
                | Event::Candidate { .. }
                | Event::Considered { .. }
                | Event::Verdict { .. }
                | Event::Value { .. }
                | Event::Text { .. },
            ) => return true,
            Entry::Sched(Event::Acted { mechanism, .. }) => kernel.count(record.at, record.cpu, mechanism),
            Entry::Sched(ref event) => self.observe_event(source, record, event),
            _ => self.observe_entry(source, record),
        }
        if source == Source::Host {
            self.now = self.now.max(record.at);
        }
        true
    }

    /// Takes a record that is a scheduler's `event`.
    #[inline(always)]
    fn observe_event(&mut self, source: Source, record: &Record, event: &Event) {
        let kernel = &mut self.kernels[source.index()];
        kernel.observe_event(record.at, record.cpu, event);
        if let Some(checker) = &mut self.checker {
            checker.observe_event(source, record.at, record.cpu, event, kernel.tracker.changes());
        }
        if let (Source::Host, Event::Stolen { time }) = (source, *event) {
            self.steal(record.at, record.cpu, time);
        }
        if source == Source::Host && self.kernels.len() > 1 {
            self.run_guests();
        }
        self.follow_setup(source, record);
    }

    /// Takes any other.
    #[inline(never)]
    fn observe_entry(&mut self, source: Source, record: &Record) {
        let &Record { at, entry, .. } = record;
        self.kernels[source.index()].observe_entry(record);
        self.checker.iter_mut().for_each(|checker| checker.observe_entry(source, at, &entry));
        self.follow_setup(source, record);
        match entry {
            Entry::Loop { .. } | Entry::Step { .. } => {}
            Entry::Net { event: NetEvent::Broken { .. }, .. } => self.incidents.observe(source, record),
            Entry::Net { task, event } => {
                self.net.iter_mut().for_each(|net| net.observe(source, at, task, event));
            }
            Entry::Late(late) => {
                self.disturbance.iter_mut().for_each(|it| it.note_lateness(source, at, late))
            }
            Entry::Paused { time, for_reader } => {
                self.disturbance.iter_mut().for_each(|it| it.note_pause(at, time, for_reader));
            }
            Entry::End(ending) => self.ending = Some(ending),
            Entry::Fault { vm, fault, .. } => {
                self.kernels[Source::Guest(vm).index()].stopped.get_or_insert((at, fault));
                self.incidents.observe(source, record);
            }
            Entry::Lost(_) if source == Source::Host => {
                self.run_guests();
                self.incidents.observe(source, record);
            }
            _ => self.incidents.observe(source, record),
        }
    }

    #[inline]
    fn follow_setup(&mut self, source: Source, record: &Record) {
        if !self.setup_phase.is_over() {
            self.setup_phase.observe(source, record);
            if self.setup_phase.late_end().is_some() {
                self.net.iter_mut().for_each(NetStatistics::start_rates);
            }
        }
    }

    /// Gives each guest the time that the host's latest changes give its vCPUs.
    fn run_guests(&mut self) {
        let [host, guests @ ..] = &mut self.kernels[..] else { return };
        for change in host.tracker.changes() {
            let (task, is_turn, begins) = match change.what {
                What::TurnBegan { task, .. } => (task, true, true),
                What::TurnEnded { task, .. } => (task, true, false),
                What::Woken { task, .. } | What::Preempted { task, .. } => (task, false, true),
                What::WaitEnded { task, .. } => (task, false, false),
                _ => continue,
            };
            let Role::Vcpu { vm, index } = self.setup.plan.host.tasks[task.index()].role else { continue };
            if is_turn {
                guests[vm.index()].statistics.set_running(change.at, index, begins);
            } else {
                guests[vm.index()].statistics.set_waiting(change.at, index, begins);
            }
        }
    }

    /// The machine below has taken `time` from the host's `cpu`, and from any vCPU on it.
    fn steal(&mut self, at: Nanos, cpu: CpuId, time: Nanos) {
        self.kernels[0].statistics.steal(at, cpu, time);
        if let Some(task) = self.runner(cpu)
            && let Role::Vcpu { vm, index } = self.setup.plan.host.tasks[task.index()].role
        {
            self.kernels[Source::Guest(vm).index()].statistics.steal(at, index, time);
        }
    }

    /// Ends every turn and wait.
    pub fn end(&mut self, observers: &mut [&mut dyn Observer]) {
        self.kernels.iter_mut().for_each(|kernel| kernel.end(self.now));
        self.setup.kernels().for_each(|(source, ..)| self.tell_changes(source, observers));
    }

    /// The report, of as much of the run as there was, once it has ended.
    pub fn finish(self, platform: Platform) -> Report {
        let (setup, plan, end) = (self.setup, &self.setup.plan, self.now);
        let mut report = Report {
            version: lagvisor_report::VERSION,
            name: setup.name.clone(),
            platform,
            policy: Some(setup.policy().to_owned()),
            variants: setup.variants.clone(),
            seed: Some(plan.host.seed),
            elapsed_ns: end,
            warmup_ns: setup.warmup.min(end),
            ending: Some(ending_name(self.ending)),
            sched: setup.linux.is_none().then(|| Sched::of(&plan.host)),
            setup_ns: self.setup_phase.late_end(),
            scenario: Some(setup.resolved.clone()),
            about: setup.about.clone(),
            deadlock: deadlock::waiters(setup, &self.kernels, self.ending),
            ..Report::default()
        };
        for (kernel, (source, ..)) in self.kernels.into_iter().zip(setup.kernels()) {
            add_kernel(&mut report, setup, source, kernel);
        }
        if let Some(checked) = self.checker.map(|checker| checker.finish(end, setup.baseline)) {
            for (task, lag) in report.tasks.iter_mut().zip(checked.lags.into_iter().flatten()) {
                task.stats.lag_ns = lag;
            }
            (report.promises, report.violations, report.unchecked) =
                (checked.promises, checked.violations, checked.unchecked);
        } else {
            report.unchecked = Some("they are lagvisor's, and this is Linux".into());
        }
        report.pools = Pool::all(&report.tasks);
        if let Some(disturbance) = &self.disturbance {
            disturbance.fill_in(&mut report);
            if let Some(why) = disturbance.why_unchecked(&report) {
                (report.promises, report.violations, report.unchecked) = (Vec::new(), Vec::new(), Some(why));
            }
        }
        let figures = Figures {
            setup,
            setup_phase: &self.setup_phase,
            disturbance: self.disturbance.as_ref(),
            lost: &self.incidents.lost,
        };
        report.net = self.net.map(|net| net.finish(&report, figures.why_no_throughput(&report)));
        figures.fill_in(&mut report);
        self.incidents.finish(setup, self.ending, &mut report);
        report
    }
}

/// What reports and traces call an ending. A run with none has failed.
pub fn ending_name(ending: Option<Ending>) -> &'static str {
    match ending {
        Some(Ending::Duration) => "duration",
        Some(Ending::Done) => "done",
        Some(Ending::Deadlock) => "deadlock",
        Some(Ending::Interrupted) => "interrupted",
        None => "failed",
    }
}

/// Adds a kernel's tasks to `report`, and its CPUs or its VM. The host comes first.
fn add_kernel(report: &mut Report, setup: &Setup, source: Source, kernel: Kernel) {
    let (plan, labels) = setup.kernel(source);
    let counters = kernel.counters.clone();
    let (stats, cpus) = kernel.statistics.finish();
    let guest = match source {
        Source::Host => {
            report.cpus = cpus;
            report.mechanisms = setup.linux.is_none().then_some(counters);
            None
        }
        Source::Guest(id) => {
            let vm = &setup.plan.vms[id.index()];
            let own =
                setup.plan.host.tasks.iter().zip(&report.tasks).filter(|(it, _)| it.role.vm() == Some(id));
            let all = Stats::pooled(own.map(|(_, task)| &task.stats));
            report.vms.push(Vm {
                name: vm.name.clone(),
                vcpus: plan.topology.cpu_count(),
                shares: setup.plan.host.groups[vm.group.index()].spec.shares.to_f64() as u32,
                run_ns: all.run_ns,
                steal_ns: all.steal_ns.unwrap_or_default(),
                exits: all.exits.unwrap_or_default(),
                sched: setup.linux.is_none().then(|| Sched::of(plan)),
                mechanisms: counters,
                fault: None,
                device_fault: None,
                console: String::new(),
            });
            Some(vm.name.clone())
        }
    };
    let host_has_gaps = report.cpus.iter().any(|cpu| cpu.unknown_ns > Nanos::ZERO);
    for (((task, pool), mut stats), progress) in
        plan.tasks.iter().zip(&labels.pools).zip(stats).zip(kernel.progress)
    {
        let kind = Kind::of(task.role);
        if kind == Kind::Vcpu {
            stats.steal_ns = Some(stats.wait_ns.sum());
        } else if host_has_gaps {
            // Its vCPU may have run in them.
            stats.steal_ns = None;
        }
        report.tasks.push(Task {
            name: task.name.clone(),
            pid: None,
            kind,
            guest: guest.clone(),
            pool: pool.to_string(),
            class: Some(task.spec.class.to_string()),
            group: task.spec.group.map(|group| plan.groups[group.index()].name.clone()),
            linux: progress.accounted,
            stats,
        });
    }
    let tasks = &report.tasks[report.tasks.len() - plan.tasks.len()..];
    report.groups.extend(Group::all(plan, tasks));
}
