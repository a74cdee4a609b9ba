//! A task that uses less than its share goes before the hogs.
//!
//! It comes back at the virtual runtime at which it left, and so is owed what it has fallen behind in its sleep, up to its
//! slice. With that much its deadline is the queue's present virtual time.
//! Without a hog all turns are short, and credit would only let some tasks overtake the others again and again.

use super::cpu::Cpu;
use crate::Mechanism::{LagPlacement, SleepCredit};
use crate::{Event, Machine, Slot};

impl<M: Machine> Cpu<'_, M> {
    /// Call this on the queue that the task in `slot` slept on. One that is ahead of its share of the machine gets no
    /// credit: the tasks of a group could otherwise each earn the whole group's.
    #[inline]
    pub fn give_credit(&mut self, slot: Slot) {
        let (sched, entity, state) = (self.sched, self.local.queue.entity(slot), self.local.task(slot));
        let is_on = sched.on(SleepCredit) && sched.on(LagPlacement) && entity.class().is_fair();
        if !is_on || self.local.hogs == 0 || !state.started || state.account.is_ahead() {
            return;
        }
        // A task of twice the weight goes first as it is. Its credit would only be offset against its equals.
        let (task, queue) = (entity.task(), &self.local.queue);
        if queue
            .runner()
            .into_iter()
            .chain(queue.first())
            .any(|other| entity.weight().raw() >= 2 * other.weight().raw())
        {
            return;
        }
        if let Some(lag) = self.local.queue.credit(slot) {
            self.record(Event::Credit { task, lag });
            self.acted(SleepCredit, task);
        }
    }

    /// Whether the task that is waking has enough of it for its usual burst.
    #[inline]
    pub fn has_credit(&self, slot: Slot) -> bool {
        self.local.hogs > 0 && self.local.queue.lag(slot).0 >= self.local.task(slot).burst.0 as i64
    }
}
