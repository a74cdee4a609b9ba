//! Ordinary scenarios that are hard on a scheduler: storms of switches, spinlocks, masks and quotas. A run in which
//! the host broke a promise would fail by itself.

use serde_json::{Value, json};

use crate::support::{named, number, simulate};

/// The sum over the host's tasks of the figure at the path `key`.
fn total(report: &Value, key: &str) -> f64 {
    let tasks = report["tasks"].as_array().unwrap().iter();
    tasks
        .filter(|task| task["guest"].is_null())
        .map(|task| number(task.pointer(&format!("/{key}")).unwrap()))
        .sum()
}

fn fairness(report: &Value) -> &Value {
    named(&report["promises"], "fair across the machine")
}

#[test]
fn a_light_task_with_a_short_slice_causes_no_storm_of_switches() {
    let short_slice = "thread = [
        { name = 'nap', count = 4, steps = ['sleep 1ms', 'run 400us'] },
        { name = 'light', count = 3, nice = 19, slice = '200us', steps = ['run forever'] },
        { name = 'hog', steps = ['run forever'] },
    ]";
    let spinner = "host.topology = '2x1x1'
    thread = [
        { name = 'long', count = 9, slice = '51ms', steps = ['run forever'] },
        { name = 'longer', count = 9, slice = '78ms', steps = ['run forever'] },
        { name = 'light', weight = 3, steps = ['spinlock m', 'sleep 1500us', 'unlock m'] },
    ]";
    for scenario in [short_slice, spinner] {
        let [urgent, patient] = [true, false]
            .map(|on| simulate(scenario, &format!("--duration 1s --set sched.urgent_wakeup={on}")));
        let [switches, bound] = [
            total(&urgent, "switches"),
            total(&patient, "switches") + 2.0 * total(&urgent, "wakeup_ns/count"),
        ];
        assert!(switches <= bound, "{switches} switches, and the bound is {bound}");
    }
}

#[test]
fn a_guest_keeps_its_bounds_beside_light_spinners_with_short_slices() {
    let scenario = "thread = [
        { name = 'team', count = 9, start = '44us', steps = ['barrier b', 'run 327us..484us'] },
        { name = 'light', count = 3, weight = 1, slice = '174us', steps = ['spinlock m', 'run 128us', 'unlock m'] },
    ]
    vm = [{ name = 'vm', thread = [{ name = 't', count = 5, steps = ['run 2796us'] }] }]";
    assert_eq!(simulate(scenario, "--duration 200ms")["violations"], json!([]));
}

#[test]
fn spinners_that_hand_off_their_turns_get_their_shares() {
    let spinners =
        |count| format!("{{ name = 's', count = {count}, steps = ['spinlock m', 'run 1ms', 'unlock m'] }}");
    let hogs = |count| format!("{{ name = 'hog', count = {count}, steps = ['run forever'] }}");
    for scenario in [
        format!("host.topology = 3\nthread = [{}]", spinners(5)),
        format!("host.topology = 3\nthread = [{}, {}]", spinners(2), hogs(2)),
        format!(
            "host.topology = 8\nthread = [{}]\nvm = [{{ name = 'vm', vcpus = 3, thread = [{}] }}]",
            hogs(9),
            spinners(9)
        ),
    ] {
        let report = simulate(&scenario, "--duration 5s");
        assert!(number(&report["mechanisms"]["hand_off"]) > 100.0, "{scenario}");
        assert!(
            fairness(&report)["kept"] == true && number(&fairness(&report)["checked"]) > 0.9,
            "{scenario}"
        );
    }
}

#[test]
fn a_ring_of_threads_gains_nothing_by_the_lag_that_its_light_members_carry() {
    let scenario = "thread = [
        { name = 'a', steps = ['run 5us', 'post b', 'wait a'] },
        { name = 'b', steps = ['wait b', 'run 5us', 'post heavy'] },
        { name = 'heavy', steps = ['wait heavy', 'run 2900us', 'post a'] },
        { name = 'hog', steps = ['run forever'] },
    ]";
    let report = simulate(scenario, "--duration 10s");
    let [heavy, hog] = ["heavy", "hog"].map(|name| number(&named(&report["tasks"], name)["run_ns"]));
    assert!(heavy < hog + 50e6, "{heavy} against {hog}");
}

