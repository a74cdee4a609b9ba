//! Promise 4 in the rare shapes that random scenarios have found, each cut down to what matters.

use crate::support::{named, number, simulate};

pub fn assert_fair(scenario: &str) {
    let report = simulate(scenario, "");
    assert_eq!(named(&report["promises"], "fair across the machine")["kept"], true, "{scenario}");
}

#[test]
fn the_balancer_is_fair_in_rare_shapes() {
    let long_slices = "duration = '90s'
    host.topology = 8
    sched.slice = '87856us'
    thread = [
        { name = 'light', count = 7, nice = 3, steps = ['run forever'] },
        { name = 'heavy', count = 5, slice = '9381us', steps = ['run forever'] },
    ]";
    let a_visitor_in_every_period = "duration = '2s'
    host.topology = '2x3x1'
    group = [{ name = 'g', shares = 26914, period = '2992us', quota = '7549us' }]
    thread = [
        { name = 'hog', count = 3, cpus = '0-2', steps = ['run forever'] },
        { name = 'visitor', count = 3, cpus = '1,3,4', group = 'g', steps = ['run forever'] },
    ]";
    let small_errors_in_a_large_group = "duration = '3s'
    host.topology = 6
    group = [{ name = 'outer' }, { name = 'inner', parent = 'outer', shares = 123151 }]
    thread = [
        { name = 'a', count = 4, steps = ['run forever'] },
        { name = 'b', count = 6, cpus = '0-1', group = 'inner', steps = ['run forever'] },
        { name = 'c', count = 7, group = 'outer', steps = ['run forever'] },
    ]";
    let too_light_to_win_nearby = "duration = '1s'
    host.topology = '2x4x1'
    group = [{ name = 'outer', shares = 1 }, { name = 'inner', parent = 'outer' }]
    thread = [
        { name = 'a', count = 7, group = 'outer', steps = ['run forever'] },
        { name = 'b', count = 4, steps = ['run forever'] },
        { name = 'c', count = 6, group = 'inner', steps = ['run forever'] },
    ]";
    let only_the_reserves = "duration = '20s'
    host.topology = 2
    sched = { rt_period = '21027us', rt_runtime = '19969us' }
    thread = [
        { name = 'rt', count = 2, class = 'rr', steps = ['run forever'] },
        { name = 'hog', count = 3, steps = ['run forever'] },
    ]";
    let beside_one_that_naps = "duration = '1s'
    host.topology = 6
    thread = [
        { name = 'a', steps = ['run forever'] },
        { name = 'nap', cpus = '3', steps = ['run 252us..1010us', 'sleep 100us'] },
        { name = 'b', count = 3, steps = ['run forever'] },
        { name = 'c', count = 2, cpus = '0-1', steps = ['run forever'] },
    ]";
    for scenario in [
        long_slices,
        a_visitor_in_every_period,
        small_errors_in_a_large_group,
        too_light_to_win_nearby,
        only_the_reserves,
        beside_one_that_naps,
    ] {
        assert_fair(scenario);
    }
}

#[test]
fn a_change_of_mask_after_a_quiet_spell_hides_no_loss() {
    assert_fair(
        "duration = '15s'
        host.topology = 4
        thread = [
            { name = 'hog', count = 3, cpus = '0-2', steps = ['run 2544us..10176us'] },
            { name = 'visitor', nice = -8, steps = ['cpus 2', { for = '297420us', steps = ['run 4097us', 'cpus 0-3'] }] },
        ]",
    );
}

#[test]
fn equal_hogs_are_forgiven_together_beside_heavy_tasks_that_cannot_be_repaid() {
    assert_fair(
        "duration = '12s'
        seed = 1798750810
        thread = [
            { name = 't0', count = 7, nice = -17, steps = ['run 4221us..16884us', 'busy 1838us', 'every 6219us..24878us'] },
            { name = 't1', nice = 1, steps = ['run forever'] },
            { name = 't2', count = 3, cpus = '1', steps = ['spinlock m', 'run 8486us..33946us', 'unlock m'] },
            { name = 't3', count = 2, cpus = '0-3', steps = ['run forever'] },
        ]
        [[vm]]
        name = 'vm0-'
        vcpus = 3
        shares = 6066
        thread = [{ name = 't0', steps = ['spinlock m', 'run 7629us..30518us', 'unlock m'] }]
        [host.topology]
        cpus = '0-6'
        cores = ['0-1', '2', '3-5', '6']
        caches = ['0-2', '3-5', '6']
        sockets = ['0-5', '6']
        nodes = ['0-2', '3-6']",
    );
}

