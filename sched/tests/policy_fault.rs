//! A rule that picks wrongly is reported, and the scheduler goes on.

#![cfg(not(loom))]

use std::cell::RefCell;

use lagvisor_sched::*;

#[derive(Default)]
struct Faults(RefCell<Vec<PolicyFault>>);

impl Machine for Faults {
    type Lock<T> = RefCell<T>;

    fn now(&self) -> Nanos {
        Nanos::ZERO
    }

    fn kick(&self, _: CpuId, _: CpuId) {}

    fn record(&self, _: Nanos, _: CpuId, event: Event) {
        if let Event::PolicyFault(fault) = event {
            self.0.borrow_mut().push(fault);
        }
    }
}

struct Picks(fn(&RunQueue) -> Option<&Entity>);

impl Rule for Picks {
    fn order(&self, task: &Entity) -> VirtualTime {
        task.ticket()
    }

    fn pick<'q>(&self, queue: &'q RunQueue) -> Option<&'q Entity> {
        self.0(queue)
    }
}

/// What is reported when task 0 sleeps and task 1 waits.
fn faults(rule: &'static Picks) -> Vec<PolicyFault> {
    let policy = Policy::new("wrong", "", rule, Policy::LAGVISOR.config);
    let tasks = vec![TaskSpec::new(Weight::NORMAL); 2];
    let sched = Scheduler::new(Faults::default(), &Topology::regular(1, 1, 1), &policy, &tasks, &[]);
    sched.wake(CpuId(0), TaskId(1), None);
    assert_eq!(sched.schedule(CpuId(0), Request::Continue).task, Some(TaskId(1)));
    sched.machine().0.take()
}

#[test]
fn a_wrong_pick_is_reported_and_the_first_waiter_runs() {
    assert_eq!(faults(&Picks(RunQueue::first)), []);
    assert_eq!(faults(&Picks(|_| None)), [PolicyFault::PickedNothing]);
    let sleeper = faults(&Picks(|queue| Some(queue.entity(Slot::default()))));
    assert_eq!(sleeper, [PolicyFault::PickedNotRunnable(TaskId(0))]);
}
