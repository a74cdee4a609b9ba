//! A whole machine's scheduler: its invariants under any calls, its stated results, its quotas, and its allocations.

#![cfg(not(loom))]

mod toy;

use lagvisor_sched::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use toy::{Host, cpus, in_group, quota, spec};

const CPUS: u16 = 4;
const CAPACITY: u32 = 12;
const CPU: CpuId = CpuId(0);

#[derive(Clone, Debug)]
enum Call {
    Pass(Nanos),
    Wake(TaskId),
    Ask(usize, Request),
    Add(TaskSpec),
    Remove(TaskId),
    SetWeight(TaskId, u32),
    SetSlice(TaskId, Option<Nanos>),
    SetCpus(TaskId, CpuSet),
    SetGroup(TaskId, Option<GroupId>),
}

fn call() -> impl Strategy<Value = Call> {
    // The last id is past the capacity.
    let task = || (0..=CAPACITY).prop_map(TaskId);
    let weight = || prop_oneof![Just(1024), 1..=Weight::LIMIT];
    let slice = || prop::option::of((10..20_000u64).prop_map(Nanos::micros));
    let mask = || prop_oneof![Just(0b1111), 1..16u64].prop_map(cpus);
    let group = || prop::option::of((0..5u16).prop_map(GroupId));
    let request = prop_oneof![
        4 => Just(Request::Sleep),
        1 => Just(Request::Poll),
        1 => Just(Request::Yield),
        4 => task().prop_map(Request::HandOff),
        1 => Just(Request::HandBack),
        1 => Just(Request::Exit),
    ];
    let priority = || (1..=3u8).prop_map(|priority| Priority::try_from(priority).unwrap());
    let class = prop_oneof![
        12 => Just(Class::Normal),
        1 => Just(Class::Batch),
        1 => Just(Class::Idle),
        1 => priority().prop_map(Class::Fifo),
        1 => priority().prop_map(Class::RoundRobin),
    ];
    let new_task =
        (weight(), slice(), mask(), group(), class).prop_map(|(weight, slice, mask, group, class)| {
            let mut spec = spec(weight);
            (spec.slice, spec.cpus, spec.group, spec.class) = (slice, Some(mask), group, class);
            spec
        });
    prop_oneof![
        6 => prop_oneof![0..200u64, 0..30_000u64].prop_map(|micros| Call::Pass(Nanos::micros(micros))),
        10 => task().prop_map(Call::Wake),
        6 => (0..usize::from(CPUS), request).prop_map(|(cpu, request)| Call::Ask(cpu, request)),
        4 => new_task.prop_map(Call::Add),
        1 => task().prop_map(Call::Remove),
        1 => (task(), weight()).prop_map(|(task, weight)| Call::SetWeight(task, weight)),
        1 => (task(), slice()).prop_map(|(task, slice)| Call::SetSlice(task, slice)),
        1 => (task(), mask()).prop_map(|(task, mask)| Call::SetCpus(task, mask)),
        1 => (task(), group()).prop_map(|(task, group)| Call::SetGroup(task, group)),
    ]
}

/// Makes a call, and leaves its kicks unanswered so that the next call finds it half done. Returns how often the
/// scheduler allocated while waking and picking.
fn perform(host: &mut Host, call: &Call) -> u64 {
    let allocations = allocation_counter::measure(|| match *call {
        Call::Pass(time) => host.run_for(time),
        Call::Wake(task) => _ = host.sched.wake(CPU, task, host.cpus[0].0),
        Call::Ask(cpu, request) => host.schedule(cpu, request),
        _ => {}
    });
    let sched = &host.sched;
    match *call {
        Call::Add(ref spec) => _ = sched.add_task(spec),
        Call::Remove(task) => _ = sched.remove_task(CPU, task),
        Call::SetWeight(task, weight) => _ = sched.set_weight(CPU, task, Weight::new(weight)),
        Call::SetSlice(task, slice) => _ = sched.set_slice(CPU, task, slice),
        Call::SetCpus(task, ref mask) => _ = sched.set_cpus(CPU, task, mask),
        Call::SetGroup(task, group) => _ = sched.set_group(CPU, task, group),
        _ => {}
    }
    allocations.count_total
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_calls_keep_the_invariants_and_with_room_reserved_never_allocate(
        policy in prop_oneof![2 => Just(0), 1 => 0..Policy::ALL.len()],
        is_unequal in prop::bool::weighted(0.3),
        calls in prop::collection::vec(call(), 1..400),
    ) {
        let plain = |shares| GroupSpec::new(Weight::new(shares));
        let mut groups = [plain(2), plain(1024), quota(Nanos::millis(20)), quota(Nanos::millis(8)), plain(100)];
        (groups[3].parent, groups[4].parent) = (Some(GroupId(2)), Some(GroupId(3)));
        let (mut topology, mut policy) = (Topology::regular(1, CPUS, 1), Policy::ALL[policy]);
        if is_unequal {
            topology = Topology::regular(1, CPUS / 2, 2);
            topology.set_speed(CpuId(0), Speed(500_000));
            topology.set_smt_speed(Speed(700_000));
        }
        (policy.config.rt_runtime, policy.config.rt_period) = (Nanos::millis(15), Nanos::millis(20));
        let mut host = Host::on(&topology, &policy, CAPACITY as usize, &groups);
        host.sched.reserve();
        for call in &calls {
            // The models of Linux keep state, which is allocated when it is first used.
            let allocations = perform(&mut host, call);
            prop_assert!(allocations == 0 || policy.scales_slice, "{} allocations in {:?}", allocations, call);
            host.sched.check_invariants();
            let on_cpus: Vec<_> = host.cpus.iter().filter_map(|cpu| cpu.0).collect();
            prop_assert!((1..on_cpus.len()).all(|index| !on_cpus[..index].contains(&on_cpus[index])));
        }
    }
}

