//! Earliest eligible virtual deadline first (Stoica and Abdel-Wahab, 1995).
//!
//! Eligibility keeps anyone from getting ahead by more than a slice; deadlines keep anyone from falling
//! behind by more, and let a short slice go first.

use crate::{Entity, Nanos, Rule, RunQueue, VirtualTime};

pub(crate) struct Eevdf;

impl Rule for Eevdf {
    fn order(&self, task: &Entity) -> VirtualTime {
        task.deadline()
    }

    fn pick<'q>(&self, queue: &'q RunQueue) -> Option<&'q Entity> {
        queue.first_eligible()
    }

    fn picks_by_deadline(&self) -> bool {
        true
    }

    fn criterion(&self) -> &'static str {
        "it has the earliest deadline of those that are eligible"
    }

    fn why_no_preemption(&self) -> &'static str {
        "its deadline is not earlier than the runner's"
    }

    fn preempts(&self, wakee: &Entity, runner: &Entity, queue: &RunQueue) -> Option<Nanos> {
        wakee.deadline().is_before(runner.deadline()).then(|| queue.time_until_eligible(wakee))
    }
}
