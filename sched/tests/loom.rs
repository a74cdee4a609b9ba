//! The sleep, wake and idle protocol, the balancer and the removal of tasks, under every interleaving of two CPUs that loom can find.
//!
//! Run with `RUSTFLAGS="--cfg loom"`, as `cargo xtask test loom` does.

#![cfg(loom)]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use lagvisor_sched::{
    Class, CpuId, Lock, Machine, Mechanism, Nanos, Policy, Request, Scheduler, TaskId, TaskSpec, Topology,
    Weight,
};

struct Mutex<T>(loom::sync::Mutex<T>);

impl<T> Lock<T> for Mutex<T> {
    fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    fn with<R>(&self, f: impl FnOnce(&mut T) -> R) -> R {
        f(&mut self.0.lock().unwrap())
    }
}

/// Each CPU's kick, and the time. That stands still in a race, so nothing is put right by a timer.
#[derive(Default)]
struct Kicks([AtomicBool; 3], AtomicU64);

impl Machine for Kicks {
    type Lock<T> = Mutex<T>;

    fn now(&self) -> Nanos {
        Nanos(self.1.load(Relaxed))
    }

    fn kick(&self, _: CpuId, cpu: CpuId) {
        self.0[cpu.index()].store(true, Relaxed);
    }
}

type Sched = Scheduler<Kicks>;
/// What a CPU does in a race. It returns the task that it is left with.
type Part = fn(&Sched, CpuId) -> Option<TaskId>;

/// Starts tasks 0 and 1 on CPUs 0 and 1, races `parts` there, and answers every kick. Task 2 is asleep,
/// and has last run on CPU 0. `running` must then be on the CPUs.
fn race(policy: Policy, cpus: u16, parts: [Part; 2], running: &'static [u32]) {
    race_classes(policy, cpus, [Class::Normal; 3], parts, running);
}

/// The same with tasks of these `classes`.
fn race_classes(policy: Policy, cpus: u16, classes: [Class; 3], parts: [Part; 2], running: &'static [u32]) {
    loom::model(move || {
        let tasks = classes.map(|class| {
            let mut spec = TaskSpec::new(Weight::NORMAL);
            spec.class = class;
            spec
        });
        let topology = Topology::regular(1, cpus, 1);
        let sched = Arc::new(Scheduler::new(Kicks::default(), &topology, &policy, &tasks, &[]));
        let start = |task, cpu| {
            sched.wake(CpuId(cpu), TaskId(task), None);
            assert_eq!(sched.schedule(CpuId(cpu), Request::Continue).task, Some(TaskId(task)));
            sched.machine().0[usize::from(cpu)].store(false, Relaxed);
        };
        start(2, 0);
        assert_eq!(sched.schedule(CpuId(0), Request::Sleep).task, None);
        start(0, 0);
        start(1, 1);

        let other = loom::thread::spawn({
            let sched = sched.clone();
            move || parts[1](&sched, CpuId(1))
        });
        let mut on_cpus = [parts[0](&sched, CpuId(0)), other.join().unwrap(), None];
        while let Some(cpu) = sched.machine().0.iter().position(|kick| kick.swap(false, Relaxed)) {
            let polls = cpu == 1 && on_cpus[1] == Some(TaskId(1)) && !running.contains(&1);
            let request = if polls { Request::Poll } else { Request::Continue };
            on_cpus[cpu] = sched.schedule(CpuId::from_index(cpu), request).task;
        }
        let mut on_cpus: Vec<_> = on_cpus.into_iter().flatten().map(|task| task.0).collect();
        on_cpus.sort_unstable();
        assert_eq!(on_cpus, running);
        sched.check_invariants();
    });
}

fn sleep(sched: &Sched, cpu: CpuId) -> Option<TaskId> {
    sched.schedule(cpu, Request::Sleep).task
}

fn poll(sched: &Sched, cpu: CpuId) -> Option<TaskId> {
    sched.schedule(cpu, Request::Poll).task
}

/// Wakes `TASK`, and goes on with the task of the CPU's own number.
fn wake<const TASK: u32>(sched: &Sched, cpu: CpuId) -> Option<TaskId> {
    let own = Some(TaskId(cpu.0.into()));
    sched.wake(cpu, TaskId(TASK), own);
    own
}

#[test]
fn a_wake_up_that_races_with_the_sleep_is_not_lost() {
    race(Policy::LAGVISOR, 2, [sleep, wake::<0>], &[0, 1]);
}

#[test]
fn a_cpu_that_goes_idle_as_another_gets_a_waiter_ends_up_with_it() {
    race(Policy::LAGVISOR, 2, [wake::<2>, sleep], &[0, 2]);
}

