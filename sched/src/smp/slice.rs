//! A task's slice follows the turns that it really has.
//!
//! The shorter a request, the earlier its deadline, and the task gets no more time for it. A wakee usually needs little,
//! and a task whose turns are cut short gains nothing from a long request but a long wait for the next. So each asks for
//! twice its last turn, and a task that goes on running is soon back at its whole slice.

use super::cpu::Cpu;
use crate::Mechanism::AdaptiveSlice;
use crate::{Class, Config, Machine, Nanos, Slot};

impl<M: Machine> Cpu<'_, M> {
    /// The most that the task in `slot` asks for after a turn of this length, which is zero for a wakee.
    #[inline]
    pub fn longest_request(&self, slot: Slot, turn: Nanos) -> Nanos {
        let (sched, task) = (self.sched, self.local.queue.entity(slot));
        // Whoever is preempted may be moved, and must then refill its caches.
        let shortest = (sched.config.min_turn + sched.topology.refill_of_core()).max(Config::SHORTEST);
        // A wakee that is heavier than the runner has as early a deadline with a longer request.
        let times_heavier =
            self.local.queue.runner().map_or(1, |runner| task.weight().raw() / runner.weight().raw());
        let time = turn.max(shortest * times_heavier.max(1)) * 2;
        let has_usual_slice = task.slice() == sched.config.slice && task.class() == Class::Normal;
        if time >= task.slice() || !has_usual_slice || !sched.on(AdaptiveSlice) {
            return Nanos::MAX;
        }
        time
    }
}
