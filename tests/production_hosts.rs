//! Classes, priority inheritance, nested groups and unequal CPUs. A run in which the host broke a promise would fail
//! by itself.

use serde_json::Value;

use crate::support::{Scratch, lagvisor, named, number, run, simulate};

/// A `[[thread]]` that only runs, with these further keys.
fn hog(name: &str, keys: &str) -> String {
    format!("{{ name = '{name}', steps = ['run forever'], {keys} }}")
}

fn threads(tables: &[String]) -> String {
    format!("thread = [{}]\n", tables.join(",\n"))
}

/// Checks that each pool had this much of one CPU, in per cent, to within `margin`.
#[track_caller]
fn assert_shares(report: &Value, margin: f64, expected: &[(&str, f64)]) {
    for &(pool, share) in expected {
        let got = 100.0 * number(&named(&report["pools"], pool)["run_ns"]) / number(&report["elapsed_ns"]);
        assert!((got - share).abs() <= margin, "{pool} had {got}%, not {share}%");
    }
}

fn figure(report: &Value, pool: &str, path: &str) -> f64 {
    number(named(&report["pools"], pool).pointer(path).unwrap())
}

/// Uses all of these features at once, in the host and in a guest.
#[cfg(feature = "images")]
pub const EVERYTHING: &str = "
    duration = '120ms'
    host = { topology = '1x2x2', speeds = { '2-3' = 0.6 }, smt_speed = 0.62 }
    sched = { inheritance = true, rt_runtime = '16ms', rt_period = '20ms' }
    group = [{ name = 'tenants', quota = '30ms', period = '20ms' }, { name = 'batch', parent = 'tenants', shares = 100 }]
    thread = [
        { name = 'high', class = 'fifo', priority = 9, cpus = 0, steps = ['every 3ms', 'lock m', 'run 100us', 'unlock m'] },
        { name = 'turns', count = 2, class = 'rr', slice = '2ms', cpus = 1, steps = ['run forever'] },
        { name = 'low', cpus = 1, class = 'batch', steps = ['lock m', 'run 1ms', 'unlock m', 'run 100us'] },
        { name = 'spare', class = 'idle', steps = ['run 1ms', 'sleep 2ms'] },
        { name = 'job', count = 2, group = 'batch', steps = ['run 1ms..3ms', 'sleep 1ms'] },
    ]
    [[vm]]
    name = 'vm'
    vcpus = 2
    group = 'tenants'
    vcpu_quota = '60ms'
    sched.inheritance = true
    thread = [
        { name = 'high', class = 'fifo', steps = ['every 2ms', 'lock m', 'run 100us', 'unlock m'] },
        { name = 'low', count = 3, group = 'batch', steps = ['lock m', 'run 300us', 'unlock m', 'run 1ms'] },
    ]";

#[test]
fn a_real_time_thread_never_waits_for_a_fair_one_under_any_policy() {
    let audio = "{ name = 'audio', class = 'fifo', steps = ['run 7ms', 'every 10ms'] }".into();
    let scenario = threads(&[audio, hog("hog", "count = 3, nice = -20")]);
    for policy in ["lagvisor", "cfs", "eevdf-6.6", "global-rr", "sticky-rr", "fifo"] {
        let report = simulate(&scenario, &format!("--policy {policy} --set host.topology=2"));
        assert_shares(&report, 0.1, &[("audio", 70.0), ("hog", 130.0)]);
        assert!(figure(&report, "audio", "/wait_ns/max") <= 2e3, "{policy}");
    }
}

#[test]
fn the_most_urgent_threads_have_the_cpus_wherever_they_began() {
    let at = |priority| hog(&format!("p{priority}"), &format!("class = 'fifo', priority = {priority}"));
    let bursts =
        "{ name = 'top', class = 'rr', priority = 99, cpus = 0, steps = ['sleep 5ms', 'run 5ms'] }".into();
    let scenario = threads(&[at(10), at(40), at(20), at(30), bursts]);
    let report = simulate(&scenario, "--set host.topology=3");
    assert_shares(
        &report,
        0.2,
        &[("top", 50.0), ("p40", 100.0), ("p30", 100.0), ("p20", 50.0), ("p10", 0.0)],
    );
}