#[test]
fn a_task_that_naps_makes_room_for_a_hog_that_would_only_be_called_back() {
    assert_fair(
        "duration = '15s'
        host.topology = '2x1x2'
        thread = [
            { name = 'nap', steps = [{ repeat = 15, steps = ['run 9182us', 'sleep 3037us'] }] },
            { name = 'hog', count = 2, slice = '36556us', steps = ['run forever'] },
            { name = 'light', count = 2, nice = 8, cpus = '0,1', steps = ['run forever'] },
        ]",
    );
}

#[test]
fn a_light_task_is_not_due_the_cpus_that_others_left_all_at_once() {
    assert_fair(
        "duration = '3s'
        host.topology = 4
        group = [{ name = 'capped', shares = 128, period = '128537us', quota = '307240us' }]
        thread = [
            { name = 'hog', steps = ['run forever'] },
            { name = 'light', weight = 1, steps = ['run forever'] },
            { name = 'capped', count = 3, group = 'capped', steps = ['run forever'] },
        ]",
    );
}

#[test]
fn moves_alone_are_fair_among_equals_that_stand_at_both_limits() {
    let scenario = "duration = '20s'
        host.topology = 8
        sched = { policy = 'sticky-rr', rotation = true }
        thread = [{ name = 'hog', count = 9, steps = ['run forever'] }]";
    for task in simulate(scenario, "")["tasks"].as_array().unwrap() {
        assert!((number(&task["run_ns"]) / 20e9 - 8.0 / 9.0).abs() < 0.03, "{task}");
    }
}

#[test]
fn a_hog_that_trails_an_equal_is_helped_beside_tasks_that_cannot_be() {
    assert_fair(
        "duration = '3s'
        host.topology = 2
        group = [{ name = 'hogs' }, { name = 'capped', quota = '3824us' }]
        thread = [
            { name = 't0', count = 4, steps = ['cpus 0-1', 'run 1806us..7224us', 'cpus 0'] },
            { name = 'capped', count = 2, group = 'capped', steps = ['run forever'] },
            { name = 'hog', count = 2, group = 'hogs', steps = ['run forever'] },
        ]",
    );
}

#[test]
fn a_task_that_is_moved_to_catch_up_does_not_first_repay_its_lag() {
    assert_fair(
        "duration = '4s'
        host.topology = 3
        sched.slice = '17252us'
        thread = [
            { name = 'light', count = 2, weight = 218, cpus = '0-1', steps = ['run forever'] },
            { name = 'hog', steps = ['run forever'] },
        ]
        [[vm]]
        name = 'capped'
        cpus = '2'
        period = '8360us'
        quota = '2047us'
        class = 'batch'
        thread = [{ name = 't', steps = ['run forever'] }]",
    );
}

#[test]
fn what_a_sleeper_never_collects_costs_a_light_hog_nothing() {
    assert_fair(
        "duration = '100s'
        host.topology = 3
        sched.slice = '45667us'
        thread = [
            { name = 'light', steps = ['run forever'] },
            { name = 'heavy', count = 3, nice = -4, steps = ['run forever'] },
            { name = 't2', steps = ['run 484us..1936us', 'timer 7862us shared'] },
        ]",
    );
}

#[test]
fn a_pinned_task_keeps_its_claim_on_a_cpu_that_an_unpinned_one_has_taken() {
    assert_fair(
        "duration = '5s'
        host.topology = 3
        sched.slice = '45005us'
        group = [{ name = 'g' }]
        thread = [
            { name = 't0', count = 3, group = 'g', steps = ['spinlock m1', 'run 1877us..7508us', 'unlock m1'] },
            { name = 't1', count = 2, weight = 5, steps = ['spinlock m0', 'unlock m0', 'run 2413us..9654us', 'barrier b'] },
        ]
        [[vm]]
        name = 'vm0-'
        vcpus = 2
        pin = ['0', '0']
        guest_group = [{ name = 'outer', period = '4723us', quota = '254us' }, { name = 'inner', parent = 'outer' }]
        thread = [{ name = 't0', count = 3, group = 'inner', steps = ['run 2800us'] }]",
    );
}

