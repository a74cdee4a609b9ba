//! One runqueue, against a plain scan of its tasks and against the theory.

use lagvisor_sched::{Entity, Lag, Nanos, Policy, RunQueue, Slot, TaskId, Weight};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const LONGEST: Nanos = Nanos::millis(30);

#[derive(Clone, Debug)]
enum Operation {
    /// For this many 256ths of what is left of the slice.
    Run(u64),
    Wake(usize),
    Sleep(usize),
    Yield,
    Reweight(usize, u32),
    /// Out of the queue and back in, as by two migrations.
    Travel(usize),
}

fn weight() -> impl Strategy<Value = u32> {
    prop_oneof![Just(1024), 1..=Weight::LIMIT, 2..2000u32]
}

fn tasks(most: usize) -> impl Strategy<Value = Vec<(u32, u64)>> {
    prop::collection::vec((weight(), prop_oneof![Just(3000), 10..30_000u64]), 1..most)
}

fn operation() -> impl Strategy<Value = Operation> {
    let task = || 0..1000usize;
    prop_oneof![
        4 => (1..=256u64).prop_map(Operation::Run),
        2 => Just(Operation::Run(256)),
        2 => task().prop_map(Operation::Wake),
        2 => task().prop_map(Operation::Sleep),
        1 => Just(Operation::Yield),
        1 => (task(), weight()).prop_map(|(task, weight)| Operation::Reweight(task, weight)),
        1 => task().prop_map(Operation::Travel),
    ]
}

/// A queue of runnable tasks, each a weight and a slice in microseconds.
fn queue_of(policy: &Policy, tasks: &[(u32, u64)]) -> (RunQueue, Vec<Slot>) {
    let mut queue = RunQueue::new(policy, LONGEST);
    let entity = |(id, &(weight, slice))| {
        Entity::new(TaskId::from_index(id), Weight::new(weight), Nanos::micros(slice))
    };
    let slots: Vec<_> = tasks.iter().enumerate().map(|task| queue.add(entity(task))).collect();
    slots.iter().for_each(|&slot| queue.wake(slot));
    (queue, slots)
}

/// Gives the next task a whole slice, and returns it.
fn run_slice(queue: &mut RunQueue) -> (TaskId, Nanos) {
    let (task, slice) = queue.pick().map(|next| (next.task(), next.slice_left())).unwrap();
    queue.charge(slice);
    (task, slice)
}

