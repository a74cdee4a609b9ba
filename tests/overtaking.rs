//! Promise 4 where bursts fall between the balancer's runs: a waiter that trails overtakes, and is recalled.

use crate::balancer::assert_fair;
use crate::support::{named, simulate};

#[test]
fn a_hog_leaves_a_sleepers_bursts_to_a_far_lighter_one() {
    assert_fair(
        "duration = '20s'
        host.topology = 2
        thread = [
            { name = 'light', weight = 59, steps = ['run forever'] },
            { name = 'hog', steps = ['run forever'] },
            { name = 'sleeper', steps = ['run 2401us..9606us', 'sleep 3861us..15446us'] },
            { name = 'heavy', weight = 166041, cpus = '1', steps = ['run 3753us', 'sleep 2273us'] },
        ]",
    );
}

#[test]
fn hogs_of_nearly_one_weight_take_turns_beside_a_lock_convoy() {
    assert_fair(
        "duration = '4s'
        host.topology = 2
        thread = [
            { name = 'hog', steps = ['run forever'] },
            { name = 'heavier', weight = 1025, steps = ['run forever'] },
            { name = 'sleeper', steps = ['run 245us', 'sleep 636us'] },
            { name = 'locker', count = 3, steps = ['lock m', 'run 706us', 'unlock m'] },
        ]",
    );
}

#[test]
fn hogs_with_narrow_masks_bear_their_part_of_a_real_time_tasks_bursts() {
    assert_fair(
        "duration = '6s'
        host.topology = 5
        thread = [
            { name = 'narrow', cpus = '0-1', steps = ['run forever'] },
            { name = 'hog', count = 3, steps = ['run forever'] },
            { name = 'pinned', cpus = '0', steps = ['run forever'] },
            { name = 'burst', class = 'rr', steps = ['run 646us..2584us', 'sleep 142us..568us'] },
        ]",
    );
}

#[test]
fn a_hog_overtakes_from_the_back_of_its_queue() {
    assert_fair(
        "duration = '1s'
        host.topology = 3
        thread = [
            { name = 'hog', count = 2, steps = ['run forever'] },
            { name = 'pinned', nice = -15, cpus = '0', steps = ['run forever'] },
            { name = 'locker', count = 3, nice = -8, cpus = '0-1', steps = ['yield', 'lock m', 'run 667us', 'unlock m'] },
        ]",
    );
}

#[test]
fn hogs_take_turns_beside_bursts_that_are_shorter_than_a_move() {
    assert_fair(
        "duration = '1s'
        host.topology = 6
        thread = [
            { name = 'burst', class = 'rr', steps = ['sleep 3us'] },
            { name = 'hog', count = 6, steps = ['run forever'] },
        ]",
    );
}

#[test]
fn a_hog_finds_the_one_cpu_that_simultaneous_bursts_spare() {
    assert_fair(
        "duration = '2s'
        host.topology = 3
        thread = [
            { name = 'light', steps = ['run forever'] },
            { name = 'heavy', weight = 4470, steps = ['run forever'] },
            { name = 'heavier', weight = 4959, steps = ['run forever'] },
            { name = 'burst', class = 'rr', count = 2, steps = ['run 1077us', 'sleep 2673us'] },
        ]",
    );
}

#[test]
fn a_recall_follows_a_hog_that_another_cpu_has_pulled_meanwhile() {
    assert_fair(
        "duration = '8s'
        host.topology = 3
        thread = [
            { name = 'narrow', cpus = '0-1', nice = -4, steps = ['run forever'] },
            { name = 'wide', nice = -4, steps = ['run forever'] },
            { name = 'pinned', cpus = '0', steps = ['run forever'] },
            { name = 'burst', count = 2, weight = 200000, steps = ['run 771us', 'sleep 29552us'] },
        ]",
    );
}

#[test]
fn a_hog_is_not_recalled_for_a_waiter_that_is_further_ahead_than_the_runner() {
    assert_fair(
        "duration = '5s'
        host.topology = 4
        thread = [
            { name = 'light', weight = 5, cpus = '0-1', steps = ['run forever'] },
            { name = 'hog', count = 2, steps = ['run forever'] },
            { name = 'pinned', weight = 7, cpus = '3', steps = ['run forever'] },
            { name = 'heavy', weight = 230936, steps = ['run forever'] },
            { name = 'sleeper', weight = 57, cpus = '1', steps = ['run 255us', 'sleep 577us..2308us'] },
        ]",
    );
}

#[test]
fn a_hog_stops_leaving_for_bursts_that_end_as_it_goes() {
    let scenario = "duration = '4s'
    host = { topology = 2, speeds = { '1' = 0.1 } }
    thread = [
        { name = 'pinned', cpus = '0', steps = ['run forever'] },
        { name = 'burst', steps = ['every 657us'] },
        { name = 'hog', steps = ['run forever'] },
    ]";
    assert_eq!(named(&simulate(scenario, "")["promises"], "no thrashing")["kept"], true);
}