#[test]
fn a_task_that_the_balancer_has_moved_does_not_go_back_from_beside_a_heavy_waker() {
    assert_fair(
        "duration = '3s'
        seed = 179875885354479
        host.topology = 2
        costs = { switch = '5us', kick = '1us', cold_core = '0us' }
        thread = [
            { name = 't0', weight = 40486, steps = ['run forever'] },
            { name = 't1', weight = 149957, steps = ['every 29us..118us', 'signal c1'] },
            { name = 't2', count = 3, steps = ['run 160us..640us', 'nice -5', 'lock m1', 'await c1 m1', 'unlock m1'] },
            { name = 't3', nice = -4, slice = '68us', steps = ['run forever'] },
            { name = 't4', steps = ['sleep 10us..42us', 'broadcast c4'] },
            { name = 't5', count = 4, start = '24us', setup = ['run 60us'], steps = [
                'run 126us..506us', 'yield', 'lock m1', 'await c4 m1', 'unlock m1',
            ] },
        ]",
    );
}

#[test]
fn a_spinner_keeps_up_although_hand_offs_bring_sleepers_to_it() {
    assert_fair(
        "duration = '1s'
        host.topology = '2x1x1'
        thread = [
            { name = 'hog', steps = ['run 148us'] },
            { name = 'waker', steps = ['sleep 69us', 'signal c'] },
            { name = 'sleeper', count = 2, steps = [
                { for = '1533us', steps = ['run 54us', 'every 27us..110us'] }, 'lock m', 'await c m', 'unlock m',
            ] },
            { name = 'spinner', steps = ['spinlock m', 'run 195us', 'unlock m'] },
        ]",
    );
}

#[test]
fn hogs_stay_together_beside_heavy_sleepers_that_take_turns_at_a_lock() {
    assert_fair(
        "duration = '40s'
        host = { topology = 2, speeds = { '0,1' = 0.5 } }
        thread = [
            { name = 't0', count = 2, weight = 43353, steps = ['lock m0', 'run 2028us..8114us', 'unlock m0'] },
            { name = 't1', count = 2, steps = ['run forever'] },
        ]",
    );
}

#[test]
fn a_cpu_that_a_hand_off_leaves_idle_takes_its_task_back() {
    assert_fair(
        "duration = '2s'
        host = { topology = 2, speeds = { '1' = 0.1 } }
        group = [{ name = 'outer', cpus = '0' }, { name = 'inner', parent = 'outer' }]
        thread = [
            { name = 't0', group = 'inner', steps = ['run forever'] },
            { name = 't1', steps = ['every 657us'] },
            { name = 't2', count = 2, steps = ['spinlock m0', 'run 484us..1938us', 'unlock m0'] },
        ]",
    );
}

#[test]
fn a_hog_that_keeps_its_cpu_at_its_least_weight_does_not_starve_the_others() {
    assert_fair(
        "duration = '3s'
        seed = 104544862
        host.topology = '2x1x2'
        sched.slice = '9171us'
        group = [{ name = 'g', period = '1ms', quota = '22us' }]
        thread = [
            { name = 't0', count = 3, cpus = '0-2', stagger = '2234us', steps = ['run forever'] },
            { name = 't1', count = 4, weight = 1, slice = '2ms', cpus = '0-2', group = 'g', steps = ['run forever'] },
            { name = 't2', count = 4, cpus = '0', group = 'g', steps = ['run forever'] },
            { name = 't3', count = 4, slice = '2555us', cpus = '2', steps = ['run forever'] },
            { name = 't4', cpus = '2', group = 'g', steps = ['sleep 6407us', 'post work 3'] },
            { name = 't5', count = 3, nice = -3, cpus = '0-2', group = 'g', steps = ['run 954us', 'sleep 6145us..24582us'] },
        ]
        vm = [
            { name = 'a', vcpus = 2, group = 'g', thread = [{ name = 't', steps = ['run forever'] }] },
            { name = 'b', shares = 20, cpus = '0', group = 'g', thread = [
                { name = 't', setup = ['run 992us'], steps = ['sleep 10334us'] },
            ] },
            { name = 'c', shares = 64, group = 'g' },
        ]",
    );
}

