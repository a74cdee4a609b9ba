//! The network: guests against each other in the simulator, and against QEMU's own device.

mod capture;
#[cfg(feature = "images")]
mod machines;

use serde_json::Value;

use crate::support::{lagvisor, named, number, run, simulate};

/// Six connections, each of which carries [`EXCHANGED`] bytes, in pieces that fit no frame or buffer.
const EXCHANGE: &str = r#"
    host.topology = 3
    [[vm]]
    name = "a"
    vcpus = 2
    net = {}
    thread = [{ name = "t", count = 6, setup = ["accept tcp"], steps = ["recv 100003", "send 777"], repeat = 5 }]
    [[vm]]
    name = "b"
    net = {}
    [[vm.thread]]
    name = "t"
    count = 6
    setup = ["connect a tcp"]
    steps = ["send 3", "run 1us", "send 100000", "recv 777"]
    repeat = 5
"#;
const EXCHANGED: u64 = 6 * 5 * (100_003 + 777);

/// `--set` for each of `keys`, in every `[vm.net]`.
fn everywhere(keys: &str) -> String {
    keys.split_whitespace().map(|key| format!(" --set vm.*.net.{key}")).collect()
}

fn built_in(line: &str) -> Value {
    lagvisor(&format!("run --platform sim --json --set duration=120ms --set warmup=40ms {line}")).json()
}

#[track_caller]
fn assert_intact(report: &Value, bytes: u64, context: &str) {
    let counts = ["bytes", "verified_bytes", "corrupt", "dropped"].map(|key| &report["net"][key]);
    assert_eq!(counts, [bytes, bytes, 0, 0], "{context}");
}

#[test]
fn every_byte_arrives_by_every_protocol_whatever_the_device_is_like() {
    for keys in [
        "",
        "queues=4 mtu=9000",
        "mtu=65535 rx_buffer=1k",
        "mtu=32768 mergeable=false indirect=true",
        "queue_size=8 batch=1 socket_buffer=4k",
        "queue_size=8 event_idx=false checksum_offload=false",
        "signal=deferred queues=2 socket_buffer=1m",
        "poll=200us queue_size=4096",
        "segmentation=false",
        "ring=packed queues=3 indirect=true",
        "ring=packed queue_size=8 rx_buffer=1k event_idx=false",
    ] {
        for protocol in ["tcp", "udp", "raw"] {
            let report = simulate(&EXCHANGE.replace("tcp", protocol), &everywhere(keys));
            assert_intact(&report, EXCHANGED, &format!("{protocol} {keys}"));
            // Nothing waited for one of TCP's timers.
            assert!(number(&report["elapsed_ns"]) < 40e6, "{protocol} {keys}: {}", report["elapsed_ns"]);
        }
    }
}

#[test]
fn a_run_that_verifies_a_sample_says_so_and_may_have_a_peer_that_verifies_all() {
    let text = run(EXCHANGE, &format!("--platform sim {}", everywhere("verify=sample"))).text();
    // Each way, 64 bytes for every 16 KiB that a connection has begun.
    assert!(text.contains("3,023,400 bytes received, only 12,288 verified; 0 corrupt"), "{text}");
    let net = &simulate(EXCHANGE, "--set vm.b.net.verify=sample")["net"];
    assert_eq!([&net["verified_bytes"], &net["corrupt"]], [6 * (5 * 100_003 + 64), 0]);
}

#[test]
fn ends_with_different_devices_understand_each_other() {
    for keys in
        ["segmentation=false", "checksum_offload=false", "ring=packed", "mtu=9000", "socket_buffer=4k"]
    {
        for vm in ["a", "b"] {
            let report = simulate(EXCHANGE, &format!("--set vm.{vm}.net.{keys}"));
            assert_intact(&report, EXCHANGED, &format!("{vm} {keys}"));
            assert!(number(&report["elapsed_ns"]) < 20e6, "{vm} {keys}: {}", report["elapsed_ns"]);
        }
    }
}

#[test]
fn segmentation_offload_makes_a_small_mtu_as_cheap_as_a_large_one() {
    let rate = |keys| number(&built_in(&format!("stream {}", everywhere(keys)))["net"]["gbps"]);
    assert!(rate("mtu=1500") > 0.9 * rate("") && rate("mtu=1500 segmentation=false") < 0.5 * rate(""));
}

