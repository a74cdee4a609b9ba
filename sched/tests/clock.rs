//! The machine's clock may start anywhere, and wrap.

use std::cell::{Cell, RefCell};

use lagvisor_sched::{CpuId, Machine, Nanos, Policy, Request, Scheduler, TaskId, TaskSpec, Topology, Weight};

struct Clock(Cell<u64>);

impl Machine for Clock {
    type Lock<T> = RefCell<T>;

    fn now(&self) -> Nanos {
        Nanos(self.0.get())
    }

    fn kick(&self, _: CpuId, _: CpuId) {}
}

/// What two CPUs decide for five hogs, every 500 us for two seconds.
fn decisions(policy: &Policy, origin: u64) -> Vec<(Option<TaskId>, Nanos)> {
    let tasks = [2, 335, 1024, 1024, 3121].map(|weight| TaskSpec::new(Weight::new(weight)));
    let sched = Scheduler::new(Clock(origin.into()), &Topology::regular(1, 2, 1), policy, &tasks, &[]);
    (0..5).for_each(|task| _ = sched.wake(CpuId(0), TaskId(task), None));
    let decide = |step: u64| {
        sched.machine().0.set(origin.wrapping_add(step * 250_000));
        let decision = sched.schedule(CpuId(step as u16 % 2), Request::Continue);
        (decision.task, decision.time)
    };
    (0..8000).map(decide).collect()
}

#[test]
fn a_clock_that_starts_just_below_its_end_changes_no_decision() {
    for policy in Policy::ALL {
        let from_zero = decisions(policy, 0);
        assert!(from_zero.iter().all(|(task, _)| task.is_some()), "{} idles", policy.name);
        assert!(from_zero == decisions(policy, u64::MAX - 700_000_000), "{}", policy.name);
    }
}