#[test]
fn nine_hogs_on_four_cpus_stop_allocating_by_themselves() {
    let mut host = Host::new(&Policy::LAGVISOR, 4, 9, &[]);
    (0..9).for_each(|_| _ = host.start(&spec(1024)));
    host.run_for(Nanos::secs(2));
    assert_eq!(allocation_counter::measure(|| host.run_for(Nanos::secs(20))).count_total, 0);
    assert!(host.ran.iter().all(|ran| ran.0.abs_diff(22_000_000_000 * 4 / 9) < 50_000_000), "{:?}", host.ran);
}

#[test]
fn wake_says_what_it_found() {
    let mut host = Host::new(&Policy::LAGVISOR, 1, 2, &[]);
    let task = host.sched.add_task(&spec(1024)).unwrap();
    assert_eq!([host.wake(task), host.wake(task)], [Wakeup::Woken, Wakeup::AlreadyAwake]);
    host.ask(0, Request::Exit);
    assert_eq!(
        [host.wake(task), host.wake(TaskId(1)), host.wake(TaskId(99))],
        [Wakeup::Exited, Wakeup::NoSuchTask, Wakeup::NoSuchTask]
    );
    assert_eq!(host.cpus[0].0, None);
}

#[test]
fn what_does_not_exist_is_refused() {
    let sched = Host::new(&Policy::LAGVISOR, 2, 1, &[]).sched;
    let mut elsewhere = spec(1024);
    elsewhere.cpus = Some(cpus(0b1100));
    assert_eq!(sched.add_task(&elsewhere), Err(Error::NoSuchCpu(CpuId(2))));
    assert_eq!(sched.add_task(&in_group(0)), Err(Error::NoSuchGroup(GroupId(0))));
    let task = sched.add_task(&spec(1024)).unwrap();
    assert_eq!(sched.add_task(&spec(1024)), Err(Error::Full));
    assert_eq!(sched.set_cpus(CPU, task, &cpus(0)), Err(Error::NoCpus));
    assert_eq!(sched.set_cpus(CPU, task, &cpus(0b101)), Err(Error::NoSuchCpu(CpuId(2))));
    assert_eq!(sched.remove_task(CPU, task), Ok(Removal::Done));
    assert_eq!(sched.remove_task(CPU, task), Err(Error::NoSuchTask(task)));
    assert_eq!(sched.set_weight(CPU, task, Weight::NORMAL), Err(Error::NoSuchTask(task)));
    sched.check_invariants();
}

#[test]
fn a_running_task_is_removed_at_its_cpus_next_decision_and_its_id_is_then_free() {
    let mut host = Host::new(&Policy::LAGVISOR, 1, 2, &[]);
    let [running, waiting] = [(); 2].map(|()| host.start(&spec(1024)));
    assert_eq!(host.sched.remove_task(CPU, running), Ok(Removal::Pending(CPU)));
    assert_eq!(host.sched.add_task(&spec(1024)), Err(Error::Full));
    host.answer_kicks();
    assert_eq!((host.cpus[0].0, host.sched.add_task(&spec(1024))), (Some(waiting), Ok(running)));
}

#[test]
fn a_new_slice_and_a_new_group_take_effect() {
    let mut host = Host::new(&Policy::LAGVISOR, 1, 2, &[GroupSpec::new(Weight::new(3072))]);
    let tasks = [(); 2].map(|()| host.start(&spec(1024)));
    for task in tasks {
        host.sched.set_slice(CPU, task, Some(Nanos::micros(500))).unwrap();
    }
    host.run_for(Nanos::secs(1));
    assert!(host.sched.machine().switches.get().abs_diff(2000) < 10);
    host.sched.set_group(CPU, tasks[0], Some(GroupId(0))).unwrap();
    host.run_for(Nanos::secs(1));
    assert!(host.ran[0].0.abs_diff(1_250_000_000) < 1_000_000, "{:?}", host.ran);
}

