//! The same as `balancer`, for the shapes that have real-time or idle tasks.

use crate::balancer::assert_fair;
use crate::support::{named, number, simulate};

#[test]
fn a_hog_does_not_arrive_just_ahead_of_every_real_time_burst() {
    assert_fair(
        "duration = '3s'
        host.topology = 3
        sched = { slice = '21975us', rt_period = '10575us', rt_runtime = '7920us' }
        thread = [{ name = 'hog', count = 3, steps = ['run forever'] }]
        vm = [
            { name = 'rt', vcpus = 2, class = 'fifo', thread = [{ name = 't', count = 2, steps = ['run forever'] }] },
            { name = 'capped', period = '8ms', quota = '511us', thread = [{ name = 't', steps = ['run forever'] }] },
        ]",
    );
}

#[test]
fn a_hog_that_is_always_the_one_displaced_changes_places_with_an_equal() {
    assert_fair(
        "duration = '30s'
        host.topology = 4
        costs.cold_core = '4us'
        thread = [{ name = 'hog', steps = ['run forever'] }]
        [[vm]]
        name = 'busy'
        thread = [{ name = 't', steps = ['run forever'] }]
        [[vm]]
        name = 'capped'
        count = 2
        vcpus = 2
        period = '8ms'
        quota = '1006us'
        thread = [{ name = 't', count = 2, steps = ['run forever'] }]",
    );
    assert_fair(
        "duration = '2s'
        host.topology = 4
        sched = { rt_period = '1973us', rt_runtime = '1176us' }
        thread = [
            { name = 'heavy', count = 2, weight = 138802, steps = ['run forever'] },
            { name = 'light', steps = ['run forever'] },
            { name = 'rr', class = 'rr', steps = ['run 218us'] },
            { name = 'fifo', class = 'fifo', steps = ['run forever'] },
        ]",
    );
}

#[test]
fn a_loss_that_cannot_be_repaid_is_shared_by_weight() {
    assert_fair(
        "duration = '8s'
        host.topology = 2
        sched = { rt_period = '10832us', rt_runtime = '9738us' }
        group = [{ name = 'outer', shares = 245414 }, { name = 'inner', parent = 'outer', shares = 8192 }]
        thread = [
            { name = 'rt', cpus = '0', class = 'fifo', steps = ['run forever'] },
            { name = 'hog', group = 'outer', steps = ['run forever'] },
        ]
        vm = [
            { name = 'heavy', group = 'inner', thread = [{ name = 't', steps = ['run forever'] }] },
            { name = 'pinned', cpus = '0', thread = [{ name = 't', steps = ['run forever'] }] },
        ]",
    );
}

#[test]
fn hogs_take_turns_beside_a_pinned_one_where_every_cpu_has_only_its_reserve() {
    assert_fair(
        "duration = '20s'
        host.topology = 2
        sched = { rt_period = '16853us', rt_runtime = '15998us' }
        thread = [
            { name = 'hog', count = 2, steps = ['run forever'] },
            { name = 'pinned', cpus = '0', steps = ['run forever'] },
            { name = 'rr', class = 'rr', steps = ['run forever'] },
            { name = 'fifo', class = 'fifo', steps = ['run forever'] },
        ]",
    );
}

#[test]
fn several_tasks_leave_a_crowded_cpu_at_once_when_the_others_reserves_begin() {
    assert_fair(
        "duration = '1240ms'
        host.topology = 8
        group = [{ name = 'light', shares = 128 }]
        thread = [
            { name = 'light', count = 6, group = 'light', steps = ['run forever'] },
            { name = 'hog', count = 6, steps = ['run forever'] },
            { name = 'rt', count = 7, class = 'fifo', cpus = '0-6', steps = ['run forever'] },
        ]",
    );
}

