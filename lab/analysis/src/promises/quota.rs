//! Quotas, in every period: a VM uses no more than its quota, is throttled only once that is spent, and is
//! released when the next period begins. A breach counts against promise 4.

use lagvisor_abi::Plan;
use lagvisor_sched::{Config, Mechanism, Nanos};

use super::breach::{Breach, Breaches, Kind, Party};
use super::state::State;

/// One VM's quota. Times of type `f64` are in nanoseconds.
struct Account {
    vm: usize,
    quota: f64,
    period: Nanos,
    /// The number of the VM's tasks on the host.
    tasks: f64,
    /// What they may use beyond the quota, since it takes a kick to stop each.
    overrun: f64,
    period_end: Nanos,
    /// What the VM has used in this period up to `as_of`, and on how many CPUs it has paid since.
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
        breaches.test(Party::Vm(self.vm), Breach { per_lateness: self.tasks, ..breach });
    }
}

pub(super) struct Quotas {
    /// By VM, or empty if none has a quota.
    accounts: Vec<Option<Account>>,
    /// For each throttled task, when it is to be released.
    release_at: Vec<Option<Nanos>>,
    kick: Nanos,
}

impl Quotas {
    pub fn new(plan: &Plan, kick: Nanos) -> Self {
        let has_quotas = plan.vms.iter().any(|vm| vm.group.quota.is_some());
        if !has_quotas || !plan.host.config.switches.on(Mechanism::Quota) {
            return Self { accounts: Vec::new(), release_at: Vec::new(), kick };
        }
        let mut sizes = vec![0.0; plan.vms.len()];
        plan.host.tasks.iter().filter_map(|task| task.spec.group).for_each(|vm| sizes[vm.index()] += 1.0);
        let account = |(vm, tasks): (usize, f64)| {
            let group = plan.vms[vm].group;
            Some(Account {
                vm,
                quota: group.quota?.0 as f64,
                period: group.period,
                tasks,
                overrun: tasks * kick.0 as f64,
                period_end: group.period,
                used: 0.0,
                as_of: Nanos::ZERO,
                running: 0,
            })
        };
        let accounts = sizes.into_iter().enumerate().map(account).collect();
        Self { accounts, release_at: vec![None; plan.host.tasks.len()], kick }
    }

    /// The account that `task` draws on, brought up to `at`.
    #[inline]
    fn account(
        &mut self,
        at: Nanos,
        task: usize,
        state: &State,
        breaches: &mut Breaches,
    ) -> Option<&mut Account> {
        let account = self.accounts.get_mut(state.tasks[task].vm?)?.as_mut()?;
        account.advance(at, breaches);
        Some(account)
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
        if let Some(account) = last.and_then(|task| self.account(at, task, state, breaches)) {
            account.running -= 1;
        }
        if let Some(account) = next.and_then(|task| self.account(at, task, state, breaches)) {
            account.running += 1;
        }
    }

    pub fn stolen(&mut self, at: Nanos, cpu: usize, time: Nanos, state: &State, breaches: &mut Breaches) {
        if let Some(account) = state.cpus[cpu].payer.and_then(|task| self.account(at, task, state, breaches))
        {
            account.used = (account.used - time.0 as f64).max(0.0);
        }
    }

    pub fn throttle(&mut self, at: Nanos, task: usize, state: &State, breaches: &mut Breaches) {
        let Some(account) = self.account(at, task, state, breaches) else { return };
        // On the real clock, another CPU's event from the next period may have come first.
        if at < account.period_end - account.period {
            return;
        }
        // The last period's overrun is repaid from this one. Each task may also hold time that is too short to
        // share out, and may have been granted a kick that it has not used.
        let unusable = account.tasks * (Config::SHORTEST * 2).0 as f64 + 2.0 * account.overrun;
        let breach = Breach::new(Kind::EarlyThrottle, at, (account.quota - account.used).max(0.0), unusable);
        breaches.test(Party::Vm(account.vm), Breach { per_lateness: 2.0 * account.tasks, ..breach });
        // Repaying an overrun can take all of a quota that is as small as that.
        if account.quota > unusable {
            self.release_at[task] = Some(account.period_end);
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
