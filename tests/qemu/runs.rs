//! Runs that go well.

use std::process::Stdio;
use std::thread;
use std::time::Duration;

use serde_json::Value;

use super::{PAIR, PAIR_BYTES, assert_delivered, share};
use crate::support::{Scratch, command, named, number, output, run, simulate, skip};

on_both!(
    stream_moves_verified_bytes,
    a_pair_moves_exactly_what_it_was_told_to,
    spinning_vms_get_their_shares,
    a_halted_vcpu_uses_no_cpu,
    every_step_works_on_the_real_clock,
    every_key_works_on_the_real_clock,
    the_virtual_clock_agrees_with_the_simulator,
    a_slow_reader_stops_the_clock_and_loses_no_record,
);

fn qemu(arch: &str, clock: &str, scenario: &str) -> Value {
    let report = run(scenario, &format!("--arch {arch} --clock {clock} --json")).json();
    assert_eq!([&report["platform"], &report["arch"], &report["clock"]], ["qemu", arch, clock]);
    report
}

fn stream_moves_verified_bytes(arch: &str) {
    // By count and not by time, since a busy machine may move nothing in any given second.
    let options = "--set vm.*.thread.*.repeat=10 --set warmup=0s --duration 300s";
    let mut command = command(&format!("run stream --arch {arch} --clock real --json {options}"));
    command.args(["--set", "vm.server.thread.*.steps=['send 30k']"]);
    let report = output(command.args(["--set", "vm.client.thread.*.steps=['recv 30k']"])).json();
    assert_delivered(&report, 50 * 10 * 30 * 1024);
}

fn a_pair_moves_exactly_what_it_was_told_to(arch: &str) {
    let scenario = format!("duration = '300s'\nhost.topology = '2'\n{PAIR}");
    for clock in ["real", "virtual"] {
        assert_delivered(&qemu(arch, clock, &scenario), PAIR_BYTES);
    }
}

fn spinning_vms_get_their_shares(arch: &str) {
    let scenario = r#"
        duration = "1s"
        host.topology = "1"
        [[vm]]
        name = "big"
        shares = 3072
        thread = [{ name = "spin", steps = ["run forever"] }]
        [[vm]]
        name = "small"
        shares = 1024
        thread = [{ name = "spin", steps = ["run forever"] }]
    "#;
    for clock in ["real", "virtual"] {
        let report = qemu(arch, clock, scenario);
        let disturbed = report["unchecked"].is_string();
        for (vm, due) in [("big", 75.0), ("small", 25.0)] {
            assert!(number(&named(&report["tasks"], &format!("{vm}/vcpu0"))["preemptions"]) > 0.0);
            let share = share(&report, vm);
            match (share - due).abs() <= 2.0 {
                false if disturbed => skip(&format!("the machine is too busy to judge {vm}'s share")),
                fair => assert!(fair, "{vm} got {share}% on the {clock} clock"),
            }
        }
    }
}

fn a_halted_vcpu_uses_no_cpu(arch: &str) {
    let scenario = r#"
        duration = "500ms"
        host.topology = "1"
        [[vm]]
        name = "idle"
        thread = [{ name = "nap", steps = ["sleep 100s"] }]
    "#;
    assert!(share(&qemu(arch, "virtual", scenario), "idle") < 0.1);
    // Its last turn ends with a halt, however long that takes, and nothing gives it another.
    let report = qemu(arch, "real", scenario);
    let vcpu = named(&report["tasks"], "idle/vcpu0");
    assert!(number(&vcpu["switches"]) <= 1.0 + number(&vcpu["preemptions"]), "{vcpu}");
    assert!(number(&vcpu["exits"]) < 1000.0, "{vcpu}");
}

/// Threads that take every step but the network's, and all end after ten passes.
const EVERY_STEP: &str = r#"[
    { name = "timed", steps = ["run 100us..300us", "sleep 200us", "every 1ms", "yield"], repeat = 10 },
    { name = "poster", steps = ["run 50us", "post asleep", "post awake 1"], repeat = 10 },
    { name = "waiter", steps = ["wait asleep", "spin awake"], repeat = 10 },
    { name = "locker", count = 3, steps = ["lock a", "run 50us", "unlock a", "barrier all"], repeat = 10 },
    { name = "spinner", count = 2, steps = ["spinlock b", "run 50us", "unlock b"], repeat = 10 },
    { name = "mover", steps = ["nice 5", "cpus 0", "run 50us", "nice 0", "cpus 1", "run 50us"], repeat = 10 },
    { name = "clocked", steps = ["busy 50us", "timer 1ms", "weight 512", { for = "1ms", steps = ["run 99us"] }], repeat = 10 },
]"#;

/// Those threads on the host and in a guest, beside a pair that connects, talks and closes ten times.
fn every_step(cpus: u32) -> String {
    format!(
        r#"
        duration = "300s"
        host.topology = "{cpus}"
        thread = {EVERY_STEP}
        [[vm]]
        name = "busy"
        vcpus = 3
        thread = {EVERY_STEP}
        [[vm]]
        name = "client"
        net = {{}}
        thread = [{{ name = "ask", steps = ["connect server:80", "send 100", "recv 20k", "close"], repeat = 10 }}]
        [[vm]]
        name = "server"
        net = {{}}
        thread = [{{ name = "answer", steps = ["accept 80", "recv 100", "send 20k", "close"], repeat = 10 }}]
        "#
    )
}