#[test]
fn hogs_stay_together_while_real_time_bursts_go_round_the_cpus() {
    assert_fair(
        "duration = '25s'
        host.topology = 6
        sched = { slice = '100ms', rt_period = '14591us', rt_runtime = '3645us' }
        group = [{ name = 'light', shares = 21 }]
        thread = [
            { name = 'light', count = 4, group = 'light', steps = ['run forever'] },
            { name = 'hog', count = 5, class = 'batch', steps = ['run forever'] },
            { name = 'rt', count = 3, class = 'fifo', steps = ['run forever'] },
        ]",
    );
}

#[test]
fn a_hog_behind_a_real_time_task_moves_itself_and_not_a_sleeper_beside_it() {
    assert_fair(
        "duration = '6s'
        host.topology = 4
        sched = { rt_period = '236966us', rt_runtime = '154024us' }
        group = [{ name = 'g', shares = 9818, period = '1823us', quota = '366us' }]
        thread = [
            { name = 't0', count = 3, class = 'fifo', steps = ['run forever'] },
            { name = 't1', cpus = '0-1', class = 'idle', steps = ['run forever'] },
            { name = 't2', count = 2, steps = ['run forever'] },
            { name = 't3', count = 5, cpus = '0-1', group = 'g', steps = ['run 10937us..43748us'] },
        ]",
    );
}

#[test]
fn a_hog_that_gets_its_due_still_keeps_up_with_an_equal_that_gets_more() {
    assert_fair(
        "duration = '3s'
        host.topology = 6
        sched = { rt_period = '1ms', rt_runtime = '200us' }
        thread = [
            { name = 'light', count = 2, cpus = '2,5', steps = ['run forever'] },
            { name = 'heavy', count = 4, nice = -16, steps = ['run forever'] },
            { name = 'rt', cpus = '1,5', class = 'fifo', steps = ['run forever'] },
        ]",
    );
}

#[test]
fn a_real_time_waker_does_not_drive_sleepers_to_the_hog_that_is_behind() {
    assert_fair(
        "duration = '20s'
        host = { topology = 2, speeds = { 0-1 = 0.6 } }
        thread = [
            { name = 't0', count = 2, nice = 9, class = 'batch', steps = ['run forever'] },
            { name = 't2', class = 'rr', steps = ['sleep 951us..3806us', 'signal c2'] },
            { name = 't3', count = 2, steps = [
                'spinlock m0', 'unlock m0', 'spinlock m1', 'run 3399us', 'unlock m1', 'lock m1', 'await c2 m1', 'unlock m1',
            ] },
        ]",
    );
}

#[test]
fn the_longest_real_time_burst_does_not_always_fall_on_the_same_task() {
    let short_bursts_come_first = "duration = '10s'
    host.topology = 2
    thread = [
        { name = 't0', count = 2, class = 'fifo', priority = 99, steps = ['sleep 2738us', 'barrier b0'] },
        { name = 't1', count = 2, steps = ['spinlock m1', 'run 7288us', 'unlock m1'] },
        { name = 't2', class = 'fifo', steps = ['run 3991us..15964us', 'sleep 3259us..13038us', 'barrier b0'] },
    ]";
    let bursts_outrun_the_balancer = "duration = '10s'
    host.topology = 4
    thread = [
        { name = 't0', count = 2, class = 'fifo', steps = ['run 17648us', 'barrier b0'] },
        { name = 't1', count = 2, steps = ['spinlock m1', 'run 7288us', 'unlock m1'] },
        { name = 't2', class = 'fifo', steps = ['run 3991us..15964us', 'run 2604us', 'barrier b0'] },
    ]";
    [short_bursts_come_first, bursts_outrun_the_balancer].into_iter().for_each(assert_fair);
}

#[test]
fn a_groups_part_of_a_loss_that_cannot_be_repaid_is_not_taken_for_its_own() {
    assert_fair(
        "duration = '15s'
        host.topology = 4
        sched = { rt_period = '174103us', rt_runtime = '165395us' }
        group = [{ name = 'g', shares = 141698 }]
        thread = [
            { name = 't0', count = 4, steps = ['run forever'] },
            { name = 't2', weight = 28263, steps = ['run forever'] },
            { name = 't3', count = 3, class = 'rr', steps = ['run forever'] },
            { name = 't4', count = 2, group = 'g', steps = ['run forever'] },
        ]",
    );
}

