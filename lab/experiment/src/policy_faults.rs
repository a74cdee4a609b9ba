//! Makes an error of the first fault that a kernel's scheduler reports of its policy, and of moves that never end.

use std::collections::HashMap;
use std::ops::ControlFlow;

use lagvisor_abi::{Entry, KernelPlan, Plan, Record, Source};
use lagvisor_base::error::{Error, Kind, Result};
use lagvisor_base::units::time;
use lagvisor_scenario::{Sink, Target};
use lagvisor_sched::{Event, Nanos, PolicyFault};

/// The most that is kept of a policy's own message.
const MESSAGE_BYTES: usize = 8 << 10;

/// Where a kick takes no time, CPUs could pass a task round for ever. This many moves in a row, at one instant and with
/// no task waking or yielding, are taken for that.
const MOVES_AT_ONCE: usize = 1_000_000;

/// Passes the records of `launch` on to `sink`, and ends the run at a fault.
///
/// A guest outside the simulator can forge any record, so its fault fails the run without cutting it short.
pub fn watch(
    target: Target,
    plan: &Plan,
    sink: &mut Sink<'_>,
    launch: impl FnOnce(&mut Sink<'_>) -> Result<()>,
) -> Result<()> {
    let mut faults = Faults::default();
    let outcome = launch(&mut |source, records| {
        if source == Source::Host {
            faults.count_moves(records, &plan.host);
        }
        let goes_on = |record: &&Record| {
            if let Entry::Sched(event @ (Event::Text { is_error: true, .. } | Event::PolicyFault(_))) =
                &record.entry
            {
                faults.take(target, plan, source, event);
            }
            !faults.has_ended
        };
        sink(source, &records[..records.iter().take_while(goes_on).count()])?;
        if faults.has_ended { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    faults.first.map_or(outcome, Err)
}

#[derive(Default)]
struct Faults {
    first: Option<Error>,
    has_ended: bool,
    /// What each kernel's policy has said of its own failure.
    messages: HashMap<Source, Vec<u8>>,
    /// The host's latest time, and how many moves in a row it has made then.
    moves: (Nanos, usize),
}

impl Faults {
    fn count_moves(&mut self, records: &[Record], host: &KernelPlan) {
        let (now, moves) = &mut self.moves;
        if let Some(last) = records.last().filter(|last| last.at != *now) {
            return self.moves = (last.at, 0);
        }
        for record in records {
            match record.entry {
                Entry::Sched(Event::Wake { .. } | Event::Yield { .. }) | Entry::Step { .. } => *moves = 0,
                Entry::Sched(Event::Arrive { .. }) if *moves < MOVES_AT_ONCE => *moves += 1,
                Entry::Sched(Event::Arrive { task, .. }) => {
                    let what = host.with_names(&format!("keeps moving task#{}", task.0));
                    let cause = format!(
                        "the policy `{}` {what}, and time stands still at {}",
                        host.policy,
                        time(*now)
                    );
                    self.first.get_or_insert(Error::failed(cause));
                    return self.has_ended = true;
                }
                _ => {}
            }
        }
    }

    #[cold]
    fn take(&mut self, target: Target, plan: &Plan, source: Source, event: &Event) {
        let message = self.messages.entry(source).or_default();
        match *event {
            Event::Text { bytes, .. } => {
                message.extend(bytes.into_iter().filter(|&byte| byte != 0));
                message.truncate(MESSAGE_BYTES);
            }
            Event::PolicyFault(fault) => {
                self.first.get_or_insert_with(|| {
                    describe(fault, &String::from_utf8_lossy(message), plan.kernel(source))
                });
                self.has_ended |= source == Source::Host || target == Target::Sim;
            }
            _ => {}
        }
    }
}

fn describe(fault: PolicyFault, message: &str, kernel: &KernelPlan) -> Error {
    let error =
        |what: &str| Error::failed(format!("the policy `{}` {}", kernel.policy, kernel.with_names(what)));
    match fault {
        PolicyFault::Failed => error(&format!("failed: {message}")),
        PolicyFault::OutsideMask(..) => {
            let question =
                if kernel.script.0.is_some() { "task.may_use(cpu)" } else { "cpus.allows(task, cpu)" };
            error(&fault.to_string()).of_kind(Kind::OutsideMask).help(format!("ask `{question}` first"))
        }
        _ => error(&fault.to_string()).help("`pick` and `steal` must return one of the queue's `waiters()`"),
    }
}

#[cfg(test)]
mod tests {
    use lagvisor_abi::{Ending, VmId};
    use lagvisor_scenario::{Changes, Scenario};
    use lagvisor_sched::{CpuId, Migration, TaskId};

    use super::*;

    /// The error of a run in which `source` picks `task` wrongly, and whether its end reached the sink.
    fn fail(target: Target, source: Source, task: u32) -> (String, bool) {
        let plan = Scenario::builtin("stream").unwrap().resolve(&Changes::default()).unwrap().plan;
        let fault = Entry::Sched(Event::PolicyFault(PolicyFault::PickedNotRunnable(TaskId(task))));
        let (end, mut saw_end) = (Entry::End(Ending::Duration), false);
        let mut sink = |_, records: &[Record]| {
            saw_end |= records.iter().any(|record| record.entry == end);
            ControlFlow::Continue(())
        };
        let outcome = watch(target, &plan, &mut sink, |sink| {
            for (source, entry) in [(source, fault), (Source::Host, end)] {
                let _ = sink(source, &[Record { at: Nanos::ZERO, cpu: CpuId(0), entry }]);
            }
            Ok(())
        });
        (outcome.unwrap_err().cause_and_help().0.into(), saw_end)
    }

    #[test]
    fn moves_end_the_run_only_if_nothing_else_happens() {
        let plan = Scenario::builtin("three-hogs").unwrap().resolve(&Changes::default()).unwrap().plan;
        let (task, from) = (TaskId(1), CpuId(0));
        let moved = Event::Arrive { task, from, cause: Migration::Rotation };
        let error_after = |last: Event, step: u64| {
            let launch = |sink: &mut Sink<'_>| {
                let _ = (0..MOVES_AT_ONCE as u64).try_for_each(|round| {
                    let at = Nanos::millis(2) + Nanos(round * step);
                    sink(
                        Source::Host,
                        &[moved, last].map(|it| Record { at, cpu: from, entry: Entry::Sched(it) }),
                    )
                });
                Ok(())
            };
            let outcome = watch(Target::Sim, &plan, &mut |_, _| ControlFlow::Continue(()), launch);
            outcome.err().map(|error| error.cause_and_help().0.to_string())
        };
        let expected = "the policy `lagvisor` keeps moving hog/1, and time stands still at 2.00 ms";
        assert_eq!(error_after(moved, 0).as_deref(), Some(expected));
        assert_eq!(error_after(moved, 1), None);
        assert_eq!(error_after(Event::Yield { task }, 0), None);
    }

    #[test]
    fn a_fault_names_the_task_and_ends_the_run_unless_it_may_be_forged() {
        let guest = Source::Guest(VmId::from_index(1));
        let picked = |task| format!("the policy `lagvisor` picked {task}, which is not runnable");
        assert_eq!(fail(Target::Kvm, Source::Host, 0), (picked("server/vcpu0"), false));
        assert_eq!(fail(Target::Sim, guest, 1), (picked("client/recv/1"), false));
        assert_eq!(fail(Target::Kvm, guest, 9999), (picked("task#9999"), true));
    }
}
