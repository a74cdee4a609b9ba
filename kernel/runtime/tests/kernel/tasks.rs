//! What a task can ask of its kernel.

use lagvisor_abi::Entry;
use lagvisor_runtime::Task;
use lagvisor_sched::{CpuId, CpuSet, Event, Nanos, TaskId, Weight};

use crate::machine::{Machine, plan};

const fn us(micros: u64) -> Nanos {
    Nanos::micros(micros)
}

impl Machine {
    fn start<F: Future<Output = ()> + Send + 'static>(&self, task: u32, program: impl FnOnce(Task) -> F) {
        self.kernel.spawn(TaskId(task), Nanos::ZERO, |task| {
            let program = program(task.clone());
            async move {
                // This uses up the wake-up that started it, which would end its first wait.
                task.park(Nanos::ZERO).await;
                program.await;
            }
        });
    }
}

#[test]
fn a_task_starts_runs_sleeps_and_ends_on_time() {
    let mut machine = Machine::new(&plan(1, 1));
    machine.kernel.spawn(TaskId(0), us(100), async |task| {
        task.run(us(20)).await;
        task.sleep(us(3)).await;
    });
    assert_eq!(machine.kernel.unfinished(), 1);
    machine.run();
    assert_eq!(machine.end_times(), [123]);
    assert!(machine.kernel.unfinished() == 0 && machine.kernel.is_at_rest());
}

#[test]
fn run_counts_only_the_tasks_own_cpu_time() {
    for (cpus, last_end) in [(1, 20_000), (2, 10_000)] {
        let mut machine = Machine::new(&plan(cpus, 2));
        (0..2).for_each(|task| machine.start(task, async |task| task.run(us(10_000)).await));
        machine.run();
        assert_eq!(machine.end_times().into_iter().max(), Some(last_end));
    }
}

#[test]
fn sleepers_wake_in_the_order_of_their_times() {
    let (times, mut machine) = ([70, 10, 500, 10, 30], Machine::new(&plan(1, 5)));
    for (task, time) in (0..).zip(times) {
        machine.start(task, async move |task| task.sleep_until(us(time)).await);
    }
    machine.run();
    assert_eq!(machine.end_times(), times);
}

#[test]
fn a_switch_a_move_and_a_charge_are_paid_for() {
    let mut plan = plan(2, 1);
    (plan.costs.switch, plan.costs.cold_core) = (us(1), us(20));
    let mut machine = Machine::new(&plan);
    machine.start(0, async |task| {
        task.charge(us(300));
        task.pause().await;
        let other = CpuId(1 - task.cpu().0);
        task.set_cpus(&CpuSet::from_iter([other])).unwrap();
        task.pause().await;
        assert_eq!(task.cpu(), other);
    });
    machine.run();
    assert_eq!(machine.end_times(), [1 + 300 + 1 + 20]);
}

#[test]
fn a_mask_with_no_cpu_of_the_machine_is_refused() {
    let mut machine = Machine::new(&plan(2, 1));
    machine.start(0, async |task| {
        assert!(task.set_cpus(&CpuSet::default()).is_err());
        assert!(task.set_cpus(&CpuSet::from_iter([CpuId(2)])).is_err());
    });
    machine.run();
    assert_eq!(machine.end_times(), [0]);
}

#[test]
fn a_wake_up_before_a_park_is_not_lost_and_ends_only_one() {
    let mut machine = Machine::new(&plan(2, 2));
    machine.start(0, async |task| {
        task.run(us(50)).await;
        task.park(us(1000)).await;
        assert_eq!(task.now(), us(50));
        task.park(us(2000)).await;
    });
    machine.start(1, async |task| {
        task.run(us(10)).await;
        task.wake(TaskId(0));
    });
    machine.run();
    assert_eq!(machine.end_times(), [2000, 10]);
}

#[test]
fn a_park_that_is_woken_early_leaves_no_timer_behind() {
    let mut machine = Machine::new(&plan(2, 2));
    machine.start(0, async |task| {
        task.park(us(100)).await;
        task.park(us(900)).await;
    });
    machine.start(1, async |task| {
        task.run(us(10)).await;
        task.wake(TaskId(0));
    });
    machine.run();
    assert_eq!(machine.end_times(), [900, 10]);
}

#[test]
fn a_kernel_rests_until_an_interrupt_wakes_a_task() {
    let mut machine = Machine::new(&plan(2, 1));
    machine.start(0, async |task| task.park(Nanos::MAX).await);
    machine.run();
    assert!(machine.kernel.is_at_rest() && machine.kernel.unfinished() == 1);
    machine.interrupt(TaskId(0));
    assert!(!machine.kernel.is_at_rest());
    machine.run();
    assert_eq!(machine.kernel.unfinished(), 0);
}

#[test]
fn a_spin_ends_at_a_wake_up_from_another_cpu_or_with_its_budget() {
    let mut machine = Machine::new(&plan(2, 2));
    machine.start(0, async |task| {
        assert!(task.spin(us(1000)).await);
        assert!(!task.spin(us(200)).await);
    });
    machine.start(1, async |task| {
        task.run(us(30)).await;
        task.wake(TaskId(0));
    });
    machine.run();
    assert_eq!(machine.end_times(), [230, 30]);
}

#[test]
fn a_poll_keeps_the_cpu_only_while_no_other_task_wants_it() {
    for (other_start, slept) in [(900, false), (20, true)] {
        let mut machine = Machine::new(&plan(1, 2));
        machine.start(0, async move |task| assert_eq!(task.poll_then_park(us(200), us(100)).await, slept));
        machine.kernel.spawn(TaskId(1), us(other_start), async |task| task.run(us(5)).await);
        machine.run();
        assert_eq!(machine.end_times(), [100, other_start + 5]);
    }
}

#[test]
fn a_hand_off_runs_the_other_task_in_this_ones_turn() {
    let mut machine = Machine::new(&plan(1, 2));
    machine.start(0, async |task| {
        assert!(task.yield_to(TaskId(1)).await);
        assert!(!task.yield_to(TaskId(1)).await, "that task has ended");
    });
    machine.start(1, async |task| task.run(us(40)).await);
    machine.run();
    assert_eq!(machine.end_times(), [40, 40]);
    let is_loan = |entry| {
        matches!(entry, Entry::Sched(Event::Switch { next: Some(TaskId(1)), donor: Some(TaskId(0)), .. }))
    };
    assert!(machine.records().iter().any(|record| is_loan(record.entry)));
}

#[test]
fn a_task_that_sets_its_weight_gets_that_share() {
    let mut machine = Machine::new(&plan(1, 2));
    machine.start(0, async |task| {
        task.set_weight(Weight::new(3072));
        task.run(us(300_000)).await;
    });
    machine.start(1, async |task| task.run(us(300_000)).await);
    machine.run();
    let ends = machine.end_times();
    assert!(ends[0].abs_diff(400_000) <= 6000 && ends[1] == 600_000, "{ends:?}");
}

#[test]
fn a_call_goes_to_the_platform_and_brings_its_answer_back() {
    let mut machine = Machine::new(&plan(1, 1));
    machine.start(0, async |task| assert_eq!(task.call([1, 2, 3, 4]).await, Some([4, 3, 2, 1])));
    machine.run();
    assert_eq!(machine.kernel.unfinished(), 0);
}
