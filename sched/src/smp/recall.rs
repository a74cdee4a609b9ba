//! Undoing moves that are no longer needed, where masks keep a pull from doing so.
//!
//! A CPU is *crowded* once a move for fairness or for a hand-off has left a task waiting there. That task may be unable to
//! use the CPU that the other has left. So when that has time to spare, it *recalls* a runner: the last of the shortest chain
//! that leads to it from a crowded CPU. The CPU that this leaves idle does the same with a shorter chain, and so on.

use super::cpu::{Cpu, Scheduler};
use super::queue_state::{Eviction, Reached};
use crate::{CpuId, Entity, Lock, Machine, Migration, Slot};

/// Why a CPU has time to spare.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Spare {
    /// It idles, or runs the idle class.
    Idle,
    /// A task has stopped there, and left it to one that leads and has this urgency.
    Leads(i64),
}

impl<M: Machine> Scheduler<M> {
    /// A breadth-first search, one queue at a time. An idle CPU makes one for each time that a task has left it.
    #[cold]
    pub(super) fn recall(&self, cpu: CpuId, spare: Spare) {
        let (longest, mut reached) = self.cpus[cpu.index()].with(|local| {
            let longest = local.longest_recall.take_if(|_| spare == Spare::Idle).or(local.longest_recall);
            (longest.unwrap_or(0), core::mem::take(&mut local.reached))
        });
        reached.clear();
        for ring in self.domains.rings(cpu) {
            self.board.crowded.find([ring, ring], cpu, |crowded| {
                reached.add(crowded, 0);
                false
            });
        }
        let mut next = 0;
        while let Some(&(other, hops)) = reached.order.get(next).filter(|&&(_, hops)| hops < longest) {
            if other != cpu && self.with_cpu(other, |it| it.give_runner(cpu, spare, hops, &mut reached)) {
                break;
            }
            next += 1;
        }
        self.cpus[cpu.index()].with(|local| local.reached = reached);
    }
}

impl<M: Machine> Cpu<'_, M> {
    /// Whether this CPU, which has just decided, should recall a task.
    #[inline]
    pub fn time_to_spare(&self, has_stopped: bool) -> Option<Spare> {
        if self.local.longest_recall.is_none() || !self.sched.board.crowded.any() {
            None
        } else if self.local.queue.not_idle_class() == 0 {
            Some(Spare::Idle)
        } else {
            let runner = self.local.runners_account()?;
            (has_stopped && runner.leads).then_some(Spare::Leads(runner.urgency))
        }
    }

    /// Has the task that runs here, or is about to, go to `to`, and returns whether it will. If no task here may use that,
    /// the CPUs that they may use are `reached`. This CPU is so many `hops` from a crowded one.
    fn give_runner(&mut self, to: CpuId, spare: Spare, hops: u16, reached: &mut Reached) -> bool {
        let (local, queue) = (&*self.local, &self.local.queue);
        // A runner that leads gives way only if both the waiter and the task that comes beat it.
        let wins = |slot: Slot| match spare {
            Spare::Idle => true,
            Spare::Leads(urgency) => local.task(slot).account.beats(urgency),
        };
        let (runner, waiter) = (queue.on_cpu().map(Entity::slot), queue.first().map(Entity::slot));
        if hops == 0 && spare != Spare::Idle && !waiter.is_some_and(wins) {
            return false;
        }
        let fitting = local.masks.iter().filter(|(mask, _)| mask.contains(to));
        let mut fitting = fitting.map(|(_, runnable)| runnable).sum::<usize>();
        if let Some(donor) = queue.runner().filter(|_| queue.borrower().is_some()) {
            // A donor is no waiter, so no push would take it. A more urgent one would only fetch the task again.
            if !donor.class().is_fair() {
                return false;
            }
            fitting -= usize::from(local.task(donor.slot()).mask.contains(to));
        }
        let is_fair = |&slot: &Slot| queue.entity(slot).class().is_fair();
        if fitting == 0 {
            let tasks = [runner, waiter.filter(|_| hops == 0)].into_iter().flatten().filter(is_fair);
            tasks.for_each(|slot| reached.add_all(&local.task(slot).mask.cpus, hops + 1));
        }
        // If two tasks here can go, a push takes whichever is left waiting.
        let mut tasks = [runner, local.newcomer.and_then(|task| self.find(task))].into_iter().flatten();
        let can_go = |slot: &Slot| fitting == 1 && is_fair(slot) && local.task(*slot).mask.contains(to);
        let Some(slot) = tasks.find(can_go).filter(|&slot| wins(slot)) else { return false };
        self.request_eviction(queue.entity(slot).task(), Eviction::To(to, Migration::Rotation));
        self.local.longest_recall = Some(hops);
        self.kick_if_needed(to);
        true
    }
}
