//! Least virtual runtime first, as in Linux before 6.6.
//!
//! Its three times stand in the proportions that Linux used on eight CPUs or more: with a slice of 3 ms
//! for the least granularity, the wake-up granularity is 4 ms and the latency target 24 ms.

use crate::{Entity, Nanos, Rule, RunQueue, VirtualTime, Weight};

pub(crate) struct Cfs;

fn latency(task: &Entity) -> Nanos {
    task.slice() * 8
}

impl Rule for Cfs {
    fn order(&self, task: &Entity) -> VirtualTime {
        task.vruntime()
    }

    fn pick<'q>(&self, queue: &'q RunQueue) -> Option<&'q Entity> {
        queue.first()
    }

    fn criterion(&self) -> &'static str {
        "it has the least vruntime"
    }

    fn why_no_preemption(&self) -> &'static str {
        "its vruntime is not far enough below the runner's"
    }

    fn turn(&self, runner: &Entity, queue: &RunQueue) -> Nanos {
        queue.share_of(runner, latency(runner)).max(runner.slice()) - queue.ran()
    }

    fn preempts(&self, wakee: &Entity, runner: &Entity, _: &RunQueue) -> Option<Nanos> {
        let granularity = wakee.slice() * 4 / 3 * Weight::NORMAL.raw() / wakee.weight().raw();
        (runner.vruntime().nanos_since(wakee.vruntime()) > granularity.0 as i64).then_some(Nanos::ZERO)
    }

    /// A sleeper keeps its virtual runtime, and so gains on the others, by up to half the latency.
    fn place(&self, task: &Entity, queue: &RunQueue) -> Option<VirtualTime> {
        let credit = VirtualTime::from_nanos(latency(task) / 2).since(VirtualTime::default());
        let floor = queue.virtual_time().plus(-credit);
        Some(if task.vruntime().is_before(floor) { floor } else { task.vruntime() })
    }
}
