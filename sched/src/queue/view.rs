//! What can be asked of a runqueue without changing it: all that a [`Rule`](crate::Rule) sees.

use super::fluid::{Service, to_lag, to_time};
use super::{Entity, RunQueue, Slot, State};
use crate::{Lag, Nanos, VirtualTime, Weight};

impl RunQueue {
    /// The task whose turn it is.
    #[inline]
    pub fn runner(&self) -> Option<&Entity> {
        self.runner.map(|slot| self.entity(slot))
    }

    /// How long that turn has lasted.
    #[inline]
    pub fn ran(&self) -> Nanos {
        self.ran
    }

    /// The number of fair tasks that run or wait.
    #[inline]
    pub fn runnable(&self) -> usize {
        self.runnable
    }

    /// The same with the real-time and idle tasks, which a rule does not see.
    pub fn runnable_of_any_class(&self) -> usize {
        self.len
    }

    /// The fair waiters, in the rule's order.
    pub fn waiters(&self) -> impl Iterator<Item = &Entity> {
        self.waiters.iter().map(|slot| self.entity(slot))
    }

    /// The first waiter. Of several with the same `order`, it is the one that has waited longest.
    pub fn first_to_arrive(&self) -> Option<&Entity> {
        let first = self.first()?;
        let equals = self.waiters().take_while(|task| task.key == first.key);
        equals.min_by_key(|task| task.ticket.since(first.ticket))
    }

    /// The fair tasks that run or wait here, and those that went to sleep here or have ended.
    pub fn tasks(&self) -> impl Iterator<Item = &Entity> {
        self.entities.iter().filter(|task| task.state != State::Removed && task.class.is_fair())
    }

    /// The first waiter that is not ahead of its share, in O(log n). If only the runner is behind, it is
    /// the waiter that will be eligible next.
    #[inline]
    pub fn first_eligible(&self) -> Option<&Entity> {
        self.waiters.first_eligible(self.fluid.now()).map(|slot| self.entity(slot))
    }

    /// The weighted mean of the members' virtual runtimes.
    #[inline]
    pub fn virtual_time(&self) -> VirtualTime {
        self.fluid.now()
    }

    /// What the task in `slot` is owed, or carries while it sleeps.
    pub fn lag(&self, slot: Slot) -> Lag {
        let entity = self.entity(slot);
        to_lag(if entity.is_member() { self.exact_lag(entity) } else { entity.carried })
    }

    /// The part of `time` that is `task`'s by weight.
    pub fn share_of(&self, task: &Entity, time: Nanos) -> Nanos {
        let share =
            u128::from(time.0) * u128::from(task.weight.raw()) / u128::from(self.fluid.weight().max(1));
        Nanos(share.min(time.0.into()) as u64)
    }

    /// How much longer the runner must run for `task` to be eligible.
    pub fn time_until_eligible(&self, task: &Entity) -> Nanos {
        self.fluid.time_until(task.vruntime())
    }

    /// Panics unless the queue's sums and timelines agree with a plain scan of its tasks. For tests.
    pub fn check_invariants(&self) {
        let members = || self.entities.iter().filter(|entity| entity.is_member());
        let lags: Service = members().map(|entity| self.exact_lag(entity)).sum();
        assert_eq!(lags, self.fluid.residue(), "lags sum to zero");
        assert_eq!(members().map(|entity| entity.weight.raw()).sum::<u64>(), self.fluid.weight());
        assert_eq!(members().filter(|entity| entity.is_runnable()).count(), self.runnable);
        assert_eq!(members().filter(|entity| entity.is_waiting()).count(), self.waiters.iter().count());
        assert_eq!(members().filter(|entity| entity.state == State::Woken).count(), self.wakees().count());
        let count = |test: fn(&Entity) -> bool| self.entities.iter().filter(|entity| test(entity)).count();
        assert_eq!(count(Entity::is_runnable), self.len);
        assert_eq!(count(|entity| entity.is_runnable() && entity.class.is_real_time()), self.real_time);
        assert_eq!(count(Entity::is_waiting), self.all_waiters().count());
        assert!(self.all_waiters().is_sorted_by(|a, b| a.rank() >= b.rank()), "ranks are in order");
        assert!(self.waiters().is_sorted_by(|a, b| !b.key.is_before(a.key)), "waiters are in order");
        assert!(
            members().all(|entity| entity.is_runnable() || self.exact_lag(entity) < 0),
            "only a debt keeps a sleeper on the queue"
        );
    }

    /// The number of tasks of any class that run or wait.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// How much longer the runner must run to be owed nothing: `lag / (1 - w / W)`.
    pub(crate) fn time_until_even(&self, runner: &Entity) -> Nanos {
        let (lag, all) = (self.exact_lag(runner), self.fluid.weight());
        match all - runner.weight.raw() {
            _ if lag <= 0 => Nanos::ZERO,
            0 => Nanos::MAX,
            others => to_time(lag.saturating_mul(all.into()) / Service::from(others)),
        }
    }

    /// How much longer the runner must run for the next sleeper's debt to be repaid.
    pub(crate) fn time_until_repaid(&self) -> Option<Nanos> {
        self.debtors.first().map(|slot| self.time_until_eligible(self.entity(slot)))
    }

    /// The waiters that have not run since they woke, in the rule's order.
    pub(crate) fn wakees(&self) -> impl Iterator<Item = &Entity> {
        self.wakees.iter().map(|slot| self.entity(slot))
    }

    /// The task that the runner has lent its turn to.
    #[inline]
    pub(crate) fn borrower(&self) -> Option<&Entity> {
        self.borrower.map(|slot| self.entity(slot))
    }

    /// For how long the borrower has had it.
    pub(crate) fn lent_for(&self) -> Option<Nanos> {
        self.borrower.map(|_| self.ran - self.lent_at)
    }

    /// The task that is on the CPU: the runner, unless it has lent its turn.
    #[inline]
    pub(crate) fn on_cpu(&self) -> Option<&Entity> {
        self.borrower.or(self.runner).map(|slot| self.entity(slot))
    }

    /// The runnable tasks' weight, as the rule counts it. A real-time task counts as the heaviest that there can be.
    #[inline]
    pub(crate) fn load(&self) -> u64 {
        self.load + self.real_time as u64 * Weight::new(Weight::LIMIT).raw()
    }

    fn exact_lag(&self, entity: &Entity) -> Service {
        self.fluid.lag(entity.vruntime, entity.weight)
    }
}