#[test]
fn a_step_that_is_cancelled_strands_no_later_connection() {
    for (quitter, vm) in [("accept", 0), ("connect s", 1)] {
        for protocol in ["tcp", "udp"] {
            let mut threads = [
                "{ name = 'server', start = '5ms', repeat = 1, steps = ['accept tcp', 'recv 1k'] }"
                    .to_owned(),
                "{ name = 'client', start = '10ms', repeat = 1, steps = ['connect s tcp', 'send 1k'] }"
                    .to_owned(),
            ];
            threads[vm] += &format!(
                ", {{ name = 'quitter', repeat = 1, steps = [{{ for = '1ms', steps = ['{quitter} tcp'] }}] }}"
            );
            let [s, c] = threads.map(|threads| threads.replace("tcp", protocol));
            let vms = format!(
                "{{ name = 's', net = {{}}, thread = [{s}] }}, {{ name = 'c', net = {{}}, thread = [{c}] }}"
            );
            let report =
                simulate(&format!("host.topology = 4\nuntil = 'duration'\nvm = [{vms}]"), "--duration 100ms");
            assert_eq!(report["net"]["bytes"], 1024, "{quitter} {protocol}");
        }
    }
}

#[test]
fn receivers_that_get_no_cpu_hold_up_no_other_stream_and_lose_nothing() {
    let scenario = r#"
        host.topology = 4
        [[vm]]
        name = "source"
        net = { mtu = 32768 }
        thread = [
          { name = "slow", count = 3, steps = ["connect slow{i} udp", "send 20m"], repeat = 1 },
          { name = "fast", steps = ["connect fast", "send 50m"], repeat = 1 },
        ]
        [[vm]]
        name = "fast"
        net = {}
        thread = [{ name = "t", steps = ["accept", "recv 50m"], repeat = 1 }]
        [[vm]]
        name = "slow"
        count = 3
        quota = "1ms"
        period = "100ms"
        net = { mtu = 32768, queue_size = 8 }
        thread = [{ name = "t", steps = ["accept udp", "recv 20m"], repeat = 1 }]"#;
    let report = simulate(scenario, "--duration 10s");
    assert_intact(&report, 110 << 20, "");
    let end = |task| number(&named(&report["tasks"], task)["finished_ns"]);
    assert!(end("fast/t") < 50e6 && end("slow0/t") > 300e6 && number(&report["net"]["held"]) > 0.0);
}

#[test]
fn a_write_leaves_at_once_if_its_thread_goes_on_to_something_else() {
    for protocol in ["tcp", "udp"] {
        let scenario = format!(
            r#"host.topology = 4
            vm = [
              {{ name = "a", net = {{}}, thread = [{{ name = "t", steps = ["accept {protocol}", "recv 1"], repeat = 1 }}] }},
              {{ name = "b", net = {{}}, thread = [{{ name = "t", steps = ["connect a {protocol}", "send 1", "run 1s"] }}] }},
            ]"#
        );
        let report = simulate(&scenario, "--duration 2ms");
        assert_eq!(report["net"]["bytes"], 1, "{protocol}");
    }
}

#[test]
fn the_figures_of_a_stream_agree_with_each_other_and_its_connections_are_served_alike() {
    for scenario in ["stream", "two-way"] {
        let report = built_in(&format!("{scenario} --duration 300ms"));
        let (net, gbps) = (&report["net"], number(&report["net"]["gbps"]));
        let each: Vec<_> =
            net["connections"].as_array().unwrap().iter().map(|it| number(&it["gbps"])).collect();
        assert!(each.len() == 50 && (each.iter().sum::<f64>() / gbps - 1.0).abs() < 1e-9);
        assert!(each.iter().all(|rate| (rate * 50.0 / gbps - 1.0).abs() < 0.25), "{scenario}: {each:?}");
        let series = net["over_time"]["gbps"].as_array().unwrap();
        let late = series[12..].iter().map(number).sum::<f64>() / 12.0;
        assert!(series.len() == 24 && (late / gbps - 1.0).abs() < 0.05, "{scenario}: {series:?}");
        let cpu: f64 = report["vms"].as_array().unwrap().iter().map(|vm| number(&vm["run_ns"])).sum();
        assert!((number(&net["cpu_ns_per_byte"]) * number(&net["bytes"]) / cpu - 1.0).abs() < 1e-9);
        for key in ["kicks_per_frame", "interrupts_per_frame", "exits_per_frame"] {
            // With traffic both ways the pollers may never sleep, and then need no interrupt.
            let may_be_none = (scenario, key) == ("two-way", "interrupts_per_frame");
            let rate = number(&net[key]);
            assert!((rate > 0.0 || may_be_none) && rate < 0.3, "{scenario}: {key} is {rate}");
        }
    }
}

