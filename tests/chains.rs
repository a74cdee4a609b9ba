//! Promises 3 and 4 where only a chain of moves gives a waiter a CPU.

use crate::balancer::assert_fair;
use crate::support::{named, number, simulate};

/// A hog of each of these `nices`, on CPUs 0-1, 1-2 and so on; one that is `pinned`; and a task with the keys of `bursts`.
fn chain(nices: &[i32], pinned: usize, bursts: &str) -> String {
    chain_with_nice(nices, (pinned, 0), bursts)
}

fn chain_with_nice(nices: &[i32], (pinned, nice): (usize, i32), bursts: &str) -> String {
    let hog = |(cpu, nice)| {
        format!("{{ name = 'h{cpu}', cpus = '{cpu}-{}', nice = {nice}, steps = ['run forever'] }},", cpu + 1)
    };
    let (cpus, hogs) = (nices.len() + 1, String::from_iter(nices.iter().enumerate().map(hog)));
    format!(
        "duration = '10s'
        host.topology = {cpus}
        thread = [
            {hogs}
            {{ name = 'pinned', cpus = '{pinned}', nice = {nice}, steps = ['run forever'] }},
            {{ name = 'burst', {bursts} }},
        ]"
    )
}

#[test]
fn short_bursts_at_one_end_cost_the_light_hog_at_the_other() {
    let scenario = chain(&[0, 0, 0, 0, 5], 5, "class = 'rr', steps = ['run 972us', 'sleep 266us..1065us']");
    assert_fair(&scenario);
    let report = simulate(&scenario, "");
    let part = |name| number(&named(&report["tasks"], name)["run_ns"]) / 1e10;
    assert!(part("h1") > 0.9 && part("h4") < 0.6, "{} and {}", part("h1"), part("h4"));
}

#[test]
fn a_heavy_hog_in_the_middle_passes_a_burst_on() {
    assert_fair(&chain(&[-4, -2, 0, 0, 0], 0, "class = 'rr', steps = ['run 4598us', 'sleep 499us..1998us']"));
}

#[test]
fn a_burst_is_passed_along_more_links_than_the_limit_holds_thresholds() {
    let bursts = "class = 'rr', steps = ['run 465us..1862us', 'sleep 333us..1332us']";
    assert_fair(&chain(&[0, -5, 0, -18, 0, 0, 0], 7, bursts));
}

#[test]
fn hogs_may_follow_long_bursts_instant_by_instant() {
    assert_fair(&chain(&[0, 4, -2], 3, "class = 'rr', steps = ['run 13ms..52ms', 'sleep 8ms..31ms']"));
    assert_fair(&chain(&[0; 4], 2, "count = 2, class = 'rr', steps = ['run 28ms', 'sleep 5ms..21ms']"));
}

#[test]
fn hogs_that_do_not_move_break_the_promise_however_it_is_averaged() {
    let scenario = chain(&[0, 0, 0], 0, "class = 'rr', cpus = '0', steps = ['run 20ms', 'sleep 20ms']");
    let report = simulate(&scenario, "--set sched.rotation=false");
    assert_eq!(named(&report["promises"], "fair across the machine")["kept"], false);
}

#[test]
fn a_sleepers_time_is_not_sought_on_a_cpu_that_it_never_uses() {
    assert_fair(&chain(
        &[0, -3, -4, 5, 0],
        3,
        "weight = 200000, steps = ['run 541us..2164us', 'sleep 191us..764us']",
    ));
}

#[test]
fn no_cpu_is_left_idle_when_two_bursts_end_together() {
    let bursts = |steps| format!("count = 2, weight = 200000, steps = [{steps}]");
    for scenario in [
        chain(&[0, 4, -3, 0], 0, &bursts("'run 996us', 'sleep 17510us'")),
        chain(&[5, 0, -4, -5, 0], 0, &bursts("'run 588us', 'sleep 3904us'")),
    ] {
        let report = simulate(&scenario, "");
        let least =
            report["cpus"].as_array().unwrap().iter().map(|cpu| number(&cpu["busy_ns"])).reduce(f64::min);
        assert!(least > Some(0.97e10), "{least:?} in {scenario}");
    }
}

