//! Scenarios on KVM. They ask only for what no delay can change.

use std::fs;
use std::process::Command;
use std::time::Instant;

use serde_json::Value;

use super::{Background, shell, unprivileged};
use crate::support::{self, Scratch, named, number};

/// The report of a `scenario` that must end by itself.
#[track_caller]
fn finished(scenario: &str) -> Value {
    let scratch = Scratch::with("s.toml", scenario);
    let report =
        support::output(&mut unprivileged(&scratch, "run s.toml --platform kvm --json --duration 120s"))
            .json();
    assert_eq!([&report["platform"], &report["clock"], &report["ending"]], ["kvm", "real", "done"]);
    report
}

/// Linux's numbers for the CPUs of `topology = "auto"`, as `command` sees them.
fn automatic_cpus(command: &mut Command) -> Vec<String> {
    let line =
        support::command("run three-hogs --platform sim --json --duration 1ms --set host.topology=auto");
    let report = support::output(command.arg(line.get_program()).args(line.get_args())).json();
    report["cpus"].as_array().unwrap().iter().map(|cpu| cpu["id"].to_string()).collect()
}

#[test]
fn two_guests_move_every_byte_over_several_queues() {
    let report = finished(
        r#"
        host.topology = "auto"
        [[vm]]
        name = "tx"
        vcpus = 3
        net = { mtu = 32768, queues = 2 }
        thread = [{ name = "send", count = 4, setup = ["connect rx"], steps = ["send 30k"], repeat = 100 }]
        [[vm]]
        name = "rx"
        vcpus = 2
        net = { mtu = 32768, queues = 2 }
        thread = [{ name = "recv", count = 4, setup = ["accept"], steps = ["recv 30k"], repeat = 100 }]
        "#,
    );
    let bytes = 4 * 100 * 30 * 1024;
    let counts = ["bytes", "verified_bytes", "corrupt", "dropped"].map(|key| &report["net"][key]);
    assert_eq!(counts, [bytes, bytes, 0, 0]);
}

/// The hog makes no hypercall, so only the timer can give the CPU to the other VM.
#[test]
fn the_timer_takes_the_cpu_from_a_guest_that_never_leaves() {
    let report = finished(
        r#"
        [[vm]]
        name = "hog"
        thread = [{ name = "spin", steps = ["run forever"] }]
        [[vm]]
        name = "light"
        thread = [{ name = "work", steps = ["sleep 2ms", "run 5ms"], repeat = 10 }]
        "#,
    );
    assert!(number(&named(&report["tasks"], "hog/vcpu0")["preemptions"]) >= 2.0);
    assert_eq!(named(&report["tasks"], "light/work")["loops"], 10);
}

/// Eight vCPUs take turns on each KVM vCPU, and are stopped anywhere: also at the instruction of a hypercall.
#[test]
fn vcpus_keep_their_registers_through_halts_kicks_and_preemption() {
    let report = finished(
        r#"
        host.topology = "auto"
        sched.slice = "50us"
        [[vm]]
        name = "smp"
        vcpus = 8
        [[vm.thread]]
        name = "phase"
        count = 8
        steps = ["run 10us..100us", "lock m", "run 5us", "unlock m", "barrier b"]
        repeat = 100
        "#,
    );
    for thread in 0..8 {
        assert_eq!(named(&report["tasks"], &format!("smp/phase/{thread}"))["loops"], 100);
    }
}

#[test]
fn a_guest_has_the_clock_of_the_host_and_that_is_no_faster_than_ours() {
    let start = Instant::now();
    let report =
        finished("[[vm]]\nname = 'a'\nthread = [{ name = 'nap', steps = ['sleep 500ms'], repeat = 1 }]");
    let ended = number(&named(&report["tasks"], "a/nap")["finished_ns"]);
    let times = [5e8, ended, number(&report["elapsed_ns"]), start.elapsed().as_nanos() as f64];
    assert!(times.is_sorted(), "{times:?}");
}

#[test]
fn two_hundred_vcpus_take_one_pinned_and_confined_thread_for_each_cpu() {
    let scenario = "host.topology = 'auto'\n[[vm]]\nname = 'wide'\nvcpus = 200\n\
                    thread = [{ name = 'hog', count = 200, steps = ['run forever'] }]";
    let (cpus, mut run) = (automatic_cpus(&mut Command::new("env")), Background::start(scenario, ""));
    let tasks = format!("/proc/{}/task", run.child.id());
    let threads = || {
        let statuses =
            fs::read_dir(&tasks).unwrap().flat_map(|task| fs::read_to_string(task?.path().join("status")));
        let fields = statuses.map(|status| {
            let field =
                |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().to_owned();
            ["Name:", "Cpus_allowed_list:", "Seccomp:"].map(field)
        });
        fields.collect::<Vec<_>>()
    };
    let expected: Vec<_> =
        (0..).zip(&cpus).map(|(cpu, pin)| [format!("cpu{cpu}"), pin.clone(), "2".into()]).collect();
    let all = run.until(|| Some(threads()).filter(|all| expected.iter().all(|thread| all.contains(thread))));
    // The others, such as the one that reads the rings and one of KVM's own, are a fixed few.
    assert!(all.len() <= cpus.len() + 5, "{all:?}");
    assert_eq!(run.interrupt().0["ending"], "interrupted");
}

#[test]
fn the_automatic_topology_stays_within_the_affinity_mask() {
    let last = automatic_cpus(&mut Command::new("env")).pop().unwrap();
    assert_eq!(automatic_cpus(Command::new("taskset").args(["-c", &last])), [last]);
}