#[test]
fn a_cpu_that_only_a_chain_of_moves_can_use_does_not_idle() {
    let scenario = "host.topology = 7
    thread = [
        { name = 'big', count = 3, cpus = '0-5', steps = ['run forever'] },
        { name = 'small', count = 4, nice = 5, cpus = '0-3', steps = ['run forever'] },
        { name = 'tick', cpus = '6', steps = ['run 1us', 'sleep 5ms'] },
    ]";
    let report = simulate(scenario, "--duration 20s");
    for index in 0..4 {
        let ran = number(&named(&report["tasks"], &format!("small/{index}"))["run_ns"]);
        assert!((ran - 15e9).abs() < 0.1e9, "{ran}");
    }
    let stuck = simulate(scenario, "--duration 1s --set sched.rotation=false");
    assert_eq!(named(&stuck["promises"], "no waste")["kept"], false);
}

#[test]
fn a_cpu_that_the_balancer_cleared_for_a_short_burst_does_not_idle_after_it() {
    let scenario = "host.topology = 2
    thread = [
        { name = 'bursts', cpus = 0, steps = ['run 1255us', 'sleep 5ms..21ms'] },
        { name = 'pinned', cpus = 1, steps = ['run forever'] },
        { name = 'heavy', weight = 42685, steps = ['run forever'] },
    ]";
    let ran = number(&named(&simulate(scenario, "--duration 2s")["pools"], "pinned")["run_ns"]);
    assert!(ran > 0.9 * 2e9, "{ran}");
}

#[test]
fn a_pinned_hog_may_share_its_cpu_while_a_burst_elsewhere_displaces_others() {
    let scenario = "host.topology = 4
    thread = [
        { name = 'pinned', cpus = 3, steps = ['run forever'] },
        { name = 'light', count = 2, weight = 108, steps = ['run forever'] },
        { name = 'three', count = 3, cpus = '0-1', steps = ['run forever'] },
    ]
    vm = [{ name = 'vm', quota = '26ms', thread = [{ name = 't', steps = ['run forever'] }] }]";
    let report = simulate(scenario, "--duration 8s");
    // While the VM runs, for three tenths of the time, its share is 2 × 1024 / 2264 of a CPU.
    let ran = number(&named(&report["pools"], "pinned")["run_ns"]);
    assert!(ran > 0.97 * 8e9, "{ran}");
}

#[test]
fn hogs_take_turns_beside_heavy_tasks_whose_bursts_last_a_balance_interval() {
    let scenario = "host.topology = 6
    thread = [
        { name = 'heavy', count = 2, weight = 19044, steps = ['lock m', 'run 10389us', 'unlock m'] },
        { name = 'hog', count = 6, steps = ['run forever'] },
    ]";
    assert_eq!(fairness(&simulate(scenario, "--duration 1s"))["kept"], true);
}

#[test]
fn equal_tasks_stay_equal_when_all_are_owed_more_than_can_be_repaid() {
    let scenario = "host.topology = 4
    thread = [
        { name = 'spinner', count = 3, steps = ['spinlock m', 'run 22748us', 'unlock m'] },
        { name = 'light', steps = ['run 5544us', 'weight 2'] },
    ]
    [[vm]]
    name = 'vm'
    vcpus = 2
    pin = ['3', '0-1']
    thread = [{ name = 'naps', steps = ['run 1694us..6776us', 'sleep 2028us'] }, { name = 'hog', steps = ['run 18166us'] }]";
    assert_eq!(fairness(&simulate(scenario, "--duration 4s"))["kept"], true);
}

#[test]
fn a_sleeper_elsewhere_does_not_hide_unfair_shares() {
    let scenario = "host.topology = 3
    sched = { rotation = false, catch_up = false }
    thread = [
        { name = 'hog', count = 3, cpus = '0-1', steps = ['run forever'] },
        { name = 'tick', cpus = '2', steps = ['run 1us', 'sleep 90ms'] },
    ]";
    assert_eq!(fairness(&simulate(scenario, "--duration 2s"))["kept"], false);
}

