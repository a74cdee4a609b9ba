//! Where Linux puts a wakee, and which waiter a CPU takes before it idles.

use super::balance;
use super::state::{QueueData, TaskData, streak};
use crate::Mechanism::{CacheHot, IdleSearch, LeastLoaded, SearchLimit, SleepDebt, WideSearch};
use crate::{CpuId, Cpus, Distance, Entity, Nanos, Overview, Presence, Rule, RunQueue, Waking};

/// A task that ran less than this long ago is taken to have its data in the caches.
const CACHE_HOT: Nanos = Nanos::micros(500);

/// The base of each model's rule.
pub struct Placement {
    /// How often a CPU that is about to idle looks at another.
    looks_percent: u64,
}

impl Placement {
    /// As 6.6 was released.
    pub const EAGER: Self = Self { looks_percent: 100 };
    /// Later releases of 6.1 and 6.12 look as often as that has lately brought a task. A rule does not hear of the looks
    /// that find no waiter, so this is fitted.
    pub const SPARING: Self = Self { looks_percent: 50 };
}

/// With delayed dequeue, a task that sleeps in debt stays on its queue until a pick comes to it. If it wakes before
/// that, it is not placed at all.
fn is_still_queued(task: &Entity, queue: &RunQueue) -> bool {
    let TaskData { stopped_at, slept_in_debt, .. } = TaskData::of(task);
    let has_picked_since = stopped_at.is_some_and(|at| at < queue.now() - queue.ran());
    let is_delayed = queue.config().switches.on(SleepDebt) && slept_in_debt && queue.runnable() > 0;
    is_delayed && (queue.lag(task.slot()).0 < 0 || !has_picked_since)
}

impl Rule for Placement {
    fn ran(&self, task: &Entity, _: Nanos, queue: &RunQueue) {
        let streak = Some((task.task(), streak(task, queue)));
        QueueData::change(queue, |data| data.streak = streak);
        TaskData::change(task, |data| data.stopped_at = Some(queue.now()));
    }

    fn blocked(&self, task: &Entity, queue: &RunQueue) {
        QueueData::change(queue, |data| data.streak = None);
        TaskData::change(task, |data| data.slept_in_debt = queue.lag(task.slot()).0 < 0);
    }

    /// Linux tries the task's last CPU, then the one before, and then searches its cache domain: the less of it, the
    /// busier that is. The search itself is the switches'.
    fn select_cpu(&self, task: &Entity, waking: Waking, queue: &RunQueue, cpus: &dyn Cpus) -> Option<CpuId> {
        let (last, switches, topology) = (queue.cpu(), queue.config().switches, cpus.topology());
        if waking.is_first || !cpus.allows(task, last) || !switches.on(IdleSearch) {
            return None;
        }
        let is_near =
            |cpu: &CpuId| topology.distance(last, *cpu) <= Distance::Cache && cpus.allows(task, *cpu);
        let is_idle = |cpu: &CpuId| cpus.status(*cpu).is_idle;
        // What a halted vCPU counts as is up to the switches too.
        let is_ready = |cpu: &CpuId| is_idle(cpu) && cpus.status(*cpu).presence == Presence::Running;
        if is_still_queued(task, queue) || is_ready(&last) && topology.has_usual_speeds() {
            return Some(last);
        }
        let recent = TaskData::of(task).recent_cpu;
        TaskData::change(task, |data| data.recent_cpu = Some(last));
        if let Some(recent) =
            recent.filter(|cpu| is_near(cpu) && is_ready(cpu) && topology.has_usual_speeds())
        {
            return Some(recent);
        }
        let is_limited = switches.on(SearchLimit) && !switches.on(WideSearch) && !switches.on(LeastLoaded);
        let limit =
            balance::search_limit(cpus.status(last).hint).filter(|_| is_limited && !is_idle(&last))?;
        let count = topology.cpu_count();
        let others = (1..count).map(|step| CpuId::from_index((last.index() + step) % count)).filter(is_near);
        let sibling =
            others.clone().filter(|&cpu| topology.distance(last, cpu) == Distance::Core).find(is_idle);
        if others.take(limit).any(|cpu| is_idle(&cpu)) { None } else { Some(sibling.unwrap_or(last)) }
    }

    /// The waiter that has gone longest without the CPU, unless its data is still in caches that the thief lacks.
    fn steal<'q>(&self, victim: &'q RunQueue, thief: CpuId, cpus: &dyn Cpus) -> Option<&'q Entity> {
        if victim.random().up_to(99) >= self.looks_percent {
            return None;
        }
        let takes_any = !victim.config().switches.on(CacheHot)
            || cpus.topology().distance(victim.cpu(), thief) == Distance::Core;
        let is_cold =
            |task: &Entity| TaskData::of(task).stopped_at.is_none_or(|at| victim.now() - at >= CACHE_HOT);
        let movable =
            victim.waiters().filter(|task| cpus.allows(task, thief) && (takes_any || is_cold(task)));
        movable.reduce(|oldest, task| if task.ticket().is_before(oldest.ticket()) { task } else { oldest })
    }

    fn balance(&self, machine: &Overview<'_>) -> bool {
        balance::at_tick(machine)
    }
}
