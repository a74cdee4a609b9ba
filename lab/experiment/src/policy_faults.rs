//! Makes an error of the first fault that a kernel's scheduler reports of its policy.

use std::collections::HashMap;
use std::ops::ControlFlow;

use lagvisor_abi::{Entry, KernelPlan, Plan, Record, Source};
use lagvisor_base::error::{Error, Kind, Result};
use lagvisor_scenario::{Sink, Target};
use lagvisor_sched::{Event, PolicyFault};

/// The most that is kept of a policy's own message.
const MESSAGE_BYTES: usize = 8 << 10;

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
}

impl Faults {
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
    use lagvisor_sched::{CpuId, Nanos, TaskId};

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
    fn a_fault_names_the_task_and_ends_the_run_unless_it_may_be_forged() {
        let guest = Source::Guest(VmId::from_index(1));
        let picked = |task| format!("the policy `lagvisor` picked {task}, which is not runnable");
        assert_eq!(fail(Target::Kvm, Source::Host, 0), (picked("server/vcpu0"), false));
        assert_eq!(fail(Target::Sim, guest, 1), (picked("client/recv/1"), false));
        assert_eq!(fail(Target::Kvm, guest, 9999), (picked("task#9999"), true));
    }
}