#[test]
fn hogs_of_idle_weight_hardly_delay_periodic_threads() {
    let scenario = "host.topology = 4
    thread = [
        { name = 'batch', count = 4, weight = 3, steps = ['run forever'] },
        { name = 'ui', count = 3, steps = ['run 1ms..8ms', 'every 16ms'] },
    ]";
    let report = simulate(scenario, "--duration 20s");
    let ui = named(&report["pools"], "ui");
    assert!(
        number(&ui["wait_ns"]["mean"]) * number(&ui["wait_ns"]["count"]) < 0.005 * number(&ui["run_ns"]),
        "{ui}"
    );
    assert!(number(&ui["wait_ns"]["p99"]) < 200e3, "{ui}");
}

/// Hogs that share CPUs with threads that nap, or with one that yields beside a pinned one.
#[test]
fn equal_hogs_take_turns_at_the_better_cpu() {
    for others in [
        "{ name = 'team', count = 2, nice = -17, steps = ['run 1564us', 'sleep 100us', 'barrier b'] },
         { name = 'hog', count = 3, steps = ['run forever'] }",
        "{ name = 'pinned', cpus = '0', steps = ['run forever'] }, { name = 'polite', steps = ['run 997us', 'yield'] },
         { name = 'hog', count = 2, steps = ['run forever'] }",
    ] {
        let report = simulate(&format!("host.topology = 3\nthread = [{others}]"), "--duration 5s");
        let [first, second] = ["hog/0", "hog/1"].map(|name| number(&named(&report["tasks"], name)["run_ns"]));
        assert!((first - second).abs() < 100e6, "{first} and {second}");
    }
}

fn with_quota(cpus: u32, quota: &str, steps: &str, duration: &str) -> Value {
    let scenario = format!(
        "host.topology = {cpus}
        vm = [{{ name = 'vm', vcpus = {cpus}, {quota} thread = [{{ name = 't', count = {cpus}, steps = [{steps}] }}] }}]"
    );
    simulate(&scenario, &format!("--duration {duration}"))
}

#[test]
fn a_quota_that_cannot_be_reached_changes_nothing() {
    assert_eq!(with_quota(4, "quota = '401ms',", "'run forever'", "10s")["mechanisms"]["quota"], 0);
    let [with, without] =
        ["quota = '400ms',", ""].map(|quota| with_quota(1, quota, "'run 1us', 'sleep 30us'", "200ms"));
    assert!(number(&with["mechanisms"]["halt_polling"]) > 1000.0);
    assert_eq!(total(&with, "run_ns"), total(&without, "run_ns"));
}

#[test]
fn many_vcpus_overrun_a_quota_by_at_most_a_kick_each() {
    let ran = total(&with_quota(16, "quota = '100ms',", "'run forever'", "99ms"), "run_ns");
    assert!((99e6..=100e6 + 16.0 * 2e3).contains(&ran), "{ran}");
}

#[test]
fn a_worker_gets_its_turn_at_a_small_quota_under_round_robin() {
    let scenario = "sched.policy = 'sticky-rr'
    [[vm]]
    name = 'client'
    quota = '1078us'
    net = {}
    thread = [
        { name = 'hog', count = 2, steps = ['run forever'] },
        { name = 'ask', repeat = 6, steps = ['connect server tcp', 'send 63', 'close'] },
    ]
    [[vm]]
    name = 'server'
    net = {}
    thread = [{ name = 'answer', repeat = 6, steps = ['accept tcp', 'recv 63', 'close'] }]";
    let report = simulate(scenario, "--duration 30s");
    assert!(number(&named(&report["tasks"], "client/io0")["run_ns"]) > 0.0);
}

