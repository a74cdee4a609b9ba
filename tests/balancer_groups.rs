//! Promise 4 in rare shapes with groups, VMs and quotas.

use crate::balancer::assert_fair;
use crate::support::{named, number, simulate};

#[test]
fn lag_that_throttled_tasks_leave_behind_forgives_no_lead() {
    assert_fair(
        "duration = '20s'
        thread = [{ name = 'heavy', nice = -2, steps = ['run forever'] }, { name = 'light', steps = ['run forever'] }]
        [[vm]]
        name = 'capped'
        vcpus = 3
        slice = '95664us'
        quota = '13102us'
        thread = [{ name = 't', count = 3, steps = ['run forever'] }]",
    );
}

#[test]
fn sleepers_that_cannot_repay_their_lead_do_not_take_their_groups_weight() {
    assert_fair(
        "duration = '2s'
        host.topology = 3
        sched.slice = '14217us'
        group = [{ name = 'heavy', shares = 14954 }, { name = 'light' }]
        thread = [
            { name = 'heavy', cpus = '0', group = 'heavy', steps = ['run forever'] },
            { name = 'sleeper', count = 2, cpus = '0', group = 'light', steps = ['wait ask-{i}', 'run 711us'] },
            { name = 'asker', count = 2, cpus = '2', steps = ['run 16ms..20ms', 'post ask-{i}'] },
            { name = 'sibling', group = 'light', steps = ['run forever'] },
            { name = 'other', steps = ['run forever'] },
        ]",
    );
}

#[test]
fn a_vm_beside_a_very_heavy_sibling_gives_its_hog_what_its_sleepers_leave() {
    assert_fair(
        "duration = '2s'
        host.topology = 3
        group = [{ name = 'g' }]
        thread = [
            { name = 'heavy', weight = 156802, group = 'g', steps = ['run forever'] },
            { name = 'light', count = 3, nice = 5, group = 'g', steps = ['run forever'] },
        ]
        [[vm]]
        name = 'vm'
        vcpus = 4
        group = 'g'
        guest_group = [{ name = 'capped', period = '13963us', quota = '3299us' }]
        thread = [
            { name = 'hog', steps = ['run forever'] },
            { name = 'capped', count = 3, group = 'capped', steps = ['run forever'] },
        ]",
    );
}

#[test]
fn the_tasks_of_a_wide_group_do_not_all_gain_and_lose_their_cpus_together() {
    for (count, shares, rivals, cpus) in [(12, 19660, 27, 26), (16, 21299, 34, 32), (32, 65536, 144, 78)] {
        assert_fair(&format!(
            "duration = '2s'
            host.topology = {cpus}
            sched.slice = '1ms'
            group = [{{ name = 'g', shares = {shares} }}]
            thread = [
                {{ name = 'rival', count = {rivals}, steps = ['run forever'] }},
                {{ name = 'member', count = {count}, group = 'g', steps = ['run forever'] }},
            ]"
        ));
    }
}

#[test]
fn many_tasks_under_one_small_quota_cost_a_pinned_hog_nothing() {
    assert_fair(
        "duration = '7s'
        host.topology = 6
        group = [{ name = 'g' }, { name = 'capped', parent = 'g', period = '26850us', quota = '1955us' }]
        thread = [
            { name = 'pinned', cpus = '3', group = 'g', steps = ['run forever'] },
            { name = 'heavy', count = 3, weight = 262144, cpus = '0-3', group = 'g', steps = ['run forever'] },
            { name = 'hog', count = 3, cpus = '3-5', group = 'g', steps = ['run forever'] },
            { name = 'capped', count = 7, cpus = '0-2', group = 'capped', steps = ['run forever'] },
        ]",
    );
}

#[test]
fn a_member_that_has_its_groups_weight_for_part_of_a_window_is_no_measure_for_a_light_hog() {
    assert_fair(
        "duration = '7s'
        host.topology = 1
        group = [{ name = 'outer' }, { name = 'inner', parent = 'outer' }]
        thread = [
            { name = 'member', weight = 2, group = 'outer', steps = ['run forever'] },
            { name = 'hog', weight = 3, steps = ['run forever'] },
            { name = 'sleeper', group = 'inner', steps = [{ for = '172002us', steps = ['run 81820us', 'every 47692us'] }] },
        ]",
    );
}