#[test]
fn two_cpus_that_run_the_idle_class_do_not_keep_recalling_a_task_from_each_other() {
    let scenario = "duration = '7ms'
    host.topology = 8
    thread = [
        { name = 'idle', count = 3, class = 'idle', cpus = '3-7', steps = ['spinlock m', 'run 859us', 'unlock m'] },
    ]
    vm = [
        { name = 'narrow', class = 'idle', cpus = '0-5', thread = [{ name = 't', steps = ['run 3824us'] }] },
        { name = 'wide', vcpus = 7, thread = [
            { name = 't', count = 8, steps = ['run 914us', { repeat = 3, steps = ['sleep 100us'] }] },
        ] },
    ]";
    assert_eq!(named(&simulate(scenario, "")["promises"], "no waste")["kept"], true);
}

#[test]
fn a_very_light_task_does_not_overtake_where_no_lowered_weight_lets_it_run() {
    assert_fair(
        "duration = '2s'
        host.topology = '1x2x2'
        vm = [
            { name = 'light', vcpus = 8, shares = 1, pin = ['0', '1-3', '3', '0', '3', '0', '0', '1-2'], thread = [
                { name = 't', count = 8, steps = ['run forever'] },
            ] },
            { name = 'heavy', count = 2, vcpus = 3, shares = 8192, cpus = '1', thread = [
                { name = 't', steps = ['run forever'] },
            ] },
        ]",
    );
}

#[test]
fn a_hog_tries_again_if_a_burst_begins_just_as_it_has_overtaken() {
    assert_fair(
        "duration = '8s'
        host.topology = 4
        group = [{ name = 'capped', period = '14633us', quota = '2241us' }]
        thread = [
            { name = 'hog', count = 2, steps = ['run forever'] },
            { name = 'lighter', weight = 935, steps = ['run forever'] },
            { name = 'a', group = 'capped', slice = '2794us', steps = ['run forever'] },
            { name = 'b', group = 'capped', steps = ['run forever'] },
            { name = 'rt', class = 'rr', cpus = '2', steps = ['run forever'] },
        ]",
    );
}

#[test]
fn the_weights_that_were_lowered_for_a_task_are_restored_when_it_sleeps() {
    assert_fair(
        "duration = '4s'
        host.topology = 2
        group = [{ name = 'group0', shares = 1, cpus = '0' }, { name = 'group1', parent = 'group0', shares = 15748 }]
        thread = [
            { name = 't1', count = 2, steps = ['lock m1', 'run 4926us..19704us', 'unlock m1'] },
            { name = 't2', group = 'group1', steps = ['run forever'] },
            { name = 't3', group = 'group0', steps = ['run forever'] },
        ]",
    );
}

#[test]
fn a_moments_lag_beside_throttled_tasks_forgives_no_deficit() {
    assert_fair(
        "duration = '2s'
        host.topology = 4
        sched.slice = '100ms'
        thread = [
            { name = 't0', steps = ['run forever'] },
            { name = 't3', count = 3, cpus = '0-1', start = '25us', steps = ['run forever'] },
        ]
        [[vm]]
        name = 'vm'
        count = 2
        vcpus = 3
        shares = 3072
        pin = ['0', '0-3', '0']
        vcpu_period = '8112us'
        vcpu_quota = '343us'
        thread = [{ name = 't', count = 3, steps = ['run forever'] }]",
    );
}

#[test]
fn a_hog_is_recalled_from_a_queue_in_which_another_could_go_too() {
    let report = simulate(
        "duration = '8s'
        host.topology = 3
        thread = [
            { name = 'narrow', cpus = '0-1', steps = ['run forever'] },
            { name = 'hog', weight = 2798, steps = ['run forever'] },
            { name = 'lightest', weight = 1, steps = ['run forever'] },
            { name = 'more', count = 2, cpus = '0-1', steps = ['run forever'] },
            { name = 'sleeper', cpus = '2', steps = ['run 653us..2615us', 'sleep 5894us..23579us'] },
            { name = 'light', weight = 62, steps = ['run 4215us', 'sleep 84us..340us'] },
        ]",
        "",
    );
    let time = named(&report["tasks"], "lightest")["run_ns"].as_u64().unwrap();
    assert!(time < 200_000_000, "{time}");
}

