//! One CPU under Linux 6.6 and 6.12: the eligible task with the earliest deadline, as seen at a tick or a wake-up.

use super::placement::Placement;
use super::state::streak;
use crate::Mechanism::{DeferredPreemption, RunToParity, TaskSlices};
use crate::{Entity, Nanos, Rule, RunQueue, VirtualTime};

pub enum Eevdf {
    V6_6,
    V6_12,
}

fn is_eligible(task: &Entity, queue: &RunQueue) -> bool {
    queue.lag(task.slot()).0 >= 0
}

/// Whether the runner is still in the slice with which it got the CPU.
fn is_in_first_slice(runner: &Entity, queue: &RunQueue) -> bool {
    streak(runner, queue) < runner.slice()
}

impl Rule for Eevdf {
    fn base(&self) -> Option<&dyn Rule> {
        Some(if matches!(self, Self::V6_6) { &Placement::EAGER } else { &Placement::SPARING })
    }

    fn order(&self, task: &Entity) -> VirtualTime {
        task.deadline()
    }

    fn pick<'q>(&self, queue: &'q RunQueue) -> Option<&'q Entity> {
        queue.first_eligible()
    }

    fn criterion(&self) -> &'static str {
        "it has the earliest deadline of those that are eligible"
    }

    fn why_no_preemption(&self) -> &'static str {
        "it would not be picked now: another waiter comes first, or the runner is eligible and keeps its slice"
    }

    /// After its first slice, 6.12 also ends the turn of a runner that is no longer eligible.
    fn turn(&self, runner: &Entity, queue: &RunQueue) -> Nanos {
        match self {
            Self::V6_12 if !is_in_first_slice(runner, queue) => {
                runner.slice_left().min(Nanos(queue.lag(runner.slot()).0.max(0) as u64))
            }
            _ => runner.slice_left(),
        }
    }

    /// A wakee preempts if it would be picked. The wake-up also makes Linux see that a slice is over.
    fn preempts(&self, wakee: &Entity, runner: &Entity, queue: &RunQueue) -> Option<Nanos> {
        let switches = queue.config().switches;
        if runner.slice_left() == Nanos::ZERO && !switches.on(DeferredPreemption) {
            return Some(Nanos::ZERO);
        } else if !is_eligible(wakee, queue) {
            return wakee.deadline().is_before(runner.deadline()).then(|| queue.time_until_eligible(wakee));
        }
        let is_shorter = switches.on(TaskSlices) && wakee.slice() < runner.slice();
        let is_protected = switches.on(RunToParity) && is_in_first_slice(runner, queue) && !is_shorter;
        let runner_wins =
            is_eligible(runner, queue) && (is_protected || runner.deadline().is_before(wakee.deadline()));
        let is_first = queue.first_eligible().is_some_and(|first| first.task() == wakee.task());
        (is_first && !runner_wins).then_some(Nanos::ZERO)
    }

    /// 6.6 only moves the deadline on. 6.12 charges an eligible task for the rest of its slice.
    fn yields(&self, task: &Entity, queue: &RunQueue) -> Option<VirtualTime> {
        let is_charged = matches!(self, Self::V6_12) && queue.runnable() > 1 && is_eligible(task, queue);
        Some(if is_charged { task.deadline() } else { task.vruntime() })
    }
}