#[test]
fn datagram_senders_of_one_queue_take_turns() {
    for line in ["raw-frames --duration 1s", "raw-frames --variant pinned --duration 1s"] {
        let report = built_in(line);
        let bytes = || report["net"]["connections"].as_array().unwrap().iter().map(|it| number(&it["bytes"]));
        let (least, most) = (bytes().fold(f64::MAX, f64::min), bytes().fold(0.0, f64::max));
        assert!(most < 1.15 * least, "{line}: from {least} to {most} bytes");
    }
}

#[test]
fn the_modelled_cost_of_a_byte_does_not_grow_with_connections_or_queues() {
    let cost =
        |options| number(&built_in(&format!("stream --duration 300ms {options}"))["net"]["cpu_ns_per_byte"]);
    let usual = cost("");
    for options in ["--set vm.*.thread.*.count=500 --set warmup=150ms", "--set vm.*.net.queues=4"] {
        assert!(cost(options) < 1.1 * usual, "{options}: {} ns, against {usual}", cost(options));
    }
}

#[test]
fn batches_and_polling_save_notifications() {
    let figure =
        |scenario, keys, key| number(&built_in(&format!("{scenario} {}", everywhere(keys)))["net"][key]);
    let rate = |keys| figure("small-packets", keys, "frames_per_second");
    assert!(rate("batch=64") > rate("batch=1"));
    let kicks = |keys| figure("ping-pong --variant alone --set host.topology=4", keys, "kicks_per_frame");
    assert!(kicks("") > 0.9 && kicks("poll=100us") < 0.01);
}

#[test]
fn hog_vms_do_not_double_a_round_trip() {
    let [beside, alone] = ["ping-pong", "ping-pong --variant alone"].map(built_in);
    assert!(number(&beside["score"]["value"]) <= 2.0 * number(&alone["score"]["value"]));
    // A lead of a few milliseconds is free, so a share shows only in a longer run.
    let long = built_in("ping-pong --duration 1040ms");
    assert!(number(&named(&long["vms"], "hog0")["run_ns"]) > 0.48 * 1e9, "and they get their share");
}

#[test]
fn a_request_does_not_wait_for_the_streams_of_its_queue() {
    let scenario = r#"
        duration = "100ms"
        warmup = "20ms"
        host.topology = 4
        [[vm]]
        name = "a"
        net = {}
        thread = [
          { name = "stream", count = 50, setup = ["accept"], steps = ["send 30k"] },
          { name = "answer", setup = ["accept 9"], steps = ["recv 100", "send 100"] },
        ]
        [[vm]]
        name = "b"
        net = {}
        thread = [
          { name = "stream", count = 50, setup = ["connect a"], steps = ["recv 30k"] },
          { name = "ask", setup = ["connect a:9"], steps = ["send 100", "recv 100"] },
        ]"#;
    let round_trips = named(&simulate(scenario, "")["tasks"], "b/ask")["loop_ns"].clone();
    // A turn for each stream takes over 10 ms.
    assert!(number(&round_trips["count"]) > 20.0 && number(&round_trips["p50"]) < 2e6, "{round_trips}");
}

#[test]
fn streaming_wins_a_vm_no_more_than_its_share() {
    let report = built_in("stream-vs-hogs --duration 1040ms");
    let share = |vm| number(&named(&report["vms"], vm)["run_ns"]) / 2e9;
    assert!(share("server") + share("client") < 0.52 && share("server") > 0.2, "{}", report["vms"]);
}

#[test]
fn a_vm_pays_for_the_helpers_that_it_keeps_busy() {
    let scenario = r#"
        duration = "300ms"
        host.topology = 2
        costs.signal = "20us"
        [[vm]]
        name = "a"
        cpus = "0"
        net = { signal = "deferred", signal_wait = 0, batch = 1 }
        thread = [{ name = "t", setup = ["connect b udp"], steps = ["send 1", "run 1us"] }]
        [[vm]]
        name = "b"
        cpus = "1"
        net = {}
        thread = [{ name = "t", setup = ["accept udp"], steps = ["recv 1"] }]
        [[vm]]
        name = "hog"
        cpus = "0"
        thread = [{ name = "t", steps = ["run forever"] }]"#;
    // The part of the helper's time that the hog loses, from the half that it is due.
    let paid_by_hog = |options| {
        let report = simulate(scenario, options);
        let ran = |name| number(&named(&report["tasks"], name)["run_ns"]);
        (150e6 - ran("hog/vcpu0")) / ran("helper/0")
    };
    let [with, without] = ["", "--set sched.hand_off=false"].map(paid_by_hog);
    assert!(with < 0.2 && without > 0.4, "{with} with hand-offs, and {without} without");
}