#[test]
fn so_does_a_cpu_whose_rank_falls_as_a_real_time_task_begins_to_wait() {
    let fifo = |priority: u8| Class::Fifo(priority.try_into().unwrap());
    race_classes(Policy::LAGVISOR, 2, [fifo(9), fifo(9), fifo(1)], [wake::<2>, sleep], &[0, 2]);
}

#[test]
fn so_does_a_cpu_that_begins_to_poll() {
    race(Policy::LAGVISOR, 2, [wake::<2>, poll], &[0, 2]);
}

#[test]
fn two_wakers_of_one_task_make_it_runnable_once() {
    race(Policy::LAGVISOR, 3, [wake::<2>, wake::<2>], &[0, 1, 2]);
}

#[test]
fn two_cpus_that_wake_each_others_task_and_sleep_lose_neither() {
    let parts: [Part; 2] = [
        |sched, cpu| wake::<1>(sched, cpu).and_then(|_| sleep(sched, cpu)),
        |sched, cpu| wake::<0>(sched, cpu).and_then(|_| sleep(sched, cpu)),
    ];
    race(Policy::LAGVISOR, 2, parts, &[0, 1]);
}

#[test]
#[should_panic(expected = "left == right")]
fn without_the_push_there_is_an_interleaving_that_wastes_a_cpu() {
    let mut policy = Policy::LAGVISOR;
    policy.config.switches = policy.config.switches.with(Mechanism::Push, false);
    race(policy, 2, [wake::<2>, sleep], &[0, 2]);
}

#[test]
fn a_task_that_is_removed_as_it_is_woken_does_not_stay_on_a_queue() {
    let remove: Part = |sched, cpu| {
        sched.remove_task(cpu, TaskId(2)).unwrap();
        Some(TaskId(1))
    };
    race(Policy::LAGVISOR, 3, [wake::<2>, remove], &[0, 1]);
}

/// Tasks 0 and 2 share CPU 0, and task 1 has CPU 1. Only task 1 may use CPU 2, which is idle, so the balancer is about
/// to plan a chain of two moves. It runs on CPU 0 while CPU 1 plays `part`, and then `running` must be on the CPUs.
fn race_the_balancer(part: Part, running: &'static [u32]) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let tasks = [&[0][..], &[1, 2], &[0, 1]].map(|cpus| {
            let mut spec = TaskSpec::new(Weight::NORMAL);
            spec.cpus = Some(cpus.iter().copied().map(CpuId).collect());
            spec
        });
        let sched = Arc::new(Scheduler::new(
            Kicks::default(),
            &Topology::regular(1, 3, 1),
            &Policy::LAGVISOR,
            &tasks,
            &[],
        ));
        let mut on_cpus = [None; 3];
        let answer_kicks = |on_cpus: &mut [Option<TaskId>; 3]| {
            while let Some(cpu) = sched.machine().0.iter().position(|kick| kick.swap(false, Relaxed)) {
                on_cpus[cpu] = sched.schedule(CpuId::from_index(cpu), Request::Continue).task;
            }
        };
        for task in 0..3 {
            sched.wake(CpuId(0), TaskId(task), None);
            answer_kicks(&mut on_cpus);
        }
        assert_eq!(on_cpus, [Some(TaskId(0)), Some(TaskId(1)), None]);

        sched.machine().1.store(Policy::LAGVISOR.config.balance_interval.0, Relaxed);
        let other = loom::thread::spawn({
            let sched = sched.clone();
            move || part(&sched, CpuId(1))
        });
        on_cpus[0] = sched.schedule(CpuId(0), Request::Continue).task;
        on_cpus[1] = other.join().unwrap();
        answer_kicks(&mut on_cpus);
        // A CPU that fell idle just before the snapshot is not seen to have time to spare until the next.
        sched.machine().1.store(2 * Policy::LAGVISOR.config.balance_interval.0, Relaxed);
        on_cpus[0] = sched.schedule(CpuId(0), Request::Continue).task;
        answer_kicks(&mut on_cpus);
        sched.check_invariants();
        let mut on_cpus: Vec<_> = on_cpus.into_iter().flatten().map(|task| task.0).collect();
        on_cpus.sort_unstable();
        assert_eq!(on_cpus, running);
    });
}

#[test]
fn a_chain_of_moves_is_made_whenever_the_next_cpu_decides() {
    race_the_balancer(|sched, cpu| sched.schedule(cpu, Request::Continue).task, &[0, 1, 2]);
}

#[test]
fn a_task_that_sleeps_as_the_balancer_moves_it_stays_asleep_and_its_cpu_is_used() {
    race_the_balancer(sleep, &[0, 2]);
}

#[test]
fn a_task_that_is_removed_as_the_balancer_moves_it_is_gone() {
    let remove: Part = |sched, cpu| {
        sched.remove_task(cpu, TaskId(2)).unwrap();
        Some(TaskId(1))
    };
    race_the_balancer(remove, &[0, 1]);
}