#[test]
fn a_pinned_hog_gets_the_short_gaps_of_another_cpu() {
    assert_fair(
        "duration = '10s'
        host.topology = 4
        thread = [
            { name = 'heavy', weight = 123923, steps = ['run forever'] },
            { name = 'light', weight = 3, cpus = '0', steps = ['run forever'] },
            { name = 'left', cpus = '3', steps = ['run forever'] },
            { name = 'hog', steps = ['run forever'] },
            { name = 'right', cpus = '3', steps = ['run forever'] },
            { name = 'sleeper', steps = ['run 25ms', 'sleep 1ms'] },
        ]",
    );
}

#[test]
fn a_waiter_reaches_an_idle_cpu_long_before_the_balancer_runs() {
    let report = simulate(
        "duration = '2s'
        host.topology = 3
        thread = [
            { name = 'left', cpus = '0-1', steps = ['run forever'] },
            { name = 'right', cpus = '1-2', steps = ['run forever'] },
            { name = 'first', cpus = '0', steps = ['run 2ms', 'post a', 'wait b'] },
            { name = 'second', cpus = '2', steps = ['wait a', 'sleep 1ms', 'run 2ms', 'sleep 1ms', 'post b'] },
        ]",
        "",
    );
    // The bursts never overlap, so there is always a CPU for each hog.
    for hog in ["left", "right"] {
        let time = number(&named(&report["tasks"], hog)["run_ns"]);
        assert!(time > 1.9e9, "{hog} ran for {time} ns");
    }
}

#[test]
fn a_cpu_on_which_a_task_is_about_to_displace_the_idle_class_is_not_crowded() {
    let report = simulate(
        "duration = '2s'
        host.topology = 7
        thread = [
            { name = 't0', cpus = '0,1,6', steps = ['run forever'] },
            { name = 't2', nice = -4, steps = ['run forever'] },
            { name = 't3', class = 'rr', steps = ['run forever'] },
            { name = 't5', count = 6, class = 'fifo', steps = ['run 511us..2046us', 'sleep 457us..1830us'] },
            { name = 'idle', count = 2, class = 'idle', steps = ['run forever'] },
        ]",
        "--duration 20s",
    );
    assert_eq!(named(&report["promises"], "no waste")["kept"], true);
}

#[test]
fn a_waiter_that_falls_asleep_in_anothers_turn_needs_no_chain() {
    let report = simulate(
        "duration = '1601ms'
        seed = 179888465109947
        sched = { slice = '56619us', inheritance = true }
        [host.topology]
        cpus = '0-6'
        cores = ['0-1', '2', '3-5', '6']
        caches = ['0-2', '3-5', '6']
        sockets = ['0-5', '6']
        nodes = ['0-2', '3-6']
        [[thread]]
        name = 't0'
        count = 4
        nice = -3
        cpus = '2,4'
        steps = ['spinlock m0', 'unlock m0', 'spinlock m1', 'run 21236us..84944us', 'unlock m1']
        [[thread]]
        name = 't1'
        count = 2
        cpus = '0'
        steps = ['run 4725us..18900us', 'sleep 21791us', 'sleep 29607us', 'barrier b1']
        [[thread]]
        name = 't3'
        start = '13345us'
        setup = ['run 2829us']
        steps = ['sleep 13875us..55502us', 'broadcast c3']
        [[thread]]
        name = 't4'
        count = 2
        weight = 2
        cpus = '0-4'
        steps = [
            'run 12716us', 'sleep 1908us..7632us', 'lock m1', 'run 21236us..84944us', 'unlock m1',
            { for = '42472us', steps = ['run 7889us'] }, 'lock m1', 'await c3 m1', 'unlock m1',
        ]
        [[thread]]
        name = 't5'
        count = 3
        weight = 1
        cpus = '0-3'
        steps = ['spinlock m1', 'run 21236us..84944us', 'unlock m1', 'lock m0', 'run 42472us', 'cpus 5,6', 'unlock m0']",
        "",
    );
    assert_eq!(report["ending"], "duration");
}