/// The hog's deadline is earlier than the light task's, so the pick that the light task's urgency causes goes to the hog.
#[test]
fn a_preemption_that_is_put_off_on_the_calling_cpu_needs_only_its_timer() {
    let mut host = Host::new(&Policy::LAGVISOR, 1, 2, &[]);
    let wakee = host.start(&spec(1024));
    host.ask(0, Request::Sleep);
    let hog = host.start(&spec(1024));
    let decisions = host.sched.machine().decisions.get();
    host.wake(wakee);
    assert_eq!((host.sched.machine().decisions.get(), host.cpus[0].0), (decisions, Some(hog)));
    host.run_for(Policy::LAGVISOR.config.min_turn);
    assert_eq!(host.cpus[0].0, Some(wakee));
}

#[test]
fn a_wakee_that_loses_the_pick_does_not_preempt_again() {
    let mut host = Host::new(&Policy::LAGVISOR, 1, 4, &[]);
    (0..3).for_each(|_| _ = host.start(&spec(1024)));
    let mut light = spec(3);
    light.slice = Some(Nanos::micros(200));
    host.start(&light);
    host.run_for(Nanos::millis(30));
    assert!(host.sched.machine().switches.get() < 20, "{}", host.sched.machine().switches.get());
}

#[test]
fn a_light_task_does_not_keep_a_far_heavier_one_waiting_for_a_slice() {
    let mut host = Host::new(&Policy::LAGVISOR, 1, 2, &[]);
    let [_, light] = [1024, 3].map(|weight| host.start(&spec(weight)));
    host.run_for(Nanos::millis(10));
    assert_eq!(host.ran[light.index()], Policy::LAGVISOR.config.min_turn);
}

#[test]
fn a_task_that_is_fetched_for_a_hand_off_goes_back() {
    let mut host = Host::new(&Policy::LAGVISOR, 2, 3, &[]);
    let tasks = [(); 3].map(|()| host.start(&spec(1024)));
    assert_eq!(host.cpus.iter().map(|cpu| cpu.0).collect::<Vec<_>>(), [Some(tasks[0]), Some(tasks[1])]);
    host.ask(1, Request::HandOff(tasks[2]));
    assert_eq!(host.cpus[1].0, Some(tasks[2]));
    host.ask(1, Request::Yield);
    host.run_for(Nanos::millis(4));
    assert_eq!((host.cpus[0].0, host.cpus[1].0), (Some(tasks[2]), Some(tasks[1])));
}

/// What `tasks` hogs of one group get in each of ten periods, and how often they are throttled.
fn under_quota(policy: &Policy, cpus: u16, tasks: usize, limit: Nanos) -> (Host, Vec<Nanos>) {
    let mut host = Host::new(policy, cpus, tasks, &[quota(limit)]);
    let ids: Vec<_> = (0..tasks).map(|_| host.sched.add_task(&in_group(0)).unwrap()).collect();
    ids.into_iter().for_each(|task| _ = host.wake(task));
    let total = |host: &Host| Nanos(host.ran.iter().map(|ran| ran.0).sum());
    let mut used = Vec::new();
    for _ in 0..10 {
        let before = total(&host);
        host.run_for(Nanos::millis(100));
        used.push(total(&host) - before);
    }
    (host, used)
}

#[test]
fn a_quota_is_used_exactly_in_every_period() {
    for (cpus, tasks, millis) in [(16, 16, 100), (4, 4, 399), (2, 7, 1), (8, 3, 250)] {
        let limit = Nanos::millis(millis);
        assert_eq!(under_quota(&Policy::LAGVISOR, cpus, tasks, limit).1, [limit; 10]);
    }
}

#[test]
fn a_quota_that_cannot_be_exceeded_never_throttles() {
    for millis in [400, 401] {
        let (host, _) = under_quota(&Policy::LAGVISOR, 4, 4, Nanos::millis(millis));
        assert_eq!(host.sched.machine().throttles.get(), 0);
    }
}

#[test]
fn tasks_take_turns_at_a_quota_that_is_shorter_than_a_slice() {
    for policy in Policy::ALL {
        // Sixty periods in all: `cfs` starts a task up to 12 ms behind the others.
        let (mut host, _) = under_quota(policy, 1, 3, Nanos::millis(1));
        host.run_for(Nanos::millis(5000));
        assert!(host.ran.iter().all(|&ran| ran >= Nanos::millis(12)), "{}: {:?}", policy.name, host.ran);
    }
}

#[test]
fn a_task_polls_only_while_its_quota_would_last() {
    for (millis, polls) in [(400, true), (100, true), (50, false)] {
        let mut host = Host::new(&Policy::LAGVISOR, 2, 1, &[quota(Nanos::millis(millis))]);
        host.start(&in_group(0));
        host.run_for(Nanos::millis(1));
        host.ask(0, Request::Poll);
        assert_eq!(host.cpus[0].1, polls, "with {millis} ms");
    }
}

#[cfg(feature = "serde")]
#[test]
fn a_weight_of_zero_cannot_be_deserialized() {
    assert!(postcard::from_bytes::<Weight>(&[0]).is_err());
    assert!(postcard::from_bytes::<Weight>(&[1]).is_ok());
}