/// Each of these images goes wrong at its first instruction, in a way that only this platform has.
#[test]
fn a_guest_that_misuses_the_hypercall_port_is_stopped_and_the_others_go_on() {
    let images: [(&str, &[u8], &str); 3] = [
        ("reads", b"\xe4\x00", "exception 0xd"),
        ("writes", b"\xe6\x00", "exception 0xd"),
        ("spins", b"\xeb\xfe", "hypercall"),
    ];
    let vm = |name| {
        format!("[[vm]]\nname = '{name}'\nthread = [{{ name = 't', steps = ['run 1ms'], repeat = 3 }}]\n")
    };
    let scratch = Scratch::with(
        "s.toml",
        images.iter().map(|image| image.0).chain(["good"]).map(vm).collect::<String>(),
    );
    let mut command = unprivileged(&scratch, "run s.toml --platform kvm --json");
    for (name, code, _) in images {
        fs::write(scratch.path(name), code).unwrap();
        command.env(format!("LAGVISOR_IMAGE_{name}"), name);
    }
    let output = support::output(&mut command);
    let report: Value = serde_json::from_str(&output.stdout).expect(&output.stderr);
    assert_eq!((output.status, &named(&report["tasks"], "good/t")["loops"]), (Some(1), &3.into()));
    for (name, _, fault) in images {
        let told = &named(&report["vms"], name)["fault"];
        assert!(
            told.as_str().is_some_and(|told| told.contains(fault) && told.contains("0x20000")),
            "{name}: {told}"
        );
    }
}

/// The second frame's kick is delayed, and nothing else ever takes its sender out of the guest.
#[test]
fn a_delayed_kick_arrives_although_its_sender_never_halts() {
    finished(
        r#"
        host.topology = 2
        [[vm]]
        name = "tx"
        cpus = "0"
        net = { kick_gap = "300ms", worker_cpus = "1" }
        thread = [{ name = "t", steps = ["connect rx", "run 400ms", "send 1", "run 100ms", "send 1", "run forever"] }]
        [[vm]]
        name = "rx"
        cpus = "1"
        net = {}
        thread = [{ name = "t", steps = ["accept", "recv 2"], repeat = 1 }]
        "#,
    );
}

#[test]
fn delayed_kicks_save_exits_and_lose_nothing() {
    let exits = |gap| {
        let report = finished(&format!(
            r#"
            host.topology = 2
            [[vm]]
            name = "tx"
            cpus = "0"
            net = {{ kick_gap = "{gap}", worker_cpus = "1" }}
            thread = [{{ name = "t", setup = ["connect rx"], steps = ["send 100", "run 5ms"], repeat = 100 }}]
            [[vm]]
            name = "rx"
            cpus = "1"
            net = {{}}
            thread = [{{ name = "t", setup = ["accept"], steps = ["recv 100"], repeat = 100 }}]
            "#
        ));
        assert_eq!(report["net"]["verified_bytes"], 100 * 100);
        number(&named(&report["vms"], "tx")["exits"])
    };
    let [direct, delayed] = ["0us", "10s"].map(exits);
    assert!(delayed < direct, "{delayed} exits, and {direct} without a gap");
}

#[test]
fn a_pause_is_left_out_and_no_task_is_charged_for_it() {
    let scenario = "sched.slice = '20us'\nthread = [{ name = 'hog', count = 3, steps = ['run forever'] }]";
    let mut run = Background::start(scenario, "--trace /dev/stderr");
    let (trace, id) = (run.scratch.path("err"), run.child.id());
    let written = || fs::metadata(&trace).unwrap().len();
    run.until(|| (written() > 50_000).then_some(()));
    shell(&format!("kill -STOP {id}; sleep 2; kill -CONT {id}"));
    let resumed = written();
    run.until(|| (written() > resumed + 200_000).then_some(()));

    let report = run.interrupt().0;
    assert!(number(&report["paused_ns"]) > 1.9e9, "{}", report["paused_ns"]);
    let ran = [0, 1, 2].map(|hog| number(&named(&report["tasks"], &format!("hog/{hog}"))["run_ns"]));
    assert!(ran.iter().all(|time| (time - ran[0]).abs() < 50e6), "{ran:?}");
    assert!(number(&named(&report["pools"], "hog")["wait_ns"]["max"]) < 1e9);
    // The start of the pause, before the clock stopped, is time that Linux took.
    assert!(number(&report["mechanisms"]["steal_time"]) > 0.0);
}

/// The host and a guest each write records far faster than the lab can read them.
#[test]
fn no_count_depends_on_the_room_in_a_trace_ring() {
    let threads = r#"[
        { name = "a", steps = ["post x", "wait y"], repeat = 50000 },
        { name = "b", steps = ["wait x", "post y"], repeat = 50000 },
    ]"#;
    let report = finished(&format!("thread = {threads}\n[[vm]]\nname = 'v'\nvcpus = 1\nthread = {threads}"));
    assert_eq!(report["lost_records"], 0);
    assert_eq!(["a", "b", "v/a", "v/b"].map(|task| &named(&report["tasks"], task)["loops"]), [50_000; 4]);
}

#[test]
fn a_capture_is_whole_and_its_run_ends_normally() {
    let scratch = Scratch::with("nothing", "");
    let line = "run stream --platform kvm --json --pcap s.pcap --set host.topology=1 --set warmup=0 --duration 120s \
                --set vm.*.thread.*.count=1 --set vm.*.thread.*.repeat=1";
    let report = support::output(&mut unprivileged(&scratch, line)).json();
    assert_eq!((&report["ending"], &report["lost_records"]), (&"done".into(), &0.into()));
    assert!(fs::metadata(scratch.path("s.pcap")).unwrap().len() > 640 * 30 * 1024);
}