#[test]
fn a_recall_is_for_the_most_urgent_waiter_and_not_the_nearest() {
    assert_fair(
        "duration = '8s'
        host.topology = 3
        thread = [
            { name = 'light', weight = 3, cpus = '0-1', steps = ['run forever'] },
            { name = 'left', weight = 132, cpus = '0-1', steps = ['run forever'] },
            { name = 'right', weight = 27331, cpus = '1-2', steps = ['run forever'] },
            { name = 'lightest', weight = 2, steps = ['run forever'] },
            { name = 'pinned', weight = 26, cpus = '0', steps = ['run forever'] },
            { name = 'short', weight = 29, cpus = '2', steps = ['run 201us..806us', 'sleep 124us..496us'] },
            { name = 'long', weight = 21410, steps = ['run 1292us..5168us', 'sleep 11804us..47218us'] },
        ]",
    );
}

#[test]
fn an_idle_cpu_that_no_chain_reaches_does_not_stop_recalls() {
    assert_fair(
        "duration = '8s'
        host.topology = 3
        thread = [
            { name = 'right', weight = 47, cpus = '2', steps = ['run forever'] },
            { name = 'left', weight = 33, cpus = '1', steps = ['run forever'] },
            { name = 'heavy', cpus = '1-2', steps = ['run forever'] },
            { name = 'often', weight = 65, cpus = '1-2', steps = ['run 158us..632us', 'sleep 637us..2550us'] },
            { name = 'seldom', weight = 2966, cpus = '1', steps = ['run 225us..902us', 'sleep 9521us..38084us'] },
        ]",
    );
}

#[test]
fn a_heavy_hog_in_the_middle_is_not_forgiven_for_the_lumps_that_another_loses() {
    let bursts = "count = 2, class = 'rr', steps = ['run 3540us', 'sleep 5108us']";
    assert_fair(&chain_with_nice(&[0, 0, -1, 4, 2], (4, 14), bursts));
}

#[test]
fn a_hog_is_not_recalled_to_a_brief_gap_and_left_behind_the_next_burst() {
    assert_fair(
        "duration = '2s'
        host.topology = 5
        thread = [
            { name = 'hog', count = 4, steps = ['run forever'] },
            { name = 'confined', cpus = '3-4', steps = ['run forever'] },
            { name = 'burst', class = 'rr', steps = ['run 423us', 'sleep 31us'] },
        ]",
    );
}

#[test]
fn a_cpu_that_has_searched_in_vain_recalls_a_hog_that_comes_later() {
    assert_fair(
        "duration = '8s'
        host.topology = 16
        thread = [
            { name = 'hog', count = 14, steps = ['run forever'] },
            { name = 'light', count = 2, weight = 10, cpus = '8', steps = ['run forever'] },
            { name = 'burst', count = 2, class = 'rr', cpus = '0-1', steps = ['run 2445us', 'sleep 663us..2652us'] },
        ]",
    );
}

#[test]
fn a_recall_does_not_use_up_the_move_that_a_hog_needs_at_the_next_burst() {
    assert_fair(
        "duration = '5s'
        host.topology = 16
        thread = [
            { name = 'hog', count = 15, steps = ['run forever'] },
            { name = 'light', weight = 1, cpus = '13-15', steps = ['run forever'] },
            { name = 'burst', class = 'rr', steps = ['run 161us', 'sleep 28us'] },
        ]",
    );
    assert_fair(
        "duration = '2s'
        host.topology = 16
        thread = [
            { name = 'hog', count = 15, steps = ['run forever'] },
            { name = 'light', weight = 23, steps = ['run 480us..1924us'] },
            { name = 'burst', count = 2, class = 'rr', steps = ['run 1079us', 'sleep 593us'] },
        ]",
    );
    assert_fair(
        "duration = '4s'
        host.topology = 9
        thread = [
            { name = 'hog', count = 7, steps = ['run forever'] },
            { name = 'dense', class = 'rr', steps = ['run 1308us', 'sleep 70us'] },
            { name = 'light', weight = 114, cpus = '8', steps = ['run forever'] },
            { name = 'sparse', class = 'rr', cpus = '2', steps = ['run 1916us', 'sleep 2140us'] },
        ]",
    );
}