#[test]
fn a_hog_leaves_a_cpu_that_sleepers_fill_although_no_holder_can_take_its_place() {
    assert_fair(
        "duration = '8s'
        host.topology = 4
        thread = [
            { name = 'heavy', count = 2, weight = 262144, cpus = '3', start = '3161us', steps = ['lock m', 'run 1317us', 'unlock m'] },
            { name = 'light', count = 3, weight = 59, steps = ['run forever'] },
            { name = 'hog', count = 3, cpus = '0-2', steps = ['run forever'] },
        ]",
    );
}

#[test]
fn a_chain_to_an_idle_cpu_may_begin_with_a_task_that_is_away_for_a_hand_off() {
    let scenario = "duration = '1s'
    seed = 105504424
    host.topology = '1x3x2'
    sched.balance_interval = '2ms'
    thread = [
        { name = 't0', count = 6, slice = '13566us', cpus = '0,1,3,5', steps = ['spinlock m', 'run 22666us', 'unlock m'] },
        { name = 't1', count = 5, slice = '26730us', cpus = '0,1,2,4,5', stagger = '25us', steps = [
            'run 11782us..47128us', 'every 17894us..71576us', 'barrier b',
        ] },
    ]";
    assert_eq!(named(&simulate(scenario, "")["promises"], "no waste")["kept"], true);
}

#[test]
fn a_cpu_that_falls_idle_takes_the_hog_that_made_room_for_its_own() {
    assert_fair(
        "duration = '5s'
        host.topology = 3
        thread = [
            { name = 'heavy', count = 2, weight = 262144, steps = ['run forever'] },
            { name = 'light', cpus = '0-1', steps = ['run forever'] },
        ]
        vm = [{ name = 'capped', pin = ['2'], quota = '2821us', thread = [{ name = 't', steps = ['run forever'] }] }]",
    );
}

#[test]
fn a_light_hog_does_not_inherit_the_room_that_was_made_for_a_sleeper() {
    for weight in [1, 15] {
        assert_fair(&format!(
            "duration = '5s'
            host.topology = 2
            thread = [
                {{ name = 'heavy', weight = 226182, steps = ['run forever'] }},
                {{ name = 'light', weight = {weight}, steps = ['run forever'] }},
                {{ name = 'pinned', cpus = '0', steps = ['run forever'] }},
                {{ name = 'sleeper', cpus = '1', steps = ['run 2ms..8ms', 'sleep 25ms'] }},
            ]"
        ));
    }
}

#[test]
fn a_lowered_weight_does_not_recall_the_hog_that_made_room() {
    assert_fair(
        "duration = '30s'
        host = { topology = '1x2x2', smt_speed = 0.9 }
        sched.min_turn_time = '10us'
        thread = [{ name = 'hog', count = 5, nice = -1, slice = '2ms', start = '27us', steps = ['run forever'] }]
        vm = [{ name = 'light', shares = 9, topology = 2, thread = [
            { name = 'hog', start = '55us', steps = ['run forever'] },
            { name = 'locker', steps = ['lock a', 'unlock a', 'spinlock b', 'run 2090us', 'unlock b'] },
        ] }]",
    );
}

#[test]
fn a_hog_keeps_up_with_an_equal_whose_cpu_is_held_by_a_pinned_task() {
    assert_fair(
        "duration = '4s'
        host.topology = 2
        thread = [
            { name = 'hog', count = 2, steps = ['run forever'] },
            { name = 'pinned', cpus = '0', steps = ['run forever'] },
            { name = 'sleeper', count = 3, nice = 2, class = 'batch', cpus = '1', stagger = '13070us', steps = [
                'lock m', 'run 125us..500us', 'unlock m', 'barrier b',
            ] },
        ]",
    );
}

