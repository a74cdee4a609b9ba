//! Each key and step of a scenario does what the manual says, and overrides layer in order.

use serde_json::{Value, json};

use crate::support::{Scratch, named, number, run, simulate};

const FREE: &str = "[costs]\nswitch = 0\nkick = 0\nexit = 0\nstep = 0\ncold_core = 0\ncold_cache = 0\n";

/// `nanos` in milliseconds, to the microsecond: even a free step takes a nanosecond.
fn in_millis(nanos: &Value) -> f64 {
    (number(nanos) / 1e3).round() / 1e3
}

fn millis(report: &Value, task: &str, key: &str) -> f64 {
    in_millis(&named(&report["tasks"], task)[key])
}

fn names(entries: &Value) -> Vec<&str> {
    entries.as_array().unwrap().iter().map(|entry| entry["name"].as_str().unwrap()).collect()
}

#[test]
fn instances_start_staggered_and_the_run_ends_with_the_last() {
    let threads = r#"
        [[thread]]
        name = "job"
        count = 3
        start = "5ms"
        stagger = "20ms"
        setup = ["run 1ms"]
        steps = ["run 2ms", { repeat = 3, steps = ["sleep 1ms"] }]
        repeat = 2"#;
    let report = simulate(&format!("{FREE}{threads}"), "");
    assert_eq!(
        ["job/0", "job/1", "job/2"].map(|job| millis(&report, job, "finished_ns")),
        [16.0, 36.0, 56.0]
    );
    assert_eq!((&report["ending"], in_millis(&report["elapsed_ns"])), (&json!("done"), 56.0));
    let pool = named(&report["pools"], "job");
    assert_eq!(pool["loops"], 6);
    assert_eq!(
        [&pool["run_ns"], &pool["loop_ns"]["p50"], &pool["turnaround_ns"]].map(in_millis),
        [15.0, 5.0, 11.0]
    );

    let report = simulate(&format!("{FREE}{threads}"), "--set until=duration --duration 80ms");
    assert_eq!(report["elapsed_ns"], 80_000_000);
}

#[test]
fn the_warm_up_is_left_out() {
    let scenario = r#"
        duration = "100ms"
        warmup = "40ms"
        thread = [{ name = "tick", steps = ["run 1ms", "every 10ms"] }]
        score = { metric = "cpu-use" }
    "#;
    let report = simulate(&format!("{scenario}{FREE}"), "");
    assert_eq!((millis(&report, "tick", "run_ns"), number(&report["score"]["value"]).round()), (6.0, 10.0));
    assert_eq!(simulate(scenario, "--duration 40ms")["warmup_ns"], 4_000_000);
}

#[test]
fn each_instance_has_its_own_objects() {
    let scenario = r#"
        host.topology = 4
        [[thread]]
        name = "client"
        count = 2
        stagger = "10ms"
        steps = ["run 1ms", "post ask{i}", "wait answer{i}"]
        repeat = 1
        [[thread]]
        name = "server"
        count = 2
        steps = ["wait ask{i}", "run 1ms", "post answer{i}"]
        repeat = 1
        [score]
        metric = "end-spread"
        tasks = "server"
    "#;
    let report = simulate(&format!("{scenario}{FREE}"), "");
    assert_eq!(["server/0", "server/1"].map(|task| millis(&report, task, "finished_ns")), [2.0, 12.0]);
    assert_eq!((&report["score"]["unit"], &report["score"]["better"]), (&json!("x"), &json!("lower")));
    assert!((number(&report["score"]["value"]) - 6.0).abs() < 1e-3);
}