fn every_step_works_on_the_real_clock(arch: &str) {
    let report = qemu(arch, "real", &every_step(2));
    assert_eq!(report["ending"], "done");
    let threads = report["tasks"].as_array().unwrap().iter().filter(|task| task["kind"] == "thread");
    assert_eq!(threads.map(|thread| &thread["loops"]).collect::<Vec<_>>(), [10; 22]);
    assert_delivered(&report, 10 * (100 + 20 * 1024));
}

/// Every key that changes what runs, with a value other than its default.
const EVERY_KEY: &str = r#"
    version = 1
    duration = "300s"
    until = "done"
    warmup = "0s"
    seed = 7
    host.topology = "1x1x2"
    sched = { policy = "lagvisor", slice = "1ms" }
    score = { metric = "end-time", tasks = "late" }
    thread = [
        { name = "late", count = 2, nice = 3, start = "2ms", stagger = "1ms", steps = ["run 1ms"], repeat = 5 },
        { name = "bound", weight = 2048, slice = "500us", cpus = "0-1,^0", steps = ["run 1ms"], repeat = 5 },
    ]
    [[vm]]
    name = "capped"
    count = 2
    shares = 512
    quota = "1ms"
    period = "4ms"
    cpus = "0"
    sched.policy = "cfs"
    thread = [{ name = "pair", count = 2, steps = ["post s{i}", "wait s{i}", "run 500us"], repeat = 5 }]
    [[vm]]
    name = "a"
    vcpus = 2
    topology = "1x1x2"
    pin = "0-1"
    net = { queues = 2, mtu = 9000, indirect = true, event_idx = false, poll = "20us", worker_cpus = "1" }
    thread = [
        { name = "tcp", count = 4, setup = ["connect b"], steps = ["send 30k"], repeat = 5 },
        { name = "udp", setup = ["connect b:7 udp"], steps = ["send 30k"], repeat = 5 },
        { name = "raw", setup = ["connect b:8 raw"], steps = ["send 30k"], repeat = 5 },
    ]
    [[vm]]
    name = "b"
    vcpus = 2
    pin = ["0", "0-1"]
    net = { queues = 2, mtu = 9000, mergeable = false, checksum_offload = false, signal = "deferred" }
    thread = [
        { name = "tcp", count = 4, setup = ["accept"], steps = ["recv 30k"], repeat = 5 },
        { name = "udp", setup = ["accept 7 udp"], steps = ["recv 30k"], repeat = 5 },
        { name = "raw", setup = ["accept 8 raw"], steps = ["recv 30k"], repeat = 5 },
    ]
"#;

fn every_key_works_on_the_real_clock(arch: &str) {
    let report = qemu(arch, "real", EVERY_KEY);
    assert_eq!(report["ending"], "done");
    assert_delivered(&report, 6 * 5 * 30 * 1024);
    assert!(number(&named(&report["tasks"], "capped0/vcpu0")["throttled_ns"]) > 0.0);
    assert!(number(&named(&report["tasks"], "late/1")["finished_ns"]) >= 8e6);
    assert_eq!(named(&report["tasks"], "a/vcpu1")["migrations"], 0);
}

/// It runs the same code in the same order, so it agrees not within 5% but to the nanosecond.
fn the_virtual_clock_agrees_with_the_simulator(arch: &str) {
    for scenario in [every_step(2), every_step(48), EVERY_KEY.into()] {
        assert_same(&qemu(arch, "virtual", &scenario), &simulate(&scenario, ""));
    }
}

fn a_slow_reader_stops_the_clock_and_loses_no_record(arch: &str) {
    // Several ringfuls of records from each kernel, while the lab is stuck on a full pipe.
    let threads = r#"[{ name = "flip", count = 2, steps = ["run 1us", "yield"], repeat = 30000 }]"#;
    let scenario = format!(
        "duration = '300s'\nhost.topology = '1'\nthread = {threads}\n[[vm]]\nname = 'v'\nthread = {threads}"
    );
    let scratch = Scratch::with("s.toml", &scenario);
    let [real, modelled] = ["real", "virtual"].map(|clock| {
        let mut command =
            command(&format!("run s.toml --arch {arch} --clock {clock} --json --trace /dev/stderr"));
        command.current_dir(scratch.path("")).stdout(Stdio::piped()).stderr(Stdio::piped());
        let child = command.spawn().unwrap();
        thread::sleep(Duration::from_secs(2));
        serde_json::from_slice::<Value>(&child.wait_with_output().unwrap().stdout).unwrap()
    });
    assert_same(&modelled, &simulate(&scenario, ""));
    assert_eq!((&real["ending"], &real["lost_records"]), (&"done".into(), &0.into()));
    assert_eq!(["flip", "v/flip"].map(|pool| &named(&real["pools"], pool)["loops"]), [60_000; 2]);
}

#[track_caller]
pub fn assert_same(emulated: &Value, simulated: &Value) {
    for key in ["elapsed_ns", "ending", "net", "cpus", "mechanisms", "lost_records", "violations"] {
        assert_eq!(emulated[key], simulated[key], "{key}");
    }
    for task in simulated["tasks"].as_array().unwrap() {
        assert_eq!(named(&emulated["tasks"], task["name"].as_str().unwrap()), task);
    }
}
