//! One CPU's runqueue: who is runnable, what each is owed, and whose turn it is.
//!
//! It reads no clock. Service passes when the runner is charged. The queue asks a [`Rule`] for the order of its tasks,
//! and the rule reads the queue, so the two are defined together.

mod entity;
mod fluid;
mod membership;
mod node;
mod ranked;
mod rule;
mod services;
mod timeline;
mod view;

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use entity::State;
pub use entity::{Entity, Slot};
use fluid::{Fluid, Service, service};
pub use rule::{CpuStatus, Cpus, Policy, PolicyFault, Rule, Waking};
use services::Services;
use timeline::Timeline;

use crate::{Class, Config, CpuId, Mechanism, Nanos, Switches, VirtualTime};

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
    config: Config,
    /// The most lag that a task may carry.
    limit: Service,
    entities: Vec<Entity>,
    free: Vec<Slot>,
    fluid: Fluid,
    /// The fair tasks that wait, in the rule's order.
    waiters: Timeline,
    /// Those of them that have not run since they woke.
    wakees: Timeline,
    /// Sleepers in debt, by the virtual time at which it is repaid.
    debtors: Timeline,
    /// The other waiters, by rank and then by ticket.
    ranked: VecDeque<Slot>,
    is_reserved: bool,
    /// The only member, if it came with a debt that there is nobody here to owe to.
    alone_in_debt: Option<(Slot, Service)>,
    runner: Option<Slot>,
    borrower: Option<Slot>,
    /// The length of the runner's turn so far.
    ran: Nanos,
    /// What that was when the turn was lent.
    lent_at: Nanos,
    /// How many tasks run or wait: in all, of the fair classes, and of the real-time ones.
    len: usize,
    runnable: usize,
    real_time: usize,
    load: u64,
    ticket: VirtualTime,
    /// The mechanisms that acted since they were last taken.
    acted: Switches,
    services: Services,
}

impl RunQueue {
    /// An empty queue. Lag that a task carries is limited to `longest_slice`.
    pub fn new(policy: &Policy, longest_slice: Nanos) -> Self {
        Self::of_cpu(CpuId(0), policy, longest_slice)
    }

    pub(crate) fn of_cpu(cpu: CpuId, policy: &Policy, longest_slice: Nanos) -> Self {
        let queue = Self {
            rule: policy.rule,
            config: policy.config.checked(),
            limit: service(longest_slice),
            entities: Vec::new(),
            free: Vec::new(),
            fluid: Fluid::default(),
            waiters: Timeline::default(),
            wakees: Timeline::default(),
            debtors: Timeline::default(),
            ranked: VecDeque::new(),
            is_reserved: false,
            alone_in_debt: None,
            runner: None,
            borrower: None,
            ran: Nanos::ZERO,
            lent_at: Nanos::ZERO,
            len: 0,
            runnable: 0,
            real_time: 0,
            load: 0,
            ticket: VirtualTime::default(),
            acted: Switches::default(),
            services: Services::new(cpu, policy.seed),
        };
        queue.rule.init(&queue);
        queue
    }

    /// Makes room for `tasks` tasks, so that nothing allocates while there are no more than that.
    pub fn reserve(&mut self, tasks: usize) {
        self.entities.reserve(tasks.saturating_sub(self.entities.len()));
        self.free.reserve(tasks.saturating_sub(self.free.len()));
        self.ranked.reserve(tasks.saturating_sub(self.ranked.len()));
        for timeline in [&mut self.waiters, &mut self.wakees, &mut self.debtors] {
            timeline.reserve(tasks);
        }
    }

    /// Changes the limit on the lag that a task carries.
    pub fn set_longest_slice(&mut self, longest_slice: Nanos) {
        self.limit = service(longest_slice);
    }

    /// The task in `slot`.
    #[inline]
    pub fn entity(&self, slot: Slot) -> &Entity {
        &self.entities[slot.index()]
    }

