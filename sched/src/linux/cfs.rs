//! One CPU under Linux 6.1: least virtual runtime first.
//!
//! The slice stands for the least granularity. Linux's other two times keep their usual proportions to it.

use super::placement::Placement;
use super::state::{QueueData, TaskData, streak};
use crate::{CpuId, Cpus, Entity, Nanos, Rule, RunQueue, VirtualTime, Waking, Weight};

pub struct Cfs;

/// How many slices make the latency target, within which every runnable task should have a turn.
const LATENCY: u64 = 8;

/// How far `time` of CPU moves the virtual runtime of `task`.
fn virtual_span(time: Nanos, task: &Entity) -> i64 {
    (time.0 as f64 * Weight::NORMAL.to_f64() / task.weight().to_f64()) as i64
}

/// Whether `task` is further ahead of `other` than the wake-up granularity.
fn is_far_ahead(task: &Entity, other: &Entity) -> bool {
    task.vruntime().nanos_since(other.vruntime()) > virtual_span(other.slice() * 4 / 3, other)
}

/// A task's part of the time in which `tasks` tasks each have a turn.
fn ideal_turn(task: &Entity, tasks: usize, queue: &RunQueue) -> Nanos {
    queue.share_of(task, task.slice() * LATENCY.max(tasks as u64)).max(task.slice())
}

fn update_min_vruntime(queue: &RunQueue) -> VirtualTime {
    let runner = queue.runner().filter(|runner| runner.class().is_fair());
    let vruntimes = runner.into_iter().chain(queue.first()).map(Entity::vruntime);
    let least = vruntimes.reduce(|a, b| if a.is_before(b) { a } else { b });
    QueueData::change(queue, |data| {
        data.min_vruntime =
            least.filter(|&least| data.min_vruntime.is_before(least)).unwrap_or(data.min_vruntime);
    });
    QueueData::of(queue).min_vruntime
}

fn clear_buddies(task: &Entity, queue: &RunQueue) {
    QueueData::change(queue, |data| {
        for buddy in [&mut data.next, &mut data.last, &mut data.skip] {
            buddy.take_if(|buddy| *buddy == task.task());
        }
    });
}

impl Rule for Cfs {
    fn base(&self) -> Option<&dyn Rule> {
        Some(&Placement::SPARING)
    }

    fn ran(&self, task: &Entity, time: Nanos, queue: &RunQueue) {
        update_min_vruntime(queue);
        Placement::SPARING.ran(task, time, queue);
    }

    /// A new task starts a turn behind the others. A sleeper keeps its virtual runtime, and so gains on them, by up
    /// to half the latency target.
    fn select_cpu(&self, task: &Entity, waking: Waking, queue: &RunQueue, cpus: &dyn Cpus) -> Option<CpuId> {
        let tasks = queue.runnable() as u64 + 1;
        let lead = if waking.is_first {
            virtual_span(task.slice() * LATENCY.max(tasks) / tasks, task)
        } else {
            task.vruntime()
                .nanos_since(update_min_vruntime(queue))
                .max(-((task.slice() * LATENCY / 2).0 as i64))
        };
        TaskData::change(task, |data| data.lead = Some(lead));
        Placement::SPARING.select_cpu(task, waking, queue, cpus)
    }

    fn order(&self, task: &Entity) -> VirtualTime {
        task.vruntime()
    }

    /// A buddy goes first, and a task that has yielded second, unless that is too unfair.
    fn pick<'q>(&self, queue: &'q RunQueue) -> Option<&'q Entity> {
        let (first, QueueData { next, last, skip, .. }) = (queue.first()?, QueueData::of(queue));
        let near = || queue.waiters().take_while(|task| !is_far_ahead(task, first));
        let buddy =
            [next, last].into_iter().flatten().find_map(|buddy| near().find(|task| task.task() == buddy));
        let winner = buddy.or_else(|| near().find(|task| Some(task.task()) != skip)).unwrap_or(first);
        clear_buddies(winner, queue);
        Some(winner)
    }

    fn criterion(&self) -> &'static str {
        "it has the least vruntime, or is a buddy that is near enough to that"
    }

    fn why_no_preemption(&self) -> &'static str {
        "its vruntime is not far enough below the runner's"
    }

    /// It ends after the ideal turn, or after a slice if the runner is by then a whole such turn ahead.
    fn turn(&self, runner: &Entity, queue: &RunQueue) -> Nanos {
        let (ideal, ran) = (ideal_turn(runner, queue.runnable(), queue), streak(runner, queue));
        let lead = queue.first().map_or(0, |first| runner.vruntime().nanos_since(first.vruntime()));
        let until_ahead = (ideal.0 as i64 - lead) as f64 * runner.weight().to_f64() / Weight::NORMAL.to_f64();
        (ideal - ran).min(Nanos(until_ahead as u64).max(runner.slice() - ran))
    }

    fn preempts(&self, wakee: &Entity, runner: &Entity, queue: &RunQueue) -> Option<Nanos> {
        if !is_far_ahead(runner, wakee) {
            return None;
        }
        let last = (queue.runnable() as u64 >= LATENCY).then_some(runner.task());
        QueueData::change(queue, |data| (data.next, data.last) = (Some(wakee.task()), last.or(data.last)));
        Some(Nanos::ZERO)
    }

    fn place(&self, task: &Entity, queue: &RunQueue) -> Option<VirtualTime> {
        let (least, lead) = (update_min_vruntime(queue), TaskData::of(task).lead);
        TaskData::change(task, |data| data.lead = None);
        Some(match lead {
            Some(lead) => least.plus_nanos(lead),
            // It is moved as it waits, and keeps its distance from the others.
            None if queue.runnable() > 0 => task.vruntime(),
            None => least,
        })
    }

    fn yields(&self, task: &Entity, queue: &RunQueue) -> Option<VirtualTime> {
        clear_buddies(task, queue);
        QueueData::change(queue, |data| data.skip = Some(task.task()));
        Some(task.vruntime())
    }
}