#[test]
fn the_last_task_of_a_chain_acts_for_the_waiter() {
    let bursts = |run, sleep| format!("count = 2, class = 'rr', steps = ['run {run}us', 'sleep {sleep}us']");
    assert_fair(&chain_with_nice(&[0, 3, -18, 0, 0], (0, 11), &bursts(2373, 1711)));
    assert_fair(&chain_with_nice(&[0, 0, 5, 0, -3, 0, -1], (0, 18), &bursts(3384, 7174)));
}

/// Between the bursts there is a CPU for each hog, the pinned one too. During them, `h3` and `h5` share one.
#[test]
fn the_lightest_hogs_bear_the_cost_of_a_cpu_that_only_a_lighter_one_can_use() {
    let bursts = "count = 2, class = 'rr', steps = ['run 7717us', 'sleep 12159us']";
    let scenario = chain_with_nice(&[1, -4, -2, 5, 2, 5, 0], (5, 16), bursts);
    assert_fair(&scenario);
    let report = simulate(&scenario, "");
    let parts = ["h0", "h3", "h4", "h5"].map(|name| number(&named(&report["tasks"], name)["run_ns"]) / 1e10);
    let expected = [1.0, 0.806, 1.0, 0.806];
    assert!(parts.iter().zip(expected).all(|(part, due)| (part - due).abs() < 0.02), "{parts:?}");
}

#[test]
fn a_chain_does_not_bring_a_rival_to_a_pinned_hog_at_its_expense() {
    let bursts =
        |run, sleep| format!("count = 2, weight = 200000, steps = ['run {run}us', 'sleep {sleep}us']");
    assert_fair(&chain(&[4, 2, 0, -5, 0], 0, &bursts(467, 170)));
    assert_fair(&chain_with_nice(&[0, 0, 17, -4, 3, 0, 0], (0, 4), &bursts(502, 205)));
}

#[test]
fn a_cpu_that_falls_idle_recalls_a_hog_although_it_searched_in_vain_while_busy() {
    assert_fair(
        "duration = '15s'
        host.topology = 10
        thread = [
            { name = 'hog', count = 9, steps = ['run forever'] },
            { name = 'pinned', weight = 22, cpus = '2', steps = ['run forever'] },
            { name = 'sleeper', count = 3, weight = 37, cpus = '9', steps = ['run 8538us', 'sleep 8981us'] },
        ]",
    );
}

#[test]
fn a_recall_that_brings_nothing_is_repeated() {
    let bursts = "count = 2, weight = 238850, steps = ['run 1035us', 'sleep 3904us']";
    assert_fair(&format!("sched.slice = '80504us'\n{}", chain(&[5, 0, -4, -5, 0], 0, bursts)));
}

#[test]
fn a_light_hog_that_leads_does_not_gain_a_waiters_urgency() {
    assert_fair(
        "duration = '10s'
        seed = 750603423
        host.topology = 9
        group = [{ name = 'g', shares = 59 }]
        thread = [
            { name = 'hog', count = 7, steps = ['run forever'] },
            { name = 'light', weight = 15, steps = ['run forever'] },
            { name = 'member', count = 3, cpus = '5-6', group = 'g', steps = ['run forever'] },
            { name = 'burst', count = 2, class = 'rr', cpus = '3-4', steps = ['run 109us..436us', 'sleep 3337us'] },
            { name = 'napper', cpus = '7-8', steps = ['run 400us', 'sleep 27us'] },
            { name = 'sleeper', count = 3, weight = 111, cpus = '4-5', steps = ['run 196us..786us', 'sleep 308us'] },
        ]",
    );
}

#[test]
fn a_pinned_hog_does_not_bear_the_cost_of_a_lead_that_moves_can_prevent() {
    assert_fair(
        "duration = '5s'
        host.topology = 6
        group = [{ name = 'g', shares = 1261 }]
        thread = [
            { name = 'hog', count = 4, steps = ['run forever'] },
            { name = 'pair', count = 2, weight = 12890, cpus = '3', group = 'g', steps = ['run forever'] },
            { name = 'pinned', weight = 6238, cpus = '5', group = 'g', steps = ['run forever'] },
            { name = 'light', count = 2, weight = 16, cpus = '2-3', steps = ['run forever'] },
            { name = 'sleeper', count = 3, weight = 8187, cpus = '4-5', steps = ['run 200us', 'sleep 1664us'] },
        ]",
    );
}