/// Holds a pick of EEVDF against a scan: the winner is eligible, and nobody who is owed has an earlier deadline.
fn assert_earliest_eligible(queue: &RunQueue, slots: &[Slot], runnable: &[bool]) {
    let Some(winner) = queue.runner() else { return assert!(!runnable.contains(&true)) };
    let rivals =
        || slots.iter().zip(runnable).filter(|(_, runnable)| **runnable).map(|(&slot, _)| queue.entity(slot));
    let is_owed = |task: &&Entity| queue.lag(task.slot()) > Lag(0);
    assert!(queue.lag(winner.slot()) >= Lag(-1), "{winner:?} is not eligible");
    let earlier = rivals().filter(is_owed).find(|rival| rival.deadline().is_before(winner.deadline()));
    assert!(earlier.is_none(), "{earlier:?} should have beaten {winner:?}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// Enough tasks for a tree of three levels.
    #[test]
    fn any_operations_keep_the_invariants_and_picks_agree_with_a_scan(
        policy in prop::sample::select(vec!["lagvisor", "lagvisor", "eevdf-6.6", "cfs", "sticky-rr"]),
        tasks in prop_oneof![3 => tasks(8), 1 => tasks(300)],
        operations in prop::collection::vec(operation(), 1..400),
    ) {
        let (mut queue, mut slots) = queue_of(&Policy::named(policy).unwrap(), &tasks);
        let (count, mut runnable) = (slots.len(), vec![true; slots.len()]);
        for operation in operations {
            match operation {
                Operation::Run(part) => {
                    let left = queue.pick().map_or(Nanos::ZERO, Entity::slice_left);
                    if policy == "lagvisor" {
                        assert_earliest_eligible(&queue, &slots, &runnable);
                    }
                    queue.charge(left * part / 256);
                }
                Operation::Wake(task) => {
                    queue.wake(slots[task % count]);
                    runnable[task % count] = true;
                }
                Operation::Sleep(task) => {
                    queue.sleep(slots[task % count]);
                    runnable[task % count] = false;
                }
                Operation::Yield => queue.yield_turn(),
                Operation::Reweight(task, weight) => queue.reweight(slots[task % count], Weight::new(weight)),
                Operation::Travel(task) => {
                    let entity = queue.remove(slots[task % count]).unwrap();
                    slots[task % count] = queue.add(entity);
                }
            }
            queue.check_invariants();
            prop_assert_eq!(queue.runnable(), runnable.iter().filter(|&&it| it).count());
        }
    }

    /// Stoica and Abdel-Wahab's theorem, with lag worked out from the service alone.
    #[test]
    fn lag_stays_between_a_tasks_own_slice_and_the_longest(tasks in tasks(12)) {
        let (mut queue, slots) = queue_of(&Policy::LAGVISOR, &tasks);
        let total: f64 = tasks.iter().map(|&(weight, _)| f64::from(weight)).sum();
        let longest = tasks.iter().map(|&(_, slice)| slice as f64 * 1e3).fold(0.0, f64::max);
        let (mut service, mut now) = (vec![0.0; tasks.len()], 0.0);
        for _ in 0..500 {
            let (task, slice) = run_slice(&mut queue);
            service[task.index()] += slice.0 as f64;
            now += slice.0 as f64;
            for (index, &(weight, slice)) in tasks.iter().enumerate() {
                let lag = now * f64::from(weight) / total - service[index];
                prop_assert!(-(slice as f64) * 1e3 - 1.0 <= lag && lag <= longest + 1.0, "task {index} lags by {lag}");
                prop_assert!((lag - queue.lag(slots[index]).0 as f64).abs() <= 1.0);
            }
        }
    }
}

#[test]
fn three_equal_tasks_are_even_after_three_slices() {
    let (mut queue, slots) = queue_of(&Policy::LAGVISOR, &[(1024, 30_000); 3]);
    for lags in [[-20, 10, 10], [-10, -10, 20], [0, 0, 0]] {
        run_slice(&mut queue);
        assert!(slots.iter().map(|&slot| queue.lag(slot)).eq(lags.map(|millis| Lag(millis * 1_000_000))));
    }
}

#[test]
fn a_weight_changed_and_changed_back_leaves_lag_and_virtual_time_as_they_were() {
    let (mut queue, slots) = queue_of(&Policy::LAGVISOR, &[(1024, 3000); 3]);
    run_slice(&mut queue);
    let (lag, now) = (queue.lag(slots[2]), queue.virtual_time());
    assert_eq!(lag, Lag(1_000_000));
    for weight in [2, 1024] {
        queue.reweight(slots[2], Weight::new(weight));
        assert_eq!((queue.lag(slots[2]), queue.virtual_time().nanos_since(now)), (lag, 0));
    }
}

#[test]
fn weight_2_running_for_209_days_changes_no_decision() {
    let decisions = |days: u64| {
        let (mut queue, slots) = queue_of(&Policy::LAGVISOR, &[(2, 3000), (3, 1000), (7, 3000)]);
        slots[1..].iter().for_each(|&slot| queue.sleep(slot));
        queue.pick();
        queue.charge(Nanos::secs(days * 86_400));
        slots[1..].iter().for_each(|&slot| queue.wake(slot));
        queue.yield_turn();
        let picks: Vec<_> = (0..1000).map(|_| run_slice(&mut queue)).collect();
        queue.check_invariants();
        picks
    };
    assert_eq!(decisions(209), decisions(0));
}

#[test]
fn a_yielders_deadline_never_runs_more_than_a_slice_ahead() {
    let (mut queue, slots) = queue_of(&Policy::LAGVISOR, &[(1024, 3000); 2]);
    for _ in 0..10_000 {
        if queue.pick().unwrap().task() == TaskId(0) {
            queue.charge(Nanos::micros(1));
            queue.yield_turn();
        } else {
            queue.charge(Nanos::millis(3));
        }
        let yielder = queue.entity(slots[0]);
        assert!(yielder.deadline().nanos_since(yielder.vruntime()) <= 3_000_000);
        assert!(queue.lag(slots[0]) > Lag(-3_000_000));
    }
    let turns = (0..1000).filter(|_| run_slice(&mut queue).0 == TaskId(0)).count();
    assert!((499..=501).contains(&turns), "{turns}");
}

#[test]
fn a_debt_is_repaid_in_sleep_by_others_running_and_not_by_a_visit_to_an_idle_cpu() {
    let (mut queue, slots) = queue_of(&Policy::LAGVISOR, &[(1024, 3000); 2]);
    run_slice(&mut queue);
    queue.sleep(slots[0]);
    queue.pick();
    queue.charge(Nanos::millis(1));
    assert_eq!(queue.lag(slots[0]), Lag(-1_000_000));

    queue.wake(slots[0]);
    let mut idle = RunQueue::new(&Policy::LAGVISOR, LONGEST);
    let debtor = idle.add(queue.remove(slots[0]).unwrap());
    run_slice(&mut idle);
    let newcomer = idle.add(Entity::new(TaskId(2), Weight::NORMAL, LONGEST));
    idle.wake(newcomer);
    assert_eq!([debtor, newcomer].map(|slot| idle.lag(slot)), [Lag(-1_000_000), Lag(1_000_000)]);
}

#[test]
fn a_slot_is_freed_only_once() {
    let (mut queue, slots) = queue_of(&Policy::LAGVISOR, &[(1024, 3000); 2]);
    let entity = queue.remove(slots[0]).unwrap();
    assert!(queue.remove(slots[0]).is_none());
    queue.wake(slots[0]);
    assert_eq!(queue.runnable(), 1);
    assert_ne!(queue.add(entity.clone()), queue.add(entity));
    queue.check_invariants();
}

/// Light tasks stay far back in line, one here and one there, and so leave many nodes of the tree nearly empty.
#[test]
fn a_queue_with_room_reserved_never_allocates() {
    const TASKS: usize = 2000;
    let mut queue = RunQueue::new(&Policy::LAGVISOR, LONGEST);
    queue.reserve(TASKS);
    let mut slots = Vec::with_capacity(TASKS);
    let allocations = allocation_counter::measure(|| {
        for id in 0..TASKS {
            // Each round fills some nodes at the back of the line, and then leaves one task in them.
            let first = slots.len();
            for index in 0..(TASKS - first).min(70) {
                let slice = Nanos::micros((10 + 70 * id + index) as u64);
                slots.push(queue.add(Entity::new(TaskId::from_index(id), Weight::NORMAL, slice)));
                queue.wake(slots[first + index]);
            }
            slots.drain(first + 1..).for_each(|slot| _ = queue.remove(slot));
        }
    });
    assert_eq!((allocations.count_total, queue.waiters().count()), (0, TASKS));
    queue.check_invariants();
}