#[test]
fn equal_priorities_take_turns_across_the_machine_only_under_rr() {
    for (class, shares) in [("rr", [66.7; 3]), ("idle", [66.7; 3]), ("fifo", [100.0, 100.0, 0.0])] {
        let scenario = threads(&["a", "b", "c"].map(|name| hog(name, &format!("class = '{class}'"))));
        let report = simulate(&scenario, "--set host.topology=2 --duration 3s");
        assert_shares(&report, 0.2, &[("a", shares[0]), ("b", shares[1]), ("c", shares[2])]);
    }
}

#[test]
fn the_reserve_gives_the_others_a_twentieth_and_only_if_they_want_it() {
    for (other, options, share) in [
        ("class = 'normal'", "", 5.0),
        ("class = 'idle'", "", 5.0),
        ("class = 'normal'", "--set sched.rt_runtime=700ms", 30.0),
        ("class = 'normal'", "--set sched.rt_reserve=false", 0.0),
        ("start = '1h'", "", 0.0),
    ] {
        let report = simulate(&threads(&[hog("rt", "class = 'fifo'"), hog("other", other)]), options);
        assert_shares(&report, 0.01, &[("rt", 100.0 - share), ("other", share)]);
    }
}

#[test]
fn a_thread_is_not_sent_from_cpu_to_cpu_as_their_reserves_begin_together() {
    let pools = [
        hog("high", "count = 2, class = 'rr', priority = 50, start = '5ms'"),
        hog("low", "count = 6, class = 'rr'"),
        hog("fair", "count = 6"),
    ];
    let keys = "host.topology = 6\nsched = { rt_period = '1ms', rt_runtime = '750us' }\n";
    let report = simulate(&(keys.to_owned() + &threads(&pools)), "--duration 100ms");
    let moves = figure(&report, "high", "/migrations");
    assert!(moves < 20.0, "{moves}");
}

#[test]
fn fair_threads_leave_a_cpu_that_a_real_time_one_fills() {
    let scenario = threads(&[hog("hog", "count = 6"), hog("rt", "class = 'fifo', cpus = 0, start = '10ms'")]);
    let report = simulate(&scenario, "--set host.topology=3 --duration 10s --set warmup=0");
    assert_shares(&report, 0.5, &[("rt", 100.0), ("hog", 200.0)]);
    for index in 0..6 {
        let ran = number(&named(&report["tasks"], &format!("hog/{index}"))["run_ns"]);
        assert!((ran - 10e9 / 3.0).abs() < 0.1e9, "{ran}");
    }
}

#[test]
fn a_batch_thread_does_not_preempt_when_it_wakes() {
    let scenario =
        threads(&["{ name = 't', nice = -10, steps = ['sleep 4100us', 'run 50us'] }".into(), hog("hog", "")]);
    let [normal, batch] = ["normal", "batch"].map(|class| {
        figure(&simulate(&scenario, &format!("--set thread.t.class={class}")), "t", "/wakeup_ns/mean")
    });
    assert!(normal < 10e3 && batch > 500e3, "{normal} and {batch}");
}

#[test]
fn the_idle_class_has_what_is_left_and_its_cpus_count_as_idle() {
    let bursts = "{ name = 'ui', count = 2, nice = 19, steps = ['run 1ms..3ms', 'sleep 2ms'] }".into();
    let scenario = threads(&[hog("spare", "count = 5, class = 'idle'"), hog("hog", ""), bursts]);
    let report = simulate(&scenario, "--set host.topology=3");
    assert_shares(&report, 2.0, &[("hog", 100.0), ("ui", 100.0), ("spare", 100.0)]);
    assert!(figure(&report, "ui", "/wait_ns/max") <= 4e3 && figure(&report, "hog", "/wait_ns/max") <= 4e3);
}

#[test]
fn a_vm_has_a_class_on_the_host_and_its_threads_have_theirs_in_the_guest() {
    let guest = threads(&[hog("rt", "class = 'rr'"), hog("fair", "")]);
    let scenario = format!("{}[[vm]]\nname = 'vm'\nclass = 'fifo'\n{guest}", threads(&[hog("hog", "")]));
    let report = simulate(&scenario, "--duration 20s");
    assert_shares(&report, 1.0, &[("hog", 5.0), ("vm/vcpu*", 95.0), ("vm/rt", 95.0)]);
    assert_eq!(named(&report["tasks"], "vm/vcpu0")["class"], "fifo 1");
}

