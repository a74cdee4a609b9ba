//! The words for each kind of decision, which all outputs share. The scheduler's enums display its reasons.

use lagvisor_abi::KernelPlan;
use lagvisor_base::units::time;
use lagvisor_sched::{Class, Event, Finding, Lag, Mechanism, Nanos, Preemption, Rule, TaskId, VirtualTime};

/// A task's numbers at one decision.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    pub task: TaskId,
    pub class: Class,
    pub vruntime: VirtualTime,
    pub deadline: VirtualTime,
    pub lag: Lag,
    pub eligible: bool,
}

impl Candidate {
    /// The numbers in `event`, if it is an [`Event::Candidate`].
    pub fn of(event: Event) -> Option<Self> {
        let Event::Candidate { task, class, vruntime, deadline, lag, eligible } = event else { return None };
        Some(Self { task, class, vruntime, deadline, lag, eligible })
    }

    /// `lag -2.00 ms (not eligible) and deadline 31.000 ms`.
    pub fn summary(&self) -> String {
        if !self.class.is_fair() {
            return format!("the class {}", self.class);
        }
        let eligible = if self.eligible { "eligible" } else { "not eligible" };
        format!("lag {} ({eligible}) and deadline {} ms", lag(self.lag), virtual_ms(self.deadline))
    }
}

/// The rule of `kernel`. A trace may name a script or a policy that is not at hand.
fn rule(kernel: &KernelPlan) -> Option<&'static dyn Rule> {
    kernel.script.0.or_else(|| Some(lagvisor_policies::named(&kernel.policy)?.rule))
}

/// Why a pick in `kernel`, among this many tasks, went to its winner.
pub fn winner(kernel: &KernelPlan, candidates: usize) -> &'static str {
    match rule(kernel) {
        _ if candidates <= 1 => "no other task is runnable here",
        Some(rule) => rule.criterion(),
        None => "the policy chose it",
    }
}

/// Why a pick among several tasks went to one of this `class`, unless that is for the policy to say.
pub fn winner_by_class(class: Class) -> Option<String> {
    match class {
        _ if class.is_fair() => None,
        Class::Idle => Some("it is first in line of the idle class, and no other class may run now".into()),
        _ => Some(format!("it is first in line at the highest real-time priority here ({class})")),
    }
}

/// Whether a task that joined a busy queue preempts, as a clause about that task.
pub fn verdict(preemption: Preemption, kernel: Option<&KernelPlan>) -> String {
    match preemption {
        Preemption::Now => "it preempts at once".into(),
        Preemption::After(delay) => format!("it preempts later, by a timer set for {} from now", time(delay)),
        Preemption::Outranks => "it preempts at once, since its class or priority goes first".into(),
        Preemption::NotByClass => "it does not preempt, since its class or priority does not go first".into(),
        Preemption::Ineligible => {
            "it would win but is not yet eligible, and nothing looks again until the runner's turn ends"
                .into()
        }
        Preemption::Off => "it does not preempt, since `wake_preemption` is off".into(),
        _ => {
            let why = kernel.and_then(rule).map_or("the policy says no", Rule::why_no_preemption);
            format!("it does not preempt, since {why}")
        }
    }
}

/// Why a waker passed over an idle vCPU, where it made this `finding`.
pub fn passed_over(finding: Finding, kernel: Option<&KernelPlan>) -> String {
    match kernel {
        Some(kernel)
            if finding == Finding::LooksPreempted && !kernel.config.switches.on(Mechanism::HaltAware) =>
        {
            "it was idle, but with `halt_aware` off a halted vCPU is taken for a preempted one".into()
        }
        _ => finding.to_string(),
    }
}

/// `+1.50 ms`.
pub fn lag(lag: Lag) -> String {
    let sign = ["-", "", "+"][(lag.0.signum() + 1) as usize];
    format!("{sign}{}", time(Nanos(lag.0.unsigned_abs())))
}

/// An instant of a run, to the microsecond: `1200.035 ms`.
pub fn instant(at: Nanos) -> String {
    format!("{}.{:03} ms", at.0 / 1_000_000, at.0 / 1000 % 1000)
}

/// A point in virtual time, in milliseconds of a task of nice 0.
pub fn virtual_ms(point: VirtualTime) -> String {
    let micros = (point.nanos_since(VirtualTime::default()) as f64 / 1e3).round() + 0.0;
    format!("{:.3}", micros / 1e3)
}