#[test]
fn a_cpu_that_is_left_to_the_idle_class_takes_back_the_hog_that_made_room() {
    assert_fair(
        "duration = '5s'
        host.topology = 4
        sched.slice = '43662us'
        thread = [
            { name = 't0', steps = ['run forever'] },
            { name = 't1', class = 'idle', steps = ['run forever'] },
            { name = 't2', count = 2, weight = 2, cpus = '2-3', steps = ['run forever'] },
        ]
        [[vm]]
        name = 'vm0-'
        thread = [{ name = 't0', steps = ['run forever'] }]
        [[vm]]
        name = 'vm1-'
        vcpus = 2
        cpus = '1'
        guest_group = [{ name = 'g', period = '1241us', quota = '24us' }]
        thread = [{ name = 't1', count = 3, group = 'g', steps = ['run forever'] }]",
    );
}

#[test]
fn a_hog_that_is_pushed_from_a_burst_does_not_wait_out_a_long_slice() {
    assert_fair(
        "duration = '4s'
        host.topology = 6
        sched = { slice = '44602us', rt_period = '10636us', rt_runtime = '9027us' }
        thread = [
            { name = 't1', count = 3, class = 'idle', steps = ['run forever'] },
            { name = 't2', count = 2, nice = 4, steps = ['run forever'] },
            { name = 't3', steps = ['run forever'] },
            { name = 't4', count = 5, class = 'fifo', steps = ['run forever'] },
        ]",
    );
}

#[test]
fn a_hog_that_trails_is_pushed_from_a_burst_to_a_cpu_in_its_reserve() {
    assert_fair(
        "duration = '3s'
        seed = 102561632
        host.topology = '1x2x2'
        sched = { slice = '3362us', inheritance = true, rt_period = '86580us', rt_runtime = '21645us' }
        thread = [
            { name = 't0', count = 3, stagger = '10715us', steps = ['run forever'] },
            { name = 't1', class = 'rr', steps = ['run forever'] },
            { name = 't2', count = 4, class = 'idle', steps = ['lock m1', 'run 16872us', 'unlock m1', 'run 6825us'] },
            { name = 't3', cpus = '0,3', steps = ['sleep 2107us', 'broadcast c'] },
            { name = 't4', class = 'fifo', setup = ['run 8436us..33744us'], steps = [
                'lock m0', 'run 1714us', 'unlock m0', 'lock m1', 'await c m1', 'unlock m1',
            ] },
        ]",
    );
}

#[test]
fn the_hogs_of_a_cpu_stay_together_although_tasks_pass_through() {
    assert_fair(
        "duration = '14s'
        host.topology = 2
        sched = { slice = '4226us', rt_period = '239649us', rt_runtime = '119820us' }
        thread = [
            { name = 'sleeper', count = 4, steps = ['run 455us', 'barrier b'] },
            { name = 'hog', cpus = '0', steps = ['run forever'] },
        ]
        vm = [
            { name = 'vm', count = 2, vcpus = 2, cpus = '0', thread = [{ name = 't', count = 2, steps = ['run forever'] }] },
            { name = 'rt', class = 'fifo', thread = [{ name = 't', steps = ['run forever'] }] },
        ]",
    );
}

#[test]
fn a_wakee_does_not_move_behind_a_real_time_task_for_its_lighter_load() {
    assert_fair(
        "duration = '2s'
        host.topology = 2
        thread = [
            { name = 'sleeper', count = 4, weight = 15896, steps = ['run 455us', 'sleep 12us', 'barrier b'] },
            { name = 'hog', steps = ['run forever'] },
        ]
        vm = [
            { name = 'fair', thread = [{ name = 't', steps = ['run forever'] }] },
            { name = 'rt', class = 'fifo', thread = [{ name = 't', steps = ['run forever'] }] },
        ]",
    );
}