    /// The first fair waiter.
    #[inline]
    pub fn first(&self) -> Option<&Entity> {
        self.waiters.first().map(|slot| self.entity(slot))
    }

    /// Accounts for `time` in which the runner had the CPU.
    #[inline]
    pub fn charge(&mut self, time: Nanos) {
        let Some(slot) = self.runner else { return };
        let runner = &mut self.entities[slot.index()];
        self.ran += time;
        if !runner.class.is_fair() {
            return runner.left -= time;
        }
        runner.vruntime.advance(service(time), runner.weight.raw());
        if time > runner.left && self.runnable == 1 {
            // Nobody was there to take over, so one slice followed another. With a tick, the next began only then, or now.
            let (slice, tick) = (runner.slice.0, self.config.tick.0);
            let used = if self.config.switches.on(Mechanism::Tickless) || slice > tick {
                (time - runner.left).0 % slice
            } else {
                Some(self.services.now.0 % tick).filter(|&used| used < slice).unwrap_or(0)
            };
            runner.request(Nanos(slice - used));
        } else {
            runner.left -= time;
        }
        self.fluid.distribute(service(time));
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
        let runner = self.entity(slot);
        let chosen = if runner.is_member() { self.rule.yields(runner, self) } else { None };
        let runner = &mut self.entities[slot.index()];
        if let Some(vruntime) = chosen.map(fluid::Point::new) {
            self.fluid.leave(runner.vruntime, runner.weight);
            self.fluid.join_at(vruntime, runner.weight);
            runner.vruntime = vruntime;
        } else if runner.is_member() && self.fluid.lag(runner.vruntime, runner.weight) > 0 {
            self.fluid.leave(runner.vruntime, runner.weight);
            runner.vruntime = self.fluid.join(0, runner.weight);
        }
        runner.request(Nanos::ZERO);
        if !runner.is_member() {
            self.take_ticket(slot);
        }
        self.release_debtors();
    }

    /// Gives the runner `longest` to ask for, if it has more than that left, or too little for a turn of `shortest`.
    #[inline]
    pub(crate) fn limit_request(&mut self, shortest: Nanos, longest: Nanos) {
        let Some(runner) = self.runner.map(|slot| &mut self.entities[slot.index()]) else { return };
        if longest < runner.slice && (runner.left <= shortest || longest < runner.left) {
            runner.request(longest);
        }
    }

    /// Ends the turn. The runner waits again, with a new slice if it has used its last.
    #[inline(always)]
    pub(crate) fn requeue(&mut self) {
        let Some(slot) = self.end_turn() else { return };
        let runner = &mut self.entities[slot.index()];
        let keeps_place = match runner.class {
            Class::Normal | Class::Batch => false,
            Class::Fifo(_) => true,
            Class::RoundRobin(_) | Class::Idle => runner.left > Nanos::ZERO,
        };
        if runner.left == Nanos::ZERO {
            runner.request(runner.slice);
        }
        if !keeps_place {
            self.take_ticket(slot);
        }
        // Of two tasks that are owed exactly nothing, the one that has just run must not be eligible first.
        self.link(slot, State::Waiting, 1);
    }

    /// Takes the CPU from the runner, and returns its slot.
    #[inline(always)]
    fn end_turn(&mut self) -> Option<Slot> {
        self.end_loan();
        if let Some(runner) = self.runner().filter(|runner| runner.class.is_fair()) {
            self.rule.ran(runner, self.ran, self);
        }
        self.runner.take()
    }

    /// The waiter of the highest rank, and among the fair ones the rule's pick. If the rule picks wrongly, `on_fault`
    /// is told, and the first waiter is chosen.
    #[inline]
    pub(crate) fn choice(&self, on_fault: impl FnOnce(PolicyFault)) -> Option<Slot> {
        let first = self.most_urgent()?;
        if !first.class.is_fair() {
            return Some(first.slot);
        }
        match self.rule.pick(self) {
            Some(winner) if winner.is_waiting() && winner.class.is_fair() => return Some(winner.slot),
            Some(winner) => on_fault(PolicyFault::PickedNotRunnable(winner.task)),
            None => on_fault(PolicyFault::PickedNothing),
        }
        Some(first.slot)
    }