#[test]
fn vms_that_answer_each_other_get_no_more_than_if_they_always_ran() {
    let scenario = r#"
        duration = "2s"
        host.topology = 1
        vm = [
          { name = "a", net = {}, thread = [{ name = "t", setup = ["connect b udp"], steps = ["send 1", "recv 1"] }] },
          { name = "b", net = {}, thread = [{ name = "t", setup = ["accept udp"], steps = ["recv 1", "send 1"] }] },
          { name = "hog", thread = [{ name = "t", steps = ["run forever"] }] },
        ]"#;
    let deferred =
        ["a", "b"].map(|vm| format!("--set vm.{vm}.net.signal=deferred --set vm.{vm}.net.signal_wait=0"));
    let report = simulate(scenario, &deferred.join(" "));
    let share = |name| number(&named(&report["tasks"], name)["run_ns"]) / 2e9;
    // The helper's time is the pair's too, so the hog is due a third. The balancer lets it lack some 20 ms of that.
    assert!(share("helper/0") > 0.1 && share("hog/vcpu0") > 0.32, "{}", report["tasks"]);
}

#[test]
fn a_port_that_cannot_be_published_is_refused_with_the_reason() {
    for (option, reason) in [
        ("0.0.0.0:7000:server:7", "the address is always 127.0.0.1"),
        ("7000,x=y:server:7", "7000,x=y"),
        ("0:server:7", "65535"),
        ("7000:sever:7", "did you mean `server`?"),
        ("7000:server:8", "no thread of `server` accepts TCP at port 8"),
        ("7000:server:7", "use --platform qemu --clock real"),
    ] {
        let error = lagvisor(&format!("run echo --platform sim --publish {option}")).refusal();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn two_ends_that_each_wait_to_send_are_a_deadlock_and_a_server_that_outlives_its_client_is_not() {
    let ping_pong = |server: &str, client: &str| {
        let steps = format!("vm.server.thread.answer.steps={server}");
        let line = format!("run ping-pong --platform sim --variant alone --json {client} --set");
        let output = crate::support::output(crate::support::command(&line).arg(steps));
        (output.status, serde_json::from_str::<serde_json::Value>(&output.stdout).unwrap())
    };
    let (status, report) = ping_pong(r#"["recv 64", "send 16k"]"#, "");
    assert_eq!((status, &report["ending"]), (Some(1), &"deadlock".into()));
    for waiter in [0, 1] {
        assert_eq!(report["deadlock"][waiter]["waits_for"], "its peer to receive");
    }
    let client =
        "--set until=duration --set vm.client.thread.ask.repeat=1 --set vm.server.thread.answer.setup=[]";
    let (status, report) = ping_pong(r#"["accept", "recv 64", "send 1k", "close"]"#, client);
    assert_eq!((status, &report["ending"]), (Some(0), &"duration".into()));
    // The client's window stays closed for longer than the guests' timers run, and then opens.
    let (status, report) = ping_pong(r#"["recv 64", "send 1k"]"#, SLOW_READER);
    assert_eq!((status, &report["ending"]), (Some(0), &"done".into()));
}

const SLOW_READER: &str = r#"--duration 5s --set vm.*.net.socket_buffer=128k --set vm.client.thread.ask.repeat=1
    --set vm.client.thread.ask.steps=["send\u002032k","sleep\u00202s","recv\u0020512k"]"#;

#[test]
fn a_deadlock_over_the_network_stops_its_vms_while_others_go_on() {
    let pair = |name: &str, answer: &str| {
        format!(
            "{{ name = '{name}-server', net = {{}}, thread = [{{ name = 't', setup = ['accept'], steps = ['recv 64', '{answer}'] }}] }},
             {{ name = '{name}-client', net = {{}}, thread = [
                 {{ name = 't', setup = ['connect {name}-server'], steps = ['sleep 30ms', 'send 64', 'recv 64'] }}] }}"
        )
    };
    let text = format!(
        "duration = '300ms'\nhost.topology = 2\nthread = [{{ name = 'hog', steps = ['run forever'] }}]\nvm = [{}, {}]",
        pair("stuck", "send 32"),
        pair("sound", "send 64")
    );
    let output = crate::support::Scratch::with("s.toml", text).lagvisor("run s.toml --platform sim --json");
    let report: serde_json::Value = serde_json::from_str(&output.stdout).expect(&output.stderr);
    let waiters = ["stuck-server/t", "stuck-client/t"]
        .map(|task| serde_json::json!({ "task": task, "waits_for": "its peer to send" }));
    assert_eq!((output.status, &report["deadlock"]), (Some(1), &waiters.into()));
    assert_eq!(report["ending"], "duration");
    assert!(crate::support::named(&report["tasks"], "sound-client/t")["loops"].as_u64() >= Some(8));
}
