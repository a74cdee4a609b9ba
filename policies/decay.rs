//! A policy with state: the task that has run least of late goes first, as in the classic Unix scheduler.
//!
//! `decay.rhai` is the same policy as a script, and a test holds the two to the same decisions.

use lagvisor_sched::{Config, Entity, Mechanism, Nanos, Policy, Rule, RunQueue, VirtualTime};

pub const SUMMARY: &str = "least recent use first, halved every 100 ms: an example with state and a timer";

pub const RULE: &dyn Rule = &Decay;

pub const fn config() -> Config {
    let mut config = Policy::LAGVISOR.config;
    // These three would end a turn, or put off its end, without asking the rule.
    config.switches = config.switches.with(Mechanism::UrgentWakeup, false);
    config.switches = config.switches.with(Mechanism::MinTurn, false).with(Mechanism::CatchUp, false);
    config
}

const HALF_LIFE: Nanos = Nanos::millis(100);

struct Decay;

/// What the rule keeps for each task.
#[derive(Clone, Copy, Default)]
struct Task {
    usage: Nanos,
}

/// And for each CPU.
#[derive(Clone, Copy, Default)]
struct Cpu {
    has_timer: bool,
}

fn usage(task: &Entity) -> Nanos {
    task.data::<Task>().get().usage
}

impl Rule for Decay {
    fn ran(&self, task: &Entity, time: Nanos, queue: &RunQueue) {
        task.data().set(Task { usage: usage(task) + time });
        // The timer is set only after a task has run, so that an idle CPU stays idle.
        if !queue.data().replace(Cpu { has_timer: true }).has_timer {
            queue.set_timer(HALF_LIFE);
        }
    }

    fn timer(&self, queue: &RunQueue) {
        queue.data().set(Cpu { has_timer: false });
        for task in queue.tasks() {
            task.data().set(Task { usage: usage(task) / 2 });
        }
    }

    fn order(&self, task: &Entity) -> VirtualTime {
        VirtualTime::from_nanos(usage(task))
    }

    /// Up to a microsecond at random breaks ties between tasks that are alike.
    fn woke(&self, task: &Entity, queue: &RunQueue) {
        task.data().set(Task { usage: usage(task) + Nanos(queue.random().up_to(999)) });
    }

    fn turn(&self, _: &Entity, queue: &RunQueue) -> Nanos {
        Nanos::millis(4) - queue.ran()
    }

    fn preempts(&self, wakee: &Entity, runner: &Entity, _: &RunQueue) -> Option<Nanos> {
        (usage(wakee) < usage(runner)).then_some(Nanos::ZERO)
    }

    fn values(&self, task: &Entity, _: &RunQueue, show: &mut dyn FnMut(&str, i64)) {
        show("usage_us", (usage(task).0 / 1000) as i64);
    }

    fn criterion(&self) -> &'static str {
        "it has run least of late"
    }
}
