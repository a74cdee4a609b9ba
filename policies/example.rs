//! A policy to copy. Each file in this folder is a policy, called by the file's name:
//!
//!     cp policies/example.rs policies/mine.rs
//!     cargo sim explain three-hogs --policy mine
//!     cargo sim check --policy mine
//!
//! This one runs whoever has had the least CPU time for its weight, as stride scheduling does.
//! It also runs on bare metal, so it can use `core` and `alloc`, but not `std`.

use lagvisor_sched::{Config, Entity, Nanos, Policy, Rule, RunQueue, VirtualTime};

/// What `lagvisor list` says of it.
pub const SUMMARY: &str = "least vruntime first, a slice at a time: the file to copy";

/// How each CPU chooses among its own tasks.
pub const RULE: &dyn Rule = &LeastServed;

/// Everything else: the slice, where a wakee goes, how CPUs are balanced. This borrows lagvisor's.
pub const fn config() -> Config {
    let mut config = Policy::LAGVISOR.config;
    config.slice = Nanos::millis(3);
    // Each switch in `lagvisor list` can be set like this. This one would preempt without asking the rule.
    config.switches = config.switches.with(lagvisor_sched::Mechanism::UrgentWakeup, false);
    config
}

/// This rule needs no state of its own; `decay.rs` has some. A rule can ask
///
/// - a task for its `vruntime()`, `deadline()`, `ticket()` (its order of arrival), `weight()`, `slice()`
///   and `slice_left()`;
/// - the queue for its `waiters()`, `first()`, `first_eligible()`, `virtual_time()`, `lag(task.slot())`
///   and how long the runner `ran()`.
struct LeastServed;

impl Rule for LeastServed {
    /// A task's place in line, earliest first. It is asked as the task begins to wait.
    ///
    /// `task.ticket()` would make this round robin. `VirtualTime::from_nanos` makes a key of any number.
    fn order(&self, task: &Entity) -> VirtualTime {
        task.vruntime()
    }

    /// Who runs next: one of `queue.waiters()`. There is always one, and the last runner is among them
    /// unless it has stopped.
    fn pick<'q>(&self, queue: &'q RunQueue) -> Option<&'q Entity> {
        queue.first()
    }

    /// What `lagvisor explain` says of the winner.
    fn criterion(&self) -> &'static str {
        "it has had the least CPU time for its weight"
    }

    /// How much longer the runner may go on while others wait. It is asked again and again, so a turn of
    /// fixed length is `Nanos::millis(5) - queue.ran()`.
    fn turn(&self, runner: &Entity, _queue: &RunQueue) -> Nanos {
        runner.slice_left()
    }

    /// Whether a task that has just woken ends the runner's turn, so that `pick` is asked: `None` for no,
    /// `Some(Nanos::ZERO)` for now, or `Some(time)` for once the runner has run that much longer.
    fn preempts(&self, _wakee: &Entity, _runner: &Entity, _queue: &RunQueue) -> Option<Nanos> {
        None
    }
}
