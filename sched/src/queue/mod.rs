//! One CPU's runqueue: who is runnable, what each is owed, and whose turn it is.
//!
//! It has no clock. Time passes when the runner is charged.

mod entity;
mod fluid;
mod membership;
mod node;
mod timeline;
mod view;

use alloc::vec::Vec;

pub(crate) use entity::State;
pub use entity::{Entity, Slot};
use fluid::{Fluid, Service, service};
use timeline::Timeline;

use crate::{Mechanism, Nanos, Policy, PolicyFault, Rule, Switches, VirtualTime};

/// The tasks of one CPU.
///
/// ```
/// use lagvisor_sched::{Entity, Lag, Nanos, Policy, RunQueue, TaskId, Weight};
///
/// let slice = Nanos::millis(30);
/// let mut queue = RunQueue::new(&Policy::LAGVISOR, slice);
/// let slots = [0, 1, 2].map(|id| queue.add(Entity::new(TaskId(id), Weight::NORMAL, slice)));
/// slots.iter().for_each(|&slot| queue.wake(slot));
///
/// assert_eq!(queue.pick().map(Entity::task), Some(TaskId(0)));
/// queue.charge(slice);
/// assert_eq!(slots.map(|slot| queue.lag(slot)), [-20, 10, 10].map(|ms| Lag(ms * 1_000_000)));
/// ```
#[derive(Clone)]
pub struct RunQueue {
    rule: &'static dyn Rule,
    switches: Switches,
    /// The most lag that a task may carry.
    limit: Service,
    entities: Vec<Entity>,
    free: Vec<Slot>,
    fluid: Fluid,
    /// Those that wait, in the rule's order.
    waiters: Timeline,
    /// Those of them that have not run since they woke.
    wakees: Timeline,
    /// Sleepers in debt, by the virtual time at which it is repaid.
    debtors: Timeline,
    /// The only member, if it came with a debt that there is nobody here to owe to.
    alone_in_debt: Option<(Slot, Service)>,
    runner: Option<Slot>,
    borrower: Option<Slot>,
    /// The length of the runner's turn so far.
    ran: Nanos,
    runnable: usize,
    load: u64,
    ticket: VirtualTime,
    /// The mechanisms that acted since they were last taken.
    acted: Switches,
}

impl RunQueue {
    /// An empty queue. Lag that a task carries is limited to `longest_slice`.
    pub fn new(policy: &Policy, longest_slice: Nanos) -> Self {
        Self {
            rule: policy.rule,
            switches: policy.config.switches,
            limit: service(longest_slice),
            entities: Vec::new(),
            free: Vec::new(),
            fluid: Fluid::default(),
            waiters: Timeline::default(),
            wakees: Timeline::default(),
            debtors: Timeline::default(),
            alone_in_debt: None,
            runner: None,
            borrower: None,
            ran: Nanos::ZERO,
            runnable: 0,
            load: 0,
            ticket: VirtualTime::default(),
            acted: Switches::default(),
        }
    }

    /// Accounts for `time` in which the runner had the CPU.
    #[inline]
    pub fn charge(&mut self, time: Nanos) {
        let Some(slot) = self.runner else { return };
        let runner = &mut self.entities[slot.index()];
        runner.vruntime.advance(service(time), runner.weight.raw());
        if time > runner.left && self.runnable == 1 {
            // Nobody was there to take over, so one slice followed another.
            runner.request(runner.slice - Nanos((time - runner.left).0 % runner.slice.0));
        } else {
            runner.left -= time;
        }
        self.ran += time;
        self.fluid.pour(service(time));
        self.release_debtors();
    }

    /// Puts the runner back in line, and gives the CPU to the rule's choice.
    ///
    /// # Panics
    ///
    /// If the rule leaves the CPU idle while a task waits, or picks a task that does not.
    #[inline]
    pub fn pick(&mut self) -> Option<&Entity> {
        self.requeue();
        let slot = self.choice(|fault| panic!("the policy {fault}"))?;
        self.start(slot);
        Some(&self.entities[slot.index()])
    }

    /// The runner gives up the rest of its slice, and whatever it is owed.
    pub fn yield_turn(&mut self) {
        let Some(slot) = self.runner else { return };
        let runner = &mut self.entities[slot.index()];
        if self.fluid.lag(runner.vruntime, runner.weight) > 0 {
            self.fluid.leave(runner.vruntime, runner.weight);
            runner.vruntime = self.fluid.join(0, runner.weight);
        }
        runner.request(Nanos::ZERO);
        self.release_debtors();
    }