#[test]
fn a_light_member_of_a_small_group_in_a_large_one_has_its_exact_weight() {
    let report = simulate(
        "duration = '20s'
        host.topology = 1
        sched.catch_up = false
        group = [{ name = 'outer', shares = 200000 }, { name = 'inner', parent = 'outer', shares = 1 }]
        thread = [
            { name = 'light', weight = 10, group = 'inner', steps = ['run forever'] },
            { name = 'heavy', weight = 990, group = 'inner', steps = ['run forever'] },
        ]",
        "",
    );
    let part = number(&named(&report["tasks"], "light")["run_ns"]) / 20e9;
    assert!((part - 0.01).abs() < 0.001, "{part}");
}

#[test]
fn throttled_tasks_that_stay_on_their_cpus_cost_a_light_group_nothing_more() {
    assert_fair(
        "duration = '10s'
        host.topology = 2
        group = [
            { name = 'outer' },
            { name = 'light', parent = 'outer', shares = 128 },
            { name = 'wide', parent = 'outer' },
            { name = 'capped', period = '30537us', quota = '2915us' },
        ]
        thread = [
            { name = 'capped', count = 2, group = 'capped', steps = ['run forever'] },
            { name = 'light', count = 2, cpus = '1', group = 'light', steps = ['run forever'] },
            { name = 'pinned', count = 2, cpus = '1', steps = ['run forever'] },
            { name = 'wide', count = 4, group = 'wide', steps = ['run forever'] },
        ]",
    );
}

#[test]
fn a_groups_sleepers_do_not_each_get_far_ahead_on_a_cpu_of_their_own() {
    assert_fair(
        "duration = '6s'
        host.topology = 6
        group = [{ name = 'g', shares = 701 }]
        thread = [
            { name = 'confined', cpus = '3-5', count = 5, steps = ['run forever'] },
            { name = 'heavy', weight = 2876, count = 7, steps = ['run forever'] },
            { name = 'pinned', cpus = '5', group = 'g', steps = ['run forever'] },
            { name = 'sleeper', cpus = '2-4', group = 'g', count = 3, steps = ['lock m', 'run 5058us', 'unlock m'] },
        ]",
    );
}

#[test]
fn a_member_that_cannot_use_its_part_does_not_make_the_sleepers_weigh_more() {
    assert_fair(
        "duration = '16s'
        host.topology = 8
        group = [{ name = 'g', shares = 6607 }]
        thread = [
            { name = 'hog', count = 7, steps = ['run forever'] },
            { name = 'heavy', weight = 2631, cpus = '7', group = 'g', steps = ['run forever'] },
            { name = 'light', weight = 75, group = 'g', steps = ['run forever'] },
            { name = 'sleeper', group = 'g', steps = ['run 292us..1171us', 'sleep 933us..3736us'] },
        ]",
    );
    assert_fair(
        "duration = '16s'
        host.topology = 11
        group = [{ name = 'g', shares = 3204 }]
        thread = [
            { name = 'hog', count = 9, steps = ['run forever'] },
            { name = 'light', count = 3, group = 'g', steps = ['run forever'] },
            { name = 'sleeper', group = 'g', steps = ['run 306us..1233us', 'sleep 1359us'] },
            { name = 'napper', weight = 4527, group = 'g', steps = ['run 2816us..11268us', 'sleep 469us'] },
        ]",
    );
}

#[test]
fn what_hogs_have_no_room_for_is_refunded_to_the_task_that_was_charged() {
    assert_fair(
        "duration = '8s'
        host.topology = 15
        group = [{ name = 'g', shares = 73 }]
        thread = [
            { name = 'hog', count = 13, steps = ['run forever'] },
            { name = 'lightest', count = 3, weight = 174, group = 'g', steps = ['run forever'] },
            { name = 'pinned', weight = 350, cpus = '12', steps = ['run forever'] },
            { name = 'light', group = 'g', steps = ['run forever'] },
            { name = 'sleeper', count = 3, cpus = '10-11', steps = ['lock m', 'run 3395us', 'unlock m'] },
        ]",
    );
}

/// The hog and the group share one CPU by 311 to 667, in turns that are longer than the check's windows.
#[test]
fn two_sleepers_that_take_turns_do_not_each_weigh_as_much_as_their_group() {
    assert_fair(
        "duration = '3s'
        host.topology = 15
        group = [{ name = 'g', shares = 667 }]
        thread = [
            { name = 'hog', count = 14, steps = ['run forever'] },
            { name = 'light', weight = 311, cpus = '13-14', steps = ['run forever'] },
            { name = 'sleeper', count = 2, cpus = '0', group = 'g', steps = ['lock m', 'run 3376us', 'unlock m'] },
        ]",
    );
}
