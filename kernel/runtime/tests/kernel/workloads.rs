//! Threads that follow steps, and the objects at which they wait for each other.

use lagvisor_abi::Step::{self, *};
use lagvisor_abi::{BarrierId, ConditionId, Entry, MutexId, Overrun, Program, Role, SemaphoreId, Span};
use lagvisor_runtime::Workload;
use lagvisor_sched::Nanos;

use crate::machine::{Machine, plan};

const A: MutexId = MutexId(0);
const B: MutexId = MutexId(1);

fn us(micros: u64) -> Span {
    Span { min: Nanos::micros(micros), max: Nanos::micros(micros) }
}

/// Runs one pass of each program, on a CPU of its own.
fn run(programs: &[&[Step]]) -> Machine {
    let mut plan = plan(programs.len(), programs.len());
    for (program, steps) in (0..).zip(programs) {
        plan.programs.push(Program { steps: steps.to_vec(), setup: 0 });
        plan.tasks[program as usize].role = Role::Thread { program, start: Nanos::ZERO, repeat: Some(1) };
    }
    let mut machine = Machine::new(&plan);
    Workload::spawn(&machine.kernel, &plan, |_| ());
    machine.run();
    machine
}

#[test]
fn a_mutex_admits_one_thread_at_a_time_asleep_or_spinning() {
    for take in [Lock(A), Spinlock(A)] {
        let steps = [take, Run(us(100)), Unlock(A)];
        let mut ends = run(&[&steps, &steps, &steps]).end_times();
        ends.sort();
        assert_eq!(ends, [100, 200, 300]);
    }
}

#[test]
fn a_semaphore_counts_its_posts() {
    let semaphore = SemaphoreId(0);
    let poster = [Run(us(10)), Post(semaphore, 2), Run(us(10)), Post(semaphore, 1)];
    let taker = [Wait(semaphore), Spin(semaphore), Run(us(1)), Wait(semaphore), Run(us(5))];
    assert_eq!(run(&[&poster, &taker]).end_times(), [20, 25]);
}

#[test]
fn a_barrier_holds_every_thread_until_the_last_comes_and_can_be_used_again() {
    let steps =
        |first, second| [Run(us(first)), Barrier(BarrierId(0)), Run(us(second)), Barrier(BarrierId(0))];
    assert_eq!(run(&[&steps(10, 1), &steps(70, 2), &steps(30, 9)]).end_times(), [79, 79, 79]);
}

#[test]
fn a_signal_wakes_the_longest_waiter_and_a_broadcast_the_rest() {
    let condition = ConditionId(0);
    let waiter = |after| [Run(us(after)), Lock(A), Await(condition, Some(A)), Unlock(A)];
    let signaller = [Run(us(50)), Signal(condition), Run(us(50)), Broadcast(condition)];
    assert_eq!(run(&[&waiter(2), &waiter(1), &waiter(3), &signaller]).end_times(), [100, 50, 100, 100]);
}

#[test]
fn threads_that_hold_each_others_mutex_are_a_deadlock() {
    let steps = |first, second| [Lock(first), Run(us(10)), Lock(second), Unlock(second), Unlock(first)];
    assert!(!run(&[&steps(A, B), &steps(A, B)]).kernel.is_deadlocked());
    let machine = run(&[&steps(A, B), &steps(B, A)]);
    let in_ring = machine.records().into_iter().filter(|it| matches!(it.entry, Entry::Deadlocked(Some(_))));
    assert!(machine.kernel.is_deadlocked() && in_ring.count() == 2);
}

#[test]
fn blocks_repeat_for_a_count_or_for_a_time() {
    let counted = [Repeat(3), Run(us(10)), Repeat(2), Sleep(us(100)), End, End];
    let timed = [For(Nanos::micros(250)), Sleep(us(100)), End];
    assert_eq!(run(&[&counted, &timed]).end_times(), [630, 250]);
}

#[test]
fn a_late_thread_restarts_its_timer_or_catches_up() {
    let steps = |overrun| [Run(us(250)), Repeat(3), Timer(Nanos::micros(100), None, overrun), End];
    let every = [Run(us(250)), Every(us(100))];
    assert_eq!(
        run(&[&steps(Overrun::Restart), &steps(Overrun::CatchUp), &every]).end_times(),
        [450, 300, 300]
    );
}
