//! The sleep, wake and idle protocol, under every interleaving of two CPUs that loom can find.
//!
//! Run with `RUSTFLAGS="--cfg loom"`, as `cargo xtask test loom` does.

#![cfg(loom)]

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lagvisor_sched::{
    CpuId, Lock, Machine, Mechanism, Nanos, Policy, Request, Scheduler, TaskId, TaskSpec, Topology, Weight,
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

/// Time stands still, so nothing is put right by a timer.
#[derive(Default)]
struct Kicks([AtomicBool; 3]);

impl Machine for Kicks {
    type Lock<T> = Mutex<T>;

    fn now(&self) -> Nanos {
        Nanos::ZERO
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
    loom::model(move || {
        let tasks = vec![TaskSpec::new(Weight::NORMAL); 3];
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