#[test]
fn a_chain_of_hogs_that_made_room_for_a_real_time_burst_goes_back_when_it_ends() {
    for (run, sleep) in [("11542us..46170us", "9487us..37948us"), ("3ms..9ms", "1ms..5ms")] {
        assert_fair(&format!(
            "duration = '15s'
            host.topology = 3
            thread = [
                {{ name = 'left', cpus = '0-1', steps = ['run forever'] }},
                {{ name = 'right', nice = -4, cpus = '1-2', steps = ['run forever'] }},
                {{ name = 'burst', class = 'rr', steps = ['run {run}', 'sleep {sleep}'] }},
                {{ name = 'pinned', cpus = '0', steps = ['run forever'] }},
            ]"
        ));
    }
}

#[test]
fn a_hog_does_not_leave_and_come_back_for_every_short_real_time_burst() {
    let scenario = "duration = '1s'
    host.topology = 2
    thread = [
        { name = 'pinned', cpus = '1', steps = ['run forever'] },
        { name = 'hog', steps = ['run forever'] },
        { name = 'burst', class = 'rr', steps = ['sleep 44us', 'run 93us'] },
    ]";
    assert_eq!(named(&simulate(scenario, "")["promises"], "no thrashing")["kept"], true);
}

#[test]
fn light_hogs_that_cannot_repay_do_not_stop_heavy_ones_from_changing_places() {
    let scenario = "duration = '5s'
    host.topology = 3
    sched = { rt_period = '6465us', rt_runtime = '3553us' }
    thread = [
        { name = 'light', count = 6, steps = ['run forever'] },
        { name = 'heavy', weight = 200000, steps = ['run forever'] },
        { name = 'heavier', weight = 200001, steps = ['run forever'] },
        { name = 'rt', count = 2, class = 'fifo', cpus = '1-2', steps = ['run forever'] },
    ]";
    let report = simulate(scenario, "");
    let [heavy, heavier] = ["heavy", "heavier"].map(|name| number(&named(&report["tasks"], name)["run_ns"]));
    assert!((heavy - heavier).abs() < 100e6, "they ran for {heavy} and {heavier} ns");
}

#[test]
fn a_lock_holder_that_was_fetched_does_not_hide_that_its_cpu_has_only_idle_work() {
    let scenario = "duration = '102ms'
    host.topology = 4
    sched = { slice = '100ms', balance_interval = '2290us', inheritance = true }
    thread = [
        { name = 'light', count = 2, nice = 19, stagger = '1us', steps = ['lock a', 'run 3094us..12376us'] },
        { name = 'idle', class = 'idle', steps = ['run 32986us'] },
        { name = 'fifo', class = 'fifo', cpus = '0', steps = ['spinlock a', 'spin never'] },
        { name = 'donor', class = 'rr', steps = ['lock b', 'wait work'] },
        { name = 'holder', count = 2, steps = ['lock b', 'run 49504us..198016us'] },
    ]
    vm = [
        { name = 'narrow', shares = 128, cpus = '0-1', thread = [{ name = 't', steps = ['run forever'] }] },
        { name = 'wide', topology = 4, thread = [{ name = 't', count = 3, repeat = 1, steps = ['run 51782us'] }] },
    ]";
    assert_eq!(named(&simulate(scenario, "")["promises"], "no waste")["kept"], true);
}

