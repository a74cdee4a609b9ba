//! What went wrong in a run, and whether that fails it.

use std::collections::{BTreeMap, VecDeque};

use lagvisor_abi::{Ending, Entry, Fault, NetEvent, Record, Source};
use lagvisor_base::units::{count, time};
use lagvisor_report::Report;
use lagvisor_scenario::Setup;
use lagvisor_sched::{Nanos, TaskId};

/// How much of the end of a guest's console is kept.
const CONSOLE_BYTES: usize = 16 << 10;

/// What the rare records have said: losses, faults and console output.
pub struct Incidents {
    /// For the host and then each guest, the records that are missing or made no sense.
    pub lost: Vec<u64>,
    /// For each VM.
    consoles: Vec<VecDeque<u8>>,
    faults: Vec<Option<(String, Fault)>>,
    device_faults: Vec<Option<String>>,
    /// When a VM was first stopped for a deadlock.
    deadlocked_at: Option<Nanos>,
    /// The longest that each task has kept its CPU without an `await`.
    stuck: BTreeMap<(Source, TaskId), Nanos>,
}

impl Incidents {
    pub fn new(setup: &Setup) -> Self {
        let vms = setup.plan.vms.len();
        Self {
            lost: vec![0; 1 + vms],
            consoles: vec![VecDeque::new(); vms],
            faults: vec![None; vms],
            device_faults: vec![None; vms],
            deadlocked_at: None,
            stuck: BTreeMap::new(),
        }
    }

    pub fn lose(&mut self, source: Source, records: u64) {
        self.lost[source.index()] = self.lost[source.index()].saturating_add(records);
    }

    /// Takes a valid record.
    pub fn observe(&mut self, source: Source, record: &Record) {
        match record.entry {
            Entry::Lost(lost) => self.lose(source, lost),
            Entry::Console { vm, text } => {
                let console = &mut self.consoles[vm.index()];
                console.extend(text.into_iter().filter(|&byte| byte != 0));
                console.drain(..console.len().saturating_sub(CONSOLE_BYTES));
            }
            Entry::Fault { vm, vcpu, fault } => {
                let text = format!("after {}, vCPU {} {}", time(record.at), vcpu.0, describe(fault));
                self.faults[vm.index()].get_or_insert((text, fault));
                if fault == Fault::Deadlock {
                    self.deadlocked_at.get_or_insert(record.at);
                }
            }
            Entry::Net { event: NetEvent::Broken { vm, fault }, .. } if source == Source::Host => {
                self.device_faults[vm.index()]
                    .get_or_insert_with(|| format!("after {}, {fault}", time(record.at)));
            }
            Entry::Stuck { task, time } => {
                let longest = self.stuck.entry((source, task)).or_default();
                *longest = time.max(*longest);
            }
            _ => {}
        }
    }

    /// Completes `report` with its failures and warnings.
    pub fn finish(self, setup: &Setup, ending: Option<Ending>, report: &mut Report) {
        let mut failures = Vec::new();
        let mut warnings =
            [setup.about.caveats.clone(), setup.warnings.clone(), std::mem::take(&mut report.warnings)]
                .concat();
        let elapsed = time(report.elapsed_ns);
        if ending == Some(Ending::Deadlock) || !report.deadlock.is_empty() {
            failures.push(deadlock(report, self.deadlocked_at.unwrap_or(report.elapsed_ns)));
        }
        match ending {
            // That is how a server is stopped.
            Some(Ending::Interrupted) if setup.plan.has_ports() => {}
            Some(Ending::Interrupted) => failures.push(format!("the run was interrupted after {elapsed}")),
            None => failures.push(format!("the run broke off after {elapsed}")),
            Some(Ending::Done) if report.measured() == Nanos::ZERO && setup.warmup > Nanos::ZERO => {
                if report.unscored.is_none() {
                    warnings.push("the run ended during its warm-up, so nothing was measured".into());
                }
            }
            Some(Ending::Duration | Ending::Done | Ending::Deadlock) => {}
        }
        let faults = self.faults.into_iter().zip(&setup.plan.vms).map(|(fault, vm)| {
            let (text, fault) = fault?;
            let Fault::Stuck { task } = fault else { return Some(text) };
            let thread = vm.guest.kernel.tasks.get(task.index());
            Some(thread.map(|thread| format!("{text}: {}", thread.name)).unwrap_or(text))
        });
        for ((vm, console), fault) in report.vms.iter_mut().zip(self.consoles).zip(faults) {
            failures.extend(fault.iter().map(|fault| format!("the VM {} was stopped: {fault}", vm.name)));
            (vm.console, vm.fault) = (String::from_utf8_lossy(&Vec::from(console)).into_owned(), fault);
        }
        for (vm, fault) in report.vms.iter_mut().zip(self.device_faults) {
            failures.extend(
                fault.iter().map(|fault| format!("the device of {} needs a reset: {fault}", vm.name)),
            );
            vm.device_fault = fault;
        }
        if let Some(net) = report.net.as_ref().filter(|net| net.corrupt > 0) {
            failures.push(format!("{} pieces of payload arrived corrupt", count(net.corrupt)));
        }
        for port in report.net.iter().flat_map(|net| &net.ports) {
            warnings
                .extend(port.fault.iter().map(|fault| format!("the port {} was closed: {fault}", port.name)));
        }
        let binding = report.violations.iter().find(|violation| violation.binding);
        failures.extend(binding.map(|violation| format!("a promise was broken: {}", violation.text)));

        let lost = self.lost.into_iter().fold(0, u64::saturating_add);
        if lost > 0 {
            warnings.push(format!("{} trace records were lost, so the statistics have gaps", count(lost)));
        }
        if let Some((&(source, task), &longest)) = self.stuck.iter().max_by_key(|(_, longest)| **longest) {
            let name = &setup.kernel(source).0.tasks[task.index()].name;
            warnings.push(format!("{name} kept its CPU for {} without an await", time(longest)));
        }
        (report.lost_records, report.failures, report.warnings) = (lost, failures, warnings);
    }
}

fn deadlock(report: &Report, at: Nanos) -> String {
    const MOST_NAMED: usize = 4;
    let waiters = report
        .deadlock
        .iter()
        .take(MOST_NAMED)
        .map(|it| format!("\n  {} waits for {}", it.task, it.waits_for));
    let more = match report.deadlock.len().saturating_sub(MOST_NAMED) {
        0 => String::new(),
        more => format!("\n  ... and {} more", count(more as u64)),
    };
    format!("deadlock after {}{}{more}", time(at), waiters.collect::<String>())
}

/// What a vCPU did, as the rest of a sentence that begins with its name.
pub fn describe(fault: Fault) -> String {
    match fault {
        Fault::Memory { address, pc } => format!("touched {address:#x}, outside its memory, at pc {pc:#x}"),
        Fault::Exception { code, pc } => format!("raised exception {code:#x} at pc {pc:#x}"),
        Fault::Hypercall { number } => {
            format!("made hypercall {number}, which is unknown or has bad arguments")
        }
        Fault::Runaway { pc } => {
            format!("ran for seconds without a hypercall while the clock stood still, at pc {pc:#x}")
        }
        Fault::Stuck { .. } => "ran a thread that never awaits".into(),
        Fault::Panic => "panicked".into(),
        Fault::Deadlock => "found its threads in a deadlock".into(),
    }
}