#[test]
fn client_and_server_pairs_do_as_much_work_as_under_cfs() {
    let scenario = "warmup = '30ms'
    host.topology = '1x8x1'
    score = { metric = 'loops-per-second', tasks = 'client' }
    thread = [
        { name = 'client', count = 12, steps = ['run 3us..8us', 'post ask{i}', 'wait reply{i}'] },
        { name = 'server', count = 12, steps = ['wait ask{i}', 'run 3us..8us', 'post reply{i}'] },
    ]";
    let [ours, cfs] = ["lagvisor", "cfs"].map(|policy| {
        number(&simulate(scenario, &format!("--duration 80ms --policy {policy}"))["score"]["value"])
    });
    // The steps are of random length, and seeds differ by this much under either policy.
    assert!(ours >= 0.996 * cfs, "{ours} against {cfs}");
}

/// Each of these is a random scenario, shrunk.
#[test]
fn a_real_time_waiter_is_sent_to_a_fair_tasks_cpu_before_one_that_polls() {
    let scenario = "duration = '3ms'
        until = 'duration'
        seed = 5192774
        host.topology = '2x4x1'
        thread = [
            { name = 't0', count = 9, cpus = '0,2,3,5', stagger = '30us', steps = ['spinlock m', 'run 74us', 'unlock m'] },
        ]
        [[vm]]
        name = 'vm0-'
        vcpus = 3
        count = 2
        class = 'fifo'
        thread = [
            { name = 't0', count = 2, cpus = '1', start = '3us', repeat = 1, class = 'rr', steps = ['run 30us', 'sleep 8us..34us'] },
            { name = 't1', count = 3, steps = ['wait ask-{i}', 'run 30us', 'post reply-{i}'] },
            { name = 't2', count = 3, cpus = '2', steps = ['run 7us..28us', 'sleep 59us', 'post ask-{i}', 'wait reply-{i}'] },
        ]";
    assert_eq!(named(&simulate(scenario, "")["promises"], "bounded wait")["kept"], true);
}

#[test]
fn a_wakee_is_not_passed_from_one_polling_cpu_to_the_next() {
    let scenario = "host.topology = 4
    thread = [{ name = 'filler', class = 'idle', steps = ['run forever'] }]
    [[vm]]
    name = 'vm'
    vcpus = 4
    thread = [{ name = 'hog', steps = ['run forever'] }, { name = 'nap', count = 3, steps = ['sleep 4us..18us'] }]";
    assert_eq!(named(&simulate(scenario, "--duration 20ms")["promises"], "no waste")["kept"], true);
}

#[test]
fn a_waiter_pays_the_price_of_a_move_only_once() {
    let scenario = "host.topology = '2x4x1'
    thread = [
        { name = 'server', count = 3, start = '8us', slice = '42684us', steps = ['wait ask{i}', 'run 21us..84us', 'post reply{i}'] },
        { name = 'client', count = 3, steps = ['lock m', 'run 6us', 'unlock m', 'post ask{i}', 'spin reply{i}'] },
    ]";
    assert_eq!(named(&simulate(scenario, "--duration 10ms")["promises"], "no waste")["kept"], true);
}

#[test]
fn a_wakee_does_not_wait_for_the_rest_of_a_slice() {
    let scenario = "thread = [
        { name = 'long', steps = ['run 2500us', 'sleep 100us'] },
        { name = 'short', steps = ['sleep 2ms..6ms', 'run 50us'] },
    ]";
    let longest = |on: bool| {
        let report =
            simulate(scenario, &format!("--duration 1s --set warmup=10ms --set sched.adaptive_slice={on}"));
        number(&named(&report["tasks"], "short")["wait_ns"]["max"])
    };
    assert!(longest(true) <= 420e3 && longest(false) > 2e6, "{} and {}", longest(true), longest(false));
}

#[test]
fn a_task_that_is_throttled_as_it_arrives_does_not_end_an_idle_period() {
    let scenario = "host.topology = '2x1x2'
    group = [{ name = 'outer' }, { name = 'capped', parent = 'outer', quota = '28us' }]
    thread = [
        { name = 'a', count = 4, stagger = '10us', group = 'capped', steps = ['run forever'] },
        { name = 'b', count = 4, group = 'capped', steps = ['sleep 10ms'] },
        { name = 'c', steps = ['sleep 10ms'] },
        { name = 'd', count = 3, group = 'outer', steps = ['run forever'] },
    ]";
    assert_eq!(named(&simulate(scenario, "--duration 1ms")["promises"], "no waste")["kept"], true);
}
