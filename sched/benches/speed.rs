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
    let [what, size] = &words[..] else {
        return eprintln!("give queue, axsched, place or wake, and a number");
    };
    let size = size.parse().expect("a number");
    println!(
        "{:.2}",
        match what.as_str() {
            "queue" => queue(size),
            "axsched" => axsched(size),
            "place" => wake(size, placements),
            _ => wake(size, whole_wakes),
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
struct Still {
    now: Cell<Nanos>,
    /// Whether to note when the next wakee's CPU is known, and when that was.
    watches: Cell<bool>,
    placed: Cell<Option<Instant>>,
}

impl Machine for Still {
    type Lock<T> = RefCell<T>;

    fn now(&self) -> Nanos {
        self.now.get()
    }

    fn kick(&self, _: CpuId, _: CpuId) {}

    fn record(&self, _: Nanos, _: CpuId, event: Event) {
        if matches!(event, Event::Depart { .. } | Event::Wake { .. }) && self.watches.take() {
            self.placed.set(Some(Instant::now()));
        }
    }
}

const SLEEPERS: usize = 32;

/// Wakes each sleeper: the placement, the move, the enqueue and the verdict on preemption.
fn whole_wakes(sched: &Scheduler<Still>) -> Duration {
    let start = Instant::now();
    (0..SLEEPERS).for_each(|task| _ = sched.wake(CpuId(0), TaskId::from_index(task), None));
    start.elapsed()
}

/// The same, but counts only until its CPU is chosen and claimed. One reading of the clock counts too.
fn placements(sched: &Scheduler<Still>) -> Duration {
    let place = |task| {
        sched.machine().watches.set(true);
        let start = Instant::now();
        sched.wake(CpuId(0), TaskId::from_index(task), None);
        sched.machine().placed.take().expect("a wakee is placed") - start
    };
    (0..SLEEPERS).map(place).sum()
}

/// What `measure` gives for one sleeper, on 4x32x2 CPUs of which `busy` run hogs.
fn wake(busy: usize, measure: fn(&Scheduler<Still>) -> Duration) -> f64 {
    let (topology, specs) =
        (Topology::regular(4, 32, 2), vec![TaskSpec::new(Weight::NORMAL); SLEEPERS + busy]);
    let sched = Scheduler::new(Still::default(), &topology, &Policy::LAGVISOR, &specs, &[]);
    let wake = |task| _ = sched.wake(CpuId(0), TaskId::from_index(task), None);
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
            sched.machine().now.update(|now| now + SLICE);
        }
    };
    // The hogs come second, and so take the CPUs that the sleepers last had.
    (0..SLEEPERS).for_each(wake);
    settle();
    (SLEEPERS..SLEEPERS + busy).for_each(wake);
    median(SLEEPERS * 32, || {
        let round = |_| {
            let time = measure(&sched);
            settle();
            time
        };
        (0..32).map(round).sum()
    })
}