#[test]
fn each_way_to_wait_ends_on_time_and_only_spinning_burns_cpu() {
    let holder = r#""lock m", "run 3ms", "unlock m", "post s 2", "barrier b""#;
    let cases = [
        (r#""wait s", "wait s""#, 0.0),
        (r#""spin s""#, 2.0),
        (r#""lock m", "unlock m""#, 0.0),
        (r#""spinlock m", "unlock m""#, 2.0),
        (r#""barrier b""#, 0.0),
        (r#""every 3ms""#, 0.0),
    ];
    for (steps, spun) in cases {
        let scenario = format!(
            r#"host.topology = 2
            thread = [
              {{ name = "holder", steps = [{holder}], repeat = 1 }},
              {{ name = "waiter", start = "1ms", steps = [{steps}], repeat = 1 }},
            ]
            {FREE}"#
        );
        let report = simulate(&scenario, "");
        let times = ["finished_ns", "run_ns", "spin_ns"].map(|key| millis(&report, "waiter", key));
        assert_eq!(times, [3.0, spun, spun], "{steps}");
    }
}

#[test]
fn a_thread_changes_its_own_cpus_and_weight_and_gives_up_its_turn() {
    let scenario = r#"
        duration = "400ms"
        host.topology = 2
        thread = [
          { name = "hog", cpus = 1, steps = ["run forever"] },
          { name = "t", cpus = 0, setup = ["cpus 1", "nice 5"], steps = ["run 100us"] },
        ]"#;
    let report = simulate(scenario, "");
    assert!(in_millis(&report["cpus"][0]["busy_ns"]) < 0.1);
    assert!((millis(&report, "t", "run_ns") - 400.0 * 335.0 / 1359.0).abs() < 3.0);

    let report = simulate(scenario, r#"--policy global-rr --set thread.t.steps=["run\u00201ms","yield"]"#);
    assert!(in_millis(&named(&report["tasks"], "t")["turn_ns"]["max"]) < 1.1);
}

#[test]
fn a_connect_waits_for_its_accept_and_a_thread_ends_with_its_peer() {
    let scenario = r#"
        host.topology = 4
        until = "duration"
        duration = "50ms"
        [[vm]]
        name = "client"
        net = { queues = 2, worker_cpus = 3 }
        cpus = 0
        thread = [{ name = "t", steps = ["connect server:80", "send 100k", "close"], repeat = 1 }]
        [[vm]]
        name = "server"
        net = { worker_cpus = 3 }
        pin = [1]
        thread = [{ name = "t", start = "20ms", setup = ["accept 80"], steps = ["recv 30k"] }]
    "#;
    let report = simulate(scenario, "");
    assert!(["client/t", "server/t"].iter().all(|it| (20.0..25.0).contains(&millis(
        &report,
        it,
        "finished_ns"
    ))));
    assert_eq!(
        (&named(&report["tasks"], "server/t")["loops"], &report["net"]["bytes"]),
        (&json!(3), &json!(102_400))
    );
    let busy = report["cpus"].as_array().unwrap().iter().map(|cpu| cpu["busy_ns"] != 0);
    assert_eq!(busy.collect::<Vec<_>>(), [true, true, false, true]);
}

#[test]
fn a_sparse_machine_keeps_its_cpu_numbers() {
    let scenario = r#"
        duration = "10ms"
        host.topology = { cpus = "0,2,8-9", cores = ["8-9"], sockets = ["0,2", "8-9"] }
        vm = [{ name = "v", vcpus = 2, pin = "9,2", thread = [{ name = "hog", cpus = 0, steps = ["run forever"] }] }]
    "#;
    let report = simulate(scenario, "");
    let busy = report["cpus"]
        .as_array()
        .unwrap()
        .iter()
        .map(|cpu| (cpu["id"].clone(), number(&cpu["busy_ns"]) > 9e6));
    assert_eq!(json!(busy.collect::<Vec<_>>()), json!([[0, false], [2, false], [8, false], [9, true]]));
}

#[test]
fn a_guest_thread_is_not_charged_for_stolen_time_whatever_its_guest_knows() {
    let scenario = r#"
        duration = "400ms"
        [[vm]]
        name = "big"
        shares = 3072
        thread = [{ name = "hog", steps = ["run forever"] }]
        [[vm]]
        name = "small"
        thread = [{ name = "hog", count = 2, steps = ["run forever"] }]
    "#;
    for options in ["", "--set vm.*.sched.steal_time=false"] {
        let report = simulate(scenario, options);
        let big = ["run_ns", "steal_ns"].map(|key| millis(&report, "big/hog", key));
        let small = number(&named(&report["pools"], "small/hog")["run_ns"]) / 1e6;
        assert!((big[0] - 300.0).abs() < 6.0 && (big[1] - 100.0).abs() < 6.0, "{big:?}");
        assert!((small - millis(&report, "small/vcpu0", "run_ns")).abs() < 0.1, "{small}");
    }
}

#[test]
fn a_quota_shows_as_throttled_time() {
    let scenario = r#"
        duration = "200ms"
        vm = [{ name = "v", quota = "5ms", period = "20ms", thread = [{ name = "hog", steps = ["run forever"] }] }]
    "#;
    let report = simulate(scenario, "");
    let times = ["run_ns", "throttled_ns"].map(|key| millis(&report, "v/vcpu0", key));
    assert!((times[0] - 50.0).abs() < 2.0 && (times[1] - 150.0).abs() < 2.0, "{times:?}");
    assert!((millis(&report, "v/hog", "run_ns") - times[0]).abs() < 0.1);
}

const LAYERED: &str = r#"
    duration = "1ms"
    sched = { slice = "1ms", tick = "1ms", balance_interval = "1ms", halt_poll = "1ms" }
    thread = [{ name = "a", nice = 5, steps = ["run forever"] }, { name = "b", count = 0, steps = ["run forever"] }]
    vm = [{ name = "db", count = 2 }, { name = "web", net = {} }]
    [baseline]
    sched = { policy = "cfs", tick = "2ms", balance_interval = "2ms", halt_poll = "2ms" }
    "vm.*.sched.halt_aware" = false
    [variant.other]
    "sched.balance_interval" = "3ms"
    "sched.halt_poll" = "3ms"
    "thread.b.count" = 2
    "vm.db.count" = 0
"#;

#[test]
fn later_layers_win() {
    let report = simulate(LAYERED, "--policy baseline --variant other --set sched.halt_poll=4ms");
    let times = ["slice_ns", "tick_ns", "balance_interval_ns", "halt_poll_ns"]
        .map(|key| number(&report["sched"][key]) / 1e6);
    assert_eq!(times, [1.0, 2.0, 3.0, 4.0]);
    assert_eq!((&report["policy"], &report["sched"]["policy"]), (&json!("baseline"), &json!("cfs")));
    assert!(!report["vms"][0]["sched"]["on"].as_array().unwrap().contains(&json!("halt_aware")));
    assert_eq!(names(&report["tasks"]), ["a", "b/0", "b/1", "web/vcpu0", "web/io0", "web/net0"]);
}

#[test]
fn the_policy_options_replace_every_policy_key() {
    let policies = |options| {
        let report = simulate(LAYERED, options);
        json!([report["sched"]["policy"], report["vms"][0]["sched"]["policy"]])
    };
    assert_eq!(policies("--set sched.policy=cfs"), json!(["cfs", "lagvisor"]));
    assert_eq!(policies("--set sched.policy=cfs --policy fifo"), json!(["fifo", "fifo"]));
    assert_eq!(policies("--policy fifo --guest-policy cfs"), json!(["fifo", "cfs"]));
}

#[test]
fn an_override_replaces_its_rival_skips_vms_without_a_device_and_can_unset() {
    let report =
        simulate(LAYERED, "--set thread.a.weight=7 --set vm.*.net.mtu=9000 --set sched.slice=default");
    let scenario = &report["scenario"];
    assert_eq!(scenario["thread"][0], json!({ "name": "a", "steps": ["run forever"], "weight": 7 }));
    assert_eq!(
        scenario["vm"],
        json!([{ "name": "db", "count": 2 }, { "name": "web", "net": { "mtu": 9000 } }])
    );
    assert_eq!(report["sched"]["slice_ns"], 3_000_000);
}

#[test]
fn what_show_prints_means_the_same_without_the_options() {
    let options = "--policy baseline --variant other --seed 9 --set thread.a.cpus=0";
    let shown = Scratch::with("s.toml", LAYERED).lagvisor(&format!("show s.toml {options}")).text();
    let (direct, again) = (simulate(LAYERED, options), simulate(&shown, ""));
    for key in ["seed", "sched", "tasks", "vms"] {
        assert_eq!(direct[key], again[key], "{key}");
    }
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let clean = "duration = \"20ms\"\n[host]\ntopology = \"2\"\n[[thread]]\nname = \"t\"\ncount = 3\n\
                 steps = [\"run 1500us\", \"sleep 0..1ms\"]\n";
    let utf16 = format!("\u{feff}{}", clean.replace("1500us", "1500µs").replace('\n', "\r\n"));
    let saved: [Vec<u8>; 5] = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n")).into(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("me@box:~$ cat s.toml\n{clean}me@box:~$ ").into(),
        clean
            .replace("run 1500us", "Run  1.5 MS")
            .replace("\"2\"", "2")
            .replace("count = 3", "Count = \"3\"")
            .into(),
        clean.replace("[[thread]]", "[thread]").replace("\"2\"", "\"1 x 2 x 1\"").into(),
    ];
    let expected = simulate(clean, "");
    for bytes in saved {
        let report = Scratch::with("s.toml", &bytes).lagvisor("run s.toml --platform sim --json").json();
        assert_eq!(report["tasks"], expected["tasks"], "{}", String::from_utf8_lossy(&bytes));
    }
}

/// Who waits for what at the end of `scenario`, which must fail at once.
#[track_caller]
fn deadlock(scenario: &str) -> Vec<String> {
    let output = run(&format!("duration = \"300d\"\n{scenario}"), "--platform sim");
    let mut lines = output.stderr.lines().skip_while(|line| !line.starts_with("error: deadlock after"));
    assert!(output.status == Some(1) && lines.next().is_some(), "{output:?}");
    lines.map(|line| line.trim().to_owned()).collect()
}

#[test]
fn a_ring_of_mutexes_ends_the_run_and_names_no_thread_that_was_running() {
    let threads = r#"thread = [
          { name = "a", steps = ["lock x", "sleep 1ms", "lock y", "unlock y", "unlock x"] },
          { name = "b", steps = ["lock y", "sleep 1ms", "lock x", "unlock x", "unlock y"] },
          { name = "busy", slice = "100us", steps = ["lock z", "run 1s", "unlock z"] },
        ]"#;
    assert_eq!(
        deadlock(threads),
        ["a waits for the mutex `y`, held by b", "b waits for the mutex `x`, held by a"]
    );
    assert_eq!(
        deadlock(&format!("[[vm]]\nname = \"v\"\nvcpus = 2\n{threads}")),
        ["v/a waits for the mutex `y`, held by v/b", "v/b waits for the mutex `x`, held by v/a"]
    );
}

#[test]
fn other_deadlocks_say_who_could_have_ended_each_wait() {
    let scenario = r#"
        thread = [
          { name = "a", steps = ["wait go", "post back", "barrier end"] },
          { name = "b", steps = ["wait back", "run 1ms", "post go"] },
          { name = "c", steps = ["run 1ms", "barrier end"] },
        ]
        vm = [{ name = "v", thread = [{ name = "fine", steps = ["lock m", "sleep 1s", "unlock m"] }] }]"#;
    let expected = [
        "a waits for the semaphore `go`, posted by only b",
        "b waits for the semaphore `back`, posted by only a",
        "c waits for the barrier `end`, not reached by a",
    ];
    assert_eq!(deadlock(scenario), expected);

    let scenario = r#"vm = [
          { name = "a", net = {}, thread = [{ name = "t", setup = ["connect b"], steps = ["recv 1k"] }] },
          { name = "b", net = {}, thread = [{ name = "t", count = 2, setup = ["accept"], steps = ["recv 1k"] }] },
        ]"#;
    let waiters = deadlock(scenario).join("\n");
    assert_eq!(waiters.matches("waits for its peer to send").count(), 2, "{waiters}");
    assert!(waiters.contains("waits for a connection to port 5001"), "{waiters}");
}