#[test]
fn a_hog_does_not_leave_a_permanent_waiters_cpu_for_bursts_of_a_microsecond() {
    let report = simulate(
        "duration = '2s'
        host.topology = 4
        thread = [
            { name = 'pinned', cpus = '2', steps = ['run forever'] },
            { name = 'left', cpus = '1-2', steps = ['run forever'] },
            { name = 'light', weight = 32, cpus = '0-1', steps = ['run forever'] },
            { name = 'waiter', weight = 15, steps = ['run forever'] },
            { name = 'hog', steps = ['run forever'] },
            { name = 'right', cpus = '1-2', steps = ['run forever'] },
            { name = 'sleeper', cpus = '3', steps = ['run 2154us..8618us', 'sleep 14158us..56634us'] },
            { name = 'timer', cpus = '3', steps = ['sleep 253us'] },
        ]",
        "",
    );
    let migrations = named(&report["tasks"], "hog")["migrations"].as_u64().unwrap();
    assert!(migrations < 800, "{migrations}");
}

#[test]
fn a_deficit_that_cannot_be_repaid_is_not_passed_on_to_tasks_that_get_less() {
    assert_fair(
        "duration = '4s'
        host.topology = 5
        group = [{ name = 'light', shares = 42 }, { name = 'capped', period = '6416us', quota = '1078us' }]
        thread = [
            { name = 'whole', group = 'light', steps = ['run forever'] },
            { name = 'narrow', cpus = '3-4', count = 3, steps = ['run forever'] },
            { name = 'hog', steps = ['run forever'] },
            { name = 'part', weight = 29, group = 'light', count = 2, steps = ['run forever'] },
            { name = 'pinned', cpus = '4', count = 4, steps = ['run forever'] },
            { name = 'yielder', group = 'capped', count = 2, steps = ['run 2690us', 'yield'] },
        ]",
    );
}

#[test]
fn a_hog_that_waits_behind_two_bursts_takes_the_cpu_on_which_one_has_ended() {
    assert_fair(
        "duration = '6s'
        host.topology = 2
        thread = [
            { name = 'lighter', weight = 59, steps = ['run forever'] },
            { name = 'hog', weight = 68, steps = ['run forever'] },
            { name = 'sleeper', count = 3, weight = 1983, steps = ['run 1662us', 'sleep 20086us'] },
        ]",
    );
}

#[test]
fn a_hog_does_not_overtake_onto_a_burst_that_begins_at_the_same_instant() {
    assert_fair(
        "duration = '4s'
        host.topology = 3
        thread = [
            { name = 'light', steps = ['run forever'] },
            { name = 'heavier', weight = 4470, steps = ['run forever'] },
            { name = 'heavy', weight = 4350, steps = ['run forever'] },
            { name = 'burst', class = 'rr', count = 2, steps = ['run 1442us', 'sleep 3201us'] },
        ]",
    );
}

#[test]
fn a_lowered_task_does_not_keep_the_lag_that_a_heavy_one_leaves_as_it_comes_and_goes() {
    assert_fair(
        "duration = '6s'
        host.topology = 2
        sched = { rt_period = '3397us', rt_runtime = '1352us' }
        group = [{ name = 'g', shares = 25 }]
        thread = [
            { name = 'pinned', cpus = '1', group = 'g', count = 2, steps = ['run forever'] },
            { name = 'long', cpus = '1', group = 'g', slice = '63650us', steps = ['run forever'] },
            { name = 'heavy', weight = 2951, steps = ['run forever'] },
            { name = 'burst', class = 'fifo', cpus = '0', count = 2, steps = ['run 379us', 'sleep 780us..3120us'] },
            { name = 'light', group = 'g', steps = ['run forever'] },
        ]",
    );
}

#[test]
fn a_hog_that_trails_is_recalled_although_it_is_hardly_behind_its_own_share() {
    assert_fair(
        "duration = '4s'
        host.topology = 2
        sched.slice = '20458us'
        thread = [
            { name = 'server', count = 2, slice = '7144us', stagger = '112us', steps = ['wait ask{i}', 'run 967us', 'post reply{i}'] },
            { name = 'client', count = 2, cpus = '0', stagger = '12237us', steps = [
                'run 486us', 'nice -3', 'post ask{i}', 'wait reply{i}',
            ] },
            { name = 'hog', nice = 4, slice = '1285us', start = '165us', steps = ['run forever'] },
            { name = 'lighter', nice = 5, start = '3us', steps = ['run forever'] },
        ]",
    );
}

#[test]
fn a_hog_that_two_cpus_recall_at_once_is_not_left_behind_the_next_bursts() {
    assert_fair(
        "duration = '5s'
        host.topology = 12
        group = [{ name = 'g', shares = 39 }]
        thread = [
            { name = 'hog', count = 10, steps = ['run forever'] },
            { name = 'pinned', weight = 1610, cpus = '6', group = 'g', steps = ['run forever'] },
            { name = 'burst', count = 2, class = 'rr', steps = ['run 400us', 'sleep 297us'] },
            { name = 'napper', weight = 38, cpus = '0-1', group = 'g', steps = ['run 3207us', 'sleep 103us'] },
        ]",
    );
}
