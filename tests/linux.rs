//! `--platform linux`. Every scenario that runs has two CPUs, so each kernel boots once.

use serde_json::Value;

use crate::support::{Output, Scratch, lagvisor, named, number, run, skip};

const KERNELS: [(&str, &str); 2] = [("6.1", "cfs"), ("6.12", "eevdf-6.12")];

/// Runs `scenario` on two CPUs, unless this machine cannot get the kernel.
fn on_linux(scenario: &str, options: &str) -> Option<Output> {
    unless_no_kernel(run(&format!("host.topology = 2\n{scenario}"), &format!("--platform linux {options}")))
}

fn unless_no_kernel(output: Output) -> Option<Output> {
    if output.stderr.contains("cannot get Debian's Linux") {
        skip(&output.stderr);
        return None;
    }
    Some(output)
}

fn share(report: &Value, task: &str) -> f64 {
    let time = number(&report["elapsed_ns"]) - number(&report["warmup_ns"]);
    100.0 * number(&named(&report["tasks"], task)["run_ns"]) / time
}

#[track_caller]
fn assert_near(found: f64, expected: f64, allowed: f64) {
    assert!((found - expected).abs() <= allowed, "{found} is not within {allowed} of {expected}");
}

#[test]
fn run_times_and_switches_are_those_that_the_kernel_counts() {
    let scenario = "thread = [
        { name = 'hog', count = 3, steps = ['run forever'] },
        { name = 'sleeper', steps = ['run 1ms', 'sleep 2ms..4ms'] },
        { name = 'job', start = '100ms', steps = ['run 50ms'], repeat = 2 },
    ]";
    for (kernel, _) in KERNELS {
        let options = format!("--kernel {kernel} --set until=duration --duration 1s --json");
        let Some(report) = on_linux(scenario, &options).map(Output::json) else { return };
        assert_eq!(
            (&report["platform"], &report["policy"]),
            (&"linux".into(), &format!("linux-{kernel}").into())
        );
        assert!(report["kernel"].as_str().unwrap().starts_with(&format!("{kernel}.")));
        for task in report["tasks"].as_array().unwrap() {
            for key in ["run_ns", "switches"] {
                assert_near(
                    number(&task[key]),
                    number(&task["linux"][key]),
                    1.0 + number(&task[key]) / 100.0,
                );
            }
        }
        assert_near(number(&named(&report["tasks"], "job")["run_ns"]), 100e6, 1e6);
    }
}

#[test]
fn each_model_is_near_its_kernel() {
    let scenario = "duration = '2s'\nwarmup = '200ms'\nhost.topology = 2
    thread = [
        { name = 'hog', cpus = '0', steps = ['run forever'] },
        { name = 'nice', cpus = '0', nice = 5, steps = ['run forever'] },
        { name = 'other', cpus = '1', steps = ['run forever'] },
        { name = 'sleeper', cpus = '1', steps = ['run 100us..300us', 'sleep 1ms..5ms'] },
    ]";
    for (kernel, policy) in KERNELS {
        let line = format!("compare s.toml --kernel {kernel} --policy {policy} --json");
        let Some(output) = unless_no_kernel(Scratch::with("s.toml", scenario).lagvisor(&line)) else {
            return;
        };
        let comparison = output.json();
        let [linux, model] = [0, 1].map(|column| &comparison["policies"][column]["report"]);
        assert_eq!((&linux["platform"], &model["platform"]), (&"linux".into(), &"sim".into()));
        for task in ["hog", "nice", "other", "sleeper"] {
            assert_near(share(model, task), share(linux, task), 5.0);
        }
        let [linux, model] = [linux, model].map(|report| named(&report["tasks"], "sleeper"));
        assert_near(number(&model["loops"]), number(&linux["loops"]), number(&linux["loops"]) / 10.0);
        let p99 = number(&linux["wakeup_ns"]["p99"]);
        assert_near(number(&model["wakeup_ns"]["p99"]), p99, (p99 / 4.0).max(100e3));
    }
}