    /// Ends the turn. The runner waits again, with a new slice if it has used its last.
    #[inline]
    pub(crate) fn requeue(&mut self) {
        self.end_loan();
        let Some(slot) = self.runner.take() else { return };
        let runner = &mut self.entities[slot.index()];
        if runner.left == Nanos::ZERO {
            runner.request(runner.slice);
        }
        self.draw_ticket(slot);
        // Of two tasks that are owed exactly nothing, the one that has just run must not be eligible first.
        self.line_up(slot, State::Waiting, 1);
    }

    /// The waiter that the rule picks. If it picks wrongly, `on_fault` is told, and the first waiter is chosen.
    #[inline]
    pub(crate) fn choice(&self, on_fault: impl FnOnce(PolicyFault)) -> Option<Slot> {
        self.waiters.first()?;
        match self.rule.pick(self) {
            Some(winner) if winner.is_waiting() => return Some(winner.slot),
            Some(winner) => on_fault(PolicyFault::PickedNotRunnable(winner.task)),
            None => on_fault(PolicyFault::PickedNothing),
        }
        self.waiters().next().map(Entity::slot)
    }

    #[inline]
    pub(crate) fn start(&mut self, slot: Slot) {
        self.step_out(slot, State::Running);
        (self.runner, self.ran) = (Some(slot), Nanos::ZERO);
    }

    /// Lets a waiter use the runner's turn, at the runner's expense.
    pub(crate) fn lend(&mut self, slot: Slot) {
        self.end_loan();
        self.step_out(slot, State::Borrowing);
        self.borrower = Some(slot);
    }

    #[inline]
    pub(crate) fn end_loan(&mut self) {
        if let Some(slot) = self.borrower.take() {
            self.line_up(slot, State::Waiting, 0);
        }
    }

    /// Makes later tickets no earlier than `now`, so that those of different queues can be compared.
    #[inline]
    pub(crate) fn date_tickets(&mut self, now: Nanos) {
        let now = VirtualTime::from_nanos(now);
        if self.ticket.is_before(now) {
            self.ticket = now;
        }
    }

    /// The mechanisms that acted since the last call.
    #[inline]
    pub(crate) fn take_acted(&mut self) -> Switches {
        core::mem::take(&mut self.acted)
    }

    fn note(&mut self, mechanism: Mechanism) {
        self.acted = self.acted.with(mechanism, true);
    }

    #[inline]
    fn draw_ticket(&mut self, slot: Slot) {
        self.ticket = self.ticket.plus(1);
        self.entities[slot.index()].ticket = self.ticket;
    }

    /// Enters a member in the timelines of `state`; it is eligible `handicap` after its virtual runtime.
    #[inline]
    fn line_up(&mut self, slot: Slot, state: State, handicap: i64) {
        let entity = &mut self.entities[slot.index()];
        entity.state = state;
        match state {
            State::Woken | State::Waiting => {
                let mark = entity.vruntime().plus(handicap);
                entity.key = self.rule.order(entity);
                self.waiters.insert(entity.key, mark, slot);
                if state == State::Woken {
                    self.wakees.insert(entity.key, mark, slot);
                }
            }
            State::Indebted => {
                entity.key = entity.vruntime().plus(-(fluid::NEGLIGIBLE as i64 / entity.weight.raw() as i64));
                self.debtors.insert(entity.key, entity.key, slot);
            }
            State::Asleep | State::Running | State::Borrowing => {}
        }
    }

    /// Takes a task out of its timelines and into `state`, which has none. Returns the state that it had.
    #[inline]
    fn step_out(&mut self, slot: Slot, state: State) -> State {
        let entity = &mut self.entities[slot.index()];
        match entity.state {
            State::Woken => {
                self.waiters.remove(entity.key, slot);
                self.wakees.remove(entity.key, slot);
            }
            State::Waiting => self.waiters.remove(entity.key, slot),
            State::Indebted => self.debtors.remove(entity.key, slot),
            State::Asleep | State::Running | State::Borrowing => {}
        }
        core::mem::replace(&mut entity.state, state)
    }
}