#[test]
fn inheritance_bounds_the_wait_by_the_critical_section() {
    for variant in ["", "--variant fair"] {
        let longest = |options| {
            number(
                &lagvisor(&format!("run priority-inversion --platform sim --json {variant} {options}"))
                    .json()["score"]["value"],
            )
        };
        let [with, under_cfs, without] = ["", "--policy cfs", "--policy baseline"].map(longest);
        // A cycle is 10 ms, and the lock is held for 2.
        // In the fair class, the medium thread is also due a tenth of that time, which it may get as two short turns.
        let bound = if variant.is_empty() { 12.4e3 } else { 12.8e3 };
        assert!(with < bound && without > 30e3, "{with} and {without}");
        assert!(!variant.is_empty() || under_cfs < 12.4e3, "{under_cfs}");
    }
}

#[test]
fn inheritance_follows_a_chain_of_holders_to_a_cpu_that_the_waiter_may_not_use() {
    let scenario = "host.topology = 2
    sched.inheritance = true
    thread = [
        { name = 'low', cpus = 1, repeat = 1, steps = ['lock a', 'run 5ms', 'unlock a', 'run 1s'] },
        { name = 'link', cpus = 1, class = 'fifo', priority = 2, start = '1ms', repeat = 1,
          steps = ['lock b', 'lock a', 'run 1ms', 'unlock a', 'unlock b', 'run 1s'] },
        { name = 'medium', cpus = 1, class = 'fifo', priority = 5, start = '2ms', repeat = 1, steps = ['run 500ms'] },
        { name = 'high', cpus = 0, class = 'fifo', priority = 9, start = '3ms', repeat = 1, steps = ['lock b', 'run 1ms', 'unlock b'] },
    ]";
    let ended = |options| figure(&simulate(scenario, options), "high", "/finished_ns");
    // Of the 5 ms, 2 were done before `medium` came. The other 3, and `link` and `high` themselves, follow at 3 ms.
    assert!((8e6..8.1e6).contains(&ended("")), "{}", ended(""));
    assert!(ended("--set sched.inheritance=false") > 500e6);
}

#[test]
fn lending_a_turn_to_a_locks_holder_causes_no_thrashing() {
    let a_visitor_in_the_reserve = "duration = '100ms'
    seed = 103071440
    host.topology = 2
    sched = { inheritance = true, rt_runtime = '3800us' }
    thread = [
        { name = 't0', class = 'fifo', start = '67212us', steps = ['run 5109us..20436us'] },
        { name = 't1', steps = ['sleep 6061us..24246us'] },
        { name = 't2', count = 2, steps = ['run 6411us..25646us', 'sleep 3935us..15740us', 'run 11642us..46568us', 'lock m1'] },
        { name = 't3', start = '69568us', steps = ['lock m0', 'unlock m0', 'spinlock m0', 'run 1697us', 'spinlock m1'] },
        { name = 't5', count = 2, class = 'fifo', priority = 99, cpus = '0', steps = ['lock m0', 'unlock m0', 'busy 1982us..7930us'] },
    ]";
    let a_holder_that_two_cpus_want = "duration = '40ms'
    host.topology = 4
    sched.inheritance = true
    thread = [
        { name = 't0', class = 'idle', cpus = '0,2', steps = ['run 43662us'] },
        { name = 't1', count = 2, steps = ['lock m1', 'run 24731us', 'unlock m1'] },
        { name = 't5', count = 3, class = 'idle', cpus = '0,1,3', steps = ['run 41395us'] },
    ]";
    for scenario in [a_visitor_in_the_reserve, a_holder_that_two_cpus_want] {
        assert_eq!(named(&simulate(scenario, "")["promises"], "no thrashing")["kept"], true, "{scenario}");
    }
}

#[test]
fn a_lock_goes_to_its_most_urgent_waiter() {
    let scenario = "thread = [
        { name = 'holder', repeat = 1, steps = ['lock m', 'sleep 5ms', 'unlock m'] },
        { name = 'early', start = '1ms', repeat = 1, steps = ['lock m', 'sleep 5ms', 'unlock m'] },
        { name = 'urgent', start = '2ms', class = 'fifo', repeat = 1, steps = ['lock m', 'unlock m'] },
    ]";
    assert!(figure(&simulate(scenario, ""), "urgent", "/finished_ns") < 5.1e6);
}

const TREE: &str = "group = [
    { name = 'gold', parent = 'tenants', shares = 3072 },
    { name = 'bronze', parent = 'tenants' },
    { name = 'tenants', shares = 2048 },
]\n";

