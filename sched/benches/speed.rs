//! Takes one measurement, and prints it in nanoseconds. `cargo xtask bench sched` takes them in turn.

use std::cell::{Cell, RefCell};
use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axsched::{BaseScheduler, CFSTask, CFScheduler};
use lagvisor_sched::*;

const SLICE: Nanos = Nanos::millis(3);

fn main() {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let [what, size] = &words[..] else { return eprintln!("give queue, axsched or wake, and a number") };
    let size = size.parse().expect("a number");
    println!(
        "{:.2}",
        match what.as_str() {
            "queue" => queue(size),
            "axsched" => axsched(size),
            _ => wake(size),
        }
    );
}

/// Eleven nice levels, so that tasks do not simply go to the back of the line.
fn nice(task: usize) -> i32 {
    (task * 7 % 11) as i32 - 5
}

/// The median time of an operation over batches, of which `batch` does and times one.
fn median(operations: usize, mut batch: impl FnMut() -> Duration) -> f64 {
    let mut times: Vec<_> = (0..400_000 / operations).map(|_| batch()).collect();
    times.sort();
    times[times.len() / 2].as_nanos() as f64 / operations as f64
}

fn steady(tasks: usize, mut turn: impl FnMut()) -> f64 {
    (0..10 * tasks).for_each(|_| turn());
    median(1000, || {
        let start = Instant::now();
        (0..1000).for_each(|_| turn());
        start.elapsed()
    })
}

/// Charge, requeue and pick.
fn queue(tasks: usize) -> f64 {
    let mut queue = RunQueue::new(&Policy::LAGVISOR, SLICE);
    for task in 0..tasks {
        let weight = Weight::from_nice(nice(task)).expect("a nice level");
        let slot = queue.add(Entity::new(TaskId::from_index(task), weight, SLICE));
        queue.wake(slot);
    }
    steady(tasks, || {
        queue.charge(black_box(SLICE));
        black_box(queue.pick());
    })
}

/// The same for the peer.
fn axsched(tasks: usize) -> f64 {
    let mut queue = CFScheduler::new();
    for task in 0..tasks {
        let entity = Arc::new(CFSTask::new(task));
        queue.set_priority(&entity, nice(task) as isize);
        queue.add_task(entity);
    }
    steady(tasks, || {
        let runner = queue.pick_next_task().expect("a task");
        black_box(queue.task_tick(&runner));
        queue.put_prev_task(runner, false);
    })
}

#[derive(Default)]
struct Still(Cell<Nanos>);

impl Machine for Still {
    type Lock<T> = RefCell<T>;

    fn now(&self) -> Nanos {
        self.0.get()
    }

    fn kick(&self, _: CpuId, _: CpuId) {}
}

/// A whole `wake`, with its search, claim, move and enqueue, on 4x32x2 CPUs of which `busy` run hogs.
fn wake(busy: usize) -> f64 {
    const SLEEPERS: usize = 32;
    let (topology, specs) =
        (Topology::regular(4, 32, 2), vec![TaskSpec::new(Weight::NORMAL); SLEEPERS + busy]);
    let sched = Scheduler::new(Still::default(), &topology, &Policy::LAGVISOR, &specs, &[]);
    let wake = |task| sched.wake(CpuId(0), TaskId::from_index(task), None);
    // A sleeper runs if it can, and goes back to sleep.
    let settle = || {
        let mut awake = SLEEPERS;
        while awake > 0 {
            for cpu in topology.cpus() {
                if sched.schedule(cpu, Request::Continue).task.is_some_and(|task| task.index() < SLEEPERS) {
                    _ = sched.schedule(cpu, Request::Sleep);
                    awake -= 1;
                }
            }
            sched.machine().0.update(|now| now + SLICE);
        }
    };
    // The hogs come second, and so take the CPUs that the sleepers last had.
    (0..SLEEPERS).for_each(wake);
    settle();
    (SLEEPERS..SLEEPERS + busy).for_each(wake);
    median(SLEEPERS * 32, || {
        let round = |_| {
            let start = Instant::now();
            (0..SLEEPERS).for_each(wake);
            let time = start.elapsed();
            settle();
            time
        };
        (0..32).map(round).sum()
    })
}