    #[inline]
    pub(crate) fn start(&mut self, slot: Slot) {
        self.unlink(slot, State::Running);
        (self.runner, self.ran) = (Some(slot), Nanos::ZERO);
    }

    /// Lets a waiter use the runner's turn, at the runner's expense.
    pub(crate) fn lend(&mut self, slot: Slot) {
        self.end_loan();
        self.unlink(slot, State::Borrowing);
        (self.borrower, self.lent_at) = (Some(slot), self.ran);
    }

    #[inline]
    pub(crate) fn end_loan(&mut self) {
        if let Some(slot) = self.borrower.take() {
            self.link(slot, State::Waiting, 0);
        }
    }

    /// Sets the clock. Later tickets are no earlier than `now`, so that those of different queues can be compared.
    #[inline]
    pub(crate) fn set_time(&mut self, now: Nanos) {
        self.services.now = now;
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

    /// Lets go of sleepers whose debt is repaid. What they have overpaid goes back to the others, which
    /// gives the same virtual time as if each had left at the very instant.
    #[inline(always)]
    fn release_debtors(&mut self) {
        while let Some(slot) = self.debtors.first()
            && (self.runnable == 0 || !self.fluid.now().is_before(self.entity(slot).key))
        {
            self.release(slot);
        }
    }

    #[inline(never)]
    fn release(&mut self, debtor: Slot) {
        self.unlink(debtor, State::Asleep);
        let entity = &mut self.entities[debtor.index()];
        self.fluid.leave(entity.vruntime, entity.weight);
        entity.carried = 0;
    }

    fn note(&mut self, mechanism: Mechanism) {
        self.acted = self.acted.with(mechanism, true);
    }

    #[inline]
    fn take_ticket(&mut self, slot: Slot) {
        self.ticket = self.ticket.plus(1);
        self.entities[slot.index()].ticket = self.ticket;
    }

    /// Enters a member in the timelines of `state`; it is eligible `handicap` after its virtual runtime.
    #[inline(always)]
    fn link(&mut self, slot: Slot, state: State, handicap: i64) {
        let entity = &mut self.entities[slot.index()];
        entity.state = state;
        match state {
            State::Woken | State::Waiting if !entity.class.is_fair() => self.link_ranked(slot),
            State::Woken | State::Waiting => {
                let mark = entity.vruntime().plus(handicap);
                let key = self.rule.order_on(self.entity(slot), self);
                self.entities[slot.index()].key = key;
                self.waiters.insert(key, mark, slot);
                if state == State::Woken {
                    self.wakees.insert(key, mark, slot);
                }
            }
            State::Indebted => {
                entity.key = entity.vruntime().plus(-(fluid::NEGLIGIBLE as i64 / entity.weight.raw() as i64));
                self.debtors.insert(entity.key, entity.key, slot);
            }
            State::Removed | State::Asleep | State::Running | State::Borrowing => {}
        }
    }

    /// Takes a task out of its timelines and into `state`, which has none. Returns the state that it had.
    #[inline(always)]
    fn unlink(&mut self, slot: Slot, state: State) -> State {
        let entity = &mut self.entities[slot.index()];
        let old = core::mem::replace(&mut entity.state, state);
        match old {
            State::Woken | State::Waiting if !entity.class.is_fair() => self.unlink_ranked(slot),
            State::Woken => {
                self.waiters.remove(entity.key, slot);
                self.wakees.remove(entity.key, slot);
            }
            State::Waiting => self.waiters.remove(entity.key, slot),
            State::Indebted => self.debtors.remove(entity.key, slot),
            State::Removed | State::Asleep | State::Running | State::Borrowing => {}
        }
        old
    }
}