fn tenants() -> String {
    threads(&[
        hog("g", "count = 4, group = 'gold'"),
        hog("b", "count = 9, group = 'bronze'"),
        hog("alone", "count = 2"),
    ])
}

#[test]
fn each_level_divides_what_it_gets_by_shares_in_the_host_and_in_a_guest() {
    for cpus in [1.0, 3.0] {
        let expected = [37.5 * cpus, 12.5 * cpus, 50.0 * cpus];
        let host =
            simulate(&format!("{TREE}{}", tenants()), &format!("--set host.topology={cpus} --duration 10s"));
        assert_shares(&host, 1.0, &[("g", expected[0]), ("b", expected[1]), ("alone", expected[2])]);
        assert!((number(&named(&host["groups"], "tenants")["run_ns"]) - 5e9 * cpus).abs() < 0.1e9);

        let vm = format!("{TREE}[[vm]]\nname = 'v'\nvcpus = {cpus}\n{}", tenants());
        let guest = simulate(&vm, &format!("--set host.topology={cpus} --duration 10s"));
        assert_shares(&guest, 1.0, &[("v/g", expected[0]), ("v/b", expected[1]), ("v/alone", expected[2])]);
    }
}

#[test]
fn a_quota_and_cpus_at_any_level_limit_all_that_is_below() {
    let scenario = format!("host.topology = 4\n{TREE}{}", tenants());
    let with = |keys: &str| simulate(&scenario, &format!("--duration 10s {keys}"));
    assert_shares(&with("--set group.tenants.quota=80ms"), 2.5, &[("g", 60.0), ("b", 20.0)]);
    let both = with("--set group.tenants.quota=80ms --set group.gold.quota=10ms");
    assert_shares(&both, 0.2, &[("g", 10.0), ("b", 70.0)]);
    assert_shares(&with("--set group.tenants.cpus=0"), 0.5, &[("g", 75.0), ("b", 25.0), ("alone", 200.0)]);
}

#[test]
fn a_vm_is_a_member_of_its_group_and_each_vcpu_may_have_a_quota() {
    let vm = |name, keys| format!("[[vm]]\nname = '{name}'\n{keys}\n{}", threads(&[hog("t", "")]));
    let scenario = format!(
        "{TREE}{}{}{}",
        vm("a", "group = 'gold'"),
        vm("b", "group = 'gold'\nshares = 3072"),
        vm("c", "")
    );
    assert_shares(&simulate(&scenario, ""), 0.5, &[("a/vcpu*", 16.7), ("b/vcpu*", 50.0), ("c/vcpu*", 33.3)]);
    let limited = simulate(&vm("a", "vcpus = 4\nvcpu_quota = '25ms'"), "--set host.topology=4");
    assert_shares(&limited, 0.2, &[("a/vcpu*", 25.0)]);
}

/// When each of these jobs of so many milliseconds ends, in milliseconds.
fn ends(host: &str, jobs: &[u32], options: &str) -> Vec<f64> {
    let job = |(index, ms)| format!("{{ name = 't{index}', repeat = 1, steps = ['run {ms}ms'] }}");
    let jobs = Vec::from_iter(jobs.iter().enumerate().map(job));
    let end = |task: &Value| (number(&task["finished_ns"]) / 1e6).round();
    let report = simulate(&format!("host = {{ {host} }}\n{}", threads(&jobs)), options);
    report["tasks"].as_array().unwrap().iter().map(end).collect()
}

#[test]
fn a_task_takes_the_fastest_idle_cpu_and_moves_up_when_a_faster_one_falls_idle() {
    let host = "topology = 3, speeds = { 0 = 0.25, 1 = 0.5 }";
    assert_eq!(ends(host, &[100], ""), [100.0]);
    assert_eq!(ends(host, &[100], "--set sched.fastest_idle=false --set sched.move_up=false"), [400.0]);
    assert_eq!(ends(host, &[100, 100], ""), [100.0, 150.0]);
    assert_eq!(ends(host, &[100, 100], "--set sched.move_up=false"), [100.0, 200.0]);
    // The slowest moves first: it has 75 ms left, and then the other has 12.5.
    assert_eq!(ends(host, &[100, 100, 100], ""), [100.0, 188.0, 175.0]);
}