#[test]
fn every_step_makes_the_passes_that_it_makes_in_the_simulator() {
    let scenario = "thread = [
        { name = 'a', repeat = 20, setup = ['nice 1', 'cpus 0'], steps = [
            'lock m', 'run 100us', 'unlock m', 'post s 2', 'barrier b', 'busy 50us', 'yield', 'every 2ms'] },
        { name = 'b', repeat = 20, setup = ['weight 3000'], steps = [
            'spinlock m', 'run 100us', 'unlock m', 'wait s', 'spin s', 'barrier b', 'timer 2ms'] },
        { name = 'c', count = 2, repeat = 5, steps = ['lock n', 'await c n', 'unlock n'] },
        { name = 'd', steps = [{ for = '3ms', steps = ['sleep 1ms'] }, 'signal c', 'sleep 1ms', 'broadcast c'] },
    ]";
    for inheritance in [false, true] {
        let options = format!("--json --set sched.inheritance={inheritance}");
        let Some(linux) = on_linux(scenario, &options).map(Output::json) else { return };
        let simulated = run(scenario, &format!("--platform sim --set host.topology=2 {options}")).json();
        assert_eq!(linux["ending"], "done");
        for task in ["a", "b", "c/0", "c/1"] {
            let [linux, simulated] = [&linux, &simulated].map(|report| named(&report["tasks"], task));
            assert_eq!(linux["loops"], simulated["loops"]);
            assert_near(number(&linux["finished_ns"]), number(&simulated["finished_ns"]), 5e6);
        }
    }
}

#[test]
fn classes_groups_weights_and_vms_get_their_shares() {
    let scenario = "duration = '2s'\nwarmup = '200ms'
    group = [{ name = 'outer', shares = 2048 }, { name = 'inner', parent = 'outer', shares = 3072 }]
    thread = [
        { name = 'audio', class = 'fifo', cpus = '0', steps = ['run 1ms', 'every 5ms'] },
        { name = 'heavy', weight = 2048, cpus = '0', steps = ['run forever'] },
        { name = 'near', group = 'outer', cpus = '0', steps = ['run forever'] },
        { name = 'far', group = 'inner', cpus = '0', steps = ['run forever'] },
        { name = 'idle', class = 'idle', cpus = '1', steps = ['run forever'] },
    ]
    vm = [{ name = 'vm', quota = '30ms', cpus = '1', thread = [{ name = 'hog', steps = ['run 1ms'] }] }]";
    let Some(report) = on_linux(scenario, "--json").map(Output::json) else { return };
    let due = [
        ("audio", 20),
        ("heavy", 40),
        ("near", 10),
        ("far", 30),
        ("idle", 70),
        ("vm/vcpu0", 30),
        ("vm/hog", 30),
    ];
    due.into_iter().for_each(|(task, due)| assert_near(share(&report, task), due.into(), 2.0));
}

#[test]
fn inheritance_ends_a_priority_inversion() {
    let scenario = "thread = [
        { name = 'low', class = 'fifo', priority = 1, cpus = '0', repeat = 1, steps = ['lock m', 'run 10ms', 'unlock m'] },
        { name = 'mid', class = 'fifo', priority = 2, cpus = '0', repeat = 1, start = '2ms', steps = ['run 100ms'] },
        { name = 'top', class = 'fifo', priority = 3, cpus = '0', repeat = 1, start = '4ms', steps = ['lock m', 'unlock m'] },
    ]";
    for (inheritance, end) in [(false, 110e6), (true, 12e6)] {
        let Some(output) = on_linux(scenario, &format!("--json --set sched.inheritance={inheritance}"))
        else {
            return;
        };
        assert_near(number(&named(&output.json()["tasks"], "top")["finished_ns"]), end, 2e6);
    }
}

#[test]
fn features_and_tunables_take_effect_or_are_refused() {
    let scenario =
        "duration = '500ms'\nthread = [{ name = 'hog', count = 2, cpus = '0', steps = ['run forever'] }]";
    let turn = |options: &str| {
        let report = on_linux(scenario, &format!("--json {options}"))?.json();
        Some(number(&report["pools"][0]["turn_ns"]["p50"]))
    };
    let Some(usual) = turn("") else { return };
    assert_near(usual, 4e6, 1e5);
    assert_near(turn("--set linux.base_slice_ns=18ms").unwrap(), 20e6, 1e6);
    assert_near(turn("--set linux.HRTICK=true --set linux.base_slice_ns=1ms").unwrap(), 1e6, 1e5);
    let refusal = |options| on_linux(scenario, options).unwrap().refusal();
    assert!(
        refusal("--kernel 6.1 --set linux.PLACE_LAG=false")
            .contains("has no feature PLACE_LAG. It has GENTLE")
    );
    assert!(refusal("--set linux.latency_ns=1ms").contains("has no tunable latency_ns"));
    assert!(refusal("--set sched.push=false").contains("`push` has no effect on Linux"));
    assert!(
        run(scenario, "--platform sim --set linux.PLACE_LAG=false").refusal().contains("except on Linux")
    );
}

