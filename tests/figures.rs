//! The figures of a report agree with each other, and no output option changes one.

use std::fmt::Write;

use fastrand::Rng;
use serde_json::Value;

use crate::support::{Scratch, named, number};

/// A table of threads, which may spin, sleep, yield, end, or deadlock on a lock that they hold.
fn threads(random: &mut Rng, table: &str, name: &str) -> String {
    let steps = [
        "'run 30us'",
        "'run 200us..2ms'",
        "'run 100us', 'sleep 0..3ms'",
        "'spinlock m', 'run 40us', 'unlock m'",
        "'spinlock m', 'sleep 2ms', 'unlock m'",
        "'lock n', 'run 300us', 'unlock n', 'yield'",
        "'spinlock never-unlocked', 'run 1ms'",
    ];
    let steps = steps[random.usize(..steps.len() - usize::from(table == "thread"))];
    let extra = ["", "", "repeat = 3", "slice = '10s'", "nice = 5"][random.usize(..5)];
    format!("[[{table}]]\nname = '{name}'\ncount = {}\nsteps = [{steps}]\n{extra}\n", random.u32(1..7))
}

fn scenario(seed: u64) -> String {
    let mut random = Rng::with_seed(seed);
    let (warmup, cpus) = ([0, 7][random.usize(..2)], random.u32(1..5));
    let policy = ["lagvisor", "eevdf-6.6", "cfs"][random.usize(..3)];
    let mut text = format!("duration = '40ms'\nuntil = 'duration'\nwarmup = '{warmup}ms'\n");
    writeln!(text, "host.topology = {cpus}\nsched.policy = '{policy}'").unwrap();
    text += &threads(&mut random, "thread", "t");
    for vm in 0..random.u32(1..3) {
        let quota = ["", "", "quota = '3ms'\nperiod = '10ms'"][random.usize(..3)];
        writeln!(text, "[[vm]]\nname = 'vm{vm}'\nvcpus = {}\n{quota}", random.u32(1..5)).unwrap();
        text += &threads(&mut random, "vm.thread", "g");
    }
    text
}

/// The report of a run, which may have failed.
fn report(scratch: &Scratch, options: &str) -> Value {
    let output = scratch.lagvisor(&format!("run s.toml --platform sim --json {options}"));
    serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

/// Each way in which a part of `report` is more than its whole.
fn disagreements(report: &Value) -> Vec<String> {
    let list = |key: &str| report[key].as_array().unwrap().iter();
    let time = |item: &Value, key: &str| item[key].as_f64().unwrap_or(0.0);
    let measured = time(report, "elapsed_ns") - time(report, "warmup_ns");
    let mut found = Vec::new();
    let mut at_most = |what: &str, item: &Value, part: f64, whole: f64| {
        if part > whole {
            found.push(format!("{what} of {}: {part} is more than {whole}", item["name"]));
        }
    };
    for task in list("tasks") {
        // The mean is rounded.
        let (mean, count) = (time(&task["wait_ns"], "mean"), time(&task["wait_ns"], "count"));
        let stolen = if task["guest"].is_null() { 0.0 } else { time(task, "steal_ns") };
        at_most("all the time", task, time(task, "run_ns") + stolen + (mean - 1.0) * count, measured);
        at_most("spinning", task, time(task, "spin_ns"), time(task, "run_ns"));
        at_most("throttled time", task, time(task, "throttled_ns"), (mean + 1.0) * count);
        at_most("wake-ups", task, time(&task["wakeup_ns"], "count"), count);
        at_most("unknown time", task, time(task, "unknown_ns"), 0.0);
    }
    for vm in list("vms") {
        let threads =
            |key| list("tasks").filter(|task| task["guest"] == vm["name"]).map(|task| time(task, key)).sum();
        at_most("the threads' run time", vm, threads("run_ns"), time(vm, "run_ns"));
        at_most("the threads' stolen time", vm, threads("steal_ns"), time(vm, "steal_ns"));
    }
    let ran: f64 =
        list("tasks").filter(|task| task["guest"].is_null()).map(|task| time(task, "run_ns")).sum();
    let busy: f64 = list("cpus").map(|cpu| time(cpu, "busy_ns")).sum();
    at_most("the difference of run time and busy time", report, (ran - busy).abs(), 0.0);
    list("cpus").for_each(|cpu| at_most("a CPU's busy time", report, time(cpu, "busy_ns"), measured));
    found
}

#[test]
fn in_random_scenarios_no_part_exceeds_its_whole_and_no_output_changes_a_figure() {
    for seed in 0..60 {
        let (text, scratch) = (scenario(seed), Scratch::with("s.toml", scenario(seed)));
        let plain = report(&scratch, "");
        assert_eq!(disagreements(&plain), [""; 0], "seed {seed}:\n{text}");
        assert!(
            plain == report(&scratch, "--html p.html --perfetto p.json --trace t.txt"),
            "seed {seed}:\n{text}"
        );
        let mut read: Value = serde_json::from_str(&scratch.lagvisor("report t.txt --json").stdout).unwrap();
        read["trace"].take();
        assert!(read["tasks"] == plain["tasks"] && read["cpus"] == plain["cpus"], "seed {seed}:\n{text}");
    }
}

#[test]
fn a_guests_thread_runs_for_as_long_as_its_vcpu_and_no_longer_once_its_vm_is_stopped() {
    let text = "duration = '50ms'
        thread = [{ name = 'hog', steps = ['run forever'] }]
        vm = [{ name = 'vm', thread = [{ name = 'g', steps = ['spinlock m', 'run 5ms'] }] }]";
    let report = report(&Scratch::with("s.toml", text), "");
    let [thread, vcpu] = ["vm/g", "vm/vcpu0"].map(|name| number(&named(&report["tasks"], name)["run_ns"]));
    assert!(
        report["deadlock"][0]["task"] == "vm/g" && !report["failures"].to_string().contains("after 50.0 ms")
    );
    assert!((5e6..=vcpu).contains(&thread) && vcpu < 5.1e6, "{thread} {vcpu}");
}
