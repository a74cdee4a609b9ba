//! Classes and priorities on one CPU: what it tells the others, when a turn ends by rank, and the reserve.
//!
//! The *reserve* keeps real-time tasks from starving the rest. Once they have had `rt_runtime` of a CPU in a period,
//! they rank last there until the next. They still get the time that nobody else wants.

use core::sync::atomic::Ordering::Relaxed;

use super::board::Board;
use super::queue_state::QueueState;
use crate::Mechanism::RtReserve;
use crate::{Class, Config, Entity, Nanos, Rank, Reason};

impl QueueState {
    /// The rank that a task must exceed to run here at once.
    pub fn rank(&self) -> Rank {
        let queue = &self.queue;
        if self.polling && queue.len() == 1 {
            Rank::NONE
        } else if queue.is_reserved() && queue.not_real_time() > 0 {
            Rank::RESERVED
        } else {
            queue
                .runner()
                .into_iter()
                .chain(queue.most_urgent())
                .map(Entity::rank)
                .max()
                .unwrap_or(Rank::NONE)
        }
    }

    /// The waiters that could run elsewhere, the most urgent first. One that is about to run here is left out.
    pub fn movable_waiters(&self) -> impl Iterator<Item = &Entity> {
        let queue = &self.queue;
        let takes_over =
            |next: &&Entity| self.polling || queue.runner().is_none_or(|it| queue.outranks(next, it));
        let (next, is_overloaded) =
            (queue.most_urgent().filter(takes_over).map(Entity::slot), self.is_overloaded());
        let waiters = queue.all_waiters().take_while(move |_| is_overloaded);
        waiters.filter(move |task| Some(task.slot()) != next && !self.task(task.slot()).mask.is_pinned())
    }

    pub fn publish_ranks(&self, board: &Board, config: &Config) {
        let hints = &board.queues[self.id.index()];
        hints.rank.set(self.rank());
        hints.waiting.set(self.movable_waiters().next().map_or(Rank::NONE, Entity::rank));
        hints.rank_expires.store((self.now + self.time_until_reserve_event(config)).0, Relaxed);
    }

    pub fn runs_real_time(&self) -> bool {
        self.queue.runner().is_some_and(|runner| runner.class().is_real_time())
    }

    /// Whether the reserve goes to the idle class, for want of a fair task.
    #[inline]
    pub fn has_spare_reserve(&self) -> bool {
        self.queue.is_reserved() && self.queue.runner().is_some_and(|runner| runner.class() == Class::Idle)
    }

    /// Counts `service` of the runner, up to the present, against the time that real-time tasks may have.
    pub fn charge_reserve(&mut self, config: &Config, service: Nanos) {
        if self.now >= self.rt_period_end {
            (self.rt_period_end, self.rt_used) = (self.now.next_multiple(config.rt_period), Nanos::ZERO);
        }
        if self.runs_real_time() {
            self.rt_used += service.min(self.now + config.rt_period - self.rt_period_end);
        }
        self.queue.set_reserved(config.switches.on(RtReserve) && self.rt_used >= config.rt_runtime);
    }

    /// When the turn ends by class and priority, and why. Between two fair tasks that is for the rule to say.
    pub fn turn_end_by_rank(&self, config: &Config) -> Option<(Nanos, Reason)> {
        let (queue, runner) = (&self.queue, self.queue.runner()?);
        if let Some(waiter) = queue.most_urgent().filter(|waiter| queue.outranks(waiter, runner)) {
            let reason = if waiter.rank() > runner.rank() { Reason::Outranked } else { Reason::Reserve };
            return Some((Nanos::ZERO, reason));
        }
        let turn = match runner.class() {
            Class::Normal | Class::Batch => return None,
            Class::Fifo(_) => Nanos::MAX,
            // Even with no waiter here, because an equal may wait on another CPU.
            Class::RoundRobin(_) | Class::Idle => runner.slice_left(),
        };
        // A long turn is lent a slice at a time, because the borrower may have done what the donor waits for.
        let loan = queue.lent_for().map_or(Nanos::MAX, |time| config.slice - time);
        Some(if loan < turn { (loan, Reason::HandOff) } else { (turn, Reason::SliceEnd) })
    }

    /// How long until the reserve begins or ends, if that changes who should run here.
    pub fn time_until_reserve_event(&self, config: &Config) -> Nanos {
        if !config.switches.on(RtReserve) || self.queue.not_real_time() == 0 {
            Nanos::MAX
        } else if self.queue.is_reserved() {
            self.rt_period_end - self.now
        } else if self.runs_real_time() {
            config.rt_runtime - self.rt_used
        } else {
            Nanos::MAX
        }
    }
}
