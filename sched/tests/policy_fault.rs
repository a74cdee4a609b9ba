//! A rule that answers wrongly is reported, and the scheduler goes on.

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

/// Lagvisor's rule, but every wakee is sent to this CPU.
struct SendsTo(u16);

impl Rule for SendsTo {
    fn base(&self) -> Option<&dyn Rule> {
        Some(Policy::LAGVISOR.rule)
    }

    fn select_cpu(&self, _: &Entity, _: Waking, _: &RunQueue, _: &dyn Cpus) -> Option<CpuId> {
        Some(CpuId(self.0))
    }
}

#[test]
fn a_cpu_outside_the_mask_is_reported_and_the_usual_one_is_taken() {
    let wake = |rule: &'static SendsTo| {
        let policy = Policy::new("own", "", rule, Policy::LAGVISOR.config);
        let tasks = [TaskSpec::new(Weight::NORMAL)];
        let sched = Scheduler::new(Faults::default(), &Topology::regular(1, 2, 1), &policy, &tasks, &[]);
        sched.wake(CpuId(0), TaskId(0), None);
        // CPU 1 is asked first, and would steal nothing from a CPU with one task.
        let cpu =
            [1, 0].into_iter().find(|&cpu| sched.schedule(CpuId(cpu), Request::Continue).task.is_some());
        (cpu, sched.machine().0.take())
    };
    assert_eq!(wake(&SendsTo(1)), (Some(1), vec![]));
    assert_eq!(wake(&SendsTo(9999)), (Some(0), vec![PolicyFault::OutsideMask(TaskId(0), CpuId(9999))]));
    assert_eq!(SendsTo(0).criterion(), Policy::LAGVISOR.rule.criterion());
}