#[test]
fn a_trace_gives_the_same_report_and_a_story() {
    let scenario = "duration = '200ms'\nhost.topology = 2
    thread = [{ name = 'hog', count = 3, steps = ['run 1ms'] }]
    vm = [{ name = 'vm', thread = [{ name = 'naps', steps = ['run 1ms', 'sleep 1ms'] }] }]";
    let folder = Scratch::with("s.toml", scenario);
    let ran =
        unless_no_kernel(folder.lagvisor("run s.toml --kernel 6.12 --json --trace t.txt --html p.html"));
    let Some(ran) = ran.map(Output::json) else { return };
    let read = folder.lagvisor("report t.txt --json").json();
    ["platform", "kernel", "policy", "tasks", "cpus"]
        .iter()
        .for_each(|key| assert_eq!(ran[key], read[key], "{key}"));
    assert!(folder.read("p.html").contains(ran["kernel"].as_str().unwrap()));
    assert!(folder.lagvisor("explain s.toml --kernel 6.12 --worst").text().contains("It was held by"));
}

#[test]
fn a_deadlock_fails_the_run_and_is_named() {
    let scenario = "thread = [
        { name = 'a', steps = ['lock x', 'run 1ms', 'lock y', 'unlock y', 'unlock x'] },
        { name = 'b', steps = ['lock y', 'run 1ms', 'lock x', 'unlock x', 'unlock y'] },
        { name = 'hog', nice = 19, steps = ['run forever'] },
    ]";
    let Some(output) = on_linux(scenario, "") else { return };
    assert!(output.status == Some(1) && output.stderr.contains("a waits for the mutex `y`"), "{output:?}");
}

#[test]
fn what_linux_cannot_honour_is_refused_with_the_reason() {
    let hog = "thread = [{ name = 'hog', steps = ['run forever'] }]";
    let cases = [
        (hog, "--set host.topology=49", "at most 48"),
        (hog, "--set host.speeds.0=0.5", "one speed"),
        (hog, "--set thread.hog.weight=3", "no weight within 3%"),
        (hog, "--set thread.hog.slice=20us", "from 100us to 100ms"),
        (hog, "--policy cfs", "`policy` has no effect on Linux"),
        (hog, "--arch s390x", "--arch is for --platform qemu"),
        (
            "vm = [{ name = 'v', thread = [{ name = 't', count = 2, steps = ['run 1ms'] }] }]",
            "",
            "2 threads on 1 vCPU",
        ),
        (
            "vm = [{ name = 'v', net = {}, thread = [{ name = 't', steps = ['run 1ms'] }] }]",
            "",
            "a network device",
        ),
    ];
    for (scenario, options, reason) in cases {
        let Some(refusal) = on_linux(scenario, options).map(Output::refusal) else { return };
        assert!(refusal.contains(reason), "{refusal}");
    }
    assert!(lagvisor("run three-hogs --kernel 5.4").refusal().contains("give 6.1, 6.12, or the path"));
    assert!(run(hog, "--kernel s.toml").refusal().contains("s.toml is no image of Linux"));
}

#[test]
fn a_suite_sets_a_kernel_beside_a_policy_and_leaves_out_what_linux_cannot_run_alike() {
    let scenario = "duration = '100ms'\nhost.topology = 2
        thread = [{ name = 't', count = 3, steps = ['run 1ms', 'sleep 100us..900us'] }]
        variant = { dear.costs.cold_core = '100us', slow.host.speeds.1 = 0.5 }";
    let scratch = Scratch::with("s.toml", scenario);
    let Some(suite) = unless_no_kernel(scratch.lagvisor("suite s.toml --kernel 6.12 --seeds 2 --json"))
    else {
        return;
    };
    let suite = suite.json();
    assert_eq!((&suite["platform"], &suite["rivals"][0]["platform"]), (&"sim".into(), &"linux".into()));
    for (name, reason) in [("s.toml:dear", "cache refills"), ("s.toml:slow", "one speed")] {
        assert!(named(&suite["left_out"], name)["reason"].as_str().unwrap().contains(reason));
    }
    let standing = &suite["workloads"][0]["throughput"];
    assert_near(number(&standing["ratio"]), 1.0, 0.25);
    assert_eq!(standing["command"], "lagvisor compare s.toml --kernel 6.12 --policy lagvisor --seeds 2");
}