#[test]
fn a_thread_is_slower_only_while_its_sibling_is_busy() {
    assert_eq!(ends("topology = '1x1x2', smt_speed = 0.5", &[50, 100], ""), [100.0, 150.0]);
    let host = "topology = '1x2x2', smt_speed = 0.5";
    assert_eq!(ends(host, &[100, 100], ""), [100.0, 100.0]);
    assert_eq!(ends(host, &[100, 100], "--set sched.idle_core=false"), [200.0, 200.0]);
    assert_eq!(ends(host, &[100, 10, 100], ""), [105.0, 10.0, 105.0]);
}

#[test]
fn a_guest_works_at_the_speed_of_its_host_cpu_and_its_spinning_is_timed() {
    let scenario = "host = { topology = 2, speeds = { all = 0.5 } }
    [[vm]]
    name = 'vm'
    vcpus = 2
    thread = [{ name = 'a', repeat = 1, steps = ['run 50ms', 'post s'] }, { name = 'b', repeat = 1, steps = ['spin s'] }]";
    let report = simulate(scenario, "");
    assert!((figure(&report, "vm/a", "/finished_ns") - 100e6).abs() < 0.1e6);
    assert!((figure(&report, "vm/b", "/spin_ns") - 100e6).abs() < 0.1e6);
}

#[test]
fn speeds_of_one_change_nothing() {
    let tasks = |keys| {
        lagvisor(&format!("run oltp-vs-hogs --platform sim --duration 50ms --json {keys}")).json()["tasks"]
            .take()
    };
    assert_eq!(tasks(""), tasks("--set host.smt_speed=1 --set host.speeds.0-3=1.0"));
}

#[test]
fn what_cannot_be_meant_is_refused_with_its_cause() {
    let plain = threads(&[hog("t", "")]);
    let with = |keys| threads(&[hog("t", keys)]);
    for (scenario, options, cause) in [
        (with("class = 'deadline'"), "", "there is no class `deadline`"),
        (with("priority = 5"), "", "only the classes `fifo` and `rr` have a priority"),
        (with("class = 'rr', priority = 100"), "", "99"),
        (with("class = 'fifo'"), "--set thread.t.nice=5", "has no effect in this class"),
        (with("class = 'fifo'"), "--set thread.t.slice=1ms", "use `rr`"),
        (format!("{TREE}{}", with("group = 'glod'")), "", "gold"),
        (format!("{TREE}{plain}"), "--set group.gold.shares=1", "which has no task"),
        (format!("{TREE}{plain}"), "--set group.tenants.parent=gold", "gold is in tenants is in gold"),
        (
            format!("{TREE}{}", with("group = 'gold', cpus = 1")),
            "--set host.topology=2 --set group.tenants.cpus=0",
            "none of these CPUs",
        ),
        (
            format!("{TREE}{}", with("group = 'gold', class = 'rr'")),
            "--set group.gold.quota=1ms",
            "on real-time tasks",
        ),
        (plain.clone(), "--set sched.rt_runtime=1s", "leaves nothing"),
        (plain.clone(), "--set host.smt_speed=0.6", "no core has two threads"),
        (plain.clone(), "--set host.speeds.0=0", "not a speed"),
        (plain.clone(), "--set host.speeds.1=0.5", "there is no CPU 1"),
        (format!("host = {{ topology = 2, speeds = {{ 0-1 = 0.5, 1 = 2 }} }}\n{plain}"), "", "two speeds"),
    ] {
        let message = run(&scenario, &format!("--platform sim {options}")).refusal();
        assert!(message.contains(cause), "{cause}: {message}");
    }
}

#[test]
fn explain_gives_the_class_as_the_reason_and_a_trace_gives_the_same_report() {
    let text = lagvisor("explain priority-inversion --to 12ms").text();
    assert!(
        text.contains("highest real-time priority here (fifo 90)") && text.contains("in the turn of control"),
        "{text}"
    );

    let scratch = Scratch::with("unused", "");
    let pinned = "--set host.topology=2 --set thread.*.cpus=1 --set thread.control.cpus=0 --duration 300ms";
    let ran = scratch
        .lagvisor(&format!("run priority-inversion --platform sim --json --trace t.txt {pinned}"))
        .json();
    let read = scratch.lagvisor("report t.txt --json").json();
    assert!(scratch.read("t.txt").contains("next_comm=control next_pid=1 next_prio=9"));
    assert_eq!([&ran["tasks"], &ran["promises"]], [&read["tasks"], &read["promises"]]);
}