#[test]
fn a_real_time_task_is_not_sent_on_from_each_cpu_as_its_reserve_begins() {
    let scenario = "duration = '11ms'
    host.topology = 8
    sched.rt_runtime = '7337us'
    thread = [
        { name = 'spinner', count = 8, steps = ['spinlock m1', 'run 413us', 'unlock m1'] },
        { name = 'rr', count = 6, class = 'rr', stagger = '2us', steps = ['run 2460us..9842us'] },
    ]
    vm = [{ name = 'vm', class = 'fifo', priority = 99, thread = [
        { name = 't', steps = ['run 1784us', 'spinlock m0', 'unlock m0', 'lock m1', 'unlock m1'] },
    ] }]";
    assert_eq!(named(&simulate(scenario, "")["promises"], "bounded wait")["kept"], true);
}

#[test]
fn a_reserve_goes_to_a_hog_from_elsewhere_before_the_idle_class() {
    assert_fair(
        "duration = '3s'
        host.topology = '2x3x1'
        sched = { rt_period = '7262us', rt_runtime = '1815us' }
        thread = [
            { name = 'heavy', count = 3, steps = ['run forever'] },
            { name = 'light', count = 5, weight = 14, cpus = '0-2', steps = ['run forever'] },
            { name = 'idle', count = 8, class = 'idle', cpus = '0-4', steps = ['run forever'] },
            { name = 'rt', count = 2, class = 'rr', cpus = '3', steps = ['run forever'] },
        ]",
    );
}

#[test]
fn a_heavy_hog_is_not_due_two_reserves_that_begin_at_once() {
    assert_fair(
        "duration = '40s'
        host.topology = 4
        thread = [
            { name = 'heavy', count = 3, nice = -11, steps = ['run forever'] },
            { name = 'light', count = 4, weight = 1, steps = ['run forever'] },
            { name = 'rt', count = 4, class = 'fifo', steps = ['run forever'] },
            { name = 'middle', steps = ['run forever'] },
        ]",
    );
}

#[test]
fn a_loss_is_not_spread_over_the_quiet_spell_after_it() {
    assert_fair(
        "duration = '8s'
        host.topology = 16
        thread = [
            { name = 'hog', count = 14, steps = ['run forever'] },
            { name = 'lighter', weight = 838, steps = ['run forever'] },
            { name = 'burst', count = 2, class = 'rr', steps = ['run 3656us..14625us', 'sleep 6961us..27845us'] },
        ]",
    );
}

#[test]
fn a_light_hog_is_not_due_the_cpus_that_idle_between_simultaneous_bursts() {
    assert_fair(
        "duration = '5s'
        host.topology = 15
        thread = [
            { name = 'hog', count = 13, steps = ['run forever'] },
            { name = 'light', weight = 175, steps = ['run forever'] },
            { name = 'burst', count = 2, class = 'rr', steps = ['run 7326us', 'sleep 4308us'] },
        ]",
    );
}

#[test]
fn a_hog_that_could_move_is_not_forgiven_with_one_that_cannot() {
    assert_fair(
        "duration = '5s'
        host.topology = 12
        group = [{ name = 'g', shares = 45 }]
        thread = [
            { name = 'hog', count = 10, steps = ['run forever'] },
            { name = 'confined', cpus = '0-2', steps = ['run forever'] },
            { name = 'sleeper', count = 2, cpus = '0', group = 'g', steps = ['run 197us..791us', 'sleep 145us..581us'] },
            { name = 'burst', count = 3, class = 'rr', steps = ['run 400us', 'sleep 855us'] },
        ]",
    );
}

/// Its share of each balance interval is less than both its share at each instant and that of a window.
#[test]
fn a_pinned_hog_at_the_end_of_a_chain_gets_its_share_of_each_interval() {
    assert_fair(
        "duration = '10s'
        host.topology = 4
        thread = [
            { name = 'h0', cpus = '0-1', steps = ['run forever'] },
            { name = 'h1', cpus = '1-2', nice = -5, steps = ['run forever'] },
            { name = 'h2', cpus = '2-3', nice = -4, steps = ['run forever'] },
            { name = 'pinned', cpus = '3', steps = ['run forever'] },
            { name = 'burst', count = 2, class = 'rr', steps = ['run 6233us', 'sleep 9143us..36574us'] },
        ]",
    );
}