#[test]
fn equal_hogs_stay_together_although_their_moves_are_soon_undone() {
    assert_fair(
        "duration = '60s'
        host.topology = 2
        sched.slice = '41860us'
        group = [{ name = 'capped', period = '30886us', quota = '1918us' }, { name = 'g', parent = 'capped' }]
        thread = [
            { name = 'hog', count = 2, steps = ['run forever'] },
            { name = 'light', nice = 8, group = 'g', steps = ['run forever'] },
            { name = 'pinned', cpus = '0', group = 'g', steps = ['run forever'] },
        ]",
    );
}

#[test]
fn a_heavy_hog_is_not_forgiven_with_a_sleeper_that_cannot_be_repaid() {
    assert_fair(
        "duration = '10s'
        host.topology = 5
        thread = [
            { name = 'a', weight = 65463, steps = ['run forever'] },
            { name = 'b', weight = 81297, steps = ['run forever'] },
            { name = 'c', weight = 65465, steps = ['run forever'] },
            { name = 'd', weight = 65466, steps = ['run forever'] },
            { name = 'locker', count = 2, cpus = '1-2', steps = ['lock m', 'run 341us', 'unlock m'] },
            { name = 'sleeper', count = 2, cpus = '0', steps = ['run 543us', 'sleep 1646us..6586us'] },
        ]",
    );
}

#[test]
fn heavy_hogs_keep_their_order_at_the_limit_beside_a_lighter_one() {
    assert_fair(
        "duration = '6s'
        host.topology = 6
        group = [{ name = 'g', period = '10054us', quota = '4779us' }]
        thread = [
            { name = 'capped', cpus = '3-5', group = 'g', count = 5, steps = ['run forever'] },
            { name = 'lighter', steps = ['run forever'] },
            { name = 'heavy', weight = 1480, count = 3, steps = ['run forever'] },
            { name = 'pinned', weight = 36, cpus = '0', count = 2, steps = ['run 7679us..30718us', 'sleep 2835us'] },
            { name = 'urgent', class = 'rr', steps = ['run forever'] },
        ]
        sched = { rt_period = '9413us', rt_runtime = '8460us' }",
    );
}

#[test]
fn what_a_sleeper_cannot_collect_goes_to_the_light_hogs_by_weight() {
    assert_fair(
        "duration = '8s'
        host.topology = 4
        thread = [
            { name = 'heavy', weight = 85856, steps = ['run forever'] },
            { name = 'lightest', weight = 1, steps = ['run forever'] },
            { name = 'light', weight = 12, cpus = '1', steps = ['run forever'] },
            { name = 'narrow', weight = 52, cpus = '0-1', steps = ['run forever'] },
            { name = 'hog', steps = ['run forever'] },
            { name = 'sleeper', weight = 83, cpus = '3', steps = ['run 289us..1158us', 'sleep 212us'] },
        ]",
    );
}

#[test]
fn a_light_hog_is_repaid_what_it_lends_to_a_task_that_yields_or_naps() {
    for pause in ["yield", "sleep 1ms"] {
        let scenario = format!(
            "duration = '10s'
            host.topology = 12
            thread = [
                {{ name = 'napper', cpus = '0', weight = 655, steps = ['run 20ms', '{pause}'] }},
                {{ name = 'light', cpus = '1', weight = 300, steps = ['run forever'] }},
                {{ name = 'hog', count = 11, steps = ['run forever'] }},
            ]"
        );
        assert_fair(&scenario);
        let part = number(&named(&simulate(&scenario, "")["tasks"], "light")["run_ns"]) / 1e10;
        assert!((part - 300.0 / 955.0).abs() < 0.01, "{part}");
    }
}

/// The group gets its true share, although it would be due more whenever the sleeper is beside the pinned hogs.
#[test]
fn a_light_group_is_not_due_what_a_sleeper_takes_from_pinned_hogs_by_its_choice_of_cpu() {
    assert_fair(
        "duration = '5s'
        seed = 179889525989298
        host.topology = 16
        group = [{ name = 'g', shares = 46 }]
        thread = [
            { name = 'hog', count = 14, steps = ['run forever'] },
            { name = 'pinned', count = 3, weight = 75, cpus = '7', steps = ['run forever'] },
            { name = 'light', count = 2, cpus = '3-4', group = 'g', steps = ['run forever'] },
            { name = 'sleeper', cpus = '7-8', steps = ['run 7181us..28726us', 'sleep 808us..3232us'] },
        ]",
    );
}
