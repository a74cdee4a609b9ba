//! Quotas, in every period: a group uses no more than its quota, a task is throttled only once a quota above it is
//! spent, and it is released when the next period begins. A breach counts against promise 4.

use lagvisor_abi::KernelPlan;
use lagvisor_sched::{Config, Mechanism, Nanos};

use super::breach::{Breach, Breaches, Kind, Party};
use super::state::State;

/// One group's quota. Times of type `f64` are in nanoseconds.
struct Account {
    group: usize,
    quota: f64,
    period: Nanos,
    /// The number of tasks in it and below it.
    tasks: f64,
    /// What they may use beyond the quota, since it takes a kick to stop each.
    overrun: f64,
    period_end: Nanos,
    /// What the group has used in this period up to `as_of`, and on how many CPUs it has paid since.
    used: f64,
    as_of: Nanos,
    running: u32,
}

impl Account {
    #[inline]
    fn advance(&mut self, at: Nanos, breaches: &mut Breaches) {
        while at >= self.period_end {
            let is_whole_period = self.as_of + self.period == self.period_end;
            self.charge(self.period_end);
            self.judge_period(breaches);
            // Every other period that ends by `at` is like a whole one that had no event.
            let last = if is_whole_period { at } else { self.period_end };
            self.period_end = last.next_multiple(self.period);
            (self.used, self.as_of) = (0.0, self.period_end - self.period);
        }
        self.charge(at);
    }

    #[inline]
    fn charge(&mut self, at: Nanos) {
        self.used += (at - self.as_of).0 as f64 * f64::from(self.running);
        self.as_of = self.as_of.max(at);
    }

    fn judge_period(&self, breaches: &mut Breaches) {
        let breach = Breach::new(Kind::OverQuota, self.as_of, self.used, self.quota + self.overrun);
        breaches.test(Party::Group(self.group), Breach { per_lateness: self.tasks, ..breach });
    }
}

pub(super) struct Quotas {
    /// By group, or empty if none has a quota.
    accounts: Vec<Option<Account>>,
    /// For each throttled task, when it is to be released.
    release_at: Vec<Option<Nanos>>,
    kick: Nanos,
}

impl Quotas {
    pub fn new(plan: &KernelPlan, kick: Nanos) -> Self {
        let has_quotas = plan.groups.iter().any(|group| group.spec.quota.is_some());
        if !has_quotas || !plan.config.switches.on(Mechanism::Quota) {
            return Self { accounts: Vec::new(), release_at: Vec::new(), kick };
        }
        let mut sizes = vec![0.0; plan.groups.len()];
        plan.tasks
            .iter()
            .flat_map(|task| plan.ancestry(task.spec.group))
            .for_each(|it| sizes[it.index()] += 1.0);
        let account = |(group, tasks): (usize, f64)| {
            let spec = plan.groups[group].spec;
            Some(Account {
                group,
                quota: spec.quota?.0 as f64,
                period: spec.period,
                tasks,
                overrun: tasks * kick.0 as f64,
                period_end: spec.period,
                used: 0.0,
                as_of: Nanos::ZERO,
                running: 0,
            })
        };
        let accounts = sizes.into_iter().enumerate().map(account).collect();
        Self { accounts, release_at: vec![None; plan.tasks.len()], kick }
    }

    /// Calls `f` with each account that `task` draws on, brought up to `at`. A real-time task draws on none.
    #[inline]
    fn each_account(
        &mut self,
        at: Nanos,
        task: Option<usize>,
        state: &State,
        breaches: &mut Breaches,
        mut f: impl FnMut(&mut Account),
    ) {
        let Some(task) = task.filter(|_| !self.accounts.is_empty()).map(|task| &state.tasks[task]) else {
            return;
        };
        for group in state.ancestry(task.group.filter(|_| !task.class.is_real_time())) {
            if let Some(account) = &mut self.accounts[group] {
                account.advance(at, breaches);
                f(account);
            }
        }
    }

    /// The payer of a CPU changes from `last` to `next`.
    #[inline]
    pub fn switch(
        &mut self,
        at: Nanos,
        last: Option<usize>,
        next: Option<usize>,
        state: &State,
        breaches: &mut Breaches,
    ) {
        self.each_account(at, last, state, breaches, |account| account.running -= 1);
        self.each_account(at, next, state, breaches, |account| account.running += 1);
    }

    pub fn stolen(&mut self, at: Nanos, cpu: usize, time: Nanos, state: &State, breaches: &mut Breaches) {
        let refund = |account: &mut Account| account.used = (account.used - time.0 as f64).max(0.0);
        self.each_account(at, state.cpus[cpu].payer, state, breaches, refund);
    }

    pub fn throttle(&mut self, at: Nanos, task: usize, state: &State, breaches: &mut Breaches) {
        // The account that is nearest to being spent, and the latest refill of those that are.
        let (mut nearest, mut release_at) = (None::<(usize, Breach)>, None);
        self.each_account(at, Some(task), state, breaches, |account| {
            // The last period's overrun is repaid from this one. Each task may also hold time that is too short to
            // share out, and may have been granted a kick that it has not used.
            let unusable = account.tasks * (Config::SHORTEST * 2).0 as f64 + 2.0 * account.overrun;
            // On the real clock, another CPU's event from the next period may have come first.
            let is_known = at >= account.period_end - account.period;
            let left = if is_known { (account.quota - account.used).max(0.0) } else { 0.0 };
            if nearest.is_none_or(|(_, other)| left - unusable < other.value - other.bound) {
                let breach = Breach::new(Kind::EarlyThrottle, at, left, unusable);
                nearest = Some((account.group, Breach { per_lateness: 2.0 * account.tasks, ..breach }));
            }
            // Repaying an overrun can take all of a quota that is as small as that.
            if left <= unusable {
                let end = if is_known && account.quota > unusable { account.period_end } else { Nanos::MAX };
                release_at = release_at.max(Some(end));
            }
        });
        if let Some((group, breach)) = nearest {
            breaches.test(Party::Group(group), breach);
            self.release_at[task] = release_at;
        }
    }

    #[inline]
    pub fn wake(&mut self, at: Nanos, task: usize, breaches: &mut Breaches) {
        if let Some(due) = self.release_at.get_mut(task).and_then(Option::take) {
            let breach = Breach::new(Kind::LateRelease, at, (at - due).0 as f64, (self.kick * 2).0 as f64);
            breaches.test(Party::Task(task), Breach { per_lateness: 2.0, ..breach });
        }
    }

    pub fn finish(&mut self, end: Nanos, breaches: &mut Breaches) {
        (0..self.release_at.len()).for_each(|task| self.wake(end, task, breaches));
        for account in self.accounts.iter_mut().flatten() {
            account.advance(end, breaches);
            account.judge_period(breaches);
        }
    }
}
